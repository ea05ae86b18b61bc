"""A client's thread that tails zones from their current end, for its own records, verdicts and governance events."""

import threading
from collections import deque
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

from ledger.backends.kafka.log import require_kafka_log
from ledger.backends.kafka.reader import ConsumedRecord, TopicFollower
from ledger.backends.kafka.zone_authority import ZoneAuthority
from ledger.core import coordinates
from ledger.core.format.events import Checkpoint, Event, Grant, Loss, RootRotation, Verdict
from ledger.core.format.records import Batch, open_record, peek_first_kind, read_envelope
from ledger.errors import BadEvidence, InvalidInput, LedgerError, LostTail, Misconfigured, Unavailable, Unconfirmed
from ledger.gatekeeper.channel import fail_future, make_not_authorized_error, resolve_future
from ledger.gatekeeper.local_queries import LocalStateReader
from ledger.gatekeeper.lookups import TERRITORY
from ledger.storage import clock
from ledger.storage.high_water_marks import HighWaterMark
from ledger.storage.log import Cursor
from ledger.storage.replica import Replica

_MAX_SEARCHED_HASHES = 32


@dataclass
class ZoneSubscription:
    """What this client knows of one zone, and what it waits for there."""

    zone: str
    authority: ZoneAuthority
    moved_marks: set[HighWaterMark]  # the log extends these, although their records are now at other offsets
    verified_writers: set[bytes] = field(default_factory=set)  # of gatekeepers, known to extend this host's marks
    local_grants: dict[bytes, Grant] = field(default_factory=dict)  # of this client's own keys
    intact_writers: set[bytes] = field(default_factory=set)  # of this client, whose chains are known to have no gap
    echo_futures: dict[bytes, tuple[bytes, Future[None]]] = field(default_factory=dict)  # by record, with its key
    verdict_futures: dict[bytes, Future[Verdict]] = field(default_factory=dict)
    held_decisions: set[bytes] = field(default_factory=set)  # among those that this client has sent requests for
    last_verdict_number: int = -1
    last_tick_time: int = 0  # when the zone's clock last advanced, or this client last tried to advance it
    gatekeeper_wrote: threading.Event = field(default_factory=threading.Event)

    def may_await_verdict_in(self, record: bytes) -> bool:
        """Searching for a few hashes costs far less than verifying and decoding every verdict of a busy zone."""
        awaited = [*self.verdict_futures, *self.held_decisions]
        return len(awaited) > _MAX_SEARCHED_HASHES or any(digest in record for digest in awaited)


