"""An agent's side of the SDK: record evidence, and ask before acting."""

import hmac
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any, Protocol

from ledger.client import arguments
from ledger.client.arguments import Versions
from ledger.client.decision import AsyncDecision
from ledger.client.principal_client import PrincipalClient, build_event, build_model, convert_unavailable_to_refusal
from ledger.client.retry_keys import RetryKey, encode_keyed_call
from ledger.core import coordinates
from ledger.core.explain import make_refusal, require_allowed
from ledger.core.format import values
from ledger.core.format.events import (
    Cancellation,
    Change,
    Context,
    Declaration,
    Evidence,
    EvidenceType,
    Proposal,
    Reference,
)
from ledger.core.format.ids import format_id, parse_id
from ledger.core.format.records import encode_event
from ledger.core.ownership import find_home_zone
from ledger.core.rules.checks import list_names, make_failed_check
from ledger.errors import InvalidInput, NotFound, Refused
from ledger.gatekeeper.lookups import RETRY_KEY, VERSION
from ledger.signing.keyring import PrivateKey
from ledger.storage import clock
from ledger.storage.payloads import Payload

MAX_RETRY_HASHES = 128  # they must fit in one question


class EventReference(Protocol):
    """Evidence or a decision, which a later event can depend on."""

    @property
    def id(self) -> str: ...
    @property
    def zone(self) -> str: ...


class Recorded:
    """Evidence that is in the log, or in the buffer if it was recorded with `wait=False`. It has `id` and `zone`."""

    __slots__ = ("_id", "zone")

    def __init__(self, event_id: bytes, zone: str) -> None:
        self._id = event_id
        self.zone = zone

    @property
    def id(self) -> str:
        return format_id(self._id)

    def __repr__(self) -> str:
        return f"<Recorded {self.id} in {self.zone}>"


Dependencies = Iterable[EventReference | str]


