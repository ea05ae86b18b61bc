"""Determines from the log which payloads are erased, and destroys their bytes.

The Erasure event comes first, and from then on readers refuse the values. What to destroy is always derived from the
log, so destruction needs no key and is idempotent.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from ledger.core.format.events import Event, Evidence, Outcome
from ledger.core.format.fields import MAX_TIME, SECOND
from ledger.core.format.records import Batch
from ledger.core.format.values import NULL_HASH
from ledger.core.state import Table, ZoneState
from ledger.storage import clock, payloads
from ledger.storage.log import LAST_KEY
from ledger.storage.search import SearchCriteria, build_term, get_decision_id, search_batches

if TYPE_CHECKING:
    from ledger.storage.index import IndexedZone
    from ledger.storage.replica import Replica

_PAGE_SIZE = 1000
_BUNDLE_TIMEOUT = 3600 * SECOND  # how long after its record a bundle may arrive


class PendingErasures(NamedTuple):
    """Counts of a zone's erased payloads whose bytes are not yet destroyed."""

    zone: str
    stored: int  # bundles that still hold erased values
    lingering: int  # bundles that were overwritten, and whose old bytes await compaction
    running: int  # erased decisions whose output is not yet recorded

    @property
    def is_complete(self) -> bool:
        return not (self.stored or self.lingering or self.running)


def is_erased(zone: ZoneState, event: Event, position: int) -> bool:
    """Return whether the payload of `event` is erased. Erasing a decision covers its later outcome and steps too."""
    if position < (zone.head.erased_before or 0) or zone.erased.get(event.id) is not None:
        return True
    return isinstance(event, Outcome | Evidence) and _has_erased_decision(zone, event)


def find_step_positions(zone: IndexedZone, decision_ids: Iterable[bytes]) -> Iterator[int]:
    """Yield the positions of the batches that hold evidence recorded with one of `decision_ids` as its `decision=`."""
    for decision_id in decision_ids:
        criteria = SearchCriteria([Evidence], None, [build_term("decision", decision_id)], 0, MAX_TIME)
        remaining = range(zone.size)
        while remaining:
            matches, remaining = search_batches(zone.storage, criteria, remaining, backwards=False, limit=_PAGE_SIZE)
            yield from (match.position for match in matches)


def is_expired(zone: ZoneState, key: bytes) -> bool:
    """Return whether retention has expired the batch whose bundle has `key`."""
    position = zone.storage.find_position(key[:16])
    return position is not None and position < (zone.head.erased_before or 0)


def find_bundle_keys(
    replica: Replica, zone_name: str, events: Iterable[bytes], *, include_steps: bool = True
) -> set[bytes]:
    """Return the bundle keys of `events`, their outcomes and steps, including those of a batch signed twice.

    `include_steps` needs an index with the search catalog, which a server's index lacks.
    """
    return {
        key
        for first_id in _find_first_event_ids(replica, zone_name, events, include_steps=include_steps)
        for key in replica.log.list_bundle_keys(zone_name, first_id, first_id + LAST_KEY)
    }


def destroy_erased_payloads(replica: Replica, zone_name: str, keys: Iterable[bytes]) -> None:
    """Overwrite the erased payloads in the bundles `keys` with zeros."""
    remaining = iter(keys)
    while page := list(islice(remaining, _PAGE_SIZE)):
        # A rewrite can restore bytes that a concurrent erasure zeroed. That erasure is already logged, so repeat.
        while page := [key for key in page if _rewrite_bundle(replica, zone_name, key)]:
            pass
    replica.log.purge_overwritten(zone_name)


def find_late_outputs(zone: ZoneState, batch: Batch) -> list[bytes]:
    """Return the ids of the outcomes and steps in `batch` that carry a payload of a decision that is already erased."""
    if batch.has_only_notes or not (Outcome in batch.kinds or Evidence in batch.kinds):
        return []
    return [
        event.id
        for event in batch.events
        if isinstance(event, Outcome | Evidence) and _has_payload(event) and _has_erased_decision(zone, event)
    ]


def queue_late_outputs(zone: ZoneState, batch: Batch) -> bool:
    """Queue the late outputs of `batch` for `destroy_queued_outputs`. The queue commits with the fold."""
    late_ids = find_late_outputs(zone, batch)
    for event in late_ids:
        get_progress_table(zone).put(event.hex(), clock.now())
    return bool(late_ids)


def destroy_queued_outputs(replica: Replica, zone: ZoneState) -> None:
    """Call inside a transaction. An output stays queued until its bundle arrives or the wait times out."""
    queued = list(
        islice(((event, queue_time) for event, queue_time in get_progress_table(zone).items() if event), _PAGE_SIZE)
    )
    for event, queue_time in queued:
        if keys := find_bundle_keys(replica, zone.name, [bytes.fromhex(event)], include_steps=False):
            destroy_erased_payloads(replica, zone.name, keys)
        if keys or clock.now() - queue_time > _BUNDLE_TIMEOUT:
            get_progress_table(zone).delete(event)


def get_progress_table(zone: ZoneState) -> Table[str, int]:
    """Return this host's progress: "" maps to the position destroyed so far, and an event id to its queue time."""
    return zone.storage.get_table("swept", str, int)


