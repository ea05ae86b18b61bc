"""Reading a topic from an offset to its present end, and following topics as they grow."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from ledger.backends.kafka.clients import Cluster
from ledger.errors import LedgerError, NotFound, Unavailable

_MAX_MESSAGES_PER_POLL = 500
_MAX_IDLE_CONSUMERS = 4
_MAX_CHECKED_TOPICS = 3
# Each check for new records rereads the last one. A cached copy is used while the topic's end has not moved.
_CACHE_TTL_SECONDS = 10.0
_MAX_CACHED_BYTES = 16_384


class TopicReader:
    """Thread-safe: each read borrows its own consumer."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._idle_consumers: list[tuple[Consumer, set[str]]] = []
        self._last_messages: dict[str, tuple[Message, float]] = {}

    def read(self, topic: str, start: int = 0, *, last_only: bool = False) -> Iterator[Message]:
        """Yield the messages from `start` to the current end. A missing topic is empty."""
        with suppress(NotFound), self._borrow_consumer(topic) as consumer:
            first, end = self._cluster.get_watermarks(consumer, topic)
            start = max(end - 1 if last_only else start, first)
            last, read_at = self._last_messages.get(topic, (None, 0.0))
            if (
                last is not None
                and last.offset() == start == end - 1
                and time.monotonic() - read_at < _CACHE_TTL_SECONDS
            ):
                yield last
            elif start < end:
                yield from self._read_range(consumer, topic, start, end)

    def follow_topic(self, topic: str, start: int, deadline: float) -> Iterator[Message]:
        """Yield stored and new messages from `start`, until `deadline` on the monotonic clock."""
        with self._borrow_consumer(topic) as consumer:
            consumer.assign([TopicPartition(topic, 0, start)])
            while (remaining_seconds := deadline - time.monotonic()) > 0:
                for message in _poll_messages(consumer, min(remaining_seconds, 0.2)):
                    if (error := message.error()) is None:
                        yield message
                    elif error.code() != KafkaError._PARTITION_EOF:
                        raise self._cluster.translate_error(error, topic)

    def get_start_offset(self, topic: str) -> int:
        """Return the offset below which Kafka has deleted everything. Raises NotFound."""
        with self._borrow_consumer(topic) as consumer:
            return self._cluster.get_watermarks(consumer, topic)[0]

    def get_end_offset(self, topic: str) -> int:
        """Return the offset that the next message will get. Raises NotFound."""
        with self._borrow_consumer(topic) as consumer:
            return self._cluster.get_watermarks(consumer, topic)[1]

    def get_offset_at_time(self, topic: str, milliseconds: int) -> int:
        """Return the offset of the first message with a broker time of at least `milliseconds`, else the end."""
        with self._borrow_consumer(topic) as consumer, self._cluster.translate_errors(topic, consumer):
            (partition,) = consumer.offsets_for_times([TopicPartition(topic, 0, milliseconds)], self._cluster.timeout)
            return (
                partition.offset
                if partition.error is None and partition.offset >= 0
                else self._cluster.get_watermarks(consumer, topic)[1]
            )

    def close(self) -> None:
        self._last_messages.clear()
        while self._idle_consumers:
            self._idle_consumers.pop()[0].close()

    @contextmanager
    def _borrow_consumer(self, topic: str) -> Iterator[Consumer]:
        try:
            consumer, known_topics = self._idle_consumers.pop()
        except IndexError:
            consumer, known_topics = self._cluster.create_consumer(wait_ms=2, report_end=True), set()
        try:
            if topic not in known_topics:
                self._cluster.require_topic(consumer, topic)
                known_topics.add(topic)
            yield consumer
        except NotFound:
            known_topics.discard(topic)
            raise
        finally:
            consumer.unassign()
            if len(self._idle_consumers) < _MAX_IDLE_CONSUMERS:
                self._idle_consumers.append((consumer, known_topics))
            else:
                consumer.close()

    def _read_range(self, consumer: Consumer, topic: str, start: int, end: int) -> Iterator[Message]:
        consumer.assign([TopicPartition(topic, 0, start)])
        while True:
            for message in self._wait_for_messages(consumer, topic):
                error, offset = message.error(), message.offset() or 0
                if error is None:
                    if offset + 1 == end and len(message) <= _MAX_CACHED_BYTES:
                        self._last_messages[topic] = message, time.monotonic()
                    yield message
                    if offset + 1 >= end:
                        return
                elif error.code() != KafkaError._PARTITION_EOF:
                    raise self._cluster.translate_error(error, topic)
                elif offset >= end:  # compaction or a transaction marker can leave no message at end - 1
                    return

    def _wait_for_messages(self, consumer: Consumer, topic: str) -> list[Message]:
        deadline = time.monotonic() + self._cluster.timeout
        while time.monotonic() < deadline:
            if messages := _poll_messages(consumer, 0.2):
                return messages
        raise Unavailable(self._cluster.format_error(f"reading {topic} timed out"))


class ConsumedRecord(NamedTuple):
    name: str
    offset: int
    record: bytes
    error: LedgerError | None = None  # the topic was truncated or deleted, and is no longer followed


class TopicFollower:
    """Follows many topics, each under a name that the caller chooses. Not thread-safe."""

    def __init__(self, cluster: Cluster, *, wait_ms: int) -> None:
        self._cluster = cluster
        self._consumer = cluster.create_consumer(wait_ms=wait_ms)
        self._names: dict[str, str] = {}

    def add_topic(self, name: str, topic: str, start: int) -> None:
        self.add_topics([(name, topic, start)])

    def add_topics(self, starts: Sequence[tuple[str, str, int]]) -> None:
        """Follow each (name, topic, start offset)."""
        # A metadata request saves a topic up to a second, but waits for the fetch in flight, so large sets skip it.
        if not self._names or len(starts) <= _MAX_CHECKED_TOPICS:
            for _, topic, _ in starts:
                self._cluster.require_topic(self._consumer, topic)
        for name, topic, _ in starts:
            self.remove_topic(topic)
            self._names[topic] = name
        self._consumer.incremental_assign([TopicPartition(topic, 0, start) for _, topic, start in starts])

    def remove_topic(self, topic: str) -> None:
        if self._names.pop(topic, None):
            self._consumer.incremental_unassign([TopicPartition(topic, 0)])

    def poll(self, timeout: float) -> list[ConsumedRecord]:
        records = []
        for message in _poll_messages(self._consumer, timeout):
            topic = message.topic() or ""
            if (name := self._names.get(topic)) is None:
                continue
            if error := message.error():
                self.remove_topic(topic)
                records.append(ConsumedRecord(name, -1, b"", self._cluster.translate_error(error, topic)))
            else:
                records.append(ConsumedRecord(name, message.offset() or 0, message.value() or b""))
        return records

    def close(self) -> None:
        self._consumer.close()


def _poll_messages(consumer: Consumer, timeout: float) -> list[Message]:
    """`consume` alone would wait out the timeout for a full batch."""
    first = consumer.poll(timeout)
    return [] if first is None else [first, *consumer.consume(_MAX_MESSAGES_PER_POLL, 0)]
