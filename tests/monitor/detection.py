"""Seeded simulations of the real detector. `python -m tests.monitor.detection` prints the documented figures."""

from itertools import count
from random import Random
from statistics import median

from ledger.analytics.detector import DEFECTION_RATES, ChangePointDetector, compute_alternative_rates
from ledger.core.policy import GameModel

THRESHOLD = GameModel().alarm_threshold


def count_false_alarms(p0, output_count, alternatives=DEFECTION_RATES):
    """Count the alarms at a true rate of exactly `p0`, the worst case without a fault."""
    random, detector = Random(1).random, ChangePointDetector()
    return sum(
        detector.add_observation(random() < p0, p0, alternatives, THRESHOLD) == "alarm" for _ in range(output_count)
    )


def compute_median_delay(p0, rate, run_count, alternatives=DEFECTION_RATES):
    """Return the median number of observations from a jump to `rate` until the alarm, after 200 at `p0`."""
    random, delays = Random(2).random, []
    for _ in range(run_count):
        detector = ChangePointDetector()
        for _ in range(200):
            detector.add_observation(random() < p0, p0, alternatives, THRESHOLD)
        alarms = (
            n for n in count(1) if detector.add_observation(random() < rate, p0, alternatives, THRESHOLD) == "alarm"
        )
        delays.append(next(alarms))
    return median(delays)


if __name__ == "__main__":
    for name, p0 in [("defection", 0.02), ("defection", 0.05), ("conflict", 0.05), ("conflict", 0.20)]:
        rates = DEFECTION_RATES if name == "defection" else compute_alternative_rates(p0)
        delays = {f"{rate:.0%}": compute_median_delay(p0, rate, 1000, rates) for rate in rates}
        alarm_count = count_false_alarms(p0, 2_000_000, rates)
        print(f"{name}, p0 {p0:.0%}: {alarm_count} false alarms in 2,000,000; medians {delays}")