def complete_erasures(replica: Replica, zone_name: str) -> None:
    """Destroy every erased or expired payload of the zone that the store still holds."""
    keys = _iterate_expired_keys(replica, zone_name)
    while expired := list(islice(keys, _PAGE_SIZE)):
        _overwrite_bundles(replica, zone_name, dict.fromkeys(expired))
    destroy_erased_payloads(
        replica, zone_name, find_bundle_keys(replica, zone_name, _list_erased_event_ids(replica, zone_name))
    )


def count_pending_erasures(replica: Replica, zone_name: str) -> PendingErasures:
    """Count the zone's undestroyed payloads by reading the store itself."""
    events = _list_erased_event_ids(replica, zone_name)
    with replica.open_view(zone_name) as zone:
        if not events and not zone.head.erased_before:
            return PendingErasures(zone_name, 0, 0, 0)
        running = sum(bool(row and row.state == "executed") for row in map(zone.decisions.get, events))
    stored = {
        key for key in find_bundle_keys(replica, zone_name, events) if _build_replacement(replica, zone_name, key)
    }
    stored.update(_iterate_expired_keys(replica, zone_name))
    first_ids, copies = (
        _find_first_event_ids(replica, zone_name, events),
        set(replica.log.list_unpurged_keys(zone_name)),
    )
    with replica.open_view(zone_name) as zone:
        # A bundle whose batch never reached the log may have been erased for its subject.
        unlogged = {key for key in copies if zone.storage.find_position(key[:16]) is None}
        uncompacted = unlogged | {key for key in copies if key[:16] in first_ids or is_expired(zone, key)}
    return PendingErasures(zone_name, len(stored), len(uncompacted), running)


def _has_erased_decision(zone: ZoneState, event: Outcome | Evidence) -> bool:
    decision_id = get_decision_id(event)
    return decision_id is not None and zone.erased.get(decision_id) is not None


def _has_payload(event: Outcome | Evidence) -> bool:
    return event.output_hash != NULL_HASH or (isinstance(event, Evidence) and event.input_hash != NULL_HASH)


def _rewrite_bundle(replica: Replica, zone_name: str, key: bytes) -> bool:
    if replacement := _build_replacement(replica, zone_name, key):
        _overwrite_bundles(replica, zone_name, replacement)
    return bool(replacement)


def _overwrite_bundles(replica: Replica, zone_name: str, bundles: dict[bytes, bytes | None]) -> None:
    # Under the writers' lock: before 3.51.3, a checkpoint beside another process's commit can corrupt SQLite's log.
    with replica.index.open_transaction():
        replica.log.overwrite_bundles(zone_name, bundles)


def _build_replacement(replica: Replica, zone_name: str, key: bytes) -> dict[bytes, bytes | None]:
    """Return the overwrite for the bundle `key`, if it needs one. An undecodable bundle is deleted entirely."""
    data = replica.log.read_bundle(zone_name, key)
    stored = payloads.parse_bundle(data)
    with replica.open_view(zone_name) as zone:
        if not stored or is_expired(zone, key):
            return {key: None} if any(replica.log.list_bundle_keys(zone_name, key, key + LAST_KEY)) else {}
        erased = {payload["event"] for payload in stored if zone.erased.get(payload["event"]) is not None}
        if (position := zone.storage.find_position(key[:16])) is not None:
            events = replica.get_event_at(zone, position).batch.events
            erased.update(event.id for event in events if is_erased(zone, event, position))
    redacted = [payloads.zero_payload(payload) if payload["event"] in erased else payload for payload in stored]
    return {} if redacted == stored else {key: payloads.PAYLOADS_SCHEMA.dumps({"payloads": redacted})}


def _find_first_event_ids(
    replica: Replica, zone_name: str, events: Iterable[bytes], *, include_steps: bool = True
) -> set[bytes]:
    """Return the id of the first event of each affected batch, which is the prefix of its bundle's key."""
    with replica.open_view(zone_name) as zone:
        ids = set(events)
        ids |= {row.outcome for row in map(zone.decisions.get, ids) if row and row.outcome}
        positions = (position for position in map(zone.storage.find_position, ids) if position is not None)
        starts = {span.position for span in map(zone.storage.find_span, positions) if span}
        if include_steps:
            starts.update(find_step_positions(zone, ids))
    first_ids = set()
    for start in sorted(starts):
        with replica.open_view(zone_name) as zone:  # one at a time, because writers wait while a view is open
            first_ids.add(replica.get_event_at(zone, start).batch.ids[0])
    return first_ids


def _list_erased_event_ids(replica: Replica, zone_name: str) -> list[bytes]:
    with replica.open_view(zone_name) as zone:
        return [event for event, _ in zone.erased.items()]


def _iterate_expired_keys(replica: Replica, zone_name: str) -> Iterator[bytes]:
    with replica.open_view(zone_name) as zone:
        if not zone.head.erased_before:
            return
    keys = replica.log.list_bundle_keys(zone_name, b"", LAST_KEY)
    while page := list(islice(keys, _PAGE_SIZE)):
        with replica.open_view(zone_name) as zone:
            expired = [key for key in page if is_expired(zone, key)]
        yield from expired
