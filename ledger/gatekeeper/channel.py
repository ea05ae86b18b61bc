"""The interface between a client and its gatekeeper, wherever that runs."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Protocol

from ledger.core.crypto.keys import Signer
from ledger.core.format.events import Territory, Verdict
from ledger.core.format.records import Batch
from ledger.errors import NotFound, Refused, Unavailable
from ledger.storage.log import Bundle

VerdictFutures = Mapping[bytes, Future[Verdict]]  # by the request's leaf hash, which also identifies its signer


class BrokenChainError(Unavailable):
    """The log lacks the writer's previous batch. Nothing was written; sign the events again as a new writer."""


class Channel(Protocol):
    max_requests_per_batch: int

    def submit_batch(self, batch: Batch, bundles: Sequence[Bundle], verdict_futures: VerdictFutures) -> None:
        """Return once `batch` is durable and admitted. `verdict_futures` are resolved then or later.

        Raises:
            Unconfirmed: The batch may be in the log. Submitting it again is safe.
            LedgerError: After any other error, the batch has had no effect.
        """

    def advance_zone_clock(self, zone: str, signer: Signer) -> None:
        """Append a Tick, signed by `signer`, if `zone` has been idle for over CLOCK_HORIZON / 2.

        The fold replaces a batch time later than `head.now + CLOCK_HORIZON` with `head.now`, so without the Tick the
        next events would get a stale timestamp.
        """

    def is_held(self, zone: str, decision_id: bytes) -> bool:
        """Return whether the decision is known to be waiting for approval."""

    def get_territory(self, zone: str) -> Territory | None:
        """Return the map from names to their owner zones, for the planet of `zone`."""

    def is_writer_granted(self, zone: str, key: bytes) -> bool:
        """Return whether `key` has an unrevoked grant that covers `zone`."""

    def run_maintenance(self, name: str, *, checkpoint: bool = False) -> None:
        """Expire the overdue decisions of zone `name`, and optionally sign a checkpoint, unless a server does that."""

    def close(self) -> None: ...


def resolve_future[T](future: Future[T], result: T) -> None:
    with suppress(InvalidStateError):  # cancelled, or already done
        future.set_result(result)


def fail_future(future: Future[Any] | None, error: BaseException) -> None:
    if future:
        with suppress(InvalidStateError):
            future.set_exception(error)


def make_unknown_zone_error(zone: str) -> NotFound:
    return NotFound(f"there is no zone {zone}; add it with `ledger zone add {zone}`")


def make_not_authorized_error(zone: str, cause: str) -> Refused:
    return Refused("not_authorized", f"not_authorized: zone {zone} refuses this writer: {cause}. Ask an operator.")
