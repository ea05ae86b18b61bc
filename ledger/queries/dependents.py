"""Finds the evidence and admitted decisions that depend on an event, directly or transitively."""

import heapq
from collections.abc import Iterator
from typing import Any, NamedTuple

from ledger.core import coordinates
from ledger.core.dependencies import get_dependencies
from ledger.core.entries import Entry
from ledger.core.format.events import (
    Reference,
    ToolImport,
    ToolRegistration,
)
from ledger.core.format.ids import format_id, parse_id
from ledger.storage.replica import Replica


class Dependent(NamedTuple):
    entry: Entry
    via: Reference  # the earliest visited event that `entry` cites
    depth: int  # the number of citations from the start event, through `via`
    state: str | None  # the decision's state, if `entry` is a proposal

    def row(self) -> dict[str, Any]:
        return self.entry.row() | {"via": format_id(self.via.id), "depth": self.depth, "decision_state": self.state}


class _Citation(NamedTuple):
    """A queued event that has not been read from the log yet. The first two fields are its timeline order."""

    lamport: int
    zone_numbers: tuple[int, ...]
    visit_order: int  # the order in which `via` was visited; breaks ties
    zone: str
    position: int
    via: Reference
    depth: int


def find_dependents(replica: Replica, event_id: str) -> Iterator[Dependent]:
    """Return each dependent of the event `event_id` once, in causal order.

    Only the event's galaxy is searched, because no dependency crosses galaxies.
    """
    start = replica.find_event(parse_id(event_id))
    for name in replica.list_zones(coordinates.get_galaxy(start.zone)):
        with replica.open_view(name):
            pass
    return _traverse_dependents(replica, start)


def _get_cited_references(entry: Entry) -> list[Reference]:
    event = entry.event
    decision_references = (
        [Reference(id=event.decision, zone=entry.zone)] if isinstance(event, ToolRegistration | ToolImport) else []
    )
    return [*decision_references, *get_dependencies(event)]


def _traverse_dependents(replica: Replica, start: Reference) -> Iterator[Dependent]:
    """Traverse in the order that the index gives, and read each event only when it leaves the queue."""
    visited = {start}
    queue = sorted(_find_citations(replica, start, 0, 1))
    while queue:
        citation = heapq.heappop(queue)
        with replica.index.open_transaction():
            zone = replica.index.get_zone(citation.zone)
            if zone.size <= citation.position:  # the index was deleted during the traversal
                zone = replica.sync_zone(citation.zone)
            entry = replica.get_event_at(zone, citation.position).entry
            decision = zone.decisions.get(entry.event.id)
        reference = Reference(id=entry.event.id, zone=entry.zone)
        # Compare whole references, because the same id may also occur in another zone.
        if reference not in visited and citation.via in _get_cited_references(entry):
            visited.add(reference)
            for citing in _find_citations(replica, reference, len(visited), citation.depth + 1):
                heapq.heappush(queue, citing)
            yield Dependent(entry, citation.via, citation.depth, decision.state if decision else None)


def _find_citations(replica: Replica, cited: Reference, visit_order: int, depth: int) -> list[_Citation]:
    citations = []
    with replica.index.open_transaction():
        for name, event_id in replica.index.find_key_suffixes("dependents", cited.id):
            storage = replica.index.get_zone(name).storage
            if (position := storage.find_position(event_id)) is not None and (span := storage.find_span(position)):
                lamport = span.lamport + position - span.position
                citations.append(
                    _Citation(lamport, coordinates.get_level_numbers(name), visit_order, name, position, cited, depth)
                )
    return citations
