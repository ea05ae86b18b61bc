"""Keeps the indexes current and each zone's metrics cached, so that a request only performs lookups.

One thread tails the log. A second computes the metrics, so that this slower work never delays a new event or alert.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from itertools import count
from typing import Any, override

from ledger.analytics.alerts import Alert
from ledger.analytics.metrics import Metrics, compute_metrics
from ledger.analytics.reducer_state import ReducerState
from ledger.audit.query import Query
from ledger.audit.timeline import Order, timeline
from ledger.backends import get_backend
from ledger.client.client import Book
from ledger.console.scoped_replica import ScopedReplica
from ledger.core import coordinates
from ledger.core.entries import Entry
from ledger.errors import LedgerError
from ledger.extension.registry import Registry, Tool
from ledger.gatekeeper.pending_events import get_next_tick_time
from ledger.monitor.monitor import Monitor
from ledger.reliability.detection import Trial
from ledger.reliability.ledger_trials import load_audited_trials
from ledger.storage import clock
from ledger.storage.home import Home
from ledger.storage.replica import Replica

RECENT_ALERT_COUNT = 100  # alert changes cached for each zone, in addition to the open alerts
RECENT_FINDING_COUNT = 2000  # for each zone; verifiers are measured on these
STORE_ERROR_KEY = ""  # in `CacheRefresher.errors`, for an error that is not specific to a zone
_SNAPSHOT_INTERVAL_SECONDS = 0.5
_RETRY_SECONDS = 2.0

logger = logging.getLogger("ledger.console")


@dataclass(frozen=True)
class ZoneHead:
    """A zone's current state. `revision` comes from a counter that all zones share."""

    revision: int
    offset: int
    size: int
    next_tick: float
    pending_count: int  # decisions that await approval
    alerts: list[Alert]
    revoked_keys: frozenset[bytes]


@dataclass(frozen=True)
class ZoneMetricsSnapshot:
    revision: int
    head_revision: int  # of the ZoneHead that this was computed for
    metrics: Metrics
    findings_cursor: Order  # `trials` covers the findings up to here
    trials: dict[str, list[Trial]]


class _CachedClient(Book):
    """For queries that take a client: it reads the index without polling the store. Handlers never receive one."""

    def __init__(self, client: Book, zones: Collection[str]) -> None:
        self.home, self.connection = client.home, copy(client.connection)
        self.connection.replica = ScopedReplica(client.connection.replica, zones)

    @override
    def current(self, pattern: str = "*") -> Replica:
        return self.connection.replica

    @override
    def timeline(self, *, last: int | None = None, **filters: Any) -> Iterator[Entry]:
        return super().timeline(last=RECENT_FINDING_COUNT if last is None else last, **filters)


