"""The server's work in one zone: fold the records that arrive, and run maintenance on timers."""

import logging
import math
import time
from concurrent.futures import Future
from typing import NamedTuple, override

from ledger.backends.kafka.clients import DeliveryReport
from ledger.backends.kafka.log import require_kafka_log
from ledger.backends.kafka.server.clock_check import ClockCheck, GatekeeperDisabledError
from ledger.core import coordinates
from ledger.core.fold_result import Discard
from ledger.core.format.fields import SECOND
from ledger.core.format.records import Batch, EncodedEvent, Writer
from ledger.errors import LedgerError, LostTail, Misconfigured
from ledger.gatekeeper.batching import sign_batches
from ledger.gatekeeper.invalidation_propagation import has_unpropagated_invalidations, propagate_invalidations
from ledger.gatekeeper.maintenance import ZoneMaintainer
from ledger.gatekeeper.pending_events import (
    PendingEventBuilder,
    ZoneReader,
    check_zone_clock,
    get_next_tick_time,
    needs_checkpoint,
)
from ledger.storage import clock, erasure, retention
from ledger.storage.index import IndexedZone
from ledger.storage.replica import Replica, StepObserver

CHECKPOINT_INTERVAL = SECOND  # also the minimum interval between notes of discarded records
ANCHOR_POLL_INTERVAL = 5 * SECOND
PROPAGATION_RETRY_SECONDS = 2.0
RETENTION_INTERVAL_SECONDS = 60.0

logger = logging.getLogger("ledger.gatekeeper")


class _SentBatch(NamedTuple):
    batch: Batch
    delivery: Future[DeliveryReport]


