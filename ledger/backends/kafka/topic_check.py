"""A non-blocking check of many log topics, in a constant number of requests."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from confluent_kafka import KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]

from ledger.backends.kafka.requirements import find_violations
from ledger.backends.kafka.topics import LOG_SETTINGS


class TopicConfigCheck:
    def __init__(self, admin: AdminClient, zones: Mapping[str, str], timeout: float) -> None:
        """`zones` maps each topic to its zone, and must not be empty."""
        self._zones = zones
        resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in zones]
        earliest = {TopicPartition(topic, 0): OffsetSpec.earliest() for topic in zones}  # type: ignore[no-untyped-call]
        settings = admin.describe_configs(resources, request_timeout=timeout)
        first_offsets = admin.list_offsets(earliest, request_timeout=timeout)
        self._settings = {resource.name: future for resource, future in settings.items()}
        self._first_offsets = {partition.topic: future for partition, future in first_offsets.items()}
        self._descriptions = admin.describe_topics(TopicCollection(list(zones)), request_timeout=timeout)

    @property
    def is_done(self) -> bool:
        return all(
            each.done()
            for futures in (self._settings, self._first_offsets, self._descriptions)
            for each in futures.values()
        )

    def list_unsafe_zones(self) -> Iterator[str]:
        for topic, zone in self._zones.items():
            with suppress(KafkaException):  # for example, a leader election; the next check retries
                entries = self._settings[topic].result()
                actual = {name: entry.value for name, entry in entries.items() if entry.value is not None}
                replicas = [len(each.replicas) for each in self._descriptions[topic].result().partitions]
                if (
                    any(find_violations(actual, replicas, LOG_SETTINGS))
                    or self._first_offsets[topic].result().offset > 0
                ):
                    yield zone
