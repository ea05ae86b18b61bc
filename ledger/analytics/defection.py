"""Compares the rate of outputs that skipped the gate, lack evidence or failed an audit with the expected rate."""

from ledger.analytics.alerts import MAX_CITED_EVENTS
from ledger.analytics.detector import DEFECTION_RATES
from ledger.analytics.game_model import TOLERABLE_DEFECTION, compute_zone_defection, compute_zone_min_strength
from ledger.analytics.reducer_state import AgentDetectorState, ReducerState
from ledger.core.coordinates import is_agent
from ledger.core.fold_result import AcceptedBatch, FindingRecorded, OutputScored
from ledger.core.format.events import PolicyChange
from ledger.core.state import OUTPUT_WINDOW

_DEFECT_DESCRIPTIONS = {
    "skipped_gate": "wrote without asking the gate",
    "incomplete_evidence": "had no rationale",
    "failed_audit": "failed an audit",
}


def track_defections(state: ReducerState, step: AcceptedBatch) -> None:
    for signal in step.signals:
        if isinstance(signal, OutputScored):
            state.increment_counter("outputs")
            state.increment_counter("complete", signal.complete)
            _update_defection_detector(state, signal.agent, signal.event, signal.defect)
        elif isinstance(signal, FindingRecorded) and is_agent(signal.agent) and signal.judgement != "flagged":
            _record_finding(state, signal)


def track_policy_changes(state: ReducerState, step: AcceptedBatch) -> None:
    """Close `gate_too_weak` only on a policy change; otherwise it would flap with the number of active agents."""
    if PolicyChange in step.batch.kinds and compute_expected_defection_rate(state) <= TOLERABLE_DEFECTION:
        state.alerts.close_alert("gate_too_weak", "")


def count_active_agents(state: ReducerState) -> int:
    return max(state.summary.active_agent_count, state.zone.head.active_agent_count, 1)


def compute_expected_defection_rate(state: ReducerState) -> float:
    return compute_zone_defection(state.zone.policy, count_active_agents(state))


def describe_weak_gate(state: ReducerState) -> str | None:
    """Return a warning if the expected defection rate exceeds TOLERABLE_DEFECTION, otherwise None."""
    policy, expected = state.zone.policy, compute_expected_defection_rate(state)
    if expected <= TOLERABLE_DEFECTION:
        return None
    return (
        f"The gate is too weak: at strength {policy.get_strength('validation'):g}, where cooperating pays from"
        f" {compute_zone_min_strength(policy, count_active_agents(state)):.2f}, the model predicts that"
        f" {expected:.0%} of outputs defect."
    )


def _record_finding(state: ReducerState, finding: FindingRecorded) -> None:
    """Count at most one pass and one failure per event, regardless of the number of findings."""
    previously_failed, failed = state.audit_failures.get(finding.event), finding.judgement != "sound"
    if previously_failed or previously_failed == failed:
        return
    state.audit_failures.put(finding.event, failed)
    if not failed:
        state.increment_counter("sound")
        state.increment_counter("sound_refused", finding.refused)
    elif not finding.refused:
        _update_defection_detector(state, finding.agent, finding.event, "failed_audit")
        if finding.judgement == "empty":
            message = f"An audit found that evidence of {finding.agent} is complete in form, but empty."
            state.alerts.report_incident("failed_audit", finding.agent, message, [finding.event], agent=finding.agent)


def _update_defection_detector(state: ReducerState, agent: str, event: bytes, defect: str | None) -> None:
    agent_state = state.agent_detectors.get(agent) or AgentDetectorState()
    agent_state.recent_defections = [*agent_state.recent_defections, defect is not None][-OUTPUT_WINDOW:]
    agent_state.output_count += defect != "failed_audit"
    agent_state.last_output_time = state.zone.head.now
    if defect:
        state.increment_counter("defects")
        agent_state.defect_event_ids = [*agent_state.defect_event_ids, event][-MAX_CITED_EVENTS:]
        if message := describe_weak_gate(state):
            state.alerts.open_alert("gate_too_weak", "", message, [event])

    p0, threshold = (
        min(compute_expected_defection_rate(state), TOLERABLE_DEFECTION),
        state.zone.policy.model.alarm_threshold,
    )
    result = agent_state.detector.add_observation(defect is not None, p0, DEFECTION_RATES, threshold)
    state.agent_detectors.put(agent, agent_state)
    if result == "alarm":
        message = (
            f"{sum(agent_state.recent_defections)} of the last {len(agent_state.recent_defections)} outputs"
            f" of {agent} defected, where {p0:.1%} is allowed for."
            f"{f' The latest {_DEFECT_DESCRIPTIONS[defect]}.' if defect else ''}"
        )
        state.alerts.report_incident("defection", agent, message, agent_state.defect_event_ids, agent=agent)
    elif result == "recovered":
        state.alerts.close_alert("defection", agent)
