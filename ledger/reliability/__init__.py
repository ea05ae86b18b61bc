"""Steps that check their own work, and the measurement of how well a check tells right from wrong."""

from ledger.reliability.combinators import Vote, compose, decompose, fold, integrate, map_over
from ledger.reliability.detection import (
    Detection,
    Estimate,
    Trial,
    best_threshold,
    compute_roc_curve,
    measure_detection,
)
from ledger.reliability.faults import inject_faults
from ledger.reliability.lift import RetryLift, compute_mcnemar_p_value, compute_retry_lift
from ledger.reliability.retry import Accepted, Attempt, BudgetExhausted, Exhausted, VerifiedStep, verify_and_retry
from ledger.reliability.step import Step
from ledger.reliability.verifiers import Judgement, conforms_to, grounded_in, self_consistency

__all__ = [
    "Accepted",
    "Attempt",
    "BudgetExhausted",
    "Detection",
    "Estimate",
    "Exhausted",
    "Judgement",
    "RetryLift",
    "Step",
    "Trial",
    "VerifiedStep",
    "Vote",
    "best_threshold",
    "compose",
    "compute_mcnemar_p_value",
    "compute_retry_lift",
    "compute_roc_curve",
    "conforms_to",
    "decompose",
    "fold",
    "grounded_in",
    "inject_faults",
    "integrate",
    "map_over",
    "measure_detection",
    "self_consistency",
    "verify_and_retry",
]  # fmt: skip
