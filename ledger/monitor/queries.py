"""Queries for metrics and alerts. They read the log itself; only a feed on Kafka needs a stream processor."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Literal, overload

from ledger.analytics.alerts import Alert, AlertStore
from ledger.analytics.merge import LiveTimelineEntry, TimelineMerger
from ledger.analytics.metrics import DEFAULT_WINDOW, MIN_WINDOW, Metrics, MetricsPoint, compute_metrics, compute_series
from ledger.analytics.series import RETENTION_PERIOD
from ledger.backends import get_backend
from ledger.core import coordinates
from ledger.core.format.fields import SECOND
from ledger.core.format.ids import format_id
from ledger.errors import InvalidInput, NotFound
from ledger.monitor import subscriber
from ledger.monitor.feed import POLL_SECONDS, BatchGenerator, Feed
from ledger.monitor.history import iterate_history
from ledger.monitor.messages import MessageSigner
from ledger.monitor.monitor import Monitor
from ledger.storage.home import Home
from ledger.storage.log import Cursor

RECENT_CHANGE_COUNT = 1000  # that an alert feed starts with, per zone; on Kafka, per galaxy


def get_metrics(home: Home, pattern: str = "*", *, window: float = DEFAULT_WINDOW / SECOND) -> list[Metrics]:
    """Compute the recent metrics of each working zone.

    Args:
        home: The ledger's home, as in `client.home`.
        pattern: The zones to include, such as `G1.U1`.
        window: The period to cover, in seconds of the zone's own clock.

    Returns:
        One `Metrics` per zone.

    Raises:
        InvalidInput: `pattern` is malformed, or `window` is out of range.
    """
    window_microseconds, zone_metrics = _parse_window(window), []
    with closing(Monitor(home)) as monitor:
        for name in filter(coordinates.is_working_zone, monitor.list_zones(coordinates.parse_pattern(pattern))):
            with monitor.open_current_view(name) as zone:
                zone_metrics.append(compute_metrics(zone, window_microseconds))
    return zone_metrics


def series(home: Home, zone: str, *, window: float = DEFAULT_WINDOW / SECOND) -> list[MetricsPoint]:
    """Compute one zone's metrics as a time series.

    Args:
        home: The ledger's home, as in `client.home`.
        zone: The zone's coordinate.
        window: The period to cover, in seconds of the zone's own clock.

    Returns:
        One `MetricsPoint` per ten-second interval that has activity, oldest first.

    Raises:
        InvalidInput: `zone` is malformed, or `window` is out of range.
        NotFound: The zone does not exist.
    """
    name, window_microseconds = coordinates.parse_zone(zone), _parse_window(window)
    with closing(Monitor(home)) as monitor:
        if not monitor.is_listed(name):
            raise NotFound(f"there is no zone {name}")
        with monitor.open_current_view(name) as state:
            return compute_series(state, window_microseconds)


@overload
def get_alerts(home: Home, pattern: str = "*", *, follow: Literal[False] = False) -> list[Alert]: ...
@overload
def get_alerts(home: Home, pattern: str = "*", *, follow: Literal[True]) -> Feed[Alert]: ...
def get_alerts(home: Home, pattern: str = "*", *, follow: bool = False) -> list[Alert] | Feed[Alert]:
    """List the alerts, or subscribe to their changes.

    Args:
        home: The ledger's home, as in `client.home`.
        pattern: The zones to include, such as `G1.U1`.
        follow: Whether to return a feed.

    Returns:
        Each alert in its current state, oldest first. With `follow`, a feed of the recent changes and then new ones.

    Raises:
        InvalidInput: `pattern` is malformed.
    """
    if follow:
        return Feed(follow_alert_changes(home, pattern, {}, RECENT_CHANGE_COUNT))
    return _select_alerts(
        home, pattern, lambda zone_alerts: {alert.id: alert for alert in zone_alerts.iter_changes()}.values()
    )


def list_open_alerts(home: Home, pattern: str = "*") -> list[Alert]:
    """List the alerts that are still open.

    Args:
        home: The ledger's home, as in `client.home`.
        pattern: The zones to include, such as `G1.U1`.

    Returns:
        The alerts, oldest first.

    Raises:
        InvalidInput: `pattern` is malformed.
    """
    return _select_alerts(home, pattern, AlertStore.list_open_alerts)


def find_alert(home: Home, alert_id: bytes, pattern: str = "*") -> Alert:
    """Find one alert.

    Args:
        home: The ledger's home, as in `client.home`.
        alert_id: The alert's id, as 16 bytes.
        pattern: The zones to include, such as `G1.U1`.

    Returns:
        The alert in its current state.

    Raises:
        InvalidInput: `pattern` is malformed.
        NotFound: No matching zone has the alert.
    """
    if matches := _select_alerts(
        home, pattern, lambda zone_alerts: filter(None, [zone_alerts.find_alert(format_id(alert_id))])
    ):
        return matches[0]
    raise NotFound(f"no alert has the id {format_id(alert_id)}; see `ledger alerts`")


def follow_alert_changes(
    home: Home, pattern: str, cursors: dict[str, Cursor], recent: int | None = None
) -> BatchGenerator[Alert]:
    """Yield the changes after `cursors`, and advance them. Without a cursor, start at the last `recent`, or all."""
    pattern = coordinates.parse_pattern(pattern)
    if subscribe := get_backend(home).open_subscription:
        return subscriber.follow_alerts(home, subscribe, pattern, cursors, recent)
    return _follow_alerts(home, pattern, cursors, recent)


def open_live_timeline(home: Home, pattern: str = "*", *, past: bool = True) -> Feed[LiveTimelineEntry]:
    """Subscribe to the events of the matching zones.

    Args:
        home: The ledger's home, as in `client.home`.
        pattern: The zones to include, such as `G1.U1`.
        past: Whether to start with the existing events.

    Returns:
        A feed of entries in Lamport order, except for those marked `late`.

    Raises:
        InvalidInput: `pattern` is malformed.
    """
    pattern = coordinates.parse_pattern(pattern)
    if subscribe := get_backend(home).open_subscription:
        batches = subscriber.follow_timeline(home, subscribe, pattern, past)
    else:
        batches = _follow_timeline(home, pattern, past)
    next(batches)  # sets the start position before the caller writes more events
    return Feed(batches)


def _select_alerts(home: Home, pattern: str, select: Callable[[AlertStore], Iterable[Alert]]) -> list[Alert]:
    pattern, selected = coordinates.parse_pattern(pattern), list[Alert]()
    with closing(Monitor(home)) as monitor:
        for name in monitor.list_zones(pattern):
            with monitor.open_current_view(name) as zone:
                selected += select(AlertStore(zone))
    return _filter_and_sign_alerts(home, pattern, sorted(selected, key=lambda alert: alert.time))


def _filter_and_sign_alerts(home: Home, pattern: str, candidates: list[Alert]) -> list[Alert]:
    matching = [alert for alert in candidates if alert.matches_pattern(pattern)]
    if not matching or not home.keyring.has_key("processor"):
        return matching
    return list(map(MessageSigner(home.ledger_id, home.keyring.load_key("processor")).sign_alert, matching))


def _follow_alerts(home: Home, pattern: str, cursors: dict[str, Cursor], recent: int | None) -> BatchGenerator[Alert]:
    with closing(Monitor(home)) as monitor:
        while True:
            changes: list[Alert] = []
            for name in monitor.list_zones(pattern):
                with monitor.open_current_view(name) as zone:
                    zone_alerts = AlertStore(zone)
                    start = _find_next_change(zone_alerts, cursors.get(name), recent)
                    if new_changes := list(zone_alerts.iter_changes(start)):
                        changes += new_changes
                        cursors[name] = _build_cursor(start + len(new_changes) - 1, new_changes[-1])
            yield _filter_and_sign_alerts(
                home, pattern, sorted(changes, key=lambda alert: max(alert.time, alert.closed_time or 0))
            )
            recent = None
            time.sleep(POLL_SECONDS)


def _find_next_change(zone_alerts: AlertStore, cursor: Cursor | None, recent: int | None) -> int:
    if cursor is None:
        return 0 if recent is None else max(zone_alerts.change_count - recent, 0)
    last = next(zone_alerts.iter_changes(cursor.offset), None)
    return (
        cursor.offset + 1 if last and _build_cursor(cursor.offset, last) == cursor else 0
    )  # the log may have been truncated


def _build_cursor(number: int, change: Alert) -> Cursor:
    return Cursor.from_record(number, f"{change.id} {change.state} {change.acknowledged_by}".encode())


def _follow_timeline(home: Home, pattern: str, past: bool) -> BatchGenerator[LiveTimelineEntry]:
    with closing(Monitor(home)) as monitor:
        merge, read_sizes = TimelineMerger(), {} if past else _get_zone_sizes(monitor, pattern)
        yield []
        while True:
            sizes, now = _get_zone_sizes(monitor, pattern), time.monotonic()
            for batch in iterate_history(
                monitor, {name: range(read_sizes.get(name, 0), size) for name, size in sizes.items()}
            ):
                merge.add_entries(batch, now)
                yield merge.release_excess_entries()
            read_sizes = sizes
            yield merge.release_due_entries(now)
            time.sleep(POLL_SECONDS)


def _get_zone_sizes(monitor: Monitor, pattern: str) -> dict[str, int]:
    with monitor.index.open_transaction():
        return {name: monitor.sync_zone(name).size for name in monitor.list_zones(pattern)}


def _parse_window(window: float) -> int:
    if not MIN_WINDOW <= window * SECOND <= RETENTION_PERIOD:
        raise InvalidInput(
            f"window must be from {MIN_WINDOW // SECOND} to {RETENTION_PERIOD // SECOND:,} seconds, got {window}"
        )
    return round(window * SECOND)
