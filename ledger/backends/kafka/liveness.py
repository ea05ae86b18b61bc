"""Heartbeats of stream processors, which only `ledger doctor` reads.

They share the gatekeepers' topic. The key is `processor <instance id> <zone count>`, and the value is empty.
"""

import re
import secrets
import time

from ledger.backends.kafka.log import KafkaLog
from ledger.backends.kafka.topics import HEARTBEATS

HEARTBEAT_INTERVAL_SECONDS = 1.0
_KEY = re.compile(rb"processor ([0-9a-f]{16}) ([0-9]{1,9})")


class ProcessorHeartbeat:
    def __init__(self, log: KafkaLog) -> None:
        self._log = log
        self._instance_id = secrets.token_hex(8)
        self._due_at = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def send_if_due(self, zone_count: int) -> None:
        """Report that this processor is working on `zone_count` zones, without waiting for an acknowledgement."""
        if self.is_due:
            self._due_at = time.monotonic() + HEARTBEAT_INTERVAL_SECONDS
            key = f"processor {self._instance_id} {zone_count}".encode()
            self._log.get_producer().send(self._log.get_topic_name(HEARTBEATS), b"", key)


def count_processed_zones(log: KafkaLog, expected_count: int, timeout: float) -> int:
    """Sum the zone counts in new heartbeats, until the sum reaches `expected_count` or `timeout` seconds pass."""
    reader, topic = log.reader.get(), log.get_topic_name(HEARTBEATS)
    zone_counts: dict[bytes, int] = {}
    for message in reader.follow_topic(topic, reader.get_end_offset(topic), time.monotonic() + timeout):
        if match := _KEY.fullmatch(message.key() or b""):
            zone_counts[match[1]] = int(match[2])
            if sum(zone_counts.values()) >= expected_count:
                break
    return sum(zone_counts.values())
