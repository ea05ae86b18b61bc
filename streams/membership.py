"""Membership of the consumer group that divides a ledger's zones among the workers.

The group only assigns topics. Its consumer reads nothing and commits no offsets, and is polled by a thread of its own,
so a worker that is catching up never delays a rebalance.
"""

import logging
import re
import threading
from collections.abc import Iterable

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from ledger.backends.kafka.log import KafkaLog
from ledger.errors import Misconfigured

METADATA_REFRESH_SECONDS = 30  # in case a broker was late to list a new zone's topic
_POLL_SECONDS = 0.25
_ZONE_PATTERN = r"G[0-9]+\.U[0-9]+\.P[0-9]+\.Z[0-9]+"  # librdkafka takes POSIX regular expressions
_CONFIGURATION_ERRORS = (
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_SESSION_TIMEOUT,
)

logger = logging.getLogger("ledger.streams")


class Membership:
    """`run` has a thread of its own. Any thread may read `zones` and call `discover_zones`."""

    def __init__(self, log: KafkaLog) -> None:
        self.zones: frozenset[str] | None = None  # None until the first assignment
        self._cluster, self._prefix, self._group = log.cluster, log.get_topic_name(""), log.get_topic_name("streams")
        self._listed_zones: frozenset[str] = frozenset()
        self._is_metadata_stale = False

    def discover_zones(self, listed_zones: frozenset[str]) -> None:
        """Refresh the subscription if `listed_zones`, the zones that the directories list, has changed."""
        if listed_zones != self._listed_zones:
            self._listed_zones, self._is_metadata_stale = listed_zones, True

    def run(self, stop_event: threading.Event) -> None:
        """Stay in the group until `stop` is set.

        Raises:
            Misconfigured: The broker refuses this member.
        """
        consumer = self._cluster.create_group_consumer(self._group, METADATA_REFRESH_SECONDS)
        try:
            pattern = f"^{re.escape(self._prefix)}{_ZONE_PATTERN}$"
            consumer.subscribe([pattern], on_assign=self._add_partitions, on_revoke=self._remove_partitions)
            while not stop_event.is_set():
                if (message := consumer.poll(_POLL_SECONDS)) is not None and (error := message.error()):
                    if error.fatal() or error.code() in _CONFIGURATION_ERRORS:
                        raise Misconfigured(f"cannot join the consumer group {self._group}: {error.str()}")
                    logger.warning("consumer group %s: %s", self._group, error.str())
                if self._is_metadata_stale:
                    self._refresh_metadata(consumer)
        finally:
            consumer.close()

    def _refresh_metadata(self, consumer: Consumer) -> None:
        """Listing every topic makes librdkafka match the subscription's pattern again."""
        self._is_metadata_stale = False
        try:
            topics = consumer.list_topics(timeout=self._cluster.timeout).topics
        except KafkaException as exception:
            logger.warning("could not list topics: %s", exception.args[0].str())
            topics = {}
        if any(self._prefix + zone not in topics for zone in self._listed_zones):
            self._is_metadata_stale = True

    def _add_partitions(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_assign([])
        self.zones = (self.zones or frozenset()) | self._get_zones(partitions)
        self._is_metadata_stale = True  # another member may have started the rebalance for a zone that is new to us

    def _remove_partitions(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        consumer.incremental_unassign([])
        self.zones = (self.zones or frozenset()) - self._get_zones(partitions)

    def _get_zones(self, partitions: Iterable[TopicPartition]) -> set[str]:
        return {partition.topic.removeprefix(self._prefix) for partition in partitions}
