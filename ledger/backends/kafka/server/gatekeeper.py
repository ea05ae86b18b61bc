"""The main loop of the gatekeeper on Kafka.

Any number may run at once, and `membership.py` assigns the zones. If two serve one zone, they derive the same
verdicts, and the fold takes the first of each.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress

from ledger.backends.kafka.clients import DeliveryReport
from ledger.backends.kafka.log import require_kafka_log
from ledger.backends.kafka.reader import ConsumedRecord, TopicFollower
from ledger.backends.kafka.server.clock_check import ClockCheck
from ledger.backends.kafka.server.membership import HEARTBEAT_INTERVAL_SECONDS, Membership
from ledger.backends.kafka.server.private_replica import open_private_replica
from ledger.backends.kafka.server.query_service import QueryService
from ledger.backends.kafka.server.status import ServerStatus
from ledger.backends.kafka.server.topic_monitor import TopicMonitor
from ledger.backends.kafka.server.worker_pool import ZoneWorkerPool
from ledger.backends.kafka.topics import HEARTBEATS
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer
from ledger.core.rules.admission import can_write_zone
from ledger.errors import InvalidInput, LedgerError
from ledger.signing.keyring import wrap_signer
from ledger.storage import clock
from ledger.storage.home import Home

MAINTENANCE_INTERVAL_SECONDS = 0.1
SAVE_INTERVAL_SECONDS = 1.0  # bounds the work that a restart has to fold again


class GatekeeperServer:
    """A gatekeeper. With `every_zone`, it serves all zones even if other gatekeepers are running."""

    def __init__(self, home: Home, signer: Signer | None = None, *, every_zone: bool = False) -> None:
        if home.kafka is None:
            raise InvalidInput("an embedded ledger needs no server: its gatekeeper runs in each client")
        self.status = ServerStatus()
        self._home = home
        self._log = require_kafka_log(home.open_log())
        self._signer = wrap_signer(signer or home.keyring.load_key("gatekeeper"))
        self._membership = Membership(home.ledger_id, self._signer, clock.generate_id(), self._is_gatekeeper_key)
        self._shares_zones = not every_zone
        self._is_following_heartbeats = False
        self._next_save_at = 0.0

    def run(self, stop: threading.Event, ready: Callable[[], None] = lambda: None) -> None:
        """Serve until `stop` is set, and call `ready` once the zones have caught up.

        The index stays locked throughout, and `fork` waits for every index, so start other processes with `spawn`.

        Raises:
            GatekeeperDisabledError: The key is revoked, or the clock differs too much from the broker's.
        """
        with (
            open_private_replica(self._home, self._log) as self._replica,
            closing(TopicFollower(self._log.cluster, wait_ms=250)) as self._tail,
        ):
            clock_check = ClockCheck(self._log)
            clock_check.check_clock()
            self.pool = ZoneWorkerPool(self._replica, self._tail, self._signer, clock_check, self.status)
            self._replica.observer = self.pool.observe_step
            self.query_service = QueryService(self._replica, self._signer, self.pool.get_served_zone)
            with self.query_service.run_in_background():
                self._replica.sync_zone(coordinates.ROOT_DIRECTORY)
                self._start_due_zones(stop)
                self._run_maintenance()
                ready()
                self._run_loop(stop)
                self.query_service.stop()
                self._run_maintenance(is_final=True)
                self._send_heartbeat(shares_zones=False).exception()  # so that the peers take over at once
                for worker in self.pool.workers.values():
                    worker.wait_for_deliveries()

    def _run_loop(self, stop: threading.Event) -> None:
        topic_monitor = TopicMonitor(self._log, self.pool)
        next_maintenance_at = next_heartbeat_at = 0.0
        while not stop.is_set():
            with self.query_service.release_state_lock():
                records = self._tail.poll(MAINTENANCE_INTERVAL_SECONDS)
            for consumed in records:
                if consumed.name == HEARTBEATS:
                    self._handle_heartbeat(consumed)
                else:
                    self.pool.fold_record(consumed)
            self.pool.sign_verdicts({consumed.name for consumed in records})
            if time.monotonic() >= next_heartbeat_at:
                topic_monitor.poll_check()
                self._rebalance_zones()
                with suppress(LedgerError):  # the broker is unreachable, which the zones report
                    self._send_heartbeat(shares_zones=self._shares_zones)
                next_heartbeat_at = time.monotonic() + HEARTBEAT_INTERVAL_SECONDS
            if time.monotonic() >= next_maintenance_at:
                self._start_due_zones(stop)
                self._run_maintenance()
                next_maintenance_at = time.monotonic() + MAINTENANCE_INTERVAL_SECONDS

    def _run_maintenance(self, *, is_final: bool = False) -> None:
        now = time.monotonic()
        self.pool.run_maintenance(is_final=is_final)
        if self._replica.index.unsaved_event_count and now >= self._next_save_at:
            self._next_save_at = now + SAVE_INTERVAL_SECONDS
            self._replica.index.commit_changes()

    def _start_due_zones(self, stop: threading.Event) -> None:
        started = self.pool.start_due_workers(stop, self.query_service.subscribe_to_zone)
        starts = [
            (name, self._log.get_topic_name(name), self._replica.index.get_zone(name).offset + 1) for name in started
        ]
        try:
            if not self._is_following_heartbeats:
                starts.append(
                    (HEARTBEATS, self._log.get_topic_name(HEARTBEATS), self._log.read_last_record(HEARTBEATS)[0] + 1)
                )
            if starts:
                self._tail.add_topics(starts)
                self._is_following_heartbeats = True
        except LedgerError as error:
            for name in started:
                self.pool.halt_zone(name, error)

    def _rebalance_zones(self) -> None:
        now, status, pool, membership = time.monotonic(), self.status, self.pool, self._membership
        status.peer_count = membership.count_sharing_peers(now) if self._shares_zones else 0
        for name in [name for name in pool.released_zones if membership.is_assigned(name, now, is_serving=False)]:
            pool.reclaim_zone(name)
        for name in [*pool.workers, *pool.start_times] if status.peer_count else []:
            if not membership.is_assigned(name, now, is_serving=True):
                pool.release_zone(name)
        status.served_zones, status.active_at = tuple(pool.workers), now
        status.halted_zones = tuple(name for name, start_time in pool.start_times.items() if start_time)

    def _handle_heartbeat(self, consumed: ConsumedRecord) -> None:
        self._is_following_heartbeats = consumed.error is None
        self._membership.handle_heartbeat(consumed.record, time.monotonic())
        self.status.echoed_at = self._membership.echoed_at

    def _send_heartbeat(self, *, shares_zones: bool) -> Future[DeliveryReport]:
        served, halted = self.status.served_zones, self.status.halted_zones
        heartbeat = self._membership.build_heartbeat(served, halted, time.monotonic(), shares_zones=shares_zones)
        return self._log.get_producer().send(self._log.get_topic_name(HEARTBEATS), heartbeat)

    def _is_gatekeeper_key(self, key: bytes, zone: str | None) -> bool:
        directories = (
            [coordinates.get_directory_zone(zone)] if zone else filter(coordinates.is_directory, self.pool.workers)
        )
        grants = (self._replica.index.get_zone(name).get_active_grant(key) for name in directories)
        return any(
            grant and grant.role == "gatekeeper" and (not zone or can_write_zone(grant, zone)) for grant in grants
        )
