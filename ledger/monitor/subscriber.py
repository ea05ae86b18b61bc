"""Subscriptions to the topics that stream processors publish."""

import time
from collections import OrderedDict
from contextlib import closing, suppress

from ledger.analytics.alerts import Alert
from ledger.analytics.merge import LiveTimelineEntry, TimelineMerger
from ledger.backends.interface import SubscriptionFactory
from ledger.core import coordinates
from ledger.errors import BadEvidence, InvalidInput
from ledger.monitor.feed import BatchGenerator
from ledger.monitor.messages import decode_alert, decode_timeline
from ledger.storage import clock
from ledger.storage.home import Home
from ledger.storage.log import Cursor
from ledger.storage.replica import Replica

_MAX_SEEN_CHANGES = 100_000  # alert changes that are kept for deduplication


def follow_alerts(
    home: Home, subscribe: SubscriptionFactory, pattern: str, cursors: dict[str, Cursor], recent: int | None
) -> BatchGenerator[Alert]:
    """Yield each change once, although a processor that has lost its index publishes all of them again."""
    seen: OrderedDict[tuple[str, str, str | None], None] = OrderedDict()
    start_time = clock.now()

    def accept_change(alert: Alert) -> bool:
        """Return whether this change is trusted, matches the pattern, and was not seen before."""
        change = (alert.id, alert.state, alert.acknowledged_by)
        if (
            change in seen
            or not alert.matches_pattern(pattern)
            or not subscription.is_granted_processor_key(alert.key or b"", alert.zone)
        ):
            return False
        seen[change] = None
        if len(seen) > _MAX_SEEN_CHANGES:
            seen.popitem(last=False)
        return True

    with closing(Replica(home)) as replica, closing(subscribe(replica, "alerts", pattern, cursors)) as subscription:
        subscription.discover_topics(recent)
        while True:
            new_alerts = []
            for alert in subscription.poll_messages(lambda message: decode_alert(message, home.ledger_id)):
                if (alert.closed_time or alert.time) < start_time:  # it may repeat a message that `recent` skipped
                    for message in subscription.read_skipped_messages(coordinates.get_galaxy(alert.zone)):
                        with suppress(BadEvidence, InvalidInput):
                            accept_change(decode_alert(message, home.ledger_id))
                if accept_change(alert):
                    new_alerts.append(alert)
            yield new_alerts


def follow_timeline(
    home: Home, subscribe: SubscriptionFactory, pattern: str, past: bool
) -> BatchGenerator[LiveTimelineEntry]:
    """Yield entries merged again, because each galaxy has its own topic and each worker writes its own zones."""
    with closing(Replica(home)) as replica, closing(subscribe(replica, "timeline", pattern, {})) as subscription:
        subscription.discover_topics(None if past else 0)
        # Only the log says what is new: a processor may be behind, or may publish a zone again from its start.
        merge = TimelineMerger(
            after={} if past else {name: _read_lamport(replica, name) for name in replica.list_zones(pattern)}
        )
        yield []
        while True:
            now = time.monotonic()
            for key, events in subscription.poll_messages(
                lambda message: decode_timeline(message, home.ledger_id, pattern)
            ):
                trusted = {
                    zone
                    for zone in {live.entry.zone for live in events}
                    if subscription.is_granted_processor_key(key, zone)
                }
                merge.add_entries((live for live in events if live.entry.zone in trusted), time.monotonic())
                yield merge.release_excess_entries()
            yield merge.release_due_entries(now)


def _read_lamport(replica: Replica, name: str) -> int:
    with replica.open_view(name) as zone:
        return zone.head.lamport
