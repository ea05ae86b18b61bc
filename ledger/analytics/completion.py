"""Counts the decisions that end, and those that complete and remain valid."""

from ledger.analytics.reducer_state import BatchProgress, ReducerState
from ledger.core.decision_states import has_ended
from ledger.core.fold_result import AcceptedBatch, DecisionTransitioned, EventInvalidated
from ledger.core.state import Decision

MAX_RECENT_BATCHES = 20


def track_completions(state: ReducerState, step: AcceptedBatch) -> None:
    zone = state.zone
    for signal in step.signals:
        if isinstance(signal, DecisionTransitioned) and (states := signal.verdict.transitions):
            decision = zone.decisions.get(signal.verdict.decision or b"")
            if decision is None or _is_proposal_rejection(signal, decision):
                continue
            completed = states[-1] == "completed" and zone.invalidated_at.get(decision.id) is None
            state.increment_counter("ended", has_ended(states[-1]))
            state.increment_counter("completed", completed)
            if completed or states[0] == "validated":
                _update_batch_progress(state, decision, completed=completed)
        elif isinstance(signal, EventInvalidated):
            decision = zone.decisions.get(signal.event)
            if decision and decision.state == "completed":
                state.increment_counter("invalidated")
                _update_batch_progress(state, decision, completed=False)


def _is_proposal_rejection(transition: DecisionTransitioned, decision: Decision) -> bool:
    """Return whether the gate rejected the proposal itself, in which case no work started."""
    return transition.verdict.request == decision.id and transition.verdict.transitions == ["rejected"]


def _update_batch_progress(state: ReducerState, decision: Decision, *, completed: bool) -> None:
    """Count the decision's task once in its batch, regardless of the number of attempts."""
    batch, task = decision.proposal.batch, decision.proposal.task
    if batch is None:
        return
    key = f"{len(batch)} {batch} {task or decision.id.hex()}"
    progress, completed_by = state.batches.get(batch) or BatchProgress(), state.batch_tasks.get(key)
    if completed_by and completed_by != decision.id:
        return
    progress.task_count += completed_by is None
    progress.completed_count += completed - bool(completed_by)
    state.batch_tasks.put(key, decision.id if completed else b"")
    state.batches.put(batch, progress)
    state.summary.recent_batches = [*(name for name in state.summary.recent_batches if name != batch), batch][
        -MAX_RECENT_BATCHES:
    ]
