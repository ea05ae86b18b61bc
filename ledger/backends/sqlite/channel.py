"""The gatekeeper in the caller's process. A request and its verdict reach the log in one commit."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import cast, override

from ledger.backends.sqlite import copies
from ledger.backends.sqlite.log import SqliteLog
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer
from ledger.core.crypto.merkle import hash_leaf
from ledger.core.fold import CLOCK_HORIZON
from ledger.core.fold_result import AcceptedBatch, Discard
from ledger.core.format.events import Inquiry, Territory, Verdict
from ledger.core.format.fields import SECOND
from ledger.core.format.records import MAX_BATCH_EVENTS, Batch, EncodedEvent, Writer, open_record, require_version
from ledger.core.rules.admission import admit_batch, can_write_zone
from ledger.errors import BadEvidence, LedgerError, LostTail, Misconfigured, Unavailable
from ledger.gatekeeper.batching import sign_batches
from ledger.gatekeeper.channel import (
    BrokenChainError,
    Channel,
    VerdictFutures,
    make_not_authorized_error,
    make_unknown_zone_error,
    resolve_future,
)
from ledger.gatekeeper.invalidation_propagation import has_unpropagated_invalidations, propagate_invalidations
from ledger.gatekeeper.maintenance import ZoneMaintainer
from ledger.gatekeeper.pending_events import PendingEventBuilder, build_tick, check_zone_clock, is_overdue
from ledger.storage import clock, erasure, retention
from ledger.storage.index import IndexedZone
from ledger.storage.log import Bundle
from ledger.storage.replica import Replica

CHECKPOINT_INTERVAL = 10 * SECOND

logger = logging.getLogger("ledger")


class _Commit(ZoneMaintainer):
    """Records that have been folded into a zone, and are not yet appended to its log."""

    def __init__(self, builder: PendingEventBuilder, writers: dict[str, Writer], zone: IndexedZone, now: int) -> None:
        super().__init__(builder)
        self.now = now
        self.base_offset = zone.offset
        self.records: list[bytes] = []
        self.verdicts: list[EncodedEvent] = []
        self._writers = writers
        self._zone = zone

    @property
    @override
    def zone(self) -> IndexedZone:
        return self._zone

    def fold_batch(self, batch: Batch) -> None:
        step = self._zone.fold_record(self._zone.offset + 1, batch)
        assert isinstance(step, AcceptedBatch), step
        self.records.append(batch.record)
        self.verdicts += step.verdicts
        self.new_verdicts += step.verdicts

    @override
    def sign_events(self, events: list[EncodedEvent]) -> None:
        zone, signer = self._zone, self._builder.signer
        writer = self._writers.get(zone.name)
        chain = zone.writers.get(signer.public_key + writer.id) if writer else None
        if writer is None or chain is None or chain.previous != writer.previous:  # new, or its last commit failed
            writer = self._writers[zone.name] = Writer(zone.ledger_id, zone.name, signer, clock.generate_id())
        for batch in sign_batches(writer, events, self.now):
            self.fold_batch(batch)

    @override
    def sign_pending_events(self, now: int) -> bool:
        """Repeats until none is pending, because folding a gatekeeper's batch can derive further verdicts."""
        has_signed = False
        while super().sign_pending_events(now):
            has_signed = True
        return has_signed


