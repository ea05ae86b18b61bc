"""Whether retrying helps, from paired runs: each item's first attempt against what verify-and-retry delivers."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ledger.errors import InvalidInput
from ledger.extras import require_extra
from ledger.reliability.detection import Trial

SIGNIFICANCE = 0.05
_MIN_RETRY_COUNT = 10


@dataclass(frozen=True)
class RetryLift:
    items: int
    mended: int  # wrong at first, right in the end
    spoiled: int  # right at first; wrong or exhausted in the end
    exhausted: int
    p_value: float
    first_error_rate: float
    repeat_error_rate: float | None  # of second attempts, after a wrong first
    errors: Literal["random", "systematic", "unknown"]

    @property
    def lift(self) -> float:
        return (self.mended - self.spoiled) / self.items


def compute_mcnemar_p_value(mended: int, spoiled: int) -> float:
    """Run McNemar's exact test.

    Args:
        mended: The number of items that changed from wrong to correct.
        spoiled: The number that changed from correct to wrong.

    Returns:
        The two-sided p-value.
    """
    with require_extra("reliability"):
        from scipy.stats import binomtest

    return float(binomtest(mended, mended + spoiled).pvalue) if mended + spoiled else 1.0


def compute_retry_lift(trials: Iterable[Trial], threshold: float, budget: int = 3) -> RetryLift:
    """Compare each item's first attempt with the result of retrying.

    Args:
        trials: The attempts, in order, grouped by their `item`.
        threshold: The lowest accepted score.
        budget: The maximum number of attempts for an item.

    Returns:
        The lift. Errors are systematic if a wrong first attempt makes a wrong second one more likely.

    Raises:
        InvalidInput: No trial has an `item`.
    """
    with require_extra("reliability"):
        from numpy import array
        from scipy.stats import fisher_exact

    runs: dict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial.item is not None:
            runs[trial.item].append(trial)
    if not runs:
        raise InvalidInput("trials: expected an `item` by which to group attempts, but no trial has one")

    delivered = [next((each for each in run[:budget] if each.score >= threshold), None) for run in runs.values()]
    pairs = Counter(
        (run[0].correct, bool(end and end.correct)) for run, end in zip(runs.values(), delivered, strict=True)
    )
    wrong_first = pairs[False, True] + pairs[False, False]
    second_attempts = Counter(run[1].correct for run in runs.values() if len(run) > 1 and not run[0].correct)

    errors: Literal["random", "systematic", "unknown"] = "unknown"
    if second_attempts.total() >= _MIN_RETRY_COUNT:
        table = array([[second_attempts[False], second_attempts[True]], [wrong_first, len(runs) - wrong_first]])
        errors = "systematic" if fisher_exact(table, alternative="greater").pvalue < SIGNIFICANCE else "random"
    return RetryLift(
        items=len(runs),
        mended=pairs[False, True],
        spoiled=pairs[True, False],
        exhausted=delivered.count(None),
        p_value=compute_mcnemar_p_value(pairs[False, True], pairs[True, False]),
        first_error_rate=wrong_first / len(runs),
        repeat_error_rate=second_attempts[False] / second_attempts.total() if second_attempts else None,
        errors=errors,
    )
