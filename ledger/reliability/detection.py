"""A verifier as a detector of the signal "this output is correct".

H, F = (accepted + 0.5) / (total + 1), over correct and over wrong outputs
d′ = z(H) − z(F)     c = −(z(H) + z(F)) / 2     β = exp(d′ c)
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

from ledger.errors import InvalidInput

_NORMAL = NormalDist()
_MAX_FALSE_ACCEPT_RATE = 0.95  # d′ can be well above 0 for a check that catches only the grossest errors
_Z95 = _NORMAL.inv_cdf(0.975)


class Trial(NamedTuple):
    """A verifier's score for one output, and whether that output was correct."""

    score: float
    correct: bool
    item: str | None = None  # trials of one item are its attempts, in order


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} [{self.low:.3f}, {self.high:.3f}]"


@dataclass(frozen=True)
class Detection:
    """The counts from accepting at `score >= threshold`. Intervals use the delta method on z(H) and z(F)."""

    threshold: float
    hits: int
    false_accepts: int
    correct: int
    wrong: int

    @property
    def d_prime(self) -> Estimate:
        (hit, hit_variance), (false, false_variance) = self._compute_z_scores()
        return _build_estimate(hit - false, hit_variance + false_variance)

    @property
    def criterion(self) -> Estimate:
        (hit, hit_variance), (false, false_variance) = self._compute_z_scores()
        return _build_estimate(-(hit + false) / 2, (hit_variance + false_variance) / 4)

    @property
    def beta(self) -> Estimate:
        (hit, hit_variance), (false, false_variance) = self._compute_z_scores()
        logarithm = _build_estimate((false**2 - hit**2) / 2, hit**2 * hit_variance + false**2 * false_variance)
        return Estimate(*map(math.exp, logarithm))

    @property
    def warning(self) -> str | None:
        if self.hits + self.false_accepts in (0, self.correct + self.wrong):
            # The half counts alone would give a d′ here, from nothing but the sizes of the two groups.
            verb = "accepts" if self.hits else "rejects"
            return f"It {verb} every output, so it does not detect correctness."
        if self.d_prime.high < 0:
            return "It accepts wrong outputs more often than correct ones. Is the score the wrong way round?"
        if self.d_prime.low <= 0:
            return "The interval of d′ includes 0, so it does not detect correctness."
        if (rate := self.false_accepts / self.wrong) > _MAX_FALSE_ACCEPT_RATE:
            return f"It accepts {rate:.0%} of wrong outputs, so it does not detect correctness to any useful degree."
        return None

    def compute_mean_cost(self, false_accept: float, false_reject: float) -> float:
        """Return the mean cost per output, given the cost of each kind of error."""
        total = self.false_accepts * false_accept + (self.correct - self.hits) * false_reject
        return total / (self.correct + self.wrong)

    def compute_best_beta(self, false_accept: float, false_reject: float) -> float:
        return self.wrong / self.correct * false_accept / false_reject

    def format_summary(self) -> str:
        return f"measured on {self.correct + self.wrong} outputs: d′ {self.d_prime}, β {self.beta}"

    def row(self) -> dict[str, Any]:
        row: dict[str, Any] = {**vars(self), "detects": self.warning is None, "warning": self.warning}
        for name, estimate in (("d_prime", self.d_prime), ("beta", self.beta), ("criterion", self.criterion)):
            row |= {name: estimate.value, f"{name}_interval": [estimate.low, estimate.high]}
        return row

    def _compute_z_scores(self) -> tuple[tuple[float, float], tuple[float, float]]:
        return _compute_z_score(self.hits, self.correct), _compute_z_score(self.false_accepts, self.wrong)


def measure_detection(trials: Iterable[Trial], threshold: float) -> Detection:
    """Measure a verifier at one threshold.

    Args:
        trials: The scored outputs.
        threshold: The lowest accepted score.

    Returns:
        The counts, with d′ and β.

    Raises:
        InvalidInput: `threshold` is not finite, or `trials` lacks correct or wrong outputs.
    """
    if not math.isfinite(threshold):
        raise InvalidInput(f"threshold must be a finite number, got {threshold}")
    counts = Counter((trial.correct, trial.score >= threshold) for trial in trials)
    correct, wrong = counts[True, True] + counts[True, False], counts[False, True] + counts[False, False]
    _require_both_classes(correct, wrong)
    return Detection(threshold, counts[True, True], counts[False, True], correct, wrong)


def compute_roc_curve(trials: Iterable[Trial]) -> list[Detection]:
    """Compute the receiver operating characteristic.

    Args:
        trials: The scored outputs.

    Returns:
        One point for each distinct score, strictest first.

    Raises:
        InvalidInput: `trials` lacks correct or wrong outputs.
    """
    counts = Counter((trial.score, trial.correct) for trial in trials)
    correct = sum(count for (_, is_correct), count in counts.items() if is_correct)
    wrong = counts.total() - correct
    _require_both_classes(correct, wrong)
    points, hits, false_accepts = [], 0, 0
    for score in sorted({score for score, _ in counts}, reverse=True):
        hits, false_accepts = hits + counts[score, True], false_accepts + counts[score, False]
        points.append(Detection(score, hits, false_accepts, correct, wrong))
    return points


def compute_roc_area(curve: Sequence[Detection]) -> float:
    area, hits, false_accepts = 0, 0, 0
    for point in curve:
        area += (point.false_accepts - false_accepts) * (point.hits + hits)
        hits, false_accepts = point.hits, point.false_accepts
    return area / (2 * hits * false_accepts)


def best_threshold(trials: Iterable[Trial], *, false_accept: float = 1.0, false_reject: float = 1.0) -> Detection:
    """Find the threshold with the lowest cost.

    Args:
        trials: The scored outputs.
        false_accept: The cost of accepting a wrong output.
        false_reject: The cost of rejecting a correct output.

    Returns:
        The cheapest point of the ROC curve; on a tie, the stricter one.

    Raises:
        InvalidInput: A cost is not positive and finite, or `trials` lacks correct or wrong outputs.
    """
    if not (0 < false_accept < math.inf and 0 < false_reject < math.inf):
        raise InvalidInput(f"costs must be finite and above 0, got {false_accept=} and {false_reject=}")
    return min(compute_roc_curve(trials), key=lambda point: point.compute_mean_cost(false_accept, false_reject))


def _require_both_classes(correct: int, wrong: int) -> None:
    if not correct or not wrong:
        raise InvalidInput(f"measuring needs both kinds of output, and there are {correct} correct and {wrong} wrong")


def _compute_z_score(accepted: int, total: int) -> tuple[float, float]:
    """z of the rate, and its variance."""
    rate = (accepted + 0.5) / (total + 1)
    z = _NORMAL.inv_cdf(rate)
    return z, rate * (1 - rate) / (total * _NORMAL.pdf(z) ** 2)


def _build_estimate(value: float, variance: float) -> Estimate:
    margin = _Z95 * math.sqrt(variance)
    return Estimate(value, value - margin, value + margin)
