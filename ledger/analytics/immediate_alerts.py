"""Alerts that open on a single occurrence."""

from ledger.analytics.alerts import QUIET_PERIOD
from ledger.analytics.reducer_state import ReducerState
from ledger.core.fold_result import AcceptedBatch, DecisionTransitioned, Discard
from ledger.core.format.events import Loss, Revocation
from ledger.core.format.ids import format_id


def track_unknown_outcomes(state: ReducerState, step: AcceptedBatch) -> None:
    for signal in step.signals:
        if isinstance(signal, DecisionTransitioned) and (decision := signal.verdict.decision):
            if signal.unsettled:
                message = (
                    f"Decision {format_id(decision)} may or may not have taken effect. It keeps its task until settled."
                )
                state.alerts.open_alert("unknown_outcome", decision.hex(), message, [decision], agent=signal.agent)
            elif signal.verdict.state in ("completed", "failed", "cancelled"):
                state.alerts.close_alert("unknown_outcome", decision.hex())


def track_log_integrity(state: ReducerState, step: AcceptedBatch) -> None:
    alerts, summary, span = state.alerts, state.summary, step.span
    for problem in step.problems:
        kind = "wrong_verdict" if problem.kind.endswith("verdict") else "bad_attestation"
        event_ids = [step.batch.ids[problem.position - span.position]] if problem.position >= span.position else []
        message = f"At position {problem.position}, signed by {span.principal}: {problem.detail}."
        alerts.report_incident(kind, step.batch.header.key.hex(), message, event_ids)

    for event in step.batch.events if span.principal == "root" else ():
        if isinstance(event, Loss):
            message = f"An operator recorded that the log, which had reached {event.lost_size} events, was truncated."
            alerts.open_alert("recorded_loss", str(event.epoch), message, [event.id])
        elif isinstance(event, Revocation):
            alerts.close_alert("wrong_verdict", event.key.hex())
            alerts.close_alert("bad_attestation", event.key.hex())

    if summary.last_discard_time is not None:
        if summary.pending_counters.get("rejected_records"):
            summary.last_discard_time = state.zone.head.now  # an idle zone's clock lagged when the record arrived
        elif state.zone.head.now - summary.last_discard_time >= QUIET_PERIOD:
            summary.last_discard_time = None
            while summary.discard_subjects:
                alerts.close_alert("rejected_records", summary.discard_subjects.pop())


def report_discarded_record(state: ReducerState, discard: Discard) -> None:
    if discard.reason == "repeat":  # caused by a writer's normal retry
        return
    state.increment_counter("rejected_records")
    state.summary.last_discard_time = state.zone.head.now
    message = f"A record after event {state.zone.size} had no effect ({discard.reason}): {discard.detail[:200]}."
    if (subject := f"{discard.reason} {discard.principal}") not in state.summary.discard_subjects:
        state.summary.discard_subjects.append(subject)
    state.alerts.report_incident("rejected_records", subject, message, agent=discard.principal)
