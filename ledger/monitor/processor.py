"""A stream processor without its transport: zone records in, messages for the derived topics out.

A zone's state commits together with its offset. The publish cursor is stored separately, and advances only after the
broker's acknowledgement. After a crash, the records between the two are read from the log and published again, so
delivery is at least once and duplicates are identical.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count, groupby, islice
from operator import attrgetter
from typing import NamedTuple

from filelock import BaseFileLock, FileLock, Timeout

from ledger.analytics.alerts import AlertStore
from ledger.analytics.merge import LiveTimelineEntry, TimelineMerger
from ledger.analytics.metrics import compute_metrics
from ledger.analytics.reducers import VERSION
from ledger.backends import get_backend
from ledger.backends.kafka.log import require_kafka_log
from ledger.backends.kafka.topics import HOUR_MS, LOG_SETTINGS
from ledger.core import coordinates
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format.events import Listing
from ledger.errors import InvalidInput, Misconfigured
from ledger.monitor.history import build_live_entries, iterate_history
from ledger.monitor.messages import MessageSigner, Stream
from ledger.monitor.monitor import Monitor
from ledger.storage.home import Home
from ledger.storage.index import IndexedZone
from ledger.storage.progress import ProgressStore

METRICS_INTERVAL_SECONDS = 1.0  # the minimum interval between a zone's metrics messages
_METRICS_TIME_FRACTION = 0.1  # the maximum fraction of time spent on computing metrics
_OVERFLOW_EVENTS = 5000  # published at a time while catching up
_ALERT_BATCH_SIZE = 500

TOPIC_SETTINGS: dict[Stream, dict[str, str]] = {
    "alerts": LOG_SETTINGS,
    "timeline": {"cleanup.policy": "delete", "retention.ms": str(7 * 24 * HOUR_MS)},
    "metrics": {"cleanup.policy": "compact", "segment.ms": str(HOUR_MS)},  # the newest segment is never compacted
}


class Message(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes


@dataclass(slots=True)
class PublishCursor:
    event_count: int = 0
    lamport: int = 0  # of the last published event
    alert_count: int = 0


class Processor:
    """Not thread-safe. `send_messages` must keep the order, and return only after the broker's acknowledgement."""

    def __init__(self, home: Home, send_messages: Callable[[Sequence[Message]], None]) -> None:
        if not get_backend(home).has_server:
            raise InvalidInput("an embedded ledger needs no stream processor: `metrics` and `alerts` read its log")
        self._send_messages = send_messages
        self._signer = home.keyring.load_key("processor")
        self._message_signer = MessageSigner(home.ledger_id, self._signer)
        index_name, self._slot_lock = _acquire_index_slot(home)
        self._monitor = Monitor(home, index_name)
        self._log = require_kafka_log(self._monitor.log)
        # Workers that share a home share this, so a zone that moves between them is not published again.
        self._progress = ProgressStore(home.get_index_path("published"))
        # Subscribers ignore what a revoked key signed, and each version of the reducers numbers alerts differently.
        self._progress_table = f"{self._signer.public_key.hex()}/{VERSION}"
        self._cursors: dict[str, PublishCursor] = {}
        self._expected_offsets: dict[str, int] = {}  # the offset that each zone's next record should have
        self.listed_zones: frozenset[str] = frozenset()  # by the directories that it has read
        self._merger = TimelineMerger()
        self._galaxies: set[str] = set()
        self._stale_metrics_zones: set[str] = set()
        self._next_metrics_time = 0.0

    @property
    def has_pending_messages(self) -> bool:
        """Whether `publish_due_messages` has buffered events or metrics to publish."""
        return bool(self._merger or self._stale_metrics_zones)

    def assign_zones(self, zones: Iterable[str]) -> dict[str, int]:
        """Replace the assignment with `zones`, and return the offset from which to consume each."""
        assigned = {name: self._cursors.get(name) for name in zones}
        if self._cursors.keys() - assigned.keys():
            self._publish_timeline(self._merger.release_due_entries(float("inf")))
        self._cursors = {name: cursor for name, cursor in assigned.items() if cursor}
        self._stale_metrics_zones &= assigned.keys()
        self._catch_up_zones([name for name, cursor in assigned.items() if cursor is None])
        with self._monitor.index.open_transaction():
            self._expected_offsets = {name: self._monitor.index.get_zone(name).offset + 1 for name in assigned}
        return dict(self._expected_offsets)

    def process_records(self, name: str, records: Sequence[tuple[int, bytes]]) -> None:
        if name not in self._cursors:  # it was fetched before a rebalance revoked the zone
            return
        if records[0][0] != self._expected_offsets[name]:  # a duplicate, gap or truncation: read the log instead
            self._catch_up_zones([name])
        self._expected_offsets[name] = records[-1][0] + 1
        now, events = time.monotonic(), []
        with self._monitor.index.open_transaction():
            zone = self._monitor.index.get_zone(name)
            for offset, record in records:
                if offset > zone.offset and isinstance(step := zone.fold_record(offset, record), AcceptedBatch):
                    events += build_live_entries(name, step.span, step.batch.encoded, set(step.repeats))
            self._publish_alerts(zone)
            if coordinates.is_directory(name) and any(isinstance(live.entry.event, Listing) for live in events):
                self._update_listed_zones(zone)
        self._merger.add_entries(events, now)
        self._stale_metrics_zones.add(name)
        self._publish_timeline(self._merger.release_excess_entries())

    def publish_due_messages(self, now: float) -> None:
        """The caller must have passed every record that arrived by the monotonic time `now` to `process_records`."""
        self._publish_timeline(self._merger.release_due_entries(now))
        if self._stale_metrics_zones and now >= self._next_metrics_time:
            self._publish_metrics()

    def close(self) -> None:
        self._monitor.close()
        self._progress.close()
        self._slot_lock.release()

    def _catch_up_zones(self, names: Sequence[str]) -> None:
        """Catch up the zones together, so that a backlog is published in exact order."""
        unpublished = {}
        for name in names:
            self._create_topics(coordinates.get_galaxy(name))
            with self._monitor.index.open_transaction():
                zone = self._monitor.fold_new_records(name)
                with self._progress.open_table(self._progress_table, PublishCursor) as table:
                    cursor = table.get(name) or PublishCursor()
                span = zone.storage.find_span(cursor.event_count - 1)
                if cursor.event_count and (
                    not span or span.last_lamport - span.size != cursor.lamport - cursor.event_count
                ):
                    cursor = PublishCursor()  # the log no longer has the published events
                self._cursors[name], unpublished[name] = cursor, range(cursor.event_count, zone.size)
                self._publish_alerts(zone)
                self._update_listed_zones(zone)
        self._stale_metrics_zones.update(names)

        overflow, now = [], time.monotonic()
        for batch in iterate_history(self._monitor, unpublished):
            self._merger.add_entries(batch, now)
            overflow += self._merger.release_excess_entries()
            if len(overflow) >= _OVERFLOW_EVENTS:
                self._publish_timeline(overflow)
                overflow = []
        self._publish_timeline(overflow)

    def _update_listed_zones(self, zone: IndexedZone) -> None:
        if coordinates.is_directory(zone.name):
            self.listed_zones |= {name for name, _ in zone.listings.items()}

    def _create_topics(self, galaxy: str) -> None:
        if galaxy not in self._galaxies:
            self._log.topics.get().create_topics(
                {self._get_topic(galaxy, name): settings for name, settings in TOPIC_SETTINGS.items()}
            )
            self._galaxies.add(galaxy)

    def _publish_alerts(self, zone: IndexedZone) -> None:
        if zone.revoked.get(self._signer.public_key) is not None:
            raise Misconfigured("this processor's key has been revoked, so subscribers would ignore its alerts")
        cursor, topic = self._cursors[zone.name], self._get_topic(zone.name, "alerts")
        changes = AlertStore(zone).iter_changes(cursor.alert_count)
        while alerts := list(islice(changes, _ALERT_BATCH_SIZE)):
            self._send_messages(
                [Message(topic, alert.id.encode(), self._message_signer.encode_alert(alert)) for alert in alerts]
            )
            cursor.alert_count += len(alerts)
            self._save_cursors([zone.name])

    def _publish_metrics(self) -> None:
        start, messages = time.monotonic(), []
        with self._monitor.index.open_transaction():
            for name in filter(coordinates.is_working_zone, self._stale_metrics_zones):
                value = self._message_signer.encode_metrics(compute_metrics(self._monitor.index.get_zone(name)))
                messages.append(Message(self._get_topic(name, "metrics"), name.encode(), value))
        self._next_metrics_time = start + max(
            METRICS_INTERVAL_SECONDS, (time.monotonic() - start) / _METRICS_TIME_FRACTION
        )
        self._send_messages(messages)
        self._stale_metrics_zones.clear()

    def _publish_timeline(self, events: Sequence[LiveTimelineEntry]) -> None:
        if not events:
            return
        by_galaxy: dict[str, list[LiveTimelineEntry]] = defaultdict(list)
        last_entries = {}
        for name, run in groupby(events, attrgetter("entry.zone")):
            (galaxy_events := by_galaxy[coordinates.get_galaxy(name)]).extend(run)
            last_entries[name] = galaxy_events[-1].entry
        for galaxy, galaxy_events in by_galaxy.items():
            topic = self._get_topic(galaxy, "timeline")
            self._send_messages(
                [Message(topic, None, value) for value in self._message_signer.encode_timeline(galaxy_events)]
            )
        for name, entry in last_entries.items():
            self._cursors[name].event_count, self._cursors[name].lamport = entry.position + 1, entry.lamport
        self._save_cursors(last_entries)

    def _save_cursors(self, names: Iterable[str]) -> None:
        with self._progress.open_table(self._progress_table, PublishCursor) as table:
            for name in names:
                table.put(name, self._cursors[name])

    def _get_topic(self, coordinate: str, stream: Stream) -> str:
        return self._log.get_topic_name(coordinates.get_galaxy(coordinate), stream)


def _acquire_index_slot(home: Home) -> tuple[str, BaseFileLock]:
    """Lock the first processor index of `home` that no other worker has, and return its name and lock."""
    for name in map("processor-{}".format, count()):
        lock = FileLock(home.get_index_path(name).with_suffix(".slot"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        break
    return name, lock
