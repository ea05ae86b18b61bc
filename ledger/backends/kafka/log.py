"""The `Log` on Kafka."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ledger.backends.kafka.clients import (
    Cluster,
    DeliveryReport,
    FutureProducer,
    MessageTooLargeError,
    SettingRejectedError,
)
from ledger.backends.kafka.payloads import ChunkIndex, find_bundles_near, split_into_chunks
from ledger.backends.kafka.reader import TopicReader
from ledger.backends.kafka.topic_check import TopicConfigCheck
from ledger.backends.kafka.topics import (
    HEARTBEAT_SETTINGS,
    HEARTBEATS,
    LOG_SETTINGS,
    PAYLOAD_SETTINGS,
    QUERIES,
    QUERY_SETTINGS,
    RESPONSES,
    TopicAdmin,
    get_topic_name,
)
from ledger.core import coordinates
from ledger.errors import Misconfigured, NotFound
from ledger.storage.fork_safety import PerProcess
from ledger.storage.log import Bundle, Log

LOST_HEAD_REMEDY = (
    "Recording a loss cannot repair that. Restore the latest export to another broker with `ledger restore FILE --keys"
    " OLD_HOME --kafka HOST:PORT`; with no export, start a new ledger."
)

_MAX_SMALL_BUNDLE_BYTES = 65_536
_MAX_LAG = "max.compaction.lag.ms"
_MIN_LAG = "min.compaction.lag.ms"
_EXPEDITED_LAG_MS = "1001"


class KafkaLog:
    seek_cost = 64

    def __init__(self, ledger_id: bytes, settings: Mapping[str, Any], timeout: float, chunk_index: Path) -> None:
        self.ledger_id = ledger_id
        self.cluster = Cluster(settings, timeout, self.get_topic_name("readers"))
        self.topics = PerProcess(lambda: TopicAdmin(self.cluster, self.get_topic_name(coordinates.ROOT_DIRECTORY)))
        self.reader = PerProcess(lambda: TopicReader(self.cluster))
        self._producer = PerProcess(lambda: FutureProducer(self.cluster))
        self._chunk_index = ChunkIndex(chunk_index)
        self._verified_topics: set[str] = set()

    def get_topic_name(self, *parts: str) -> str:
        return get_topic_name(self.ledger_id, *parts)

    def create_zone(self, zone: str) -> None:
        self.topics.get().create_topics({self.get_topic_name(zone): LOG_SETTINGS} | self.get_auxiliary_topics(zone))

    def get_auxiliary_topics(self, zone: str) -> dict[str, dict[str, str]]:
        """Return the settings of the topics that are created together with `zone`'s log, by topic."""
        if zone == coordinates.ROOT_DIRECTORY:
            return {self.get_topic_name(HEARTBEATS): HEARTBEAT_SETTINGS}
        if coordinates.is_directory(zone):
            return self._get_query_topics(coordinates.get_galaxy(zone))
        return {self.get_topic_name(zone, "payloads"): PAYLOAD_SETTINGS}

    def create_query_topics(self, galaxy: str) -> None:
        """Create the topics for the look-ups of `galaxy`, if they are missing."""
        self.topics.get().create_topics(self._get_query_topics(galaxy))

    def list_zones(self) -> list[str]:
        pattern = re.compile(rf"{re.escape(self.get_topic_name())}\.({coordinates.ZONE_REGEX})")
        matches = (pattern.fullmatch(name) for name in self.topics.get().list_topics())
        return sorted((match[1] for match in matches if match), key=coordinates.get_level_numbers)

    def append(self, zone: str, records: Sequence[bytes], bundles: Sequence[Bundle] = ()) -> int:
        try:
            deliveries = [delivery.result() for delivery in self.send_records(zone, records, bundles)]
        except MessageTooLargeError:
            self._verified_topics.clear()  # so that a retry is refused before it sends the record again
            raise
        return deliveries[-1].offset if records else -1

    def send_records(
        self, zone: str, records: Sequence[bytes], bundles: Sequence[Bundle] = ()
    ) -> list[Future[DeliveryReport]]:
        """Like `append`, but return the deliveries without waiting. Those of `records` come last."""
        sender, topic, payload_topic = (
            self.get_producer(),
            self.get_topic_name(zone),
            self.get_topic_name(zone, "payloads"),
        )
        if topic not in self._verified_topics:
            self.require_safe_topic(zone)
        if bundles and payload_topic not in self._verified_topics:  # ACLs may hide it from a client without payloads
            self.topics.get().require_safe_settings(payload_topic, PAYLOAD_SETTINGS)
            self._verified_topics.add(payload_topic)
        chunks = (
            sender.send(payload_topic, value, key) for bundle in bundles for key, value in split_into_chunks(bundle)
        )
        # A broker handles one request per client at a time. A small bundle is stored while the record is evaluated.
        early_chunks = list(chunks) if any(len(bundle.data) > _MAX_SMALL_BUNDLE_BYTES for bundle in bundles) else []
        deliveries = [sender.send(topic, record) for record in records]
        return [*early_chunks, *chunks, *deliveries]

    def read(self, zone: str, start: int = 0) -> Iterator[tuple[int, bytes]]:
        for message in self.reader.get().read(self.get_topic_name(zone), start):
            yield message.offset() or 0, message.value() or b""

    def read_last_record(self, zone: str) -> tuple[int, bytes]:
        """Return the last record's offset and bytes, or (-1, b'') if there is none."""
        message = next(self.reader.get().read(self.get_topic_name(zone), last_only=True), None)
        return (-1, b"") if message is None else (message.offset() or 0, message.value() or b"")

    def get_end_offset(self, zone: str) -> int:
        """Return the offset that the next record will get."""
        try:
            return self.reader.get().get_end_offset(self.get_topic_name(zone))
        except NotFound:
            return 0

    def find_bundles_near_record(self, zone: str, offset: int, key: bytes) -> Iterator[bytes]:
        """Yield the copies of bundle `key` whose broker time is close to that of the record at `offset`."""
        reader, topic = self.reader.get(), self.get_topic_name(zone, "payloads")
        if (record := next(reader.read(self.get_topic_name(zone), offset), None)) is not None:
            yield from find_bundles_near(reader, topic, key, reader.get_offset_at_time(topic, record.timestamp()[1]))

    def read_bundle(self, zone: str, key: bytes) -> bytes | None:
        return self._chunk_index.read_bundle(self.reader.get(), self.get_topic_name(zone, "payloads"), key)

    def read_bundles(self, zone: str) -> Iterator[Bundle]:
        return self._chunk_index.scan_bundles(self.reader.get(), self.get_topic_name(zone, "payloads"))

    def list_bundle_keys(self, zone: str, start: bytes, stop: bytes) -> Iterator[bytes]:
        return self._chunk_index.list_keys(self.reader.get(), self.get_topic_name(zone, "payloads"), start, stop)

    def overwrite_bundles(self, zone: str, bundles: Mapping[bytes, bytes | None]) -> None:
        topic, sender = self.get_topic_name(zone, "payloads"), self.get_producer()
        self._chunk_index.catch_up(self.reader.get(), topic)
        deliveries = []
        for key, data in bundles.items():
            chunk_keys = self._chunk_index.get_chunk_offsets(topic, key)
            messages: dict[bytes, bytes | None] = dict.fromkeys(chunk_keys)  # tombstones
            messages.update(split_into_chunks(Bundle(key, data or b"")))
            deliveries += [sender.send(topic, value, chunk_key) for chunk_key, value in messages.items()]
        for delivery in deliveries:
            delivery.result()

    def purge_overwritten(self, zone: str) -> None:
        """Kafka never compacts the newest segment, and starts another only when a message arrives."""
        if any(self.list_unpurged_keys(zone)):
            self.get_producer().send(self.get_topic_name(zone, "payloads"), b"", b"roll").result()

    def list_unpurged_keys(self, zone: str) -> Iterator[bytes]:
        return self._chunk_index.list_uncompacted_keys(self.reader.get(), self.get_topic_name(zone, "payloads"))

    @contextmanager
    def use_expedited_purge(self, zone: str) -> Iterator[None]:
        topics, topic = self.topics.get(), self.get_topic_name(zone, "payloads")
        settings = topics.get_settings(topic)
        normal_lag = settings.get(_MAX_LAG, _EXPEDITED_LAG_MS)
        normal_lag = PAYLOAD_SETTINGS[_MAX_LAG] if normal_lag == _EXPEDITED_LAG_MS else normal_lag  # left by a crash
        # A minimum lag, as from the broker's defaults, would hold the old bytes and make the new maximum invalid.
        minimum = {_MIN_LAG: "0"} if settings.get(_MIN_LAG, "0") != "0" else {}
        try:
            topics.alter_settings(topic, minimum | {_MAX_LAG: _EXPEDITED_LAG_MS})
        except SettingRejectedError as error:
            raise Misconfigured(
                f"cannot lower {_MAX_LAG} to compact now ({error}). The erased values are unreadable, and their bytes"
                " go at the service's next compaction; `ledger erase --status` shows when they have."
            ) from error
        try:
            yield
        finally:
            topics.alter_setting(topic, _MAX_LAG, normal_lag)
        time.sleep(int(settings.get("file.delete.delay.ms", 0)) / 1000 + 0.5)  # until the old segments are unlinked

    def get_broker_time(self) -> int:
        return self.get_producer().send(self.get_topic_name(HEARTBEATS), b"").result().broker_time

    def require_safe_topic(self, zone: str) -> None:
        """Raise Misconfigured if the topic of `zone` could lose records, or has lost its first ones. Never cached."""
        self.topics.get().require_safe_settings(self.get_topic_name(zone), LOG_SETTINGS)
        if loss := self.describe_lost_head(zone):
            raise Misconfigured(f"{loss}. {LOST_HEAD_REMEDY}")
        self._verified_topics.add(self.get_topic_name(zone))

    def describe_lost_head(self, zone: str) -> str | None:
        if first_offset := self.reader.get().get_start_offset(self.get_topic_name(zone)):
            return f"Kafka has deleted {zone} below offset {first_offset}, so the zone cannot be verified"
        return None

    def start_topic_check(self, zones: Iterable[str]) -> TopicConfigCheck:
        """Start the checks of `require_safe_topic` for all `zones`, without waiting."""
        return TopicConfigCheck(
            self.topics.get().admin, {self.get_topic_name(zone): zone for zone in zones}, self.cluster.timeout
        )

    def get_producer(self) -> FutureProducer:
        if self._producer.get().is_broken and (broken := self._producer.pop()):
            broken.close()
        return self._producer.get()

    def close(self) -> None:
        for client in (self._producer.pop(), self.reader.pop(), self._chunk_index):
            if client:
                client.close()
        self.topics.pop()

    def _get_query_topics(self, galaxy: str) -> dict[str, dict[str, str]]:
        return {self.get_topic_name(galaxy, name): QUERY_SETTINGS for name in (QUERIES, RESPONSES)}


def require_kafka_log(log: Log) -> KafkaLog:
    """Return `log`, which the Kafka backend must have opened."""
    if not isinstance(log, KafkaLog):
        raise TypeError(f"log must be a KafkaLog, got {type(log).__name__}")
    return log
