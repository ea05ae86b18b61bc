"""Kafka clients. Users may pass any librdkafka setting, but the settings that durability requires override theirs."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from ledger.errors import InvalidInput, LedgerError, Misconfigured, NotFound, Unavailable, Unconfirmed

logger = logging.getLogger("ledger.kafka")
logger.addHandler(logging.NullHandler())  # librdkafka logs each failed reconnection; the raised errors name the cause

_MAX_BATCH_BYTES = 1_000_000
MIN_MESSAGE_BYTES = _MAX_BATCH_BYTES + 1000  # a topic's limit applies to a producer's whole batch

_TUNING = {"reconnect.backoff.ms": 10, "reconnect.backoff.max.ms": 1000, "socket.nagle.disable": True}
_SAFETY = {"allow.auto.create.topics": False}  # the broker would give such a topic its default retention
_PRODUCER_TUNING = {"linger.ms": 0, "retry.backoff.ms": 20}
_PRODUCER_SAFETY = {
    "acks": "all",
    "enable.idempotence": True,
    "message.max.bytes": _MAX_BATCH_BYTES,  # it also caps batch.size
    "delivery.report.only.error": False,
}
_CONSUMER_TUNING = {"fetch.queue.backoff.ms": 5, "queued.max.messages.kbytes": 16_384}
_CONSUMER_SAFETY = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "auto.offset.reset": "error",
    "isolation.level": "read_uncommitted",  # otherwise any producer's open transaction would stall the zone
    "check.crcs": True,
}
_GROUP_TUNING = {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
_GROUP_SAFETY = {"group.protocol": "classic", "partition.assignment.strategy": "cooperative-sticky"}
_ACCESS_DENIED_ERRORS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
)
REJECTED_SETTING_ERRORS = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
_MISSING_TOPIC_ERRORS = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC, KafkaError._UNKNOWN_PARTITION)


class MessageTooLargeError(Unconfirmed, Misconfigured):
    """Only an operator can fix this. The write is in doubt, because a record may be stored without its payload."""


class SettingRejectedError(Misconfigured):
    """The broker, or a policy that it enforces, forbids a topic setting."""


class DeliveryReport(NamedTuple):
    offset: int
    broker_time: int  # microseconds


class Cluster:
    def __init__(self, settings: Mapping[str, Any], timeout: float, group: str = "ledger") -> None:
        self._group = group  # librdkafka requires a group, although readers never join it
        self.settings = settings
        self.timeout = timeout
        self._last_connection_error = ""

    def create_admin_client(self) -> AdminClient:
        return self._create_client(AdminClient, {}, {})  # type: ignore[no-any-return]

    def create_producer(self) -> Producer:
        safety = _PRODUCER_SAFETY | {"delivery.timeout.ms": round(self.timeout * 1000)}
        return self._create_client(Producer, _PRODUCER_TUNING, safety)  # type: ignore[no-any-return]

    def create_consumer(self, *, wait_ms: int, report_end: bool = False) -> Consumer:
        """A change of assignment waits for the fetch in flight, so `wait_ms` trades that delay against idle load."""
        tuning = _CONSUMER_TUNING | {"group.id": self._group, "fetch.wait.max.ms": wait_ms}
        return self._create_client(Consumer, tuning, _CONSUMER_SAFETY | {"enable.partition.eof": report_end})  # type: ignore[no-any-return]

    def create_group_consumer(self, group: str, metadata_refresh_seconds: int) -> Consumer:
        """Return a consumer that joins `group`, whatever `group.id` the user's settings have."""
        tuning = _GROUP_TUNING | {"topic.metadata.refresh.interval.ms": metadata_refresh_seconds * 1000}
        return self._create_client(Consumer, tuning, _CONSUMER_SAFETY | _GROUP_SAFETY | {"group.id": group})  # type: ignore[no-any-return]

    def get_watermarks(self, consumer: Consumer, topic: str) -> tuple[int, int]:
        """Return the first offset of `topic`, and the one after its last. Retries during a leader election."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                with self.translate_errors(topic, consumer):
                    watermarks = consumer.get_watermark_offsets(
                        TopicPartition(topic, 0), _get_remaining_seconds(deadline), cached=False
                    )
                if watermarks:
                    return watermarks
                raise Unavailable(self.format_error(f"the request for the end offset of {topic} timed out"))
            except Unavailable:
                if time.monotonic() >= deadline:
                    raise
            time.sleep(0.05)

    def require_topic(self, client: Any, topic: str) -> None:
        """Raise NotFound if `topic` does not exist. This also refreshes the metadata of `client` without delay."""
        with self.translate_errors(topic, client):
            if error := client.list_topics(topic, timeout=self.timeout).topics[topic].error:
                if error.code() in _MISSING_TOPIC_ERRORS + _ACCESS_DENIED_ERRORS:
                    raise KafkaException(error)
                logger.info("topic %s: %s", topic, error.str())

    @contextmanager
    def translate_errors(self, topic: str, client: Any = None) -> Iterator[None]:
        try:
            yield
        except KafkaException as exception:
            is_reading = isinstance(client, Consumer) and client.assignment()  # a poll would consume a message
            if client is not None and not is_reading:
                client.poll(0)  # delivers the callback that says why the connection failed
            raise self.translate_error(exception.args[0], topic) from exception

    def translate_error(self, error: KafkaError, topic: str) -> LedgerError:
        if error.code() in _ACCESS_DENIED_ERRORS:
            return Misconfigured(f"Kafka's ACLs deny this client access to {topic}")
        if error.code() in _MISSING_TOPIC_ERRORS:
            return NotFound(f"Kafka has no topic {topic}")
        if error.code() in REJECTED_SETTING_ERRORS:
            return SettingRejectedError(f"Kafka rejected a request about {topic}: {error.str()}")
        return Unavailable(self.format_error(error.str()))

    def format_error(self, detail: str) -> str:
        cause = f" (last connection error: {self._last_connection_error})" if self._last_connection_error else ""
        return f"Kafka at {self.settings.get('bootstrap.servers')}: {detail}{cause}"

    def _create_client(self, client_type: Any, tuning: Mapping[str, Any], safety: Mapping[str, Any]) -> Any:
        try:
            defaults = {"logger": logger, "error_cb": self._record_connection_error, **_TUNING, **tuning}
            return client_type({**defaults, **self.settings, **_SAFETY, **safety})
        except KafkaException as exception:
            raise InvalidInput(f"a Kafka setting is invalid: {exception.args[0].str()}") from exception
        except (TypeError, ValueError) as error:
            raise InvalidInput(f"a Kafka setting is invalid: {error}") from error

    def _record_connection_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_connection_error = error.str()


class FutureProducer:
    """A producer whose deliveries are futures."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._producer = cluster.create_producer()
        self._known_topics: set[str] = set()
        self.is_broken = False  # after a fatal error, only a new producer is idempotent
        self._is_closing = False
        self._thread = threading.Thread(target=self._poll_deliveries, name="ledger-deliveries", daemon=True)
        self._thread.start()

    def send(self, topic: str, value: bytes | None, key: bytes | None = None) -> Future[DeliveryReport]:
        if topic in self._known_topics:
            return self._produce_message(topic, value, key)
        # On a new producer, a second response starts the request for a producer id at once.
        for _ in range(1 if self._known_topics else 2):
            self._cluster.require_topic(self._producer, topic)
        # A broker accepts any sequence number from a producer that is new to a partition. If a first message had to be
        # retried, as on a new topic, a second one in flight would overtake it.
        delivery = self._produce_message(topic, value, key)
        if error := delivery.exception():
            raise error
        self._known_topics.add(topic)
        return delivery

    def _produce_message(self, topic: str, value: bytes | None, key: bytes | None) -> Future[DeliveryReport]:
        delivery: Future[DeliveryReport] = Future()

        def on_delivery(error: KafkaError | None, message: Message) -> None:
            if error is None:
                delivery.set_result(DeliveryReport(message.offset() or 0, message.timestamp()[1] * 1000))
            else:
                delivery.set_exception(self._translate_delivery_error(error, topic))

        try:
            self._producer.produce(topic, value, key, partition=0, on_delivery=on_delivery)
        except BufferError:
            delivery.set_exception(
                Unconfirmed(self._cluster.format_error("too many writes are waiting for the broker"))
            )
        except KafkaException as exception:
            delivery.set_exception(self._translate_delivery_error(exception.args[0], topic))
        return delivery

    def close(self) -> None:
        """Drop the unsent messages. A caller that needs delivery waits on its future before this."""
        self._is_closing = True
        self._producer.purge(blocking=False)

    def _translate_delivery_error(self, error: KafkaError, topic: str) -> LedgerError:
        self.is_broken |= error.fatal() or error.code() == KafkaError._FATAL
        if error.code() in _ACCESS_DENIED_ERRORS:
            return self._cluster.translate_error(error, topic)
        if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            return MessageTooLargeError(
                f"topic {topic} refused a write as too large. Nothing more can be written there until an operator"
                f" sets its max.message.bytes to at least {MIN_MESSAGE_BYTES}."
            )
        return Unconfirmed(self._cluster.format_error(f"a write to {topic} was not acknowledged: {error.str()}"))

    def _poll_deliveries(self) -> None:
        while not self._is_closing or len(self._producer):
            try:
                self._producer.poll(0.1)
            except KafkaException, SystemError:
                self.is_broken = True


def _get_remaining_seconds(deadline: float) -> float:
    return max(deadline - time.monotonic(), 0.01)