class ZoneListener:
    def __init__(self, replica: Replica, finder: LocalStateReader) -> None:
        self.subscriptions: dict[str, ZoneSubscription] = {}
        self._replica = replica
        self._finder = finder
        self._log = require_kafka_log(replica.log)
        self._subscribe_lock = threading.Lock()
        self._thread_lock = threading.Lock()  # so that no subscription is queued for a thread that has ended
        self._is_closing = False
        self._pending_subscriptions: deque[tuple[ZoneSubscription, int, Future[None]]] = deque()
        self._thread: threading.Thread | None = None

    def get_subscription(self, zone: str) -> ZoneSubscription:
        """Return the subscription to `zone`, starting one if there is none."""
        if subscription := self.subscriptions.get(zone):
            return subscription
        with self._subscribe_lock:
            if self._is_closing:
                raise InvalidInput("this client is closed; connect again")
            return self.subscriptions.get(zone) or self._start_subscription(zone)

    def cancel_subscription(self, subscription: ZoneSubscription, cause: str) -> None:
        """Fail all its futures. The next write subscribes again, which checks the log against the high-water marks."""
        self.subscriptions.pop(subscription.zone, None)
        self._finder.rules_versions.pop(subscription.zone, None)
        futures: list[Future[Any]] = [future for _, future in list(subscription.echo_futures.values())]
        for future in futures + list(subscription.verdict_futures.values()):
            fail_future(future, Unconfirmed(f"stopped following zone {subscription.zone}: {cause}"))

    def close(self) -> None:
        with self._subscribe_lock:
            self._is_closing = True
        if thread := self._thread:
            thread.join()

    def _start_subscription(self, zone: str) -> ZoneSubscription:
        # The end is read before the directory, so that no revocation falls between them.
        last_offset, last_record = self._log.read_last_record(zone)
        if moved_marks := self._find_displaced_marks(zone):
            self._finder.look_up(zone, TERRITORY)  # any look-up raises if the log was truncated, and not just moved
        with self._replica.open_view(coordinates.get_directory_zone(zone)) as directory:
            authority = ZoneAuthority(directory, zone)
        subscription = ZoneSubscription(zone, authority, moved_marks)
        with suppress(BadEvidence):
            header = read_envelope(last_record).header
            subscription.last_tick_time = min(header.time, clock.now())
            subscription.verified_writers.add(header.key + header.writer)
        # The end of a move reaches the zone before the directory.
        if authority.territory is None or authority.territory.moving_from:
            authority.set_territory(self._finder.look_up(zone, TERRITORY))
        subscribed: Future[None] = Future()
        with self._thread_lock:
            if self._thread is None:
                tail = TopicFollower(self._log.cluster, wait_ms=50)
                thread = threading.Thread(target=self._run_loop, args=[tail], name="ledger-verdicts", daemon=True)
                thread.start()
                self._thread = thread
            self._pending_subscriptions.append((subscription, last_offset + 1, subscribed))
        subscribed.result()
        return subscription

    def _find_displaced_marks(self, zone: str) -> set[HighWaterMark]:
        """Return the high-water marks whose record is no longer at its offset."""
        return {
            mark
            for mark in self._replica.home.high_water_marks.get_marks(zone)
            if Cursor.from_record(*next(self._log.read(zone, mark.cursor.offset), (-1, b""))) != mark.cursor
        }

    def _run_loop(self, tail: TopicFollower) -> None:
        """However this ends, every future is failed, and the next write starts another thread."""
        cause = "the client was closed"
        try:
            while not self._is_closing:
                while self._pending_subscriptions:
                    self._add_to_tail(tail, *self._pending_subscriptions[0])
                    self._pending_subscriptions.popleft()
                for consumed in tail.poll(0.025):
                    if subscription := self.subscriptions.get(consumed.name):
                        with suppress(BadEvidence):  # the gatekeeper reports malformed records
                            self._handle_record(subscription, consumed)
        except Exception as error:
            cause = repr(error)
        with self._thread_lock, closing(tail):
            for subscription in list(self.subscriptions.values()):
                self.cancel_subscription(subscription, cause)
            while self._pending_subscriptions:
                fail_future(self._pending_subscriptions.popleft()[2], Unavailable(f"cannot follow the log: {cause}"))
            self._thread = None

    def _add_to_tail(
        self, tail: TopicFollower, subscription: ZoneSubscription, start: int, subscribed: Future[None]
    ) -> None:
        try:
            tail.add_topic(subscription.zone, self._log.get_topic_name(subscription.zone), start)
        except LedgerError as error:
            fail_future(subscribed, error)
        else:
            self.subscriptions[subscription.zone] = subscription
            resolve_future(subscribed, None)

    def _handle_record(self, subscription: ZoneSubscription, consumed: ConsumedRecord) -> None:
        if consumed.error:
            self.cancel_subscription(subscription, str(consumed.error))
        elif echo := subscription.echo_futures.get(consumed.record):
            key, future = echo
            if subscription.authority.is_revoked(key):
                fail_future(future, make_not_authorized_error(subscription.zone, "its key was revoked"))
            else:
                resolve_future(future, None)
        elif _may_be_relevant(subscription, consumed.record):
            self._handle_batch(subscription, open_record(consumed.record), consumed)

    def _handle_batch(self, subscription: ZoneSubscription, batch: Batch, consumed: ConsumedRecord) -> None:
        try:
            author = subscription.authority.apply_batch(batch)
        except Misconfigured as error:
            self.cancel_subscription(subscription, str(error))
            return
        if author is None:
            return
        if Loss in batch.kinds:  # the lost tail may have held this client's batches, or the zone's upgrade
            subscription.intact_writers.clear()
            self._finder.rules_versions.pop(subscription.zone, None)
        if author.role == "gatekeeper" and self._verify_writer(subscription, batch.header.key + batch.header.writer):
            for event in batch.events:
                self._handle_gatekeeper_event(subscription, event, consumed)
            subscription.last_tick_time = clock.now()
            subscription.gatekeeper_wrote.set()

    def _verify_writer(self, subscription: ZoneSubscription, writer: bytes) -> bool:
        """Check the high-water marks once for each of the gatekeepers' writers; cancel `subscription` on a mismatch.

        A log can be truncated and regrow between two fetches. A gatekeeper that then folds it again signs as a new
        writer, whereas the checkpoints of one writer extend each other.
        """
        if writer not in subscription.verified_writers:
            try:
                for mark in self._find_displaced_marks(subscription.zone) - subscription.moved_marks:
                    raise LostTail(
                        f"the record at offset {mark.cursor.offset} does not match the stored high-water mark"
                        f" (size={mark.size}); the log was truncated or rewritten"
                    )
            except LedgerError as error:
                self.cancel_subscription(subscription, str(error))
                return False
            subscription.verified_writers.add(writer)
        return True

    def _handle_gatekeeper_event(self, subscription: ZoneSubscription, event: Event, consumed: ConsumedRecord) -> None:
        if isinstance(event, Verdict):
            future, held = subscription.verdict_futures.get(event.request_hash), subscription.held_decisions
            if (
                event.decision
                and (future or event.decision in held)
                and event.number > subscription.last_verdict_number
            ):
                subscription.last_verdict_number = event.number
                (held.add if event.state == "approval_required" else held.discard)(event.decision)
            if future:
                resolve_future(future, event)
        elif isinstance(event, Checkpoint):
            mark = HighWaterMark(
                event.epoch, event.size, event.root, Cursor.from_record(consumed.offset, consumed.record)
            )
            self._replica.home.high_water_marks.save_mark(subscription.zone, mark)


def _may_be_relevant(subscription: ZoneSubscription, record: bytes) -> bool:
    """Filter on unverified fields, so that most records cost no signature check."""
    envelope = read_envelope(record)
    if not subscription.authority.has_active_grant(envelope.header.key):
        return envelope.header.sequence == 0 and peek_first_kind(record, envelope) is RootRotation
    return peek_first_kind(record, envelope) is not Verdict or subscription.may_await_verdict_in(record)
