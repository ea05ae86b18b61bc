"""The search catalog: the projection that lets a query read only the records that match.

Each batch's row in `spans` has its signer, its time and a bit for each kind of event in it, so a batch of plain notes
needs nothing more. Other events are listed in `mentions` under the decision, task and resources that they concern.
`blocks` summarizes the spans that start in each full block of BLOCK_SIZE positions, so a search can skip blocks.
"""

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal, NamedTuple, override

from ledger.core.fold_result import AcceptedBatch, FoldResult
from ledger.core.format import events
from ledger.core.format.events import Event
from ledger.core.format.records import MAX_BATCH_EVENTS
from ledger.core.state import ZoneState
from ledger.storage.projection import Projection
from ledger.storage.tables import SqlStorage

BLOCK_SIZE = 2 * MAX_BATCH_EVENTS

_KIND_BITS = {kind: 1 << number for number, kind in enumerate(events.SIGNERS)}  # Evidence is 1, the column's default
_COLUMNS = "s.position, s.size, s.lamport, s.time, s.principal, s.offset, s.length"
_MAX_SCANNED_POSITIONS = 50_000  # positions scanned per call, so that a search with few matches does not block writers
_SUMMARIZE_BLOCK = """
INSERT INTO blocks SELECT zone, :block, principal, kinds, min(time), max(time) FROM spans
WHERE zone = :zone AND size > :start AND position >= :start GROUP BY principal, kinds
"""


class BatchMatch(NamedTuple):
    """A batch, and the positions in it that may match."""

    position: int
    size: int
    lamport: int
    time: int
    principal: str
    offset: int
    length: int  # of its record, in bytes
    candidate_positions: range


@dataclass(frozen=True)
class SearchCriteria:
    kinds: Collection[type[Event]]
    principals: Collection[str] | None
    terms: Collection[bytes]
    since: int
    until: int


def build_term(category: Literal["decision", "task", "resource"], name: bytes | str) -> bytes:
    return category[0].encode() + (name.encode() if isinstance(name, str) else name)


