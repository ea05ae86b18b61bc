"""Compares the settings that a broker reports for a topic with those that durability and erasure require."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ledger.backends.kafka.clients import MIN_MESSAGE_BYTES

COMMON_SETTINGS = {
    "unclean.leader.election.enable": "false",
    "message.timestamp.type": "LogAppendTime",  # the broker would otherwise refuse a writer whose clock is off
    "max.message.bytes": "1048588",
}
_EXACT_SETTINGS = ("cleanup.policy", "retention.ms", "retention.bytes", "unclean.leader.election.enable")
_UNIVERSAL_SETTINGS = ("cleanup.policy", "retention.ms")  # a service omits the others only if it lacks the feature
_ERASURE_DELAYS = ("min.compaction.lag.ms", "max.compaction.lag.ms", "file.delete.delay.ms")


class SettingViolation(NamedTuple):
    description: str
    correction: Mapping[str, str]  # the settings that remove the violation; empty if none can
    only_delays_erasure: bool = False


def get_durability_settings(replica_count: int, *, is_redpanda: bool) -> dict[str, str]:
    """With fewer than three replicas no second copy is sure to survive a power cut, so each write is synced."""
    if is_redpanda:  # its Raft log always waits for a majority, and syncs unless told to cache writes
        return {"write.caching": "false"}
    synced = {"flush.messages": "1"} if replica_count < 3 else {}
    return {"min.insync.replicas": str(min(replica_count, 2))} | synced


def find_violations(
    actual: Mapping[str, str], replica_counts: Collection[int], expected: Mapping[str, str]
) -> Iterator[SettingViolation]:
    """Yield the settings of a topic that could lose, refuse or reorder records, or delay erasure.

    Args:
        actual: The settings that the broker reports.
        replica_counts: The number of replicas of each partition.
        expected: The settings of this kind of topic.
    """
    expected = {**COMMON_SETTINGS, **expected}

    def create_violation(name: str, value: str, bound: str = "") -> SettingViolation:
        description = f"{name} is {actual.get(name, 'not reported by the broker')} and must be {bound}{value}"
        return SettingViolation(description, {name: value}, name in _ERASURE_DELAYS)

    for name, value in expected.items():
        if name in _EXACT_SETTINGS and (name in actual or name in _UNIVERSAL_SETTINGS) and actual.get(name) != value:
            yield create_violation(name, value)
        elif name in _ERASURE_DELAYS and int(actual.get(name, 0)) > int(value):
            yield create_violation(name, value, "at most ")
    if len(replica_counts) > 1:
        yield SettingViolation(f"it has {len(replica_counts)} partitions and must have one", {})
    replica_count = min(replica_counts, default=1)
    if "write.caching" in actual:  # Redpanda
        if replica_count < 3 and actual["write.caching"] == "true":
            yield create_violation("write.caching", "false")
    elif replica_count == 1:
        if actual.get("flush.messages") != "1":
            yield create_violation("flush.messages", "1")
    elif int(actual.get("min.insync.replicas", 1)) < 2:
        yield create_violation("min.insync.replicas", "2", "at least ")
    if int(actual.get("max.message.bytes", MIN_MESSAGE_BYTES)) < MIN_MESSAGE_BYTES:
        yield create_violation("max.message.bytes", str(MIN_MESSAGE_BYTES), "at least ")
