"""The reducers as a projection, and the replica that maintains it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import override

from ledger.analytics import reducers
from ledger.analytics.reducer_state import ReducerState
from ledger.backends import get_backend
from ledger.core.fold_result import FoldResult
from ledger.core.state import ZoneState
from ledger.gatekeeper.pending_events import get_next_tick_time
from ledger.storage import clock
from ledger.storage.home import Home
from ledger.storage.index import IndexedZone
from ledger.storage.projection import EventFlags, Projection
from ledger.storage.replica import Replica
from ledger.storage.tables import SqlStorage


class ReducerProjection(Projection):
    """Metrics and alerts."""

    name = "reducers"
    version = reducers.VERSION

    def __init__(self, zone: ZoneState, storage: SqlStorage) -> None:
        super().__init__(zone, storage)
        self._state = ReducerState(zone)

    @override
    def process_step(self, step: FoldResult) -> None:
        reducers.apply_reducers(self._state, step)


class Monitor(Replica):
    """A replica with the reducers. It has its own index, so that an agent's write neither runs nor waits for them."""

    def __init__(self, home: Home, index_name: str = "monitor") -> None:
        super().__init__(home, index_name=index_name, projections=(EventFlags, ReducerProjection))

    @contextmanager
    def open_current_view(self, name: str) -> Iterator[IndexedZone]:
        """Like `open_view`, but first expire overdue deadlines, which no server does for an embedded ledger."""
        with self.open_view(name) as zone:
            if get_next_tick_time(zone) <= clock.now() and get_backend(self.home).run_maintenance(
                self.home, self.log, name
            ):
                zone = self.sync_zone(name)
            yield zone
