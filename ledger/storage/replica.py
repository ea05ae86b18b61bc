"""A log and an index that follows it, through which a zone's state, events and payloads are read."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

from ledger.core import coordinates
from ledger.core.entries import Entry
from ledger.core.fold_result import FoldResult
from ledger.core.format.events import Event, Reference
from ledger.core.format.ids import format_id
from ledger.core.format.records import Batch, open_record
from ledger.core.format.values import NULL_HASH, SALTED_NULL
from ledger.core.state import Span
from ledger.errors import BadEvidence, LostTail, NotFound
from ledger.storage import payloads
from ledger.storage.erasure import is_erased
from ledger.storage.high_water_marks import HighWaterMark
from ledger.storage.home import Home
from ledger.storage.index import Index, IndexedZone
from ledger.storage.log import Cursor, Log
from ledger.storage.projection import EventFlags, MerkleNodes, Projection
from ledger.storage.search import SearchCatalog
from ledger.storage.tables import CorruptRowError

SHARED_INDEX = "zones"  # the index of clients and queries
SHARED_PROJECTIONS = (MerkleNodes, EventFlags, SearchCatalog)
_SAVE_INTERVAL = 2000  # records, so that a long catch-up that is interrupted need not start again
_BATCH_CACHE_SIZE = 8

StepObserver = Callable[[IndexedZone, FoldResult], None]


class LocatedEvent(NamedTuple):
    """An event, and the record that holds it."""

    zone: str
    position: int
    span: Span
    batch: Batch

    @property
    def event(self) -> Event:
        return self.batch.encoded[self.position - self.span.position].event

    @property
    def lamport(self) -> int:
        return self.span.lamport + self.position - self.span.position

    @property
    def entry(self) -> Entry:
        return Entry(self.zone, self.position, self.lamport, self.span.time, self.span.principal, self.event)


@dataclass(slots=True)
class _CachedBatch:
    batch: Batch
    span: Span | None = None  # its Merkle root identifies the events, so the entry cannot become stale
    # Its bytes, and its payloads by event id. They are one field, so that a thread replaces both atomically.
    bundle: tuple[bytes | None, dict[bytes, payloads.Payload]] = field(default_factory=lambda: (None, {}))


class Replica:
    def __init__(
        self,
        home: Home,
        log: Log | None = None,
        index_name: str = SHARED_INDEX,
        projections: Sequence[type[Projection]] = SHARED_PROJECTIONS,
    ) -> None:
        self.home = home
        self.log = log or home.open_log()
        self.index = Index(
            home.ledger_id, home.get_index_path(index_name), projections=projections, lock_timeout_seconds=home.timeout
        )

    @contextmanager
    def open_view(self, name: str) -> Iterator[IndexedZone]:
        """Yield the zone's current state. Writers on this host are blocked until the view is closed."""
        with self.index.open_transaction():
            yield self.sync_zone(name)

    def sync_zone(self, name: str, observe: StepObserver | None = None) -> IndexedZone:
        """Fold new records inside a transaction. Raises LostTail unless the log extends the high-water marks."""
        marks = self.home.high_water_marks.get_marks(
            name
        )  # read first: another process may advance a mark during the fold
        zone = self.fold_new_records(name, observe)
        for mark in marks:
            if not mark.is_extended_by(zone):
                raise _build_lost_tail_error(zone, mark)
        if zone.cursor not in [mark.cursor for mark in marks]:
            self.save_high_water_mark(zone)
        return zone

    def fold_new_records(self, name: str, observe: StepObserver | None = None) -> IndexedZone:
        """Fold the records after the cursor. If the record at the cursor has changed, fold the zone from its start."""
        zone = self.index.get_zone(name)
        records = self.log.read(name, max(zone.offset, 0))
        if zone.cursor and zone.cursor != Cursor.from_record(*next(records, (-1, b""))):
            self.index.delete_zone(name)
            zone, records = self.index.get_zone(name), self.log.read(name)
        for record_count, (offset, record) in zip(count(1), records):
            self.index.enable_eager_save()
            step = zone.fold_record(offset, record)
            if observe:
                observe(zone, step)
            if record_count % _SAVE_INTERVAL == 0:
                self.index.commit_changes()
        return zone

    def save_high_water_mark(self, zone: IndexedZone) -> None:
        if zone.cursor and zone.size:
            self.home.high_water_marks.save_mark(
                zone.name, HighWaterMark(zone.head.epoch, zone.size, zone.head.root, zone.cursor)
            )

    def list_zones(self, pattern: str = coordinates.GLOBAL_SCOPE) -> list[str]:
        """Return the zones that match, directories included. A pattern within a galaxy reads only its directory."""
        galaxy = coordinates.get_galaxy(pattern)
        names, unread = [], list(self.home.directories) if galaxy == "G*" else [f"{galaxy}.U0.P0.Z0"]
        with self.index.open_transaction():
            while unread:
                directory = self.sync_zone(unread.pop())
                listed = [name for name, _ in directory.listings.items()]
                names += [directory.name, *listed] if directory.size else []
                unread += filter(coordinates.is_directory, listed)
        return sorted(
            {name for name in names if coordinates.matches_coordinate(pattern, name)}, key=coordinates.get_level_numbers
        )

    def is_listed(self, name: str) -> bool:
        with self.open_view(coordinates.get_directory_zone(name)) as directory:
            return directory.listings.get(name) is not None

    def find_event(self, event_id: bytes, *, near: str | None = None) -> Reference:
        """Return the zone of `event_id`, or raise NotFound. With `near`, search that zone, then only its galaxy."""
        pattern = coordinates.get_galaxy(near) if near else coordinates.GLOBAL_SCOPE
        with self.index.open_transaction():
            for name in self._iterate_search_zones(near, pattern):
                if name:
                    self.sync_zone(name)
                zones = [
                    zone
                    for zone, _ in self.index.locate_event(event_id)
                    if coordinates.matches_coordinate(pattern, zone)
                ]
                if zones:
                    return Reference(
                        id=event_id, zone=near if near in zones else min(zones, key=coordinates.get_level_numbers)
                    )
        raise NotFound(f"no event has the id {format_id(event_id)}")

    def get_event(self, reference: Reference) -> LocatedEvent:
        with self.open_view(reference.zone) as zone:
            position = zone.storage.find_position(reference.id)
            if position is None:
                raise NotFound(f"zone {zone.name} has no event with the id {format_id(reference.id)}")
            return self.get_event_at(zone, position)

    def get_event_at(self, zone: IndexedZone, position: int) -> LocatedEvent:
        if not (spans := zone.storage.get_spans_from(position, limit=1)):
            raise CorruptRowError(f"no batch of {zone.name} holds position {position}")
        ((span, offset),) = spans
        for cached in self._batch_cache.copy():
            if cached.span == span and cached.batch.header.zone == zone.name:
                return LocatedEvent(zone.name, position, span, cached.batch)
        actual_offset, record = next(self.log.read(zone.name, offset), (-1, b""))
        if actual_offset != offset:
            raise BadEvidence(f"{zone.name} has lost the record at position {position}; run `ledger verify`")
        cached = self._cache_record(record)
        cached.span = span
        return LocatedEvent(zone.name, position, span, cached.batch)

    def read_batch(self, zone: str, offset: int) -> Batch:
        """Return the first batch at or after `offset`, without using the index. The caller checks its content."""
        return self._cache_record(next(self.log.read(zone, offset), (-1, b""))[1]).batch

    def get_salted_value(self, located: LocatedEvent, side: payloads.Side) -> bytes | None:
        """Return an event's salted input or output, or None if it is erased, missing, or fails its hash check."""
        with self.open_view(located.zone) as zone:
            return self.read_salted_value(zone, located, side)

    def read_salted_value(self, zone: IndexedZone, located: LocatedEvent, side: payloads.Side) -> bytes | None:
        """Like `get_salted_value`, for a caller that has a view of the zone open."""
        logged_hash = getattr(located.event, f"{side}_hash", NULL_HASH)
        if logged_hash == NULL_HASH:
            return SALTED_NULL
        if is_erased(zone, located.event, located.position):
            return None
        return payloads.get_verified_value(self.read_payload(located.batch, located.event, side), side, logged_hash)

    def read_payload(
        self, batch: Batch, event: Event, side: payloads.Side, *, refresh: bool = False
    ) -> payloads.Payload | None:
        """Return the stored payload of `event` in `batch`. The caller checks it against the log's erasures and hashes.

        The bundle is read again only if `side` fails its hash check, or with `refresh`, which detects a later change in
        the store. It is decoded again only if its bytes have changed.
        """
        cached = next((entry for entry in self._batch_cache.copy() if entry.batch is batch), None) or _CachedBatch(
            batch
        )
        cached_data, by_event = cached.bundle
        if refresh or not payloads.get_verified_value(by_event.get(event.id), side, getattr(event, f"{side}_hash")):
            data = self.log.read_bundle(batch.header.zone, payloads.get_bundle_key(batch))
            if data != cached_data:
                by_event = {payload["event"]: payload for payload in payloads.parse_bundle(data)}
                cached.bundle = data, by_event
        return by_event.get(event.id)

    def close(self) -> None:
        self.index.close()
        self.log.close()

    @cached_property
    def _batch_cache(self) -> deque[_CachedBatch]:
        return deque(maxlen=_BATCH_CACHE_SIZE)

    def _cache_record(self, record: bytes) -> _CachedBatch:
        """Return the cache entry for `record`, verifying and decoding the record if it has none."""
        cached = next((entry for entry in self._batch_cache.copy() if entry.batch.record == record), None)
        if cached is None:
            self._batch_cache.appendleft(cached := _CachedBatch(open_record(record)))
        return cached

    def _iterate_search_zones(self, near: str | None, pattern: str) -> Iterator[str | None]:
        yield None  # search the index before folding anything
        if near:
            yield near
        yield from self.list_zones(pattern)


def _build_lost_tail_error(zone: IndexedZone, mark: HighWaterMark) -> LostTail:
    change = f"now has {zone.size}" if zone.size < mark.size else "now has different ones"
    return LostTail(
        f"zone {zone.name} had {mark.size} events when this machine last saw it, and {change}. Restore the whole"
        f" log, or have an operator accept the loss with `ledger zone record-loss {zone.name}`."
    )
