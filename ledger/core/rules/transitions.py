"""State transitions of a decision, with the lock and counter updates that each requires."""

from collections.abc import Sequence

from ledger.core.decision_states import TRANSITIONS, DecisionState, has_ended
from ledger.core.fold_result import DecisionTransitioned
from ledger.core.format.events import Check
from ledger.core.rule_context import RuleContext
from ledger.core.rules import locks
from ledger.core.rules.agent_statistics import count_conflict
from ledger.core.state import Decision


def transition_decision(
    context: RuleContext, decision: Decision, states: Sequence[DecisionState], checks: Sequence[Check], *, allowed: bool
) -> None:
    """Advance `decision` through `states`, store it, and derive the verdict that reports the transitions."""
    zone = context.zone
    for state in states:
        if state not in TRANSITIONS[decision.state]:
            raise AssertionError(f"illegal decision transition from {decision.state} to {state}")
        if state == "validated":
            locks.adjust_open_decisions(zone, decision.agent, +1)
        elif has_ended(state) and decision.state != "proposed":
            locks.adjust_open_decisions(zone, decision.agent, -1)
        decision.state = state

    if decision.unsettled or not has_ended(decision.state):
        zone.unfinished.put(decision.id, True)
    else:
        zone.unfinished.delete(decision.id)
    zone.decisions.put(decision.id, decision)
    verdict = context.derive_verdict(checks, allowed=allowed, decision=decision, transitions=states)
    context.emit_signal(
        DecisionTransitioned(
            decision.agent, verdict, decision.proposal.task, decision.proposal.batch, decision.unsettled
        )
    )


def abort_decision(
    context: RuleContext, decision: Decision, state: DecisionState, cause: Check, checks: Sequence[Check] = ()
) -> None:
    """End a decision that has not run, and release its locks. With `checks`, the verdict refuses the request."""
    locks.release_resources(context.zone, decision)
    locks.release_task(context.zone, decision)
    if cause.reason != "rejected":  # an approver's rejection also applies to every retry of the call
        locks.release_retry_key(context.zone, decision)
    decision.end_cause = cause
    transition_decision(context, decision, [state], checks or [cause], allowed=not checks and state != "expired")


def reject_decision(context: RuleContext, decision: Decision, checks: Sequence[Check]) -> None:
    """Reject `decision` because one of `checks` failed."""
    if checks[0].passed:  # an unauthorized request is not an attempt, so it cannot conflict
        count_conflict_once(context, decision, checks, unprevented=False)
    abort_decision(context, decision, "rejected", next(check for check in checks if not check.passed), checks)


def mark_in_doubt(
    context: RuleContext, decision: Decision, states: Sequence[DecisionState], cause: Check, *, allowed: bool
) -> None:
    """Record that the effect may have happened. The task stays locked until settlement, unless it is repeatable."""
    locks.release_resources(context.zone, decision)
    locks.mark_versions_unknown(context.zone, decision)
    decision.end_cause = cause
    decision.unsettled = not decision.repeatable
    if decision.repeatable:
        locks.release_task(context.zone, decision)
        locks.release_retry_key(context.zone, decision)
        states = states or ["failed"]
    transition_decision(context, decision, states, [cause], allowed=allowed)


def count_conflict_once(
    context: RuleContext, decision: Decision, checks: Sequence[Check | None], *, unprevented: bool
) -> None:
    if not decision.conflict_counted:
        decision.conflict_counted = count_conflict(
            context, decision.agent, decision.id, checks, unprevented=unprevented
        )
