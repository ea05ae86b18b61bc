"""The replica that one server process owns."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import override

from ledger.storage.home import Home
from ledger.storage.index import IndexedZone
from ledger.storage.log import Log
from ledger.storage.replica import Replica, StepObserver


class ObservedReplica(Replica):
    """Passes each step to `observer`, whichever caller causes it to read ahead."""

    observer: StepObserver

    @override
    def sync_zone(self, name: str, observe: StepObserver | None = None) -> IndexedZone:
        return super().sync_zone(name, observe or self.observer)


@contextmanager
def open_private_replica(home: Home, log: Log) -> Iterator[ObservedReplica]:
    """Hold the first unlocked gatekeeper index of `home` in one transaction, and close it and `log` afterwards."""
    with ExitStack() as stack:
        for slot in count():
            replica = ObservedReplica(home, log, f"gatekeeper-{slot}", projections=())
            stack.callback(replica.close)
            try:
                stack.enter_context(replica.index.open_transaction(wait=False))
                break
            except BlockingIOError:
                continue
        yield replica
