"""The ordered queue of one key's unwritten events. Events that are queued together are signed as one batch."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice

from ledger.core.crypto.keys import Signer
from ledger.core.format.events import Verdict
from ledger.core.format.records import Batch, EncodedEvent, Writer
from ledger.errors import LedgerError, NotFound, Refused, Unavailable, Unconfirmed
from ledger.gatekeeper.batching import sign_batches
from ledger.gatekeeper.channel import BrokenChainError, Channel, fail_future, resolve_future
from ledger.storage import clock, payloads
from ledger.storage.payloads import Payload

MAX_BATCH_EVENTS = 2048
MAX_BUFFERED_EVENTS = 2 * MAX_BATCH_EVENTS  # so that one batch fills while another is written
MAX_BUFFERED_BYTES = 8 * 2**20  # also ends a batch: its payloads form one bundle, whose size stores limit
LINGER_SECONDS = 0.05  # the maximum delay of an event that no caller waits for

logger = logging.getLogger("ledger")


@dataclass(slots=True)
class QueuedEvent:
    zone: str
    encoded: EncodedEvent
    payload: Payload | None = None
    written: Future[None] | None = None
    verdict: Future[Verdict] | None = None
    retry_on_failure: bool = False  # stay queued after a failure; always true if no caller waits
    payload_bytes: int = field(init=False)

    def __post_init__(self) -> None:
        self.payload_bytes = len(self.payload["input"]) + len(self.payload["output"]) if self.payload else 0


@dataclass(slots=True)
class _SignedBatch:
    writer: Writer
    batch: Batch
    events: list[QueuedEvent]
    in_doubt: bool = False  # it may be in the log, so only these same bytes may be sent again


class Outbox:
    """A caller that waits sends the queue itself, for all callers. A background thread sends for those that cannot.

    KeyboardInterrupt can come at any call, so events move between the queue and `_signed` in one assignment.
    """

    def __init__(self, channel: Channel, ledger_id: bytes, signer: Signer) -> None:
        self.signer = signer
        self.last_event: tuple[str, bytes] | None = None  # the zone and id of the event that later events follow
        self._channel = channel
        self._ledger_id = ledger_id
        self._writers: dict[str, Writer] = {}  # those whose last batch is known to be in the log
        self._queue: list[QueuedEvent] = []
        self._queued_bytes = 0
        self._signed: _SignedBatch | None = None
        self._unreported_error: LedgerError | None = None
        self._queue_lock = threading.Lock()
        self._send_lock = threading.Lock()
        self._send_requested = threading.Event()
        self._sender_thread: threading.Thread | None = None

    @property
    def is_full(self) -> bool:
        return len(self._queue) >= MAX_BUFFERED_EVENTS or self._queued_bytes >= MAX_BUFFERED_BYTES

    def put(self, event: QueuedEvent) -> None:
        with self._queue_lock:
            self._queue.append(event)
            self._queued_bytes += event.payload_bytes

    def schedule_send(self, *, immediately: bool = False) -> None:
        immediately = immediately or len(self._queue) >= MAX_BATCH_EVENTS
        if self._sender_thread and (not immediately or self._send_requested.is_set()):  # it rechecks the queue
            return
        with self._queue_lock:
            if immediately:
                self._send_requested.set()
            if self._sender_thread is None:
                # Not a daemon, so that a normal exit waits for it. It ends soon after the buffer is empty.
                thread = threading.Thread(target=self._run_sender, name="ledger-outbox", daemon=False)
                thread.start()
                self._sender_thread = thread

    def flush(self) -> None:
        """Return once all queued events are durable. If buffered events were discarded, raise the cause once."""
        try:
            self.send_queued_events()
        finally:
            self.raise_unreported_error()

    def raise_unreported_error(self) -> None:
        if self._unreported_error:
            error, self._unreported_error = self._unreported_error, None
            raise error

    def send_queued_events(self, until: Future[None] | None = None) -> None:
        """Write the queued events, or stop early once `until` is done. On failure, every waiter's future fails too."""
        with self._send_lock:
            remaining = len(self._queue)
            try:
                while (self._signed or (remaining > 0 and self._queue)) and not (until and until.done()):
                    if (signed := self._signed) is None:
                        signed = self._sign_next_batch()
                        remaining -= len(signed.events)
                    try:
                        self._submit_batch(signed)
                    except BrokenChainError:
                        self._requeue_batch(signed)
                        remaining += len(signed.events)
            except LedgerError as error:
                self._fail_all_waiters(error)
                raise
            except Exception as unexpected:
                unconfirmed = Unconfirmed(f"a write failed unexpectedly: {unexpected!r}")
                self._fail_all_waiters(unconfirmed)
                raise unconfirmed from unexpected

    def _sign_next_batch(self) -> _SignedBatch:
        with self._queue_lock:
            events = list(_take_next_batch(self._queue, self._channel.max_requests_per_batch))
        zone = events[0].zone
        writer = self._writers.pop(zone, None) or Writer(self._ledger_id, zone, self.signer, clock.generate_id())
        batch = next(sign_batches(writer, [event.encoded for event in events]))
        length = len(batch.ids)
        signed = _SignedBatch(writer, batch, events[:length])
        size = _sum_payload_bytes(signed.events)
        with self._queue_lock:
            self._signed, self._queue, self._queued_bytes = signed, self._queue[length:], self._queued_bytes - size
        return signed

    def _submit_batch(self, signed: _SignedBatch) -> None:
        batch, events = signed.batch, signed.events
        bundles = payloads.build_bundles(batch, [event.payload for event in events if event.payload])
        verdict_futures = {
            leaf: event.verdict for leaf, event in zip(batch.leaves, events, strict=True) if event.verdict
        }
        was_in_doubt, signed.in_doubt = signed.in_doubt, True
        try:
            self._channel.advance_zone_clock(batch.header.zone, self.signer)
            self._channel.submit_batch(batch, bundles, verdict_futures)
        except (Refused, NotFound) as error:
            self._discard_batch(events, error)
            return
        except LedgerError as error:
            signed.in_doubt = was_in_doubt or isinstance(error, Unconfirmed)
            raise
        for event in events:
            if event.written:
                resolve_future(event.written, None)
        self._signed, self._writers[batch.header.zone] = None, signed.writer

    def _requeue_batch(self, signed: _SignedBatch) -> None:
        """The batch has had no effect, so its writer's chain ends here."""
        size = _sum_payload_bytes(signed.events)
        with self._queue_lock:
            self._signed, self._queue, self._queued_bytes = None, signed.events + self._queue, self._queued_bytes + size

    def _discard_batch(self, events: list[QueuedEvent], error: LedgerError) -> None:
        """Discard `events` after a non-retryable `error`, and fail their futures.

        If any was queued with `wait=False`, the next `flush()` or buffered `record()` raises `error`.
        """
        _fail_waiters(events, error)
        if unawaited_count := sum(event.written is None for event in events):
            logger.error("%d buffered events were not recorded: %s", unawaited_count, error)
            self._unreported_error = error
        self._signed = None

    def _fail_all_waiters(self, error: LedgerError) -> None:
        """Fail the queued events too, so that their callers do not each wait for the same timeout."""
        if (signed := self._signed) and signed.in_doubt:
            _fail_waiters(signed.events, error if isinstance(error, Unconfirmed) else Unconfirmed(str(error)))
        elif signed:
            self._requeue_batch(signed)
        with self._queue_lock:
            queued, retained = self._queue, [event for event in self._queue if event.retry_on_failure]
            self._queue, self._queued_bytes = retained, _sum_payload_bytes(retained)
        _fail_waiters(queued, Unavailable(f"not sent, because {error}") if isinstance(error, Unconfirmed) else error)

    def _run_sender(self) -> None:
        while True:
            was_requested = self._send_requested.wait(LINGER_SECONDS)  # more requests are then likely
            self._send_requested.clear()
            has_failed = False
            try:
                self.send_queued_events()
            except LedgerError as error:
                has_failed = True
                logger.warning("buffered events are not yet recorded; the next write tries again: %s", error)
            with self._queue_lock:
                has_work = self._queue or (was_requested and threading.main_thread().is_alive())
                should_continue = self._send_requested.is_set() if has_failed else has_work
                if not should_continue:
                    self._sender_thread = None
                    return


def _take_next_batch(queue: list[QueuedEvent], max_requests: int) -> Iterator[QueuedEvent]:
    """Yield the longest prefix of `queue` that is for one zone and within the limits of a batch."""
    zone, payload_bytes, request_count = queue[0].zone, 0, 0
    for event in islice(queue, MAX_BATCH_EVENTS):
        if event.zone != zone or payload_bytes >= MAX_BUFFERED_BYTES or request_count == max_requests:
            return
        yield event
        payload_bytes += event.payload_bytes
        request_count += event.verdict is not None


def _sum_payload_bytes(events: list[QueuedEvent]) -> int:
    return sum([event.payload_bytes for event in events])


def _fail_waiters(events: list[QueuedEvent], error: LedgerError) -> None:
    for event in events:
        fail_future(event.written, error)
