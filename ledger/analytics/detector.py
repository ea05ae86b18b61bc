"""A mixture Shiryaev-Roberts detector: tests whether the probability of a bad event has risen above p0.

    R_q ← (R_q + 1) × (q / p0 if bad, else (1 − q) / (1 − p0)),  for each alternative q

It alarms, and resets, when the mean of the R_q reaches a threshold A. While the probability stays at or under p0,
the expected number of alarms is at most observations / A. Only +, −, × and ÷ are used, which IEEE 754 fixes exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

DEFECTION_RATES = (0.15, 0.30, 0.60)
RECOVERY_RUN_LENGTH = 100  # a fault ends after this many observations with a bad rate of at most p0


def compute_alternative_rates(p0: float) -> list[float]:
    """Return the probabilities at 2, 4 and 8 times the odds of `p0`."""
    return [factor * p0 / (1 - p0 + factor * p0) for factor in (2, 4, 8)]


@dataclass(slots=True)
class ChangePointDetector:
    statistics: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    run_length: int = 0
    excess_bad_count: float = 0.0  # bad observations in this run, minus run_length × p0

    def add_observation(
        self, is_bad: bool, p0: float, alternatives: Sequence[float], threshold: float
    ) -> Literal["alarm", "recovered"] | None:
        low, middle, high = self.statistics = [
            (r + 1) * (q / p0 if is_bad else (1 - q) / (1 - p0))
            for r, q in zip(self.statistics, alternatives, strict=True)
        ]
        self.run_length += 1
        self.excess_bad_count += is_bad - p0
        if (low + middle + high) / 3 >= threshold:  # `sum` rounds differently, which could change past alerts
            self.statistics, self.run_length, self.excess_bad_count = [0.0, 0.0, 0.0], 0, 0.0
            return "alarm"
        if self.run_length < RECOVERY_RUN_LENGTH:
            return None
        has_recovered = self.excess_bad_count <= 0
        self.run_length, self.excess_bad_count = 0, 0.0
        return "recovered" if has_recovered else None
