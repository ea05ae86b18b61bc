"""The lifecycle of a server's zones. Each zone is in one of three states:

    scheduled ──start──▶ running ──error──▶ scheduled, after RETRY_SECONDS
    scheduled or running ──release──▶ released to a peer ──reclaim──▶ scheduled

An error halts only its own zone, and every start repeats all checks of the topic and the log.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile

from ledger.backends.kafka.log import require_kafka_log
from ledger.backends.kafka.reader import ConsumedRecord, TopicFollower
from ledger.backends.kafka.server.clock_check import ClockCheck, GatekeeperDisabledError
from ledger.backends.kafka.server.status import ServerStatus
from ledger.backends.kafka.server.zone_worker import ZoneWorker
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer
from ledger.core.fold_result import AcceptedBatch, FoldResult
from ledger.core.format.events import Listing
from ledger.errors import LedgerError
from ledger.gatekeeper.pending_events import PendingEventBuilder
from ledger.storage import clock, erasure
from ledger.storage.index import IndexedZone
from ledger.storage.replica import Replica

RETRY_SECONDS = 2.0
MAX_UNSIGNED_VERDICTS = 50  # this many are signed without waiting for the rest of a fetch
BUNDLE_DELAY_SECONDS = 0.5  # allowed for a record's bundle to arrive

logger = logging.getLogger("ledger.gatekeeper")


class ZoneWorkerPool:
    """For the server's thread. `observe_step` must be called for every record that `replica` folds by reading ahead."""

    def __init__(
        self, replica: Replica, tail: TopicFollower, signer: Signer, clock_check: ClockCheck, status: ServerStatus
    ) -> None:
        self.workers: dict[str, ZoneWorker] = {}
        self.start_times: dict[str, float] = {coordinates.ROOT_DIRECTORY: 0.0}  # monotonic; 0 unless it was halted
        self.released_zones: set[str] = set()
        self._replica = replica
        self._log = require_kafka_log(replica.log)
        self._tail = tail
        self._builder = PendingEventBuilder(signer, self._read_zone)
        self._clock_check = clock_check
        self._status = status
        self._logged_errors: dict[str, str] = {}

    def start_due_workers(self, stop: threading.Event, on_start: Callable[[str], None]) -> list[str]:
        """Try each due zone once, including those that it lists. The caller adds the returned zones to the tail."""
        now, started = time.monotonic(), []
        while not stop.is_set() and (due := [name for name, due_at in self.start_times.items() if due_at <= now]):
            for name in takewhile(lambda _: not stop.is_set(), due):
                with self.halt_on_error(name):
                    self._start_worker(name)
                    on_start(name)
                    started.append(name)
        return started

    def fold_record(self, consumed: ConsumedRecord) -> None:
        if (worker := self.workers.get(consumed.name)) is None:
            return
        with self.halt_on_error(consumed.name):
            if consumed.error:
                raise consumed.error
            if consumed.record in worker.sent_batches:
                self._logged_errors.pop(consumed.name, None)
            worker.fold_record(consumed.offset, consumed.record, self._observe_and_count_step)
            if len(worker.new_verdicts) >= MAX_UNSIGNED_VERDICTS:
                worker.sign_verdicts()

    def sign_verdicts(self, names: Iterable[str]) -> None:
        for name in names:
            if worker := self.workers.get(name):
                with self.halt_on_error(name):
                    worker.sign_verdicts()

    def run_maintenance(self, *, is_final: bool) -> None:
        now, monotonic_now = clock.now(), time.monotonic()
        due = [name for name, each in self.workers.items() if is_final or each.is_maintenance_due(now, monotonic_now)]
        for name in due:
            if worker := self.workers.get(name):  # an earlier zone's maintenance may have halted it
                with self.halt_on_error(name):
                    audit_worker = self.workers.get(coordinates.get_audit_zone(name))
                    worker.run_maintenance(audit_worker, self._read_zone, is_final=is_final)

    def observe_step(self, zone: IndexedZone, step: FoldResult) -> None:
        if not isinstance(step, AcceptedBatch):
            return
        for problem in step.problems:
            logger.error("%s, position %d: %s", zone.name, problem.position, problem.detail)
        has_late_output = erasure.queue_late_outputs(zone, step.batch)
        if worker := self.workers.get(zone.name):
            worker.new_verdicts += step.verdicts
            if has_late_output:
                worker.next_retention_at = min(worker.next_retention_at, time.monotonic() + BUNDLE_DELAY_SECONDS)
        if coordinates.is_directory(zone.name):
            self._schedule_zones(event.zone for event in step.batch.events if isinstance(event, Listing))

    def get_served_zone(self, name: str) -> IndexedZone | None:
        """Return the state of zone `name`, if its worker is running and the gatekeeper's key is granted there."""
        worker = self.workers.get(name)
        return worker.zone if worker and self._builder.is_granted(worker.zone) else None

    def release_zone(self, name: str) -> None:
        self._stop_worker(name)
        self.start_times.pop(name, None)
        self.released_zones.add(name)
        logger.info("%s is left to another gatekeeper", name, extra={"zone": name})

    def reclaim_zone(self, name: str) -> None:
        self.released_zones.remove(name)
        self.start_times[name] = 0.0

    def halt_zone(self, name: str, error: LedgerError) -> None:
        if self._logged_errors.get(name) != str(error):
            self._logged_errors[name] = str(error)
            logger.error("%s is halted: %s", name, error, extra={"zone": name})
        self._stop_worker(name)
        self.start_times[name] = time.monotonic() + RETRY_SECONDS

    @contextmanager
    def halt_on_error(self, name: str) -> Iterator[None]:
        try:
            yield
        except GatekeeperDisabledError:
            raise
        except LedgerError as error:
            self.halt_zone(name, error)

    def _start_worker(self, name: str) -> None:
        self._log.require_safe_topic(name)
        zone = self._replica.sync_zone(name)
        self.workers[name] = ZoneWorker(name, self._replica, self._builder, self._clock_check)
        del self.start_times[name]
        self._schedule_zones(listed for listed, _ in zone.listings.items())
        logger.info("serving %s from event %d", name, zone.size, extra={"zone": name})

    def _stop_worker(self, name: str) -> None:
        self.workers.pop(name, None)
        self._tail.remove_topic(self._log.get_topic_name(name))

    def _schedule_zones(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.workers and name not in self.released_zones:
                self.start_times.setdefault(name, 0.0)

    def _observe_and_count_step(self, zone: IndexedZone, step: FoldResult) -> None:
        self.observe_step(zone, step)
        self._status.count_step(zone.name, step)

    def _read_zone(self, name: str) -> IndexedZone | None:
        """Reading can reveal that the zone has lost its tail, which must also halt its worker."""
        with self.halt_on_error(name) if name in self.workers else suppress(LedgerError):
            return self._replica.sync_zone(name)
        return None
