"""The details of one event or decision, its evidence graph, and its proof."""

import json
from collections import deque
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from ledger.console.api.request_context import RequestContext
from ledger.console.api.timeline import TimelineRow, build_timeline_row
from ledger.console.reader import ScopedReader
from ledger.core.dependencies import get_dependencies
from ledger.core.entries import Entry
from ledger.core.format.events import Reference, Standing
from ledger.core.format.ids import format_id, parse_id

router = APIRouter(tags=["Decisions"])

_MAX_GRAPH_DEPTH = 2  # in each direction
_MAX_GRAPH_NODES = 12  # in each direction
_MAX_DEPENDENTS = 200  # read for one event
_MAX_SIGNATURES = 30


class GraphNode(BaseModel):
    id: str
    column: int = Field(description="Negative for a dependency of the event, positive for a dependent.")
    line: TimelineRow | None = Field(description="Null if the event is missing, or outside your scope.")
    standing: Standing | None


class EvidenceGraph(BaseModel):
    nodes: list[GraphNode]
    cut: bool = Field(description="Whether nodes were omitted.")


class SignatureRow(BaseModel):
    event: str
    kind: str
    agent: str
    key: str
    role: str
    signature: str
    revoked_since: bool


class EventResponse(BaseModel):
    event: dict[str, Any] = Field(description="In the format of `ledger show --json`.")
    input: str | None = Field(description="JSON text, so numbers keep every digit. For a decision, its proposal's.")
    output: str | None
    graph: EvidenceGraph
    signatures: list[SignatureRow]


@router.get("/events/{id}")
def get_event(context: RequestContext, id: str) -> EventResponse:
    reader = context.reader
    details = reader.get_event_details(id)
    subject, history = details.decision or details, details.decision.history if details.decision else []
    values = details if details.entry.kind == "evidence" else subject
    row = details.row()
    for dependency in row["depends_on"]:
        if not context.viewer.can_view(dependency["zone"]):
            dependency["standing"] = None
    return EventResponse(
        event=row,
        input=indent_json(values.input.encoded) if values.input.status == "verified" else None,
        output=indent_json(values.output.encoded) if values.output.status == "verified" else None,
        graph=_build_graph(reader, history[0] if history and values is subject else details.entry),
        signatures=[_build_signature_row(reader, entry) for entry in history[-_MAX_SIGNATURES:] or [details.entry]],
    )


@router.get("/events/{id}/proof", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def get_proof(context: RequestContext, id: str) -> Response:
    """Return a C2SP tlog-proof. `ledger verify FILE --root KEY` checks it offline."""
    event_id = parse_id(id)
    headers = {"content-disposition": f'attachment; filename="{format_id(event_id)}.tlog-proof"'}
    return Response(context.reader.build_proof(event_id), media_type="text/plain", headers=headers)


def indent_json(canonical_json: bytes) -> str:
    return json.dumps(json.loads(canonical_json), indent=2, ensure_ascii=False)


def _build_signature_row(reader: ScopedReader, entry: Entry) -> SignatureRow:
    signature = reader.get_signature(_make_reference(entry))
    return SignatureRow(event=format_id(entry.event.id), kind=entry.kind, agent=entry.agent, **signature.row())


def _build_graph(reader: ScopedReader, root: Entry) -> EvidenceGraph:
    nodes, is_truncated = {_make_reference(root): _build_node(reader, _make_reference(root), root, 0)}, False
    for direction in (-1, 1):
        queue, remaining = deque([(root, 0)]), _MAX_GRAPH_NODES
        while queue:
            entry, depth = queue.popleft()
            unvisited = [
                each for each in dict.fromkeys(_list_neighbours(reader, entry, direction)) if each not in nodes
            ]
            included = unvisited[:remaining] if depth < _MAX_GRAPH_DEPTH else []
            is_truncated, remaining = is_truncated or len(included) < len(unvisited), remaining - len(included)
            for reference in included:
                neighbour = reader.find_entry(reference)
                if direction < 0 or (neighbour and _make_reference(entry) in get_dependencies(neighbour.event)):
                    nodes[reference] = _build_node(reader, reference, neighbour, direction * (depth + 1))
                    queue += [(neighbour, depth + 1)] if neighbour else []
    return EvidenceGraph(nodes=list(nodes.values()), cut=is_truncated)


def _list_neighbours(reader: ScopedReader, entry: Entry, direction: int) -> list[Reference]:
    return get_dependencies(entry.event) if direction < 0 else reader.list_dependents(entry.event.id, _MAX_DEPENDENTS)


def _build_node(reader: ScopedReader, reference: Reference, entry: Entry | None, column: int) -> GraphNode:
    row = entry and build_timeline_row(reader, entry)
    return GraphNode(id=format_id(reference.id), column=column, line=row, standing=reader.get_standing(reference))


def _make_reference(entry: Entry) -> Reference:
    return Reference(id=entry.event.id, zone=entry.zone)