class SearchCatalog(Projection):
    name = "search"
    version = 1
    schema = """
    CREATE TABLE IF NOT EXISTS mentions (zone, term, position, PRIMARY KEY (zone, term, position)) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS blocks (
        zone, block, principal, kinds, earliest, latest, PRIMARY KEY (zone, block, principal, kinds)
    ) WITHOUT ROWID;
    """

    @override
    def process_step(self, step: FoldResult) -> None:
        if not isinstance(step, AcceptedBatch):
            return
        if not step.batch.has_only_notes:
            self._index_events(step)
        if (block := step.span.position // BLOCK_SIZE) != step.span.size // BLOCK_SIZE:
            self.storage.sql.execute(
                _SUMMARIZE_BLOCK, {"zone": self.storage.zone_number, "block": block, "start": block * BLOCK_SIZE}
            )

    def _index_events(self, step: AcceptedBatch) -> None:
        kinds, mentions = 0, []
        for position, event in enumerate(step.batch.events, step.span.position):
            kinds |= _KIND_BITS[type(event)]
            mentions += [(search_term, position) for search_term in get_event_terms(self.zone, event)]
        self.storage.put_span(step.span, kinds)
        self.storage.add_rows("mentions", mentions)


def get_event_terms(zone: ZoneState, event: Event) -> set[bytes]:
    """Return the search terms of `event` itself, and those of its decision."""
    terms = set(_get_direct_terms(event))
    if decision_id := get_decision_id(event):
        terms.add(build_term("decision", decision_id))
        if (decision := zone.decisions.get(decision_id)) and decision.proposal is not event:
            terms.update(_get_direct_terms(decision.proposal))
    return terms


def get_decision_id(event: Event) -> bytes | None:
    getter = _DECISION_GETTERS.get(type(event))
    return getter(event) if getter else None


def search_batches(
    storage: SqlStorage, criteria: SearchCriteria, within: range, *, backwards: bool, limit: int
) -> tuple[list[BatchMatch], range]:
    """Return the next matches from one end of `within`, and the range that remains to be searched."""
    values = {
        "zone": storage.zone_number,
        "kinds": sum(_KIND_BITS[kind] for kind in criteria.kinds),
        "principals": json.dumps(list(criteria.principals or ())),
        "since": criteria.since,
        "until": criteria.until,
        "limit": limit,
    } | {f"term{number}": value for number, value in enumerate(criteria.terms)}
    within = _skip_blocks(storage, criteria, values, within, backwards)
    low, high = within.start, within.stop
    if not criteria.terms:
        low, high = (
            (max(low, high - _MAX_SCANNED_POSITIONS), high)
            if backwards
            else (low, min(high, low + _MAX_SCANNED_POSITIONS))
        )
    statement = _build_query(criteria, "DESC" if backwards else "ASC")
    rows = storage.sql.execute(statement, values | {"low": low, "high": high}) if low < high else ()
    matches = [BatchMatch._make((*row[:-2], range(max(row[-2], low), min(row[-1], high)))) for row in rows]
    if len(matches) == limit:
        low, high = matches[-1].candidate_positions.start, matches[-1].candidate_positions.stop
    return matches, range(within.start, low) if backwards else range(high, within.stop)


def get_flagged_positions(
    storage: SqlStorage, flag: Literal["repeat", "wrong_verdict"], start: int, stop: int
) -> set[int]:
    """Return the positions in [start, stop) that the `EventFlags` projection marked with `flag`."""
    query = "SELECT position FROM flags WHERE zone = ? AND flag = ? AND position >= ? AND position < ?"
    return {position for (position,) in storage.sql.execute(query, (storage.zone_number, flag, start, stop))}


def count_events_before(storage: SqlStorage, size: int, lamport: int) -> int:
    """Count the events whose Lamport time is below `lamport`, by binary search: it increases with position."""
    low, high = 0, size
    while low < high and (span := storage.find_span((low + high) // 2)):
        if span.last_lamport < lamport:
            low = span.size
        elif span.lamport >= lamport:
            high = span.position
        else:
            return span.position + lamport - span.lamport
    return low


def _skip_blocks(
    storage: SqlStorage, criteria: SearchCriteria, values: dict[str, Any], within: range, backwards: bool
) -> range:
    """Return `within` without the leading blocks, in search order, that cannot match."""
    (block_count,) = storage.sql.execute(
        "SELECT coalesce(max(block) + 1, 0) FROM blocks WHERE zone = :zone", values
    ).fetchone()
    first, last = (within.start - MAX_BATCH_EVENTS) // BLOCK_SIZE, (within.stop - 1) // BLOCK_SIZE
    if backwards and last >= block_count:
        return within
    query = (
        f"SELECT block FROM blocks s WHERE {_build_conditions(criteria, 'earliest', 'latest')}"
        f" AND block BETWEEN :first AND :last ORDER BY block {'DESC' if backwards else 'ASC'} LIMIT 1"
    )
    row = storage.sql.execute(query, values | {"first": first, "last": last}).fetchone()
    if backwards:
        return range(within.start, min(within.stop, (row[0] + 1) * BLOCK_SIZE + MAX_BATCH_EVENTS if row else 0))
    return range(max(within.start, (row[0] if row else block_count) * BLOCK_SIZE), within.stop)


def _build_conditions(criteria: SearchCriteria, earliest: str, latest: str) -> str:
    conditions = f"s.zone = :zone AND s.kinds & :kinds AND s.{latest} >= :since AND s.{earliest} < :until"
    if criteria.principals is not None:
        conditions += " AND s.principal IN (SELECT value FROM json_each(:principals))"
    return conditions


def _build_query(criteria: SearchCriteria, direction: str) -> str:
    conditions = _build_conditions(criteria, "time", "time")
    containing_span = "(SELECT min(size) FROM spans WHERE zone = :zone AND size > {})".format
    if not criteria.terms:
        return (
            f"SELECT {_COLUMNS}, s.position, s.size FROM spans s WHERE {conditions}"
            f" AND s.size > :low AND s.size <= {containing_span(':high - 1')} ORDER BY s.size {direction} LIMIT :limit"
        )
    for number in range(1, len(criteria.terms)):
        conditions += (
            f" AND EXISTS (SELECT 1 FROM mentions WHERE (zone, term, position) = (:zone, :term{number}, m.position))"
        )
    return (
        f"SELECT {_COLUMNS}, m.position, m.position + 1 FROM mentions m CROSS JOIN spans s"
        f" WHERE m.zone = :zone AND m.term = :term0 AND m.position >= :low AND m.position < :high"
        f" AND s.size = {containing_span('m.position')} AND {conditions} ORDER BY m.position {direction} LIMIT :limit"
    )


def _get_direct_terms(event: Event) -> list[bytes]:
    getter = _TERM_GETTERS.get(type(event))
    return getter(event) if getter else []


def _build_terms(task: str | None, resources: Iterable[str]) -> list[bytes]:
    terms = [build_term("resource", name) for name in resources]
    return terms if task is None else [build_term("task", task), *terms]


def _get_work_terms(work: events.Proposal | events.Context | None) -> list[bytes]:
    return _build_terms(work.task, [*work.reads, *work.writes]) if work else []


_DECISION_GETTERS: dict[type[Event], Callable[[Any], bytes | None]] = {
    **dict.fromkeys([events.Verdict, *events.DecisionRequest.__subclasses__()], attrgetter("decision")),
    events.Proposal: attrgetter("id"),
    events.Evidence: lambda evidence: evidence.context.decision if evidence.context else None,
    events.Finding: attrgetter("target"),
}
_TERM_GETTERS: dict[type[Event], Callable[[Any], list[bytes]]] = {
    events.Proposal: _get_work_terms,
    events.Evidence: lambda evidence: _get_work_terms(evidence.context),
    events.Outcome: lambda outcome: _build_terms(None, outcome.versions),
    events.Change: lambda change: _build_terms(None, [change.resource]),
    events.Handover: lambda handover: [
        build_term("task" if item.version is None else "resource", item.name) for item in handover.carried
    ],
}
