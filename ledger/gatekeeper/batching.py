"""Splitting events into records of legal size."""

from collections.abc import Iterator, Sequence

from ledger.core.format.records import Batch, EncodedEvent, Writer, count_fitting_events
from ledger.storage import clock


def sign_batches(writer: Writer, events: Sequence[EncodedEvent], time: int | None = None) -> Iterator[Batch]:
    """Yield `events` in order, in as few batches as they fit, dated `time` or else the time of signing.

    Each batch is signed only when it is requested, so a caller that stops leaves no gap in the chain of `writer`.
    """
    while length := count_fitting_events(events):
        yield writer.sign_batch(events[:length], clock.now() if time is None else time)
        events = events[length:]
