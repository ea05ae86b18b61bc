"""Alerts, their evidence, and acknowledgement."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ledger.analytics.alerts import Alert
from ledger.console.api.request_context import Rationale, RequestContext, SignedActionBody
from ledger.console.api.timeline import TimelineRow, build_timeline_row
from ledger.console.reader import ScopedReader
from ledger.core import coordinates
from ledger.core.format.events import Reference
from ledger.core.format.ids import parse_id
from ledger.errors import NotFound

router = APIRouter(tags=["Alerts"])

AlertRow = Annotated[dict[str, Any], Field(description="In the format of `ledger alerts --json`.")]


class AlertList(BaseModel):
    alerts: list[AlertRow] = Field(description="Unacknowledged alerts first, then other open ones; each newest first.")
    total: int


class AlertDetails(BaseModel):
    alert: AlertRow
    evidence: list[TimelineRow]
    can_be_acknowledged: bool


class AcknowledgementBody(SignedActionBody):
    rationale: Rationale = ""


def is_pending(alert: Alert) -> bool:
    return alert.state == "open" and alert.acknowledged_by is None


@router.get("/alerts")
def list_alerts(
    context: RequestContext,
    state: Literal["open", "closed"] | None = None,
    skip: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 25,
) -> AlertList:
    """List every open alert, and each zone's latest closed ones."""
    alerts = [alert for head in context.reader.heads.values() for alert in head.alerts if state in (None, alert.state)]
    alerts.sort(key=lambda alert: (is_pending(alert), alert.state == "open", alert.time), reverse=True)
    return AlertList(alerts=[alert.row() for alert in alerts[skip : skip + limit]], total=len(alerts))


@router.get("/alerts/{id}")
def get_alert(context: RequestContext, id: str) -> AlertDetails:
    reader = context.reader
    alert = _find_alert(reader, id)
    entries = (reader.find_entry(Reference(id=parse_id(event_id), zone=alert.zone)) for event_id in alert.events)
    return AlertDetails(
        alert=alert.row(),
        evidence=[build_timeline_row(reader, entry) for entry in entries if entry][::-1],
        can_be_acknowledged=is_pending(alert) and not coordinates.is_directory(alert.zone),
    )


@router.post("/alerts/{id}/acknowledgement")
def acknowledge_alert(context: RequestContext, id: str, body: AcknowledgementBody) -> AlertRow:
    """Record an acknowledgement, signed with the key of the signed-in approver."""
    return context.acknowledge_alert(_find_alert(context.reader, id), body.rationale, body.passphrase).row()


def _find_alert(reader: ScopedReader, alert_id: str) -> Alert:
    if alert := next((alert for head in reader.heads.values() for alert in head.alerts if alert.id == alert_id), None):
        return alert
    raise NotFound(f"no open or recent alert in your scope has the id {alert_id!r}; `ledger alerts` lists older ones")
