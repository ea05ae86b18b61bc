"""The live timeline: zones' events merged into Lamport order, with a bounded wait.

An idle zone can send an earlier event at any time. So each event is buffered for BUFFER_SECONDS, and one that arrives
after its successors were released is released immediately, marked as late.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Mapping
from heapq import heappop, heappush
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from ledger.core.entries import Entry

BUFFER_SECONDS = 0.3
MAX_BUFFERED_ENTRIES = 50_000

_get_zone, _get_lamport = attrgetter("entry.zone"), attrgetter("entry.lamport")


class LiveTimelineEntry(NamedTuple):
    """An entry of the live timeline. `late` is true if an entry that sorts after it was delivered first."""

    entry: Entry
    data: bytes  # the encoded event, as stored in the log
    late: bool = False

    def row(self) -> dict[str, Any]:
        """Return the entry as a JSON-serializable dict."""
        return self.entry.row() | {"late": self.late}


class TimelineMerger:
    """Buffers entries and releases them in order. Each `now` argument is in seconds, on a monotonic clock."""

    def __init__(self, after: Mapping[str, int] | None = None) -> None:
        """`after` maps a zone to the Lamport time up to which its events are ignored."""
        # A heap of (sort key, index of the next entry, consecutive entries of one zone).
        self._runs: list[tuple[tuple[int, tuple[int, ...]], int, list[LiveTimelineEntry]]] = []
        self._buffered_count = 0
        self._deadlines: deque[tuple[float, int]] = deque()  # (deadline, Lamport time to release up to)
        self._latest_lamports = dict(after or {})
        self._last_released_order: tuple[int, tuple[int, ...]] = (-1, ())

    def __len__(self) -> int:
        return self._buffered_count

    def add_entries(self, entries: Iterable[LiveTimelineEntry], now: float) -> None:
        """Buffer `entries`, which must be in order within each zone. Duplicates are ignored."""
        latest = -1
        for zone, events in groupby(entries, _get_zone):
            run = list(events)
            start = bisect_right(run, self._latest_lamports.get(zone, -1), key=_get_lamport)
            if start < len(run):
                self._latest_lamports[zone] = run[-1].entry.lamport
                heappush(self._runs, (run[start].entry.sort_key, start, run))
                self._buffered_count += len(run) - start
                latest = max(latest, run[-1].entry.lamport)
        if latest >= 0 and self._deadlines and self._deadlines[-1][0] == now + BUFFER_SECONDS:
            latest = max(latest, self._deadlines.pop()[1])
        if latest >= 0:
            self._deadlines.append((now + BUFFER_SECONDS, latest))

    def release_due_entries(self, now: float) -> list[LiveTimelineEntry]:
        max_lamport = self._last_released_order[0]
        while self._deadlines and self._deadlines[0][0] <= now:
            max_lamport = max(max_lamport, self._deadlines.popleft()[1])
        return self._release_up_to(max_lamport)

    def release_excess_entries(self) -> list[LiveTimelineEntry]:
        """Release only the entries in excess of MAX_BUFFERED_ENTRIES. Use this while earlier events are unread."""
        return self._release_up_to(-1)

    def _release_up_to(self, max_lamport: int) -> list[LiveTimelineEntry]:
        runs, released = self._runs, []
        while runs and (runs[0][0][0] <= max_lamport or self._buffered_count > MAX_BUFFERED_ENTRIES):
            (_, zone), start, run = heappop(runs)
            stop = max(
                bisect_right(run, max_lamport, start, key=_get_lamport),
                start + self._buffered_count - MAX_BUFFERED_ENTRIES,
            )
            if runs:  # another zone's event may come first
                lamport, other_zone = runs[0][0]
                stop = min(stop, bisect_right(run, lamport - (other_zone < zone), start, key=_get_lamport))
            if stop < len(run):
                heappush(runs, (run[stop].entry.sort_key, stop, run))
            ready = run[start:stop]
            self._buffered_count -= len(ready)
            if ready[0].entry.sort_key < self._last_released_order:
                ready = [
                    item._replace(late=True) if item.entry.sort_key < self._last_released_order else item
                    for item in ready
                ]
            self._last_released_order = max(self._last_released_order, ready[-1].entry.sort_key)
            released += ready
        return released
