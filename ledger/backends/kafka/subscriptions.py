"""Following topics as they grow: the zones' logs, and the streams that stream processors publish."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import takewhile

from ledger.backends.interface import POLL_INTERVAL_SECONDS
from ledger.backends.kafka.log import KafkaLog, require_kafka_log
from ledger.backends.kafka.reader import TopicFollower
from ledger.core import coordinates
from ledger.core.format.events import Grant
from ledger.errors import BadEvidence, InvalidInput, NotFound
from ledger.storage.log import Cursor
from ledger.storage.replica import Replica

DISCOVERY_INTERVAL_SECONDS = 0.5  # for new galaxies and topics; also the lifetime of a cached grant

logger = logging.getLogger("ledger.monitor")


class KafkaChangeWatcher:
    """A `ChangeWatcher`."""

    def __init__(self, log: KafkaLog) -> None:
        self._log, self._tail = log, TopicFollower(log.cluster, wait_ms=100)
        self._followed_zones: set[str] = set()

    def wait_for_changes(self, offsets: Mapping[str, int]) -> set[str]:
        for zone in offsets.keys() - self._followed_zones:
            self._tail.add_topic(zone, self._log.get_topic_name(zone), offsets[zone] + 1)
            self._followed_zones.add(zone)
        records = self._tail.poll(POLL_INTERVAL_SECONDS)
        self._followed_zones -= {each.name for each in records if each.error}
        return {each.name for each in records if each.error or each.offset > offsets.get(each.name, -1)}

    def close(self) -> None:
        self._tail.close()


class KafkaSubscription:
    """A `Subscription`. `cursors` has the last message read from each galaxy's topic."""

    def __init__(self, replica: Replica, stream: str, pattern: str, cursors: dict[str, Cursor]) -> None:
        self._replica, self._log = replica, require_kafka_log(replica.log)
        self._stream, self._galaxy, self._cursors = stream, coordinates.get_galaxy(pattern), cursors
        self._tail = TopicFollower(self._log.cluster, wait_ms=100)
        self._followed_galaxies: set[str] = set()
        self._grants: dict[tuple[str, bytes], Grant | None] = {}
        self._initial_offsets: dict[str, range] = {}  # by galaxy: the recent messages, if earlier ones were skipped
        self._next_discovery_at = 0.0

    def discover_topics(self, recent_count: int | None = None) -> None:
        for galaxy in self._list_galaxies() - self._followed_galaxies:
            with suppress(NotFound):  # no processor has created the topic yet
                topic = self._log.get_topic_name(galaxy, self._stream)
                self._tail.add_topic(galaxy, topic, self._choose_start_offset(galaxy, topic, recent_count))
                self._followed_galaxies.add(galaxy)
        self._grants.clear()
        self._next_discovery_at = time.monotonic() + DISCOVERY_INTERVAL_SECONDS

    def poll_messages[T](self, decode: Callable[[bytes], T]) -> Iterator[T]:
        if time.monotonic() >= self._next_discovery_at:
            self.discover_topics()
        for galaxy, offset, message, topic_error in self._tail.poll(POLL_INTERVAL_SECONDS):
            if topic_error:  # deleted, or overtaken by retention; the next discovery resumes from what is left
                logger.warning("%s", topic_error)
                self._followed_galaxies.discard(galaxy)
                continue
            self._cursors[galaxy] = Cursor.from_record(offset, message)
            try:
                yield decode(message)
            except (BadEvidence, InvalidInput) as error:
                logger.warning("ignored message %d of %s.%s: %s", offset, galaxy, self._stream, error)

    def read_skipped_messages(self, galaxy: str) -> Iterator[bytes]:
        initial_offsets, cursor = self._initial_offsets.get(galaxy), self._cursors.get(galaxy)
        if initial_offsets is None or cursor is None or cursor.offset < initial_offsets.stop:
            return
        del self._initial_offsets[galaxy]
        messages = self._log.reader.get().read(self._log.get_topic_name(galaxy, self._stream), 0)
        skipped = takewhile(lambda message: (message.offset() or 0) < initial_offsets.start, messages)
        yield from (message.value() or b"" for message in skipped)

    def is_granted_processor_key(self, key: bytes, zone: str) -> bool:
        """Consults only the galaxy's own directory, because ACLs may confine a reader to one galaxy."""
        name = f"{coordinates.get_galaxy(zone)}.U0.P0.Z0"
        if (name, key) not in self._grants:
            with self._replica.open_view(name) as directory:
                self._grants[name, key] = directory.get_active_grant(key)
        grant = self._grants[name, key]
        if grant and grant.role == "processor" and coordinates.reaches_zone(grant.scope, zone):
            return True
        logger.warning("ignored a message about %s: its key is not a granted processor's", zone)
        return False

    def close(self) -> None:
        self._tail.close()

    def _list_galaxies(self) -> set[str]:
        if self._galaxy != coordinates.GLOBAL_SCOPE:
            return {self._galaxy}
        with self._replica.open_view(coordinates.ROOT_DIRECTORY) as root:
            return set(map(coordinates.get_galaxy, [root.name, *(name for name, _ in root.listings.items())]))

    def _choose_start_offset(self, galaxy: str, topic: str, recent_count: int | None) -> int:
        cursor = self._cursors.get(galaxy)
        if cursor and self._read_cursor(topic, cursor.offset) == cursor:
            return cursor.offset + 1
        if (first := self._read_cursor(topic)) is None:
            return 0
        if cursor or recent_count is None:  # a cursor that no longer matches does not tell what was read
            return first.offset
        end = (self._read_cursor(topic, last_only=True) or first).offset + 1
        if end - recent_count > first.offset:
            self._initial_offsets[galaxy] = range(end - recent_count, end)
        return max(first.offset, end - recent_count)

    def _read_cursor(self, topic: str, start: int = 0, *, last_only: bool = False) -> Cursor | None:
        message = next(self._log.reader.get().read(topic, start, last_only=last_only), None)
        return None if message is None else Cursor.from_record(message.offset() or 0, message.value() or b"")