class EmbeddedChannel(Channel):
    """The index's lock makes one process at a time the gatekeeper."""

    max_requests_per_batch = MAX_BATCH_EVENTS

    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._log = cast(SqliteLog, replica.log)
        self._builder = PendingEventBuilder(replica.home.keyring.load_key("gatekeeper"), self._read_zone)
        self._writers: dict[str, Writer] = {}
        self._written_zones: set[str] = set()

    @override
    def submit_batch(self, batch: Batch, bundles: Sequence[Bundle], verdict_futures: VerdictFutures) -> None:
        name, is_durable = batch.header.zone, False
        for event in batch.events if Inquiry in batch.kinds else ():
            if isinstance(event, Inquiry):
                self._expire_overdue_deadlines(event.about.zone)
        try:
            with self._replica.index.open_transaction(save=False):
                commit = self._begin_commit(name)
                zone, now = commit.zone, commit.now
                admission = admit_batch(zone, batch)
                if isinstance(admission, Discard):
                    require_version(name, zone.head.rules_version, batch.encoded)
                    _require_repeat(name, admission)
                    return self._resolve_from_log(zone, batch, verdict_futures)
                copies.check_batch(self._log, self._replica.home.path, zone, batch)
                if is_overdue(zone, now) or now - zone.head.now > CLOCK_HORIZON // 2:
                    commit.sign_events([build_tick()])
                commit.fold_batch(batch)
                checkpoint = now - zone.head.checkpointed_at >= CHECKPOINT_INTERVAL
                self._finish_commit(commit, bundles, checkpoint=checkpoint)
                is_durable = True
                if late_output_ids := erasure.find_late_outputs(zone, batch):
                    self._destroy_outputs(name, late_output_ids)
        except Unavailable:
            if not is_durable:  # otherwise only the index failed, and it will catch up with the log
                raise
        if has_unpropagated_invalidations(zone):
            self._propagate_invalidations(name)
        for encoded in commit.verdicts:
            verdict = cast(Verdict, encoded.event)
            if future := verdict_futures.get(verdict.request_hash):
                resolve_future(future, verdict)
        if checkpoint:
            self._anchor_zone(name, force=False)
        return None

    @override
    def run_maintenance(self, name: str, *, checkpoint: bool = False) -> None:
        with self._replica.index.open_transaction():
            commit = self._begin_commit(name)
            self._finish_commit(commit, remind=True, checkpoint=checkpoint)
        if has_unpropagated_invalidations(commit.zone):
            self._propagate_invalidations(name)
        if checkpoint:
            self._anchor_zone(name, force=True)

    @override
    def advance_zone_clock(self, zone: str, signer: Signer) -> None:
        """`submit_batch` signs the Tick, in the same commit."""

    @override
    def is_held(self, zone: str, decision_id: bytes) -> bool:
        with self._replica.index.open_transaction():
            self.run_maintenance(zone)
            decision = self._replica.index.get_zone(zone).decisions.get(decision_id)
            return decision is not None and decision.state == "approval_required"

    @override
    def get_territory(self, zone: str) -> Territory | None:
        with self._replica.index.open_transaction(save=False):  # every gated call reads it, so it forces no save
            return self._replica.sync_zone(zone).territories.get(coordinates.get_planet(zone))

    @override
    def is_writer_granted(self, zone: str, key: bytes) -> bool:
        with self._replica.open_view(zone) as state:
            grant = state.get_active_grant(key)
            return grant is not None and can_write_zone(grant, zone)

    @override
    def close(self) -> None:
        """The final checkpoints are best effort: the records are durable, and the next writer would cover them."""
        while self._written_zones:
            with suppress(LedgerError):
                self.run_maintenance(name := next(iter(self._written_zones)), checkpoint=True)
            self._written_zones.discard(name)

    def _resolve_from_log(self, zone: IndexedZone, batch: Batch, verdict_futures: VerdictFutures) -> None:
        """An earlier attempt appended `batch`, so its verdicts follow it in the log."""
        position = zone.storage.find_position(batch.ids[0]) or 0
        ((_, offset),) = zone.storage.get_spans_from(position, limit=1)
        for _, record in self._log.read(zone.name, offset + 1):
            if all(future.done() for future in verdict_futures.values()):
                return
            with suppress(BadEvidence):
                for event, data, _ in open_record(record).encoded:
                    if isinstance(event, Verdict) and (future := verdict_futures.get(event.request_hash)):
                        derived = zone.verdicts.get(event.number)
                        if derived and derived.hash == hash_leaf(data):
                            resolve_future(future, event)

    def _begin_commit(self, name: str) -> _Commit:
        zone, now = self._replica.sync_zone(name), clock.now()
        if not zone.head.rules_version:
            raise make_unknown_zone_error(name)
        if not self._builder.is_granted(zone):
            self._builder.signer = self._replica.home.keyring.load_key("gatekeeper")  # it may have been rotated
            if not self._builder.is_granted(zone):
                raise Misconfigured(
                    f"this home's gatekeeper key is revoked in {name}; run `ledger key rotate gatekeeper`"
                )
        check_zone_clock(zone, now)
        return _Commit(self._builder, self._writers, zone, now)

    def _finish_commit(
        self, commit: _Commit, bundles: Sequence[Bundle] = (), *, remind: bool = False, checkpoint: bool = False
    ) -> None:
        zone = commit.zone
        commit.sign_due_events(commit.now, remind=remind, expire_payloads=checkpoint, checkpoint=checkpoint)
        if commit.records:
            self._log.append(zone.name, commit.records, bundles, after=commit.base_offset)
            self._replica.save_high_water_mark(zone)
            self._written_zones.add(zone.name)
        if checkpoint:
            with suppress(LedgerError), self._log.use_short_busy_timeout():  # the next checkpoint tries again
                retention.destroy_expired_payloads(self._log, zone)

    def _destroy_outputs(self, name: str, event_ids: list[bytes]) -> None:
        try:
            with self._log.use_short_busy_timeout():
                erasure.destroy_erased_payloads(
                    self._replica, name, erasure.find_bundle_keys(self._replica, name, event_ids)
                )
        except LedgerError as error:  # the write itself is durable
            logger.error("%s: an erased output may not be destroyed yet; run `ledger erase --wait`: %s", name, error)

    def _anchor_zone(self, name: str, *, force: bool) -> None:
        """The write to zone `name` has succeeded, so an error in its audit zone is suppressed."""
        if not coordinates.is_working_zone(name):
            return
        with suppress(LedgerError), self._replica.index.open_transaction():
            commit = self._begin_commit(coordinates.get_audit_zone(name))
            if commit.sign_anchor(self._replica.sync_zone(name), commit.now, force=force):
                self._finish_commit(commit, checkpoint=True)

    def _expire_overdue_deadlines(self, name: str) -> None:
        """Call before an inquiry about zone `name`: no other process may be running to end its breaker's cool-down."""
        with suppress(LedgerError), self._replica.index.open_transaction():
            if is_overdue(self._replica.sync_zone(name), clock.now()):
                self.run_maintenance(name)

    def _propagate_invalidations(self, name: str) -> None:
        """Propagate transitively. What fails stays pending in its zone, and is retried at that zone's next write."""
        pending_zones = [name]

        def append_events(zone: str, events: list[EncodedEvent]) -> None:
            commit = self._begin_commit(zone)
            commit.sign_events(events)
            self._finish_commit(commit)

        def append_inquiries(zone: str, inquiries: list[EncodedEvent]) -> None:
            append_events(zone, inquiries)
            pending_zones.append(zone)

        while pending_zones:
            with suppress(LedgerError), self._replica.index.open_transaction():
                if has_unpropagated_invalidations(zone := self._replica.sync_zone(pending_zones.pop())):
                    append_events(zone.name, propagate_invalidations(zone, self._read_zone, append_inquiries))

    def _read_zone(self, name: str) -> IndexedZone | None:
        try:
            return self._replica.sync_zone(name)
        except LostTail:
            return None


def _require_repeat(zone: str, discard: Discard) -> None:
    """Raise unless the batch was discarded as the retry of one that is already in the log."""
    if discard.reason == "gap":
        raise BrokenChainError
    if discard.reason != "repeat":
        raise make_not_authorized_error(zone, discard.detail)
