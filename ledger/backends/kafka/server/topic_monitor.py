"""Halts the zones whose topics become unsafe while they are served."""

import time

from ledger.backends.kafka.log import KafkaLog
from ledger.backends.kafka.server.worker_pool import ZoneWorkerPool
from ledger.backends.kafka.topic_check import TopicConfigCheck

CHECK_INTERVAL_SECONDS = 60.0


class TopicMonitor:
    def __init__(self, log: KafkaLog, pool: ZoneWorkerPool) -> None:
        self._log = log
        self._pool = pool
        self._check: TopicConfigCheck | None = None
        self._checked_at = time.monotonic()

    def poll_check(self) -> None:
        """Start a bulk check if one is due, or act on one that has finished. Only an unsafe topic makes this block."""
        workers = self._pool.workers
        if self._check is None:
            if workers and time.monotonic() - self._checked_at >= CHECK_INTERVAL_SECONDS:
                self._check, self._checked_at = self._log.start_topic_check(workers), time.monotonic()
        elif self._check.is_done:
            for name in workers.keys() & self._check.list_unsafe_zones():
                with self._pool.halt_on_error(name):
                    self._log.require_safe_topic(name)
            self._check = None
