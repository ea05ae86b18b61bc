"""Merges the events of all zones in a deterministic order: by Lamport time, then by zone.

The index has each batch's Lamport time, so the merge runs on the index alone. The log is then read one window of
events at a time, so memory use does not depend on the length or the number of the zones.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from ledger.audit.query import Query
from ledger.core import coordinates
from ledger.core.entries import Entry
from ledger.core.format.events import Event
from ledger.core.format.ids import parse_id
from ledger.core.format.records import open_record
from ledger.errors import BadEvidence, InvalidInput
from ledger.storage.index import IndexedZone
from ledger.storage.log import Log
from ledger.storage.replica import Replica
from ledger.storage.search import (
    BatchMatch,
    SearchCatalog,
    SearchCriteria,
    count_events_before,
    get_flagged_positions,
    search_batches,
)

Order = tuple[int, tuple[int, ...]]
Bound = Order | str | None
"""An entry's `order`, or an event's id."""

_BATCHES_PER_SEARCH = 128
_WINDOW_EVENTS = (256, 16_384)  # initial and maximum size; a small first window returns the first page quickly
_WINDOW_BYTES = 8 * 2**20


class _EventLocation(NamedTuple):
    """An event that has not been read from the log yet. The first two fields are its timeline order."""

    lamport: int
    zone_numbers: tuple[int, ...]
    zone: str
    position: int
    batch: BatchMatch
    kinds: Collection[type[Event]]


def timeline(
    replica: Replica,
    query: Query | None = None,
    *,
    after: Bound = None,
    before: Bound = None,
    last: int | None = None,
    newest_first: bool = False,
) -> Iterator[Entry]:
    """Return the events that match `query`, as of the call, in causal order.

    Verdicts and facts that a second gatekeeper duplicated are omitted. No lock is held while an entry is yielded.

    Args:
        replica: The result of `client.current()`.
        query: The filters. None matches every event.
        after: An exclusive lower bound: an event id, or an entry's `order`.
        before: An exclusive upper bound, in the same form.
        last: Return only this many of the newest matching events.
        newest_first: Whether to reverse the order.

    Returns:
        An iterator that reads the log as it advances.

    Raises:
        InvalidInput: `last` is negative, a bound is not a valid id, or `replica` does not use the home's index.
        NotFound: No event has the id in `after` or `before`.
        BadEvidence: During iteration, a record differs from what the index holds.
    """
    if last is not None and last < 0:
        raise InvalidInput(f"last is {last}; expected 0 or more")
    if SearchCatalog not in replica.index.projections:
        raise InvalidInput("a timeline needs a replica on the home's shared index")
    query = query or Query()
    bounds = _resolve_bound(replica, after), _resolve_bound(replica, before)
    searches = {}
    for name in replica.list_zones(query.zone_pattern):
        with replica.open_view(name) as zone:
            criteria = query.build_criteria(zone)
            searches[name] = criteria, _get_position_range(zone, criteria, *bounds)
    if last is None or newest_first:
        return islice(_merge_zones(replica, searches, newest_first, last), last)

    newest = islice(_merge_zones(replica, searches, True, last), last)
    if last <= _WINDOW_EVENTS[0]:
        return reversed(list(newest))
    for oldest in deque(newest, maxlen=1):  # too many to buffer: find the oldest, and read forwards from it
        for name, (criteria, positions) in searches.items():
            with replica.open_view(name) as zone:
                searches[name] = criteria, range(_count_events_before(zone, oldest.sort_key), positions.stop)
    return _merge_zones(replica, searches, False)


def follow_timeline(replica: Replica, query: Query, *, after: Bound = None, last: int | None = None) -> Iterator[Entry]:
    """Yield the timeline, and then new events indefinitely. An event that arrives late is yielded out of order."""
    from ledger.monitor import open_live_timeline  # imported here so that other queries do not load the reducers

    with open_live_timeline(
        replica.home, query.zone_pattern, past=False
    ) as feed:  # subscribe first, so that no event is missed
        last_positions: dict[str, int] = {}
        for entry in timeline(replica, query, after=after, last=last):
            last_positions[entry.zone] = entry.position
            yield entry
        for live in feed:
            if live.entry.position > last_positions.get(live.entry.zone, -1) and query.matches_entry(
                replica, live.entry
            ):
                yield live.entry


def _resolve_bound(replica: Replica, bound: Bound) -> Order | None:
    if not isinstance(bound, str):
        return bound
    return replica.get_event(replica.find_event(parse_id(bound))).entry.sort_key


def _get_position_range(
    zone: IndexedZone, criteria: SearchCriteria, after: Order | None, before: Order | None
) -> range:
    start = count_events_before(zone.storage, zone.size, criteria.since)  # Lamport time is never behind an event's time
    if after:
        start = max(start, _count_events_before(zone, after, inclusive=True))
    stop = _count_events_before(zone, before) if before else zone.size
    return range(0) if criteria.principals == set() else range(start, stop)


def _count_events_before(zone: IndexedZone, order: Order, *, inclusive: bool = False) -> int:
    zone_numbers, bound_numbers = coordinates.get_level_numbers(zone.name), tuple(order[1])
    return count_events_before(
        zone.storage,
        zone.size,
        order[0] + (zone_numbers <= bound_numbers if inclusive else zone_numbers < bound_numbers),
    )


def _merge_zones(
    replica: Replica, searches: dict[str, tuple[SearchCriteria, range]], backwards: bool, limit: int | None = None
) -> Iterator[Entry]:
    locations = heapq.merge(
        *(_find_locations(replica, name, *zone_search, backwards) for name, zone_search in searches.items()),
        reverse=backwards,
    )
    window_size = min(limit or _WINDOW_EVENTS[0], _WINDOW_EVENTS[0])
    while window := list(_limit_window_bytes(islice(locations, window_size))):
        by_zone: dict[str, dict[int, list[_EventLocation]]] = defaultdict(lambda: defaultdict(list))
        for location in window:
            by_zone[location.zone][location.batch.offset].append(location)
        entries = [
            entry
            for name, locations_by_offset in by_zone.items()
            for entry in _read_entries(replica.log, name, locations_by_offset)
        ]
        yield from sorted(entries, key=lambda entry: entry.sort_key, reverse=backwards)
        window_size = min(window_size * 4, _WINDOW_EVENTS[1])


def _find_locations(
    replica: Replica, name: str, criteria: SearchCriteria, positions: range, backwards: bool
) -> Iterator[_EventLocation]:
    zone_numbers = coordinates.get_level_numbers(name)
    while positions:
        with replica.index.open_transaction():
            zone = replica.index.get_zone(name)
            if zone.size < positions.stop:  # the index was deleted during iteration
                zone = replica.sync_zone(name)
            batches, positions = search_batches(
                zone.storage, criteria, positions, backwards=backwards, limit=_BATCHES_PER_SEARCH
            )
            ends = [end for batch in batches for end in (batch.position, batch.size)]
            repeats = get_flagged_positions(zone.storage, "repeat", min(ends), max(ends)) if ends else set()
        for batch in batches:
            for position in reversed(batch.candidate_positions) if backwards else batch.candidate_positions:
                if position not in repeats:
                    lamport = batch.lamport + position - batch.position
                    yield _EventLocation(lamport, zone_numbers, name, position, batch, criteria.kinds)


def _limit_window_bytes(locations: Iterator[_EventLocation]) -> Iterator[_EventLocation]:
    remaining_bytes = _WINDOW_BYTES
    for location in locations:
        yield location
        remaining_bytes -= location.batch.length // (location.batch.size - location.batch.position)
        if remaining_bytes <= 0:
            return


def _read_entries(log: Log, zone: str, locations_by_offset: dict[int, list[_EventLocation]]) -> Iterator[Entry]:
    records: Iterator[tuple[int, bytes]] = iter(())
    previous_offset = None
    for offset in sorted(locations_by_offset):
        if previous_offset is None or offset - previous_offset > log.seek_cost:
            records = log.read(zone, offset)
        previous_offset, record = next((row for row in records if row[0] >= offset), (-1, b""))
        batch = locations_by_offset[offset][0].batch
        try:
            if previous_offset != offset or len(record) != batch.length:
                raise BadEvidence("the record is missing or has changed")
            encoded = open_record(record).encoded
            if len(encoded) != batch.size - batch.position:
                raise BadEvidence(f"the record has {len(encoded)} events; expected {batch.size - batch.position}")
        except BadEvidence as error:
            raise BadEvidence(f"{zone} at position {batch.position}: {error}; run `ledger verify`") from error
        for location in locations_by_offset[offset]:
            if type(event := encoded[location.position - batch.position].event) in location.kinds:
                yield Entry(zone, location.position, location.lamport, batch.time, batch.principal, event)
