"""The paginated timeline."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ledger.audit import query
from ledger.audit.summaries import summary
from ledger.console.api.request_context import RequestContext
from ledger.console.reader import ScopedReader
from ledger.core.decision_states import DecisionState
from ledger.core.dependencies import get_dependencies
from ledger.core.entries import Entry, format_timestamp
from ledger.core.format import events
from ledger.core.format.ids import format_id

router = APIRouter(tags=["Timeline"])

_MAX_SUMMARY_LENGTH = 300


class TimelineRow(BaseModel):
    id: str
    lamport: str = Field(description="A decimal string, because it can exceed JavaScript's safe integer range.")
    time: str
    zone: str
    agent: str
    kind: str
    summary: str = Field(description=f"Truncated to {_MAX_SUMMARY_LENGTH} characters.")
    causes: list[str] = Field(description="The events that it cites or answers.")
    refused: bool
    state: DecisionState | None = Field(description="For a proposal, the current state of its decision.")


class TimelinePage(BaseModel):
    events: list[TimelineRow] = Field(description="Newest first.")
    more: bool
    stamp: int = Field(description="Pass this as `changed_since` to query only the zones with new records.")


class TimelineFilters(BaseModel):
    zone: str = "*"
    agent: str | None = None
    decision: str | None = None
    resource: str | None = None
    task: str | None = None
    kind: list[str] = []
    since: str | None = Field(None, description="ISO 8601, or an age such as 90m.")
    until: str | None = None
    bookkeeping: bool = Field(False, description="Include ticks, checkpoints and anchors.")
    before: str | None = Field(None, description="The id of the last event of the previous page.")
    changed_since: int = 0
    limit: int = Field(100, ge=1, le=250)


@router.get("/timeline")
def get_timeline(context: RequestContext, filters: Annotated[TimelineFilters, Query()]) -> TimelinePage:
    event_query = query.Query(
        **filters.model_dump(include={"zone", "agent", "decision", "resource", "task", "bookkeeping"}),
        kinds=filters.kind,
        since=query.parse_time(filters.since) if filters.since else None,
        until=query.parse_time(filters.until) if filters.until else None,
    )
    reader = context.reader
    entries = reader.list_entries(
        event_query, changed_since=filters.changed_since, before=filters.before, limit=filters.limit + 1
    )
    return TimelinePage(
        events=[build_timeline_row(reader, entry) for entry in entries[: filters.limit]],
        more=len(entries) > filters.limit,
        stamp=max((head.revision for head in reader.heads.values()), default=0),
    )


def build_timeline_row(reader: ScopedReader, entry: Entry) -> TimelineRow:
    event, text = entry.event, summary(entry.event)
    return TimelineRow(
        id=format_id(event.id),
        lamport=str(entry.lamport),
        time=format_timestamp(entry.time),
        zone=entry.zone,
        agent=entry.agent,
        kind=entry.kind,
        summary=text if len(text) <= _MAX_SUMMARY_LENGTH else f"{text[: _MAX_SUMMARY_LENGTH - 1]}…",
        causes=[format_id(each) for each in _list_cause_ids(event)],
        refused=isinstance(event, events.Verdict) and not event.allowed,
        state=reader.get_decision_state(entry.zone, event.id) if isinstance(event, events.Proposal) else None,
    )


def _list_cause_ids(event: events.Event) -> list[bytes]:
    match event:
        case events.Verdict():
            return [event.request]
        case events.Outcome():
            return [event.execution]
        case events.DecisionRequest():
            return [event.decision]
        case events.Finding():
            return [event.target]
        case events.Fact():
            return [event.inquiry]
    return [each.id for each in get_dependencies(event)]
