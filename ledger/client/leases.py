"""Keeps the leases of running decisions alive, from a thread, so that a busy event loop does not lose them."""

import threading
import time
from dataclasses import dataclass

from ledger.client.outbox import Outbox, QueuedEvent
from ledger.core.format.events import Renewal
from ledger.core.format.records import encode_event
from ledger.storage import clock

_RENEWALS_PER_LEASE = 3  # so that one lost renewal costs nothing


@dataclass
class _Lease:
    outbox: Outbox
    zone: str
    interval: float
    due: float


class LeaseRenewer:
    def __init__(self) -> None:
        self._leases: dict[bytes, _Lease] = {}
        self._changed = threading.Condition()
        self._next_renewal_time: float | None = None  # None while no thread runs

    def add_lease(self, outbox: Outbox, zone: str, decision_id: bytes, seconds: float) -> None:
        interval = seconds / _RENEWALS_PER_LEASE
        lease = _Lease(outbox, zone, interval, time.monotonic() + interval)
        with self._changed:
            self._leases[decision_id] = lease
            if self._next_renewal_time is None:
                self._next_renewal_time = lease.due
                threading.Thread(target=self._renew_leases, name="ledger-leases", daemon=True).start()
            elif lease.due < self._next_renewal_time:
                self._changed.notify()

    def remove_lease(self, decision_id: bytes) -> None:
        with self._changed:
            self._leases.pop(decision_id, None)

    def close(self) -> None:
        with self._changed:
            self._leases.clear()
            self._changed.notify()

    def _renew_leases(self) -> None:
        with self._changed:
            while self._leases:
                now = time.monotonic()
                for decision_id, lease in self._leases.items():
                    if lease.due <= now:
                        lease.due = now + lease.interval
                        renewal = encode_event(Renewal(id=clock.generate_id(), decision=decision_id))
                        lease.outbox.put(QueuedEvent(lease.zone, renewal))
                        lease.outbox.schedule_send(immediately=True)
                self._next_renewal_time = min(lease.due for lease in self._leases.values())
                self._changed.wait(self._next_renewal_time - now)
            self._next_renewal_time = None
