"""Compares a zone's conflict rate with the rate predicted from its number of active agents."""

from ledger.analytics.alerts import MAX_CITED_EVENTS
from ledger.analytics.detector import compute_alternative_rates
from ledger.analytics.game_model import compute_conflict_probability
from ledger.analytics.reducer_state import LastAttempt, ReducerState
from ledger.core.fold_result import AcceptedBatch, AttemptCounted, ConflictDetected
from ledger.core.format.fields import SECOND

AGENT_IDLE_TIMEOUT = 60 * SECOND  # after an agent's last attempt


def track_conflicts(state: ReducerState, step: AcceptedBatch) -> None:
    """Count conflicts. One detected only at execution is a second observation, which biases against alarms."""
    unobserved_conflicts = {signal.event: signal for signal in step.signals if isinstance(signal, ConflictDetected)}
    for conflict in unobserved_conflicts.values():
        state.increment_counter("landed" if conflict.unprevented else "prevented")
        state.increment_counter("duplicates", conflict.kind == "duplicate_task")
    for signal in step.signals:
        if isinstance(signal, AttemptCounted):
            _mark_agent_active(state, signal.agent, step.span.time)
            predicted = _predict_conflict_probability(state, signal.agent)
            state.increment_counter("attempts")
            state.increment_counter("predicted", predicted)
            state.increment_counter("variance", predicted * (1 - predicted))
            _update_conflict_detector(state, predicted, unobserved_conflicts.pop(signal.event, None))
    for conflict in unobserved_conflicts.values():
        _update_conflict_detector(state, _predict_conflict_probability(state, conflict.agent), conflict)


def _mark_agent_active(state: ReducerState, agent: str, time: int) -> None:
    _evict_idle_agents(state, time)
    summary, last_attempt = state.summary, state.last_attempts.get(agent)
    if last_attempt is None or last_attempt.sequence != summary.next_sequence - 1:
        if last_attempt:
            state.active_agents.delete(last_attempt.sequence)
        state.active_agents.put(summary.next_sequence, agent)
        summary.next_sequence += 1
    summary.active_agent_count += last_attempt is None
    state.last_attempts.put(agent, LastAttempt(summary.next_sequence - 1, time))


def _evict_idle_agents(state: ReducerState, time: int) -> None:
    summary = state.summary
    while summary.oldest_sequence < summary.next_sequence:
        if (agent := state.active_agents.get(summary.oldest_sequence)) and (
            last_attempt := state.last_attempts.get(agent)
        ):
            if abs(time - last_attempt.time) <= AGENT_IDLE_TIMEOUT:
                return
            state.active_agents.delete(last_attempt.sequence)
            state.last_attempts.delete(agent)
            summary.active_agent_count -= 1
        summary.oldest_sequence += 1


def _predict_conflict_probability(state: ReducerState, agent: str) -> float:
    zone, recent_count = state.zone, state.summary.active_agent_count - (state.last_attempts.get(agent) is not None)
    other_agent_count = max(recent_count, zone.head.active_agent_count - 1)  # long decisions keep agents active
    return compute_conflict_probability(zone.policy.model.conflict_coefficient, other_agent_count)


def _update_conflict_detector(state: ReducerState, predicted: float, conflict: ConflictDetected | None) -> None:
    summary, p0 = state.summary, min(max(1.25 * predicted, 0.01), 0.5)
    if conflict:
        summary.conflict_event_ids = [*summary.conflict_event_ids, conflict.event][-MAX_CITED_EVENTS:]
    match summary.conflict_detector.add_observation(
        conflict is not None, p0, compute_alternative_rates(p0), state.zone.policy.model.alarm_threshold
    ):
        case "alarm":
            message = f"Conflicts are well above the {predicted:.1%} of decisions that the model predicts."
            state.alerts.report_incident("conflict_rate", "", message, summary.conflict_event_ids)
        case "recovered":
            state.alerts.close_alert("conflict_rate", "")
