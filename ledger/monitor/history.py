"""Reads accepted events from the log, for the backlog of a live timeline and for the deep audit."""

from collections.abc import Iterator, Mapping
from heapq import merge

from ledger.analytics.merge import LiveTimelineEntry
from ledger.core.entries import Entry
from ledger.core.format.records import EncodedEvent, dump_event, read_envelope, read_events
from ledger.core.state import Span
from ledger.errors import BadEvidence
from ledger.storage.index import IndexedZone
from ledger.storage.log import Log
from ledger.storage.replica import Replica
from ledger.storage.search import get_flagged_positions

_PAGE_SPANS, _PAGE_BYTES = 1000, 500_000  # limits on the batches of one zone that are in memory


def build_live_entries(
    zone: str, span: Span, encoded: list[EncodedEvent], repeats: set[int]
) -> list[LiveTimelineEntry]:
    """Return a batch's entries, except at the positions `repeats`, which the replayed timeline also omits."""
    position, lamport, time, agent = span.position, span.lamport, span.time, span.principal
    events = [
        LiveTimelineEntry(Entry(zone, position + index, lamport + index, time, agent, item.event), dump_event(item))
        for index, item in enumerate(encoded)
    ]
    return [live for live in events if live.entry.position not in repeats] if repeats else events


def iterate_history(replica: Replica, ranges: Mapping[str, range]) -> Iterator[list[LiveTimelineEntry]]:
    """Yield the events at the positions `ranges`, by batch, in the order of the batches' first events."""
    zones = (_iterate_batches(replica, name, positions) for name, positions in ranges.items() if positions)
    return merge(*zones, key=lambda batch: batch[0].entry.sort_key)


def _iterate_batches(replica: Replica, name: str, positions: range) -> Iterator[list[LiveTimelineEntry]]:
    position = positions.start
    while position < positions.stop:
        with replica.index.open_transaction():
            spans, repeats = _get_span_page(replica.index.get_zone(name), position)
        if not spans:  # the index was deleted meanwhile
            with replica.open_view(name) as zone:
                spans, repeats = _get_span_page(zone, position)
        batches = _read_records(
            replica.log, name, [(span, offset) for span, offset in spans if span.position < positions.stop]
        )
        if not batches:
            raise BadEvidence(f"{name} has lost the record at position {position}; run `ledger verify`")
        for span, record in batches:
            events = build_live_entries(name, span, read_events(record, read_envelope(record)), repeats)
            if unread := [live for live in events if live.entry.position >= position]:
                yield unread
            position = span.size


def _read_records(log: Log, name: str, spans: list[tuple[Span, int]]) -> list[tuple[Span, bytes]]:
    """Read the records of `spans`, up to _PAGE_BYTES. On Kafka, an open read would hold one consumer per zone."""
    batches: list[tuple[Span, bytes]] = []
    records, size = log.read(name, spans[0][1]) if spans else iter(()), 0
    for span, offset in spans:
        record = next((record for actual_offset, record in records if actual_offset == offset), None)
        if record is None:
            break
        batches.append((span, record))
        if (size := size + len(record)) >= _PAGE_BYTES:
            break
    return batches


def _get_span_page(zone: IndexedZone, position: int) -> tuple[list[tuple[Span, int]], set[int]]:
    """Return the next spans with their offsets, and the positions of the repeats among them."""
    spans = zone.storage.get_spans_from(position, limit=_PAGE_SPANS)
    end = spans[-1][0].size if spans else position
    return spans, get_flagged_positions(zone.storage, "repeat", position, end)
