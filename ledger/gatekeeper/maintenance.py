"""What a gatekeeper signs in a zone, and in which order. A backend supplies only the trigger and the transport.

SQLite runs this within a client's write, and folds each batch as it is signed. Kafka runs it from the server's loop,
and folds each batch when the broker returns it.
"""

from abc import ABC, abstractmethod

from ledger.core.format.records import EncodedEvent, encode_event
from ledger.core.state import ZoneState
from ledger.gatekeeper.pending_events import (
    InFlightEvents,
    PendingEventBuilder,
    build_anchor_events,
    build_tick,
    get_reminder_time,
)
from ledger.storage import retention
from ledger.storage.index import IndexedZone


class ZoneMaintainer(ABC):
    def __init__(self, builder: PendingEventBuilder) -> None:
        self.new_verdicts: list[EncodedEvent] = []  # derived since the last call of `sign_pending_events`
        self._builder = builder
        self._in_flight = InFlightEvents()

    @property
    @abstractmethod
    def zone(self) -> IndexedZone: ...

    @abstractmethod
    def sign_events(self, events: list[EncodedEvent]) -> None:
        """Sign `events` as the gatekeeper, and send them toward the log after those of earlier calls."""

    def sign_pending_events(self, now: int) -> bool:
        """Sign the unsigned verdicts and facts, or a Tick if a deadline has passed. Return whether there were any."""
        verdicts, self.new_verdicts = self.new_verdicts, []
        if events := self._builder.build_pending_events(self.zone, self._in_flight, now, verdicts):
            self.sign_events(events)
        return bool(events)

    def sign_due_events(self, now: int, *, remind: bool, expire_payloads: bool, checkpoint: bool) -> None:
        """Sign the pending events, and those of the enabled tasks that are due at `now`.

        Args:
            now: The time, in microseconds.
            remind: Sign a Tick if a request for approval is half expired.
            expire_payloads: Sign the Erasure that retention requires. The caller destroys payloads once it is durable.
            checkpoint: Note discarded records, and sign a checkpoint.
        """
        if remind and get_reminder_time(self.zone) <= now:
            self.sign_events([build_tick()])
        if expire_payloads and (expiry_events := retention.get_due_events(self.zone, now)):
            self.sign_events([encode_event(event) for event in expiry_events])
        self.sign_pending_events(now)  # before each checkpoint, which attests that no verdict is missing
        while checkpoint and (events := self._builder.build_checkpoint_events(self.zone, self._in_flight)):
            self.sign_events(events)
            self.sign_pending_events(now)

    def sign_anchor(self, source: ZoneState, now: int, *, force: bool) -> bool:
        """Record the latest checkpoint of `source` in this audit zone, if that is due. Return whether it was."""
        if events := build_anchor_events(source, self.zone, now, force=force):
            self.sign_events(events)
        return bool(events)
