"""Approval wait times, measured between recorded verdicts because a gatekeeper has signed their times."""

from itertools import batched, takewhile

from ledger.analytics.alerts import MAX_CITED_EVENTS
from ledger.analytics.reducer_state import ApprovalWait, ReducerState
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format.events import Verdict
from ledger.core.format.fields import SECOND


def track_pending_approvals(state: ReducerState, step: AcceptedBatch) -> None:
    """Track pending approvals. A request is overdue after half of its timeout."""
    now, summary = state.zone.head.now, state.summary
    if summary.next_approval_due_time is not None and summary.next_approval_due_time <= now:
        _report_overdue_approvals(state)

    ignored_positions = {*step.repeats, *(problem.position for problem in step.problems)}
    for position, verdict in enumerate(step.batch.events, step.span.position):
        if (
            not isinstance(verdict, Verdict)
            or not verdict.decision
            or not verdict.transitions
            or position in ignored_positions
        ):
            continue
        if verdict.state == "approval_required":
            wait = ApprovalWait(now, now + verdict.lease // 2)
            state.pending_approvals.put(verdict.decision, wait)
            state.approval_deadlines.put(wait.due_time.to_bytes(8) + verdict.decision, True)
            summary.next_approval_due_time = min(wait.due_time, summary.next_approval_due_time or wait.due_time)
        elif summary.pending_approval_count and (ended_wait := state.pending_approvals.get(verdict.decision)):
            _remove_pending_approval(
                state, verdict.decision, ended_wait, is_answered=verdict.state in ("approved", "rejected")
            )
        summary.pending_approval_count += verdict.state == "approval_required"


def _remove_pending_approval(state: ReducerState, decision: bytes, wait: ApprovalWait, *, is_answered: bool) -> None:
    state.summary.pending_approval_count -= 1
    state.pending_approvals.delete(decision)
    state.approval_deadlines.delete(wait.due_time.to_bytes(8) + decision)
    if is_answered:
        state.increment_counter("answered")
        state.increment_counter("waited", max(state.zone.head.now - wait.start_time, 0) / SECOND)
    if wait.overdue_group and not any(map(state.pending_approvals.get, wait.overdue_group)):
        state.alerts.close_alert("overdue_approval", wait.overdue_group[0].hex())


def _report_overdue_approvals(state: ReducerState) -> None:
    """Cite each newly overdue request in a new alert. Requests that become overdue together share alerts."""
    keys = (key for key, _ in state.approval_deadlines.items())
    overdue_keys = list(takewhile(lambda key: int.from_bytes(key[:8]) <= state.zone.head.now, keys))
    for group_keys in batched(overdue_keys, MAX_CITED_EVENTS, strict=False):
        decision_ids = [key[8:] for key in group_keys]
        for key in group_keys:
            state.approval_deadlines.delete(key)
            if wait := state.pending_approvals.get(key[8:]):
                state.pending_approvals.put(key[8:], ApprovalWait(wait.start_time, wait.due_time, decision_ids))
        message = "Decisions have waited for approval for over half of `approval_seconds`."
        state.alerts.open_alert("overdue_approval", decision_ids[0].hex(), message, decision_ids)
    next_due = next(state.approval_deadlines.items(), None)
    state.summary.next_approval_due_time = int.from_bytes(next_due[0][:8]) if next_due else None
