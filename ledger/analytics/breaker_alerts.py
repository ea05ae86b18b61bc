"""Alerts for the circuit breaker and for invalidations, and acknowledgements of alerts."""

from ledger.analytics.reducer_state import ReducerState
from ledger.core.fold_result import AcceptedBatch, BreakerStateChanged, EventInvalidated
from ledger.core.format.events import Acknowledgement


def track_guard_events(state: ReducerState, step: AcceptedBatch) -> None:
    alerts = state.alerts
    for signal in step.signals:
        if isinstance(signal, BreakerStateChanged) and signal.state == "open":
            message = f"{len(signal.events)} conflicts landed, so other zones cannot depend on this one's new output."
            alerts.open_alert("breaker", "", message, signal.events)
        elif isinstance(signal, BreakerStateChanged) and signal.state == "closed":
            alerts.close_alert("breaker", "")
    if invalidated_ids := [signal.event for signal in step.signals if isinstance(signal, EventInvalidated)]:
        message = "Events were invalidated, by an audit or through their dependencies."
        alerts.open_alert("invalidated", invalidated_ids[0].hex(), message, invalidated_ids)
    for event in step.batch.events if step.verdicts else ():
        if isinstance(event, Acknowledgement):
            alerts.acknowledge_alert(event.alert, step.span.principal, event.rationale)