class AsyncAgent(PrincipalClient):
    """`Agent`, with methods that are awaited."""

    @cached_property
    def zone(self) -> str:
        return coordinates.get_zone_name(self.name)

    async def record(
        self,
        rationale: str,
        *,
        input: object = None,
        output: object = None,
        type: EvidenceType = "observation",
        confidence: float | None = None,
        depends_on: Dependencies = (),
        metadata: Mapping[str, Any] | None = None,
        decision: EventReference | str | None = None,
        task: str | None = None,
        reads: Versions | None = None,
        writes: Mapping[str, str | int | None] | Iterable[str] | None = None,
        subject: str | None = None,
        time: datetime | None = None,
        zone: str | None = None,
        wait: bool = True,
    ) -> Recorded:
        """Record evidence. It needs no verdict.

        Args:
            rationale: What was observed or done, and why. It is permanent.
            input: A value for the erasable payload store.
            output: Another such value.
            type: The kind of evidence.
            confidence: A number from 0 to 1.
            depends_on: Evidence, decisions or their ids, from any zone of the galaxy.
            metadata: JSON values by name. They are permanent.
            decision: The decision that this is a step of.
            task: A task that is already done.
            reads: The version of each resource that was read.
            writes: Resources that were written, optionally with their new versions.
            subject: Whose data `input` and `output` are, for erasure.
            time: When it happened. A naive time is local time.
            zone: The zone to record in, if not the agent's own.
            wait: Whether to wait until the event is durable. Otherwise it is buffered until `flush`.

        Returns:
            A reference that later events can depend on.

        Raises:
            InvalidInput: An argument is malformed or over a limit.
            Refused: The key may not write in the zone, or a name belongs to another zone.
            Unavailable: The store failed.
        """
        salted_input, input_hash = arguments.salt_argument(input, "input")
        salted_output, output_hash = arguments.salt_argument(output, "output")
        context, zone = None, None if zone is None else coordinates.parse_zone(zone)
        if depends_on or decision or reads or writes or task is not None or metadata is not None:
            owner = await self._resolve_references([decision]) if decision else []
            context = build_model(
                Context,
                decision=owner[0].id if owner else None,
                dependencies=await self._resolve_references(depends_on),
                reads=arguments.parse_versions(reads, "reads"),
                writes=arguments.parse_reported_writes(writes),
                task=task,
                metadata=arguments.encode_metadata(metadata),
                imported_from=None,
            )
            zone = await self._choose_report_zone(context, zone or (owner[0].zone if owner else None))
        evidence = build_event(
            Evidence,
            time=clock.now() if time is None else arguments.to_microseconds(time),
            rationale=rationale,
            type=type,
            confidence=confidence,
            input_hash=input_hash,
            output_hash=output_hash,
            context=context,
        )
        payload = arguments.make_payload(evidence.event.id, subject, salted_input, salted_output)
        zone = zone or self.zone
        await self.sync_dependencies(zone, context.dependencies if context else ())
        await self.send_event(zone, evidence, payload, wait=wait)
        return Recorded(evidence.event.id, zone)

    async def propose(
        self,
        action: str,
        *,
        rationale: str,
        input: object = None,
        task: str | None = None,
        reads: Versions | None = None,
        writes: Iterable[str] | None = None,
        risk: float = 0.0,
        confidence: float | None = None,
        attributes: Mapping[str, str | float | bool] | None = None,
        depends_on: Dependencies = (),
        key: str | RetryKey | None = None,
        reworks: EventReference | str | None = None,
        batch: str | None = None,
        conversation: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        subject: str | None = None,
        zone: str | None = None,
    ) -> AsyncDecision:
        """Ask the gate for permission to perform an action.

        Args:
            action: The name of what will be done, which policy's rules match.
            rationale: Why. It is permanent.
            input: What an approver sees, and what the grant is bound to.
            task: A business key. Each task is done once.
            reads: The version of each resource that was read. The proposal is refused if one has changed.
            writes: Resources that are held until the decision ends.
            risk: A number from 0 to 1, which policy can raise.
            confidence: A number from 0 to 1.
            attributes: Numbers, strings and booleans for policy's conditions. They are permanent.
            depends_on: Evidence, decisions or their ids, from any zone of the galaxy.
            key: An idempotency key. The same key and content give the same decision.
            reworks: An earlier decision that this one tries again.
            batch: A name for decisions that belong together.
            metadata: JSON values by name. They are permanent.
            subject: Whose data the input and output are, for erasure.
            zone: The zone to ask. The default is the home zone of the task or resources.
            conversation: The chat or customer that the decision belongs to.

        Returns:
            A decision that holds its task and resources. Its state is `approved` or `approval_required`, unless `key`
            found an earlier one.

        Raises:
            Refused: The gate refused, or no verdict arrived in time.
            InvalidInput: An argument is malformed or over a limit.
        """
        salted_input, input_hash = arguments.salt_argument(input, "input")
        with convert_unavailable_to_refusal():
            dependencies, reworked = (
                await self._resolve_references(depends_on),
                await self._resolve_references([reworks] if reworks else []),
            )
        proposal = build_model(
            Proposal,
            id=clock.generate_id(),
            action=action,
            rationale=rationale,
            input_hash=input_hash,
            task=task,
            reads=arguments.parse_versions(reads, "reads"),
            writes=arguments.parse_names(writes, "writes"),
            risk=risk,
            confidence=confidence,
            attributes=arguments.parse_attributes(attributes, input),
            dependencies=dependencies,
            reworks=reworked[0].id if reworked else None,
            batch=batch,
            conversation=None if conversation is None else self._hash_conversation(conversation),
            metadata=arguments.encode_metadata(metadata),
        )
        if not isinstance(key, RetryKey | None):
            content = (proposal.task, proposal.writes, proposal.attributes, salted_input[values.SALT_BYTES :])
            key = RetryKey([encode_keyed_call(key, action, *content)])
        if zone is not None:
            return await self._submit_proposal(coordinates.parse_zone(zone), proposal, salted_input, subject, key)

        names = list_names(proposal.task, proposal.reads, proposal.writes)
        assumed_zone = await self.choose_zone(names, refresh=False)
        try:
            return await self._submit_proposal(assumed_zone, proposal, salted_input, subject, key)
        except Refused as refused:
            if refused.reason != "wrong_zone" or (home := await self.choose_zone(names)) == assumed_zone:
                raise
        return await self._submit_proposal(
            home, proposal.model_copy(update={"id": clock.generate_id()}), salted_input, subject, key
        )

    def gated[F: Callable[..., Any]](
        self, action: str | None = None, *, timeout: float | None = 0, **options: Any
    ) -> Callable[[F], F]:
        """Return a decorator that proposes each call of a function, and runs it only on a grant.

        The function's arguments are the input, and its result is the output. A call raises `Refused` unless it may run.

        Args:
            action: The action's name. The default is the function's name.
            timeout: Seconds that a held call waits for approval. None waits until the request expires.
            **options: The options of `propose`, other than `input`. Each may be a function of the call's arguments,
                and names may be templates, as in `task="refund/{order}"`.

        Raises:
            InvalidInput: An option is unknown, or the function is a generator.
        """
        from ledger.calls.functions import make_decorator  # that package builds on this one

        return make_decorator(self, action, timeout, options)

    async def decision(self, id: str) -> AsyncDecision:
        """Load the decision with this `id`, from any process.

        Raises:
            NotFound: No decision of this galaxy has this `id`.
        """
        decision_id = parse_id(id)
        with suppress(NotFound):
            return await AsyncDecision.load(self, Reference(id=decision_id, zone=self.zone))
        return await AsyncDecision.load(
            self, await self.wait_strategy.run_blocking(self.connection.state_reader.find_event, decision_id, self.zone)
        )

    async def version(self, resource: str) -> str | None:
        """Return the version of `resource` that the ledger knows, or None if it has seen no write."""
        zone = (await self._get_home_zones([arguments.parse_name(resource, "resource")]))[0]

        def read_version() -> str | None:
            self.outbox.flush()
            return self.connection.state_reader.look_up(zone, VERSION, resource.encode())

        return await self.wait_strategy.run_blocking(read_version)

    async def report_change(self, resource: str, version: str | int, *, replaces: str | None) -> None:
        """Report a change that was made outside the ledger.

        Args:
            resource: The resource's name.
            version: The version that was found.
            replaces: The version that the ledger gave before the resource was read, from `Refused.version` or
                `version()`.

        Raises:
            Refused: An agent has written the resource since, so the report would hide that write.
        """
        version_fields = arguments.parse_versions({"version": version, "replaces": replaces}, "version")
        change = build_event(Change, resource=resource, **version_fields)
        zone = await self.choose_zone([resource])
        await self.sync_dependencies(zone)
        require_allowed(await self.request_verdict(zone, change))

    async def declare(
        self, rationale: str, *, goals: Iterable[str] = ("*",), domains: Iterable[str] = ("*",), zone: str | None = None
    ) -> Recorded:
        """State what this agent is for. Work that departs from it raises an alert, and is not refused.

        Args:
            rationale: The agent's purpose, in words.
            goals: Patterns of its actions.
            domains: Patterns of its tasks, and of the resources that it writes.
            zone: The zone to declare in, if not the agent's own.

        Returns:
            A reference to the declaration.
        """
        patterns = {
            "goals": arguments.parse_names(goals, "goals"),
            "domains": arguments.parse_names(domains, "domains"),
        }
        declaration = build_event(Declaration, rationale=rationale, **patterns)
        zone = self.zone if zone is None else coordinates.parse_zone(zone)
        await self.sync_dependencies(zone)
        await self.send_event(zone, declaration)
        return Recorded(declaration.event.id, zone)

    async def flush(self) -> None:
        """Wait until everything recorded with `wait=False` is durable.

        Raises:
            Unavailable: The store failed. The events stay buffered.
        """
        await self.wait_strategy.run_blocking(self.outbox.flush)

    async def _submit_proposal(
        self, zone: str, proposal: Proposal, salted_input: bytes, subject: str | None, key: RetryKey | None
    ) -> AsyncDecision:
        if key:
            with convert_unavailable_to_refusal():
                proposal = proposal.model_copy(update={"retry_key": await self._choose_retry_key(zone, key)})
        request, payload = encode_event(proposal), arguments.make_payload(proposal.id, subject, salted_input, b"")
        if subject and not payload:  # so that erasing the subject finds the decision, and with it the output
            payload = Payload(event=proposal.id, subject=subject, input=b"", output=b"")
        with convert_unavailable_to_refusal():
            await self.sync_dependencies(zone, proposal.dependencies)
        withdrawal = Cancellation(id=clock.generate_id(), decision=proposal.id, rationale="No verdict arrived in time")
        verdict = require_allowed(await self.request_verdict(zone, request, payload, withdrawal=withdrawal))
        if verdict.decision and verdict.decision != proposal.id:
            return await AsyncDecision.load(self, Reference(id=verdict.decision, zone=zone))
        state = verdict.state or "proposed"
        return AsyncDecision(self, zone, proposal, state, salted_input or values.SALTED_NULL, subject)

    async def choose_zone(self, names: Sequence[str], *, refresh: bool = True) -> str:
        """Return the home zone of the first name if this agent may write there, and else the agent's own zone.

        Without `refresh`, the cached ownership map may be used. If it is outdated, the zone refuses with `wrong_zone`.
        """
        if not names:
            return self.zone
        with convert_unavailable_to_refusal():
            process_state = self.connection.process_state
            if (
                not refresh
                and (cached_map := process_state.territories.get(self.zone))
                and find_home_zone(cached_map.homes, names[0]) == self.zone
            ):
                return self.zone
            (home,) = await self._get_home_zones(names[:1])
            if home == self.zone or await self.wait_strategy.run_blocking(
                process_state.channel.is_writer_granted, home, self.signer.public_key
            ):
                return home
        return self.zone

    async def _get_home_zones(self, names: Sequence[str], preferred_zone: str | None = None) -> list[str]:
        zone, process_state = preferred_zone or self.zone, self.connection.process_state
        territory = process_state.territories[zone] = await self.wait_strategy.run_blocking(
            process_state.channel.get_territory, zone
        )
        return [find_home_zone(territory.homes, name) if territory else zone for name in names]

    async def _choose_report_zone(self, context: Context, zone: str | None) -> str | None:
        """Return the zone for reported work. Evidence gets no verdict, so `wrong_zone` has to be raised here."""
        if context.task is None and not context.writes:
            return zone
        names = list_names(context.task, context.reads, context.writes)
        zone = zone or await self.choose_zone(names)
        for name, home in zip(names, await self._get_home_zones(names, zone), strict=True):
            if home != zone:
                raise make_refusal(make_failed_check("authority", "wrong_zone", subject=name, party=home))
        return zone

    async def _resolve_references(self, dependencies: Dependencies | None) -> list[Reference]:
        if dependencies is None:
            return []
        is_single = isinstance(dependencies, str) or hasattr(dependencies, "zone")
        if not is_single and not isinstance(dependencies, Iterable):
            raise InvalidInput(
                f"depends_on must be a list of evidence, decisions or ids, not {type(dependencies).__name__}"
            )
        references = []
        for each in [dependencies] if is_single else dependencies:
            if hasattr(each, "zone") and hasattr(each, "id"):
                references.append(build_model(Reference, id=parse_id(each.id), zone=each.zone))
            else:
                references.append(await self.wait_strategy.run_blocking(self._locate_event, parse_id(each)))
        for reference in references:
            if (actual := coordinates.get_galaxy(reference.zone)) != (expected := coordinates.get_galaxy(self.zone)):
                raise InvalidInput(
                    f"depends_on: event {format_id(reference.id)} is in another galaxy, {actual}; expected {expected},"
                    f" the galaxy of agent {self.name}"
                )
        return references

    def _locate_event(self, event_id: bytes) -> Reference:
        self.connection.flush()
        try:
            return self.connection.state_reader.find_event(event_id, self.zone)
        except NotFound:
            return Reference(id=event_id, zone=self.zone)  # for the gate to refuse, on the record

    @cached_property
    def digest_secret(self) -> bytes:
        """Keys the digests that stand for secret arguments. It outlasts every change of this agent's key."""
        return self.connection.call_store.get_secret(f"retries/{self.name}", lambda: self._retry_secret)

    async def _choose_retry_key(self, zone: str, key: RetryKey) -> bytes:
        """Return the hash under which `zone` knows this call, or else the one for a new proposal."""
        hashes = key.compute_hashes(self._retry_secrets)
        if len(hashes) == 1:
            return hashes[0]
        subject = self.name.encode() + b"\0" + b"".join(hashes[:MAX_RETRY_HASHES])
        return (
            await self.wait_strategy.run_blocking(self.connection.state_reader.look_up, zone, RETRY_KEY, subject)
            or hashes[0]
        )

    def _hash_conversation(self, conversation: str) -> bytes:
        message = b"evidence-ledger conversation v2\n" + arguments.parse_name(conversation, "conversation").encode()
        return hmac.digest(self.digest_secret, message, "sha256")

    @cached_property
    def _retry_secrets(self) -> list[bytes]:
        """The current key's secret, then those of the keys that this agent used before in this home."""
        previous = self.connection.call_store.add_secret(f"retries/{self.name}", self._retry_secret)
        return list(dict.fromkeys([self._retry_secret, *reversed(previous)]))

    @cached_property
    def _retry_secret(self) -> bytes:
        if isinstance(self.signer, PrivateKey):
            return self.signer.secret
        return self.signer.sign(b"evidence-ledger retry secret v1\n")  # Ed25519 signs the same way every time
