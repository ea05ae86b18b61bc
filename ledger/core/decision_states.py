"""The state machine of a decision. TRANSITIONS lists every legal transition, and `rules/transitions.py` enforces it.

    proposed → validated → approved → executed → completed | failed
               validated → approval_required → approved
    any state before executed → rejected | expired | cancelled

A decision locks its task and its resources from `validated` until it ends. `executed` is entered once,
so each grant permits exactly one execution.
"""

from typing import Literal

DecisionState = Literal[
    "proposed",
    "validated",
    "approval_required",
    "approved",
    "executed",
    "completed",
    "failed",
    "rejected",
    "expired",
    "cancelled",
]

_ABORTED_STATES: tuple[DecisionState, ...] = ("rejected", "expired", "cancelled")

TRANSITIONS: dict[DecisionState, tuple[DecisionState, ...]] = {
    "proposed": ("validated", *_ABORTED_STATES),
    "validated": ("approved", "approval_required", *_ABORTED_STATES),
    "approval_required": ("approved", *_ABORTED_STATES),
    "approved": ("executed", *_ABORTED_STATES),
    "executed": ("completed", "failed"),
    "completed": (),
    "failed": (),
    "rejected": (),
    "expired": (),
    "cancelled": (),
}


def has_ended(state: DecisionState) -> bool:
    return not TRANSITIONS[state]


def has_run(state: DecisionState) -> bool:
    return state in ("executed", "completed", "failed")
