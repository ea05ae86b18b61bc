"""Topic names and settings. Kafka's defaults would delete a ledger after a week, so these are set and checked."""

import time
from collections.abc import Mapping

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    AlterConfigOpType,
    ClusterMetadata,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    ResourceType,
)

from ledger.backends.kafka.clients import REJECTED_SETTING_ERRORS, Cluster
from ledger.backends.kafka.requirements import (
    COMMON_SETTINGS,
    SettingViolation,
    find_violations,
    get_durability_settings,
)
from ledger.errors import Misconfigured, NotFound

HOUR_MS = 3_600_000
FILE_DELETE_DELAY_MS = 1000  # how long a compacted segment's file outlives it

LOG_SETTINGS = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# An overwritten payload is gone from the broker's files once its segment has rolled and been compacted.
PAYLOAD_SETTINGS = {
    "cleanup.policy": "compact",
    "min.compaction.lag.ms": "0",
    "max.compaction.lag.ms": str(24 * HOUR_MS),
    "segment.ms": str(24 * HOUR_MS),
    "min.cleanable.dirty.ratio": "0.01",
    "file.delete.delay.ms": str(FILE_DELETE_DELAY_MS),
}
HEARTBEATS = "heartbeats"  # of gatekeepers; an empty message there also reads the broker's clock
HEARTBEAT_SETTINGS = {"cleanup.policy": "delete", "segment.ms": str(HOUR_MS), "retention.ms": str(HOUR_MS)}
QUERIES, RESPONSES = "questions", "answers"  # for a galaxy's look-ups
QUERY_SETTINGS = {
    "cleanup.policy": "delete",
    "segment.ms": str(HOUR_MS // 6),
    "retention.ms": str(HOUR_MS // 6),
    "segment.bytes": str(64 * 2**20),
    "retention.bytes": str(64 * 2**20),
    "flush.messages": str(2**63 - 1),  # a lost query is sent again
}


def get_topic_name(ledger_id: bytes, *parts: str) -> str:
    return ".".join(("ledger", ledger_id.hex(), *parts))


def choose_replication_factor(cluster: ClusterMetadata, reference_topic: str | None) -> int:
    """Return one per listed broker up to three, but no fewer than `reference_topic` has: a broker may be down."""
    partitions = cluster.topics[reference_topic].partitions if reference_topic in cluster.topics else {}
    return max(min(len(cluster.brokers), 3), len(partitions[0].replicas) if partitions else 1)


class TopicAdmin:
    def __init__(self, cluster: Cluster, reference_topic: str | None = None) -> None:
        """New topics get at least as many replicas as `reference_topic`."""
        self._reference_topic = reference_topic
        self._cluster = cluster
        self.admin: AdminClient = cluster.create_admin_client()

    def list_topics(self) -> list[str]:
        with self._cluster.translate_errors("the list of topics", self.admin):
            return list(self.admin.list_topics(timeout=self._cluster.timeout).topics)

    def create_topics(self, settings_by_topic: Mapping[str, Mapping[str, str]]) -> list[str]:
        """Create the topics that do not exist, without any setting that the broker forbids.

        Args:
            settings_by_topic: Each topic's settings, apart from those that all topics share.

        Returns:
            The topics that were created.

        Raises:
            Misconfigured: The broker forbids a setting without which the topic could lose records.
            Unavailable: There are too few brokers for the replicas.
        """
        with self._cluster.translate_errors(", ".join(settings_by_topic), self.admin):
            metadata = self.admin.list_topics(timeout=self._cluster.timeout)
            replication_factor = choose_replication_factor(metadata, self._reference_topic)
            missing = {topic: each for topic, each in settings_by_topic.items() if topic not in metadata.topics}
            is_redpanda = (metadata.cluster_id or "").startswith("redpanda.")
            # Metadata omits a broker that is down, and a managed service may list fewer than it has.
            if missing and replication_factor < 3 and self._reference_topic not in metadata.topics and not is_redpanda:
                replication_factor = replication_factor if self._validate_creation(next(iter(missing)), 3, {}) else 3
            shared = COMMON_SETTINGS | get_durability_settings(replication_factor, is_redpanda=is_redpanda)
            requests = {topic: shared | dict(settings) for topic, settings in missing.items()}
            for topic, error in self._request_creation(requests, replication_factor).items():
                if error.code() not in REJECTED_SETTING_ERRORS:
                    raise KafkaException(error)
                self._create_with_allowed_settings(topic, replication_factor, requests[topic])
        for topic in settings_by_topic:
            self._wait_for_leader(topic)
        return list(missing)

    def list_violations(self, topic: str, expected: Mapping[str, str] = LOG_SETTINGS) -> list[SettingViolation]:
        timeout = self._cluster.timeout
        self._cluster.require_topic(self.admin, topic)
        with self._cluster.translate_errors(topic, self.admin):
            partitions = self.admin.list_topics(topic, timeout=timeout).topics[topic].partitions
        return list(
            find_violations(self.get_settings(topic), [len(each.replicas) for each in partitions.values()], expected)
        )

    def get_settings(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ResourceType.TOPIC, topic)
        with self._cluster.translate_errors(topic, self.admin):
            entries = self.admin.describe_configs([resource], request_timeout=self._cluster.timeout)[resource].result()
        return {name: entry.value for name, entry in entries.items() if entry.value is not None}

    def alter_setting(self, topic: str, name: str, value: str) -> None:
        self.alter_settings(topic, {name: value})

    def alter_settings(self, topic: str, settings: Mapping[str, str], *, validate_only: bool = False) -> None:
        """Change all of `settings` or none.

        Raises:
            SettingRejectedError: The broker forbids one of them.
        """
        entries = [ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in settings.items()]
        resource = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        options = {"request_timeout": self._cluster.timeout, "validate_only": validate_only}
        with self._cluster.translate_errors(topic, self.admin):
            self.admin.incremental_alter_configs([resource], **options)[resource].result()

    def require_safe_settings(self, topic: str, expected: Mapping[str, str]) -> None:
        if descriptions := [
            each.description for each in self.list_violations(topic, expected) if not each.only_delays_erasure
        ]:
            raise Misconfigured(f"topic {topic} could lose records: {'; '.join(descriptions)}")

    def _create_with_allowed_settings(self, topic: str, replication_factor: int, settings: Mapping[str, str]) -> None:
        """Create `topic` with the settings that the broker accepts. Its errors have no common form, so try each."""
        accepted: dict[str, str] = {}
        rejected: dict[str, str] = {}
        for name, value in settings.items():
            if (error := self._validate_creation(topic, replication_factor, accepted | {name: value})) is None:
                accepted[name] = value
            elif error.code() in REJECTED_SETTING_ERRORS:
                rejected[name] = error.str()
            else:
                raise KafkaException(error)
        if error := self._request_creation({topic: accepted}, replication_factor).get(topic):
            raise KafkaException(error)
        if settings.get("retention.ms", "-1") == "-1":  # other topics hold only what can be sent again
            self._wait_for_leader(topic)
            violations = [each for each in self.list_violations(topic, settings) if not each.only_delays_erasure]
            if violations:
                causes = dict.fromkeys(
                    rejected[name] for each in violations for name in each.correction if name in rejected
                )
                raise Misconfigured(
                    f"this Kafka service cannot keep topic {topic} durably:"
                    f" {'; '.join(each.description for each in violations)}."
                    + "".join(f" The broker says: {cause}" for cause in causes)
                )

    def _validate_creation(self, topic: str, replication_factor: int, settings: Mapping[str, str]) -> KafkaError | None:
        return self._request_creation({topic: settings}, replication_factor, validate_only=True).get(topic)

    def _request_creation(
        self,
        settings_by_topic: Mapping[str, Mapping[str, str]],
        replication_factor: int,
        *,
        validate_only: bool = False,
    ) -> dict[str, KafkaError]:
        """Return the error of each topic that was not created and does not exist."""
        topics = [
            NewTopic(name, 1, replication_factor, config=dict(settings)) for name, settings in settings_by_topic.items()
        ]
        if not topics:
            return {}
        results = self.admin.create_topics(topics, request_timeout=self._cluster.timeout, validate_only=validate_only)
        errors = {topic: error.args[0] for topic, result in results.items() if (error := result.exception())}
        return {topic: error for topic, error in errors.items() if error.code() != KafkaError.TOPIC_ALREADY_EXISTS}

    def _wait_for_leader(self, topic: str) -> None:
        """The controller confirms a creation before the brokers have its metadata."""
        deadline = time.monotonic() + self._cluster.timeout
        with self._cluster.translate_errors(topic, self.admin):
            while time.monotonic() < deadline:
                partitions = self.admin.list_topics(topic, timeout=self._cluster.timeout).topics[topic].partitions
                if partitions and partitions[0].leader >= 0:
                    return
                time.sleep(0.01)
        raise NotFound(f"topic {topic} was created, but has no leader after {self._cluster.timeout:g} s")
