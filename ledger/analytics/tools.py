"""Alerts for tools that violated their spec during a call."""

from ledger.analytics.reducer_state import ReducerState
from ledger.core.coordinates import is_agent
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format.events import Verdict
from ledger.core.format.events.tool_events import ToolCall, ToolWithdrawal
from ledger.core.format.ids import format_id


def track_tool_anomalies(state: ReducerState, step: AcceptedBatch) -> None:
    """Report `tool_anomaly`. The alert closes only when a principal that is not an agent withdraws the tool."""
    allowed_ids = {
        verdict.request for verdict, _, _ in step.verdicts if isinstance(verdict, Verdict) and verdict.allowed
    }
    for event in step.batch.events if allowed_ids else ():
        if isinstance(event, ToolCall) and event.ending == "anomaly" and event.id in allowed_ids:
            message = (
                f"Tool {format_id(event.tool.id)} violated its spec ({event.cause}), and was withdrawn from this agent."
            )
            event_ids = [event.tool.id, event.id]
            state.alerts.report_incident(
                "tool_anomaly", event.tool.id.hex(), message, event_ids, agent=step.span.principal
            )
        elif isinstance(event, ToolWithdrawal) and not is_agent(step.span.principal) and event.id in allowed_ids:
            state.alerts.close_alert("tool_anomaly", event.tool.hex())