class CacheRefresher:
    def __init__(self, home: Home) -> None:
        self.home, self.client, self.monitor = home, Book(home), Monitor(home)
        self.replica = self.client.connection.replica
        self.heads: dict[str, ZoneHead] = {}
        self.snapshots: dict[str, ZoneMetricsSnapshot] = {}
        self.errors: dict[str, str] = {}  # by zone
        self.cached_client = _CachedClient(self.client, self.heads)
        self.tools: list[Tool] = []
        self._registries: dict[str, Registry] = {}
        self._revisions = count(1)
        self._refresh_lock = threading.RLock()
        self._stop_event = threading.Event()
        self._threads = [
            threading.Thread(target=target, daemon=True) for target in (self._tail_log, self._run_snapshot_loop)
        ]
        self._next_retry_time = 0.0

    def start(self) -> None:
        """Read the whole ledger, then start the background threads."""
        self.refresh_zones(self.replica.list_zones())
        self._update_snapshots()
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop_event.set()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()
        self.monitor.close()
        self.client.close()

    def refresh_zones(self, names: Iterable[str]) -> None:
        """Update `heads`. An unreadable zone moves to `errors`, and does not affect the others."""
        for name in names:
            with self._refresh_lock:
                try:
                    self.heads[name] = self._read_head(name)
                    self.errors.pop(name, None)
                except LedgerError as error:
                    self.heads.pop(name, None)
                    self.errors[name] = str(error)

    def _read_head(self, name: str) -> ZoneHead:
        with self.monitor.open_current_view(name) as zone:
            state = ReducerState(zone)
            recent = state.alerts.iter_changes(max(state.alerts.change_count - RECENT_ALERT_COUNT, 0))
            alerts = list({alert.id: alert for alert in (*recent, *state.alerts.list_open_alerts())}.values())
            revoked_keys = frozenset(key for key, _ in zone.revoked.items() if coordinates.is_directory(name))
            fields = (
                zone.offset,
                zone.size,
                get_next_tick_time(zone),
                state.summary.pending_approval_count,
                alerts,
                revoked_keys,
            )
        with self.replica.open_view(name):  # after the monitor, so that it has every event that an alert cites
            return ZoneHead(next(self._revisions), *fields)

    def _tail_log(self) -> None:
        with closing(get_backend(self.replica.home).open_change_watcher(self.replica.log)) as changes:

            def refresh_changed_zones() -> None:
                changed = changes.wait_for_changes({name: head.offset for name, head in self.heads.copy().items()})
                retried = self._select_zones_to_retry()
                if retried or any(map(coordinates.is_directory, changed)):
                    changed |= set(self.replica.list_zones()) - self.heads.keys()
                self.refresh_zones(sorted(changed | retried))
                self.errors.pop(STORE_ERROR_KEY, None)

            self._repeat_until_stopped(refresh_changed_zones, 0)

    def _select_zones_to_retry(self) -> set[str]:
        """Once in _RETRY_SECONDS, return the unreadable zones and those with a passed deadline.

        On SQLite there is no server to expire a deadline, so reading the zone does it.
        """
        if time.monotonic() < self._next_retry_time:
            return set()
        self._next_retry_time, now = time.monotonic() + _RETRY_SECONDS, clock.now()
        overdue = {name for name, head in self.heads.copy().items() if head.next_tick <= now}
        return overdue | {name or coordinates.ROOT_DIRECTORY for name in self.errors.copy()}

    def _run_snapshot_loop(self) -> None:
        self._repeat_until_stopped(self._update_snapshots, _SNAPSHOT_INTERVAL_SECONDS)

    def _repeat_until_stopped(self, task: Callable[[], None], interval_seconds: float) -> None:
        while not self._stop_event.wait(interval_seconds):
            try:
                task()
            except Exception as error:  # if the thread ended, the pages would show stale data without a warning
                logger.warning("cannot refresh the console: %s", error, exc_info=not isinstance(error, LedgerError))
                self.errors[STORE_ERROR_KEY] = str(error)
                self._stop_event.wait(_RETRY_SECONDS)

    def _update_snapshots(self) -> None:
        heads = {name: head for name, head in self.heads.copy().items() if coordinates.is_working_zone(name)}
        stale_zones = [
            name
            for name, head in heads.items()
            if name not in self.snapshots or self.snapshots[name].head_revision < head.revision
        ]
        if stale_zones:
            for universe in set(map(coordinates.get_audit_zone, heads)) - self._registries.keys():
                self._registries[universe] = Registry(self.cached_client, universe)
            self.tools = [
                tool for registry in self._registries.values() for tool in registry.list_tools(withdrawn=True)
            ]
        for name in stale_zones:
            self.snapshots[name] = self._compute_snapshot(name, heads[name], self.snapshots.get(name))

    def _compute_snapshot(self, name: str, head: ZoneHead, previous: ZoneMetricsSnapshot | None) -> ZoneMetricsSnapshot:
        replica = ScopedReplica(self.replica, [name])
        with self.monitor.index.open_transaction():
            metrics = compute_metrics(self.monitor.index.get_zone(name))
        with replica.open_view(name) as zone:
            cursor = zone.head.lamport, coordinates.get_level_numbers(name)
        new_findings = timeline(replica, Query(kinds=["finding"]), after=previous.findings_cursor if previous else None)
        trials = previous.trials if previous else {}
        if next(new_findings, None):
            trials = load_audited_trials(self.cached_client, name)
        return ZoneMetricsSnapshot(next(self._revisions), head.revision, metrics, cursor, trials)
