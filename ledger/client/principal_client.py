"""The base of agents and approvers: signs events with one key, and sends them to a zone."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Self

from pydantic import ValidationError

from ledger.client.connection import Connection
from ledger.client.outbox import Outbox, QueuedEvent
from ledger.client.wait_strategy import WaitStrategy
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer
from ledger.core.explain import require_allowed
from ledger.core.format.events import Event, Grant, Inquiry, Reference, Verdict
from ledger.core.format.fields import Model, convert_validation_error
from ledger.core.format.records import EncodedEvent, encode_event
from ledger.core.policy import Policy
from ledger.errors import InvalidInput, NoVerdict, Unavailable, Unconfirmed
from ledger.gatekeeper.channel import make_not_authorized_error
from ledger.gatekeeper.lookups import AUTHORIZATION
from ledger.signing.keyring import wrap_signer
from ledger.storage import clock
from ledger.storage.payloads import Payload


def build_model[M: Model](kind: type[M], **fields: Any) -> M:
    return _validate_model(kind, fields)


def _validate_model[M: Model](kind: type[M], fields: dict[str, Any]) -> M:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise convert_validation_error(error) from None


def build_event(kind: type[Event], **fields: Any) -> EncodedEvent:
    """Build and encode an event with a new id. Raises InvalidInput, so an invalid event is never queued."""
    fields["id"] = clock.generate_id()
    return encode_event(_validate_model(kind, fields))


@contextmanager
def convert_unavailable_to_refusal() -> Iterator[None]:
    """Raise NoVerdict for a store that cannot be read, as for one that cannot be written."""
    try:
        yield
    except NoVerdict:
        raise
    except Unavailable as error:
        raise _make_no_verdict_error(error) from error


def _make_no_verdict_error(cause: object, *, may_take_effect: bool = False) -> NoVerdict:
    advice = "The request may still take effect" if may_take_effect else "Nothing was allowed"
    return NoVerdict("unavailable", f"unavailable: {cause}. {advice}; try again later.")


class PrincipalClient:
    def __init__(self, connection: Connection, wait_strategy: WaitStrategy, name: str, signer: Signer) -> None:
        if not (hasattr(signer, "sign") and hasattr(signer, "public_key")):
            raise InvalidInput("signer must have `public_key`, the 32 bytes of an Ed25519 key, and `sign(message)`")
        self.name = name
        self.connection = connection
        self.wait_strategy = wait_strategy
        self.signer = wrap_signer(signer)

    def with_wait_strategy(self, wait_strategy: WaitStrategy) -> Self:
        """Return a client for the same key that waits by `wait_strategy`."""
        return type(self)(self.connection, wait_strategy, self.name, self.signer)

    @property
    def outbox(self) -> Outbox:
        return self.connection.process_state.get_outbox(self.signer)

    def get_policy_and_grant(self, zone: str) -> tuple[Policy, Grant]:
        """Return the policy of `zone` and this key's grant there. Raises Refused if the key has no live grant."""
        terms = self.connection.state_reader.look_up(zone, AUTHORIZATION, self.signer.public_key)
        if terms is None or terms.grant is None:
            raise make_not_authorized_error(zone, "its key is revoked, or has no grant there")
        return terms.policy, terms.grant

    async def send_event(
        self,
        zone: str,
        encoded: EncodedEvent,
        payload: Payload | None = None,
        *,
        wait: bool = True,
        retry_on_failure: bool = False,
    ) -> None:
        """Write an event that needs no verdict. With `retry_on_failure`, it stays queued until the store takes it."""
        outbox = self.outbox
        if encoded.version > 1:
            await self._require_version(zone, encoded)
        if not wait:
            outbox.raise_unreported_error()
            if outbox.is_full:
                await self.wait_strategy.run_blocking(outbox.flush)
        written: Future[None] | None = Future() if wait else None
        outbox.put(QueuedEvent(zone, encoded, payload, written, None, retry_on_failure or not wait))
        if written:
            await self.wait_strategy.wait_until_durable(outbox, written)
        else:
            outbox.schedule_send()
        outbox.last_event = zone, encoded.event.id

    async def request_verdict(
        self, zone: str, request: EncodedEvent, payload: Payload | None = None, *, withdrawal: Event | None = None
    ) -> Verdict:
        """Return the verdict on `request`. If the wait is abandoned, `withdrawal` is sent to release a late grant."""
        outbox, timeout = self.outbox, self.connection.home.timeout
        if request.version > 1:
            with convert_unavailable_to_refusal():
                await self._require_version(zone, request)
        written: Future[None] = Future()
        verdict: Future[Verdict] = Future()
        try:
            outbox.put(QueuedEvent(zone, request, payload, written, verdict))
            await self.wait_strategy.wait_until_durable(outbox, written)
            outbox.last_event = zone, request.event.id
            return await self.wait_strategy.wait_for_result(verdict, timeout)
        except BaseException as error:
            verdict.cancel()
            failure = written.exception() if written.done() else None
            may_arrive = failure is None or isinstance(failure, Unconfirmed)
            if withdrawal and may_arrive:
                outbox.put(QueuedEvent(zone, encode_event(withdrawal), retry_on_failure=True))
                outbox.schedule_send(immediately=True)
            if not isinstance(error, TimeoutError | Unavailable):
                raise
            timeout_message = f"no gatekeeper answered in {timeout:g} s (is `ledger serve` running?)"
            may_take_effect = may_arrive and not withdrawal and not isinstance(request.event, Inquiry)
            raise _make_no_verdict_error(
                timeout_message if isinstance(error, TimeoutError) else error, may_take_effect=may_take_effect
            ) from error

    async def sync_dependencies(self, zone: str, dependencies: Sequence[Reference] = ()) -> None:
        """Have `zone` record the causes from other zones: `dependencies`, and this writer's own last event."""
        causes = [dependency for dependency in dependencies if dependency.zone != zone] if dependencies else []
        latest = self.outbox.last_event
        if latest and latest[0] != zone and coordinates.get_galaxy(latest[0]) == coordinates.get_galaxy(zone):
            causes.append(Reference(zone=latest[0], id=latest[1]))
        if causes:
            await self.wait_strategy.run_blocking(
                self.connection.flush
            )  # a cause may still be in another agent's buffer
            for cause in dict.fromkeys(causes):
                require_allowed(await self.request_verdict(zone, build_event(Inquiry, about=cause)))

    async def _require_version(self, zone: str, encoded: EncodedEvent) -> None:
        """Check before queueing `encoded`, so that its refusal does not fail the other events of a batch."""
        finder = self.connection.state_reader
        if finder.rules_versions.get(zone, 1) < encoded.version:
            await self.wait_strategy.run_blocking(finder.require_version, zone, encoded.version, [encoded])
