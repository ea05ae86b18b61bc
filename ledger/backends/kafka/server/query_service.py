"""Answers clients' look-ups from the gatekeeper's state, without delaying verdicts.

The service has its own thread and Kafka clients, so a flood of queries delays only queries. It reads the state only
while the server polls for records, for one short time slice, and then sleeps in proportion to its work.
"""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from ledger.backends.kafka.log import require_kafka_log
from ledger.backends.kafka.query_protocol import Query
from ledger.backends.kafka.reader import TopicFollower
from ledger.backends.kafka.topics import QUERIES, RESPONSES
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer
from ledger.errors import BadEvidence, LedgerError, NotFound
from ledger.storage.index import IndexedZone
from ledger.storage.replica import Replica

MAX_PENDING_QUERIES = 2000  # beyond that, the oldest are dropped
QUERY_TTL_SECONDS = 1.0  # how long a query waits for the fold to reach its offset; its client then sends it again
TIME_SLICE_SECONDS = 0.005
SLEEP_TO_WORK_RATIO = 2
MAX_RESPONSE_BYTES_PER_SECOND = 8 * 2**20
RETRY_SECONDS = 10.0

logger = logging.getLogger("ledger.gatekeeper")


class QueryService:
    def __init__(self, replica: Replica, signer: Signer, get_served_zone: Callable[[str], IndexedZone | None]) -> None:
        self._replica = replica
        self._signer = signer
        self._get_served_zone = get_served_zone
        self._log = require_kafka_log(replica.home.open_log())
        self._state_lock = threading.Lock()  # the server's thread holds it, except in `release_state_lock`
        self._index_error: sqlite3.Error | None = None  # the state may have lost rows, so the server must stop
        self._stop_event = threading.Event()
        self._subscribe_times: dict[str, float] = {}  # by galaxy that is not subscribed yet; monotonic
        self._logged_errors: dict[str, str] = {}
        self._pending_queries: deque[tuple[Query, float]] = deque(maxlen=MAX_PENDING_QUERIES)  # with their expiry
        self.galaxies: set[str] = set()  # those that are subscribed

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run_loop, name="ledger-queries", daemon=True)
        with self._state_lock:
            thread.start()
            try:
                yield
            finally:
                self.stop()
                thread.join()

    @contextmanager
    def release_state_lock(self) -> Iterator[None]:
        self._state_lock.release()
        try:
            yield
        finally:
            self._state_lock.acquire()
        if self._index_error:
            raise self._index_error

    def subscribe_to_zone(self, zone: str) -> None:
        if zone != coordinates.ROOT_DIRECTORY and (galaxy := coordinates.get_galaxy(zone)) not in self.galaxies:
            self._subscribe_times.setdefault(galaxy, 0.0)

    def stop(self) -> None:
        self._stop_event.set()

    def _run_loop(self) -> None:
        with closing(self._log), closing(TopicFollower(self._log.cluster, wait_ms=250)) as tail:
            while not self._stop_event.is_set():
                try:
                    self._subscribe_due_galaxies(tail)
                    self._stop_event.wait(self._process_queries(tail))
                except Exception:
                    logger.exception("the query service failed, and retries in %g s", RETRY_SECONDS)
                    self._stop_event.wait(RETRY_SECONDS)

    def _subscribe_due_galaxies(self, tail: TopicFollower) -> None:
        for galaxy in [name for name, due_at in self._subscribe_times.copy().items() if due_at <= time.monotonic()]:
            topic, reader = self._log.get_topic_name(galaxy, QUERIES), self._log.reader.get()
            try:
                try:
                    reader.get_end_offset(self._log.get_topic_name(galaxy, RESPONSES))
                    start = reader.get_end_offset(topic)
                except NotFound:
                    self._log.create_query_topics(galaxy)
                    start = 0
                tail.add_topic(galaxy, topic, start)
            except LedgerError as error:
                self._subscribe_times[galaxy] = time.monotonic() + RETRY_SECONDS
                self._log_error_once(galaxy, error)
            else:
                self.galaxies.add(galaxy)
                del self._subscribe_times[galaxy]

    def _process_queries(self, tail: TopicFollower) -> float:
        """Queue the new queries, respond for one time slice, and return the number of seconds to sleep."""
        messages = tail.poll(0.002 if self._pending_queries else 0.05)
        start_cpu_time, locked_seconds, responses = time.thread_time(), 0.0, []
        for galaxy, _, data, error in messages:
            if error:
                self.galaxies.discard(galaxy)
                self._subscribe_times.setdefault(galaxy, 0.0)
                continue
            with suppress(BadEvidence):
                query = Query.parse(data)
                if coordinates.get_galaxy(query.zone) == galaxy:  # galaxies are isolated from each other
                    self._pending_queries.append((query, time.monotonic() + QUERY_TTL_SECONDS))
        if self._pending_queries and self._state_lock.acquire(timeout=0.05):
            try:
                locked_at = time.monotonic()
                responses = list(self._sign_responses(deadline=locked_at + TIME_SLICE_SECONDS))
                locked_seconds = time.monotonic() - locked_at  # a remote signer is slow without using the CPU
            except sqlite3.Error as error:
                self._index_error = error
                self.stop()
            finally:
                self._state_lock.release()
        for query, response in responses:
            galaxy = coordinates.get_galaxy(query.zone)
            try:
                self._log.get_producer().send(self._log.get_topic_name(galaxy, RESPONSES), response, query.digest)
            except LedgerError as error:
                self._log_error_once(galaxy, error)
        work_seconds = max(time.thread_time() - start_cpu_time, locked_seconds)
        sent_bytes = sum(len(response) for _, response in responses)
        return SLEEP_TO_WORK_RATIO * work_seconds + sent_bytes / MAX_RESPONSE_BYTES_PER_SECOND

    def _sign_responses(self, deadline: float) -> Iterator[tuple[Query, bytes]]:
        marked_zones = set()
        for _ in range(len(self._pending_queries)):
            query, expiry = self._pending_queries.popleft()
            if expiry < time.monotonic() or (zone := self._get_served_zone(query.zone)) is None:
                continue
            if zone.offset < query.offset:
                self._pending_queries.append((query, expiry))
            else:
                if zone.name not in marked_zones:
                    marked_zones.add(zone.name)
                    self._replica.save_high_water_mark(zone)  # before anything signed at this size is sent
                self._replica.index.count_cached_events(1)  # a miss is cached too
                with suppress(UnicodeDecodeError, OverflowError):  # a malformed subject or size
                    yield query, query.sign_response(zone, self._signer)
            if time.monotonic() >= deadline:
                return

    def _log_error_once(self, galaxy: str, error: LedgerError) -> None:
        if self._logged_errors.get(galaxy) != str(error):
            self._logged_errors[galaxy] = str(error)
            logger.warning("cannot answer look-ups in %s, so its agents fold their zones: %s", galaxy, error)