class ZoneWorker(ZoneMaintainer):
    def __init__(self, name: str, replica: Replica, builder: PendingEventBuilder, clock_check: ClockCheck) -> None:
        super().__init__(builder)
        self.name = name
        self.sent_batches: dict[bytes, _SentBatch] = {}  # by record, until the broker returns it
        self.next_retention_at = 0.0  # monotonic
        self._replica = replica
        self._log = require_kafka_log(replica.log)
        self._clock_check = clock_check
        self._writer = self._create_writer(name)
        self._last_checkpoint_time = self._anchored_size = 0
        self._next_propagation_at = 0.0  # monotonic
        self._next_maintenance_time: float = 0  # so that an idle zone costs nothing

    @property
    @override
    def zone(self) -> IndexedZone:
        return self._replica.index.get_zone(self.name)

    def is_maintenance_due(self, now: int, monotonic_now: float) -> bool:
        return self._next_maintenance_time <= now or self.next_retention_at <= monotonic_now

    def fold_record(self, offset: int, record: bytes, observe: StepObserver) -> None:
        zone, sent = self.zone, self.sent_batches.pop(record, None)
        self._next_maintenance_time = 0
        if offset > zone.offset:  # answering an inquiry may have read ahead
            observe(zone, step := zone.fold_record(offset, sent.batch if sent else record))
            if sent and isinstance(step, Discard):
                raise Misconfigured(f"the log discarded this gatekeeper's record: {step.detail}")

    def sign_verdicts(self) -> None:
        self._check_writer()
        self.sign_pending_events(clock.now())

    def run_maintenance(self, audit_worker: ZoneWorker | None, read_zone: ZoneReader, *, is_final: bool) -> None:
        """Run the tasks whose interval has elapsed. If `is_final`, the checkpoint and the anchor ignore theirs."""
        now, monotonic_now = clock.now(), time.monotonic()
        self._check_writer()
        is_interval_over = is_final or abs(now - self._last_checkpoint_time) >= CHECKPOINT_INTERVAL
        if checkpoint := is_interval_over and needs_checkpoint(self.zone):
            self._last_checkpoint_time = now
        if expire_payloads := self.next_retention_at <= monotonic_now:
            self.next_retention_at = monotonic_now + RETENTION_INTERVAL_SECONDS
        self.sign_due_events(now, remind=not self.sent_batches, expire_payloads=expire_payloads, checkpoint=checkpoint)
        if has_unpropagated_invalidations(self.zone) and self._next_propagation_at <= monotonic_now:
            self._next_propagation_at = monotonic_now + PROPAGATION_RETRY_SECONDS
            self._propagate_invalidations(read_zone)
        if audit_worker and self._anchored_size != self.zone.head.checkpointed_size:
            self._anchor_zone(audit_worker, now, force=is_final)
        self._next_maintenance_time = self._get_next_maintenance_time(now)
        if expire_payloads:
            self._destroy_payloads()

    @override
    def sign_events(self, events: list[EncodedEvent]) -> None:
        zone = self.zone
        self._require_unrevoked_key(zone)
        if not self._builder.is_granted(zone):
            raise Misconfigured(f"this gatekeeper's key is not granted in {self.name}")
        self._clock_check.check_clock()
        now = clock.now()
        check_zone_clock(zone, now)
        self._next_maintenance_time = 0
        self._replica.save_high_water_mark(zone)  # before anything signed at this size is sent
        for batch in sign_batches(self._writer, events, now):
            self.sent_batches[batch.record] = _SentBatch(batch, self._log.send_records(self.name, [batch.record])[0])

    def wait_for_deliveries(self) -> None:
        for sent in self.sent_batches.values():
            sent.delivery.exception()

    def _check_writer(self) -> None:
        """Raise if a batch was not delivered, which breaks the writer's chain, or if the key is revoked."""
        if (oldest := next(iter(self.sent_batches.values()), None)) and oldest.delivery.done():
            oldest.delivery.result()
        self._require_unrevoked_key(self.zone)

    def _require_unrevoked_key(self, zone: IndexedZone) -> None:
        if zone.revoked.get(self._builder.signer.public_key) is not None:
            raise GatekeeperDisabledError("this gatekeeper's key has been revoked")

    def _propagate_invalidations(self, read_zone: ZoneReader) -> None:
        events = []
        try:
            events = propagate_invalidations(self.zone, read_zone, self._append_inquiries)
        except LedgerError as error:  # an error in another zone must not halt this one
            logger.error("%s: an invalidation has not reached all other zones yet: %s", self.name, error)
        if events:
            self.sign_events(events)

    def _append_inquiries(self, name: str, inquiries: list[EncodedEvent]) -> None:
        """Uses a new writer, because another gatekeeper may serve zone `name`."""
        self._clock_check.check_clock()
        for batch in sign_batches(self._create_writer(name), inquiries):
            self._log.send_records(name, [batch.record])[0].result()

    def _anchor_zone(self, audit_worker: ZoneWorker, now: int, *, force: bool) -> None:
        zone = self.zone
        has_signed = audit_worker.sign_anchor(zone, now, force=force)
        latest = audit_worker.zone.anchors.get(self.name)
        if (
            has_signed
            or not coordinates.is_working_zone(self.name)
            or (latest and latest.anchor.size >= zone.head.checkpointed_size)
        ):
            self._anchored_size = zone.head.checkpointed_size

    def _destroy_payloads(self) -> None:
        try:
            erasure.destroy_queued_outputs(self._replica, self.zone)
            retention.run_retention(self._log, self.zone)
        except LostTail:
            raise
        except LedgerError as error:
            logger.error("%s: erased payloads are not yet destroyed: %s", self.name, error)

    def _get_next_maintenance_time(self, now: int) -> float:
        zone = self.zone
        if (
            self.sent_batches
            or zone.head.open_inquiry_count
            or needs_checkpoint(zone)
            or has_unpropagated_invalidations(zone)
        ):
            return 0
        needs_anchor = coordinates.is_working_zone(self.name) and self._anchored_size != zone.head.checkpointed_size
        return min(get_next_tick_time(zone), now + ANCHOR_POLL_INTERVAL if needs_anchor else math.inf)

    def _create_writer(self, name: str) -> Writer:
        return Writer(self._log.ledger_id, name, self._builder.signer, clock.generate_id())
