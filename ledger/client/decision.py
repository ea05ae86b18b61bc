"""An agent's handle on one decision: it waits for approval, uses up the grant, and reports the outcome."""

import logging
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from ledger.client import arguments
from ledger.client.principal_client import PrincipalClient, build_event, build_model, convert_unavailable_to_refusal
from ledger.core.decision_states import DecisionState, has_ended
from ledger.core.explain import HOLD_DESCRIPTIONS, require_allowed
from ledger.core.format import values
from ledger.core.format.events import (
    Approval,
    Cancellation,
    Execution,
    Outcome,
    Proposal,
    Reference,
    Renewal,
    Settlement,
    Verdict,
)
from ledger.core.format.fields import MAX_NAME_LENGTH, SECOND
from ledger.core.format.ids import format_id
from ledger.core.format.records import EncodedEvent, encode_event
from ledger.core.hold_reasons import explain_hold
from ledger.errors import InvalidInput, LedgerError, NotDone, NotFound, Refused, Unconfirmed
from ledger.gatekeeper.lookups import DECISION, DecisionProgress
from ledger.storage import clock, payloads

POLL_SECONDS = 0.02
AS_PROPOSED: Any = object()

logger = logging.getLogger("ledger")


@dataclass
class Run:
    """One execution. Set `output` to the result, and `versions[resource]` to the new version of what was written."""

    salted_input: bytes = field(repr=False)
    output: Any = None
    versions: dict[str, str | int] = field(default_factory=dict)

    @property
    def input(self) -> Any:
        """A new copy of the input that was approved."""
        return payloads.parse_salted_value(self.salted_input)


class AsyncDecision:
    """`Decision`, with methods that are awaited. Its `state` is the last one seen; `refresh` reads the log."""

    def __init__(
        self,
        owner: PrincipalClient,
        zone: str,
        proposal: Proposal,
        state: DecisionState,
        salted: bytes | None,
        subject: str | None,
    ) -> None:
        self.id = format_id(proposal.id)
        self.zone = zone
        self.action = proposal.action
        self.state = state  # as last seen
        self._owner = owner
        self._proposal = proposal
        self._salted_input = salted
        self._subject = subject

    def __repr__(self) -> str:
        return f"<Decision {self.id}: {self.action!r}, {self.state}>"

    @classmethod
    async def load(cls, owner: PrincipalClient, reference: Reference) -> AsyncDecision:
        def read_decision() -> AsyncDecision:
            finder = owner.connection.state_reader
            if (progress := finder.look_up(reference.zone, DECISION, reference.id)) is None:
                raise NotFound(f"{format_id(reference.id)} is not a decision")
            proposal, salted, subject = finder.read_proposal(reference, progress)
            return cls(owner, reference.zone, proposal, progress.state, salted, subject)

        return await owner.wait_strategy.run_blocking(read_decision)

    async def refresh(self) -> DecisionState:
        """Read the current state from the log, and return it."""

        def read_state() -> DecisionState:
            self._owner.connection.process_state.channel.run_maintenance(self.zone)
            progress = self.get_progress()
            return progress.state if progress else self.state

        if not has_ended(self.state):
            self.state = await self._owner.wait_strategy.run_blocking(read_state)
        return self.state

    @asynccontextmanager
    async def execute(self, timeout: float | None = 0, *, input: object = AS_PROPOSED) -> AsyncIterator[Run]:
        """Return a context manager that uses up the grant on entry, and records the block's outcome on exit.

        An exception from the block propagates, and is recorded as `failed`. The task then stays taken until the
        decision is settled, unless the exception is `NotDone`.

        Args:
            timeout: Seconds to wait for approval. None waits until the request expires.
            input: The input that the block will act on. It is refused unless it equals the proposed one.

        Raises:
            Refused: On entry, if the decision may not run now.
            Unconfirmed: On exit, if the block ran and its outcome is still buffered. Do not run it again.
        """
        with convert_unavailable_to_refusal():
            verdict = await self._use_grant(self._compute_input_hash(input), arguments.parse_timeout(timeout))
        owner, run = self._owner, Run(self._salted_input or values.SALTED_NULL)
        leases, process = owner.connection.process_state.leases, os.getpid()
        failure: BaseException | None = None
        try:
            leases.add_lease(owner.outbox, self.zone, self._proposal.id, verdict.lease / SECOND)
            yield run
        except BaseException as error:
            failure = error
            raise
        finally:
            if os.getpid() == process:  # a child that was forked inside the block must not record its parent's outcome
                leases.remove_lease(self._proposal.id)
                try:
                    await self._record_outcome(verdict.request, run, failure)
                except LedgerError as ledger_error:
                    if failure is None:
                        message = f"decision {self.id} ran, but its outcome is not yet recorded: {ledger_error}"
                        raise Unconfirmed(f"{message}. Do not run it again.") from ledger_error
                    failure.add_note(f"The ledger has not yet recorded this failure: {ledger_error}")

    async def start(self, timeout: float | None = 0, *, input: object = AS_PROPOSED) -> None:
        """Use up the grant for work whose outcome `finish` will record. Nothing renews the lease in between.

        The arguments are those of `execute`.

        Raises:
            Refused: The decision may not run now.
        """
        with convert_unavailable_to_refusal():
            await self._use_grant(self._compute_input_hash(input), arguments.parse_timeout(timeout))

    async def finish(
        self, output: object = None, *, versions: arguments.Versions | None = None, error: Exception | None = None
    ) -> None:
        """Record the outcome of a decision that was started, from any process.

        Args:
            output: The result.
            versions: The new version of each resource written.
            error: Why it failed. It means what that exception means in an `execute` block.

        Raises:
            InvalidInput: The decision has not started, or has finished already.
        """
        progress = await self._owner.wait_strategy.run_blocking(self.get_progress)
        if progress is None or progress.running is None:
            raise InvalidInput(f"decision {self.id} has not started, or has finished already")
        await self._record_outcome(progress.running, Run(values.SALTED_NULL, output, dict(versions or {})), error)

    async def cancel(self, rationale: str = "") -> None:
        """Cancel a decision that has not run, and free its task and resources.

        Raises:
            Refused: The decision has run or ended.
        """
        require_allowed(
            await self._request_verdict(build_event(Cancellation, decision=self._proposal.id, rationale=rationale))
        )

    async def renew(self) -> None:
        """Keep a grant that needed no approval from expiring. A running block renews its lease by itself.

        Raises:
            Refused: The decision has ended, or needed a person.
        """
        require_allowed(await self._request_verdict(build_event(Renewal, decision=self._proposal.id)))

    async def settle(self, *, happened: bool, rationale: str = "") -> None:
        """Record whether the effect of a decision with an unknown outcome happened.

        Args:
            happened: If false, the task is free again.
            rationale: How that was established.

        Raises:
            Refused: The outcome is not unknown.
        """
        require_allowed(
            await self._request_verdict(
                build_event(Settlement, decision=self._proposal.id, happened=happened, rationale=rationale)
            )
        )

    @property
    def reference(self) -> Reference:
        return Reference(id=self._proposal.id, zone=self.zone)

    @property
    def metadata(self) -> str | None:
        """The proposal's metadata as JSON."""
        return self._proposal.metadata

    @property
    def encoded_input(self) -> bytes | None:
        """The proposed input as canonical JSON, or None if it was erased or lost."""
        return None if self._salted_input is None else self._salted_input[values.SALT_BYTES :]

    async def fetch_ending_event(self) -> Approval | Outcome | None:
        """Return the rejection or the outcome that ended this decision, if either did."""
        return await self._owner.wait_strategy.run_blocking(
            self._owner.connection.state_reader.read_ending_event, self.reference
        )

    def get_progress(self) -> DecisionProgress | None:
        return self._owner.connection.state_reader.look_up(self.zone, DECISION, self._proposal.id)

    def _compute_input_hash(self, input: object) -> bytes:
        if self._salted_input is None:
            if has_ended(self.state):  # the gate then refuses it with the reason why it ended
                return self._proposal.input_hash
            message = f"input_unavailable: the input of decision {self.id} was erased or lost. Propose it again."
            raise Refused("input_unavailable", message, self.id)
        if input is AS_PROPOSED:
            return self._proposal.input_hash
        encoded = values.encode_canonical(input)
        if encoded == self.encoded_input:
            return self._proposal.input_hash
        return payloads.salt_value([input])[
            1
        ]  # for the gate to refuse; a fresh salt, so that the log gives nothing away

    async def _use_grant(self, input_hash: bytes, timeout: float) -> Verdict:
        deadline = time.monotonic() + timeout
        waiting, channel = self._owner.wait_strategy, self._owner.connection.process_state.channel
        may_wait = self.state == "approval_required" and input_hash == self._proposal.input_hash
        while True:
            while may_wait and time.monotonic() < deadline:
                if not await waiting.run_blocking(channel.is_held, self.zone, self._proposal.id):
                    break
                await waiting.sleep(POLL_SECONDS)
            request = build_event(Execution, decision=self._proposal.id, input_hash=input_hash)
            withdrawal = self._build_outcome(request.event.id, "not_done", values.NULL_HASH)
            verdict = await self._request_verdict(request, withdrawal)
            may_wait = not verdict.allowed and verdict.checks[0].reason == "awaiting_approval"
            if not may_wait or time.monotonic() >= deadline:
                return await self._require_allowed(verdict)

    async def _require_allowed(self, verdict: Verdict) -> Verdict:
        """Return `verdict` if it allows. Otherwise raise Refused, with the cause of a hold or the approver's words."""
        try:
            return require_allowed(verdict)
        except Refused as refusal:
            with suppress(LedgerError):  # the refusal stands without its explanation
                if refusal.reason == "awaiting_approval":
                    causes = await self._owner.wait_strategy.run_blocking(self._explain_hold, verdict)
                    refusal.message += f" It is held because {' and '.join(causes)}." if causes else ""
                elif refusal.reason == "rejected" and isinstance(ending := await self.fetch_ending_event(), Approval):
                    refusal.rationale = ending.rationale
                    refusal.message += f" Their reason: {ending.rationale}" if ending.rationale else ""
            raise

    def _explain_hold(self, verdict: Verdict) -> list[str]:
        proposal, (policy, grant) = self._proposal, self._owner.get_policy_and_grant(self.zone)
        profile = policy.profiles.get(grant.profile or "default")
        autonomy = profile.autonomy if profile else 1.0
        causes = explain_hold(policy, proposal.action, proposal.attributes, proposal.risk, autonomy=autonomy)
        return causes + [
            HOLD_DESCRIPTIONS[hold] for hold in verdict.holds if hold in ("conflict_rate", "expected_loss")
        ]

    async def _request_verdict(self, request: EncodedEvent, withdrawal: Outcome | None = None) -> Verdict:
        await self._owner.sync_dependencies(self.zone)
        verdict = await self._owner.request_verdict(self.zone, request, withdrawal=withdrawal)
        self.state = verdict.state or self.state
        return verdict

    async def _record_outcome(self, execution: bytes, run: Run, error: BaseException | None) -> None:
        """Record the outcome. The work is done, so an output that cannot be encoded must not prevent that."""
        output = run.output if error is None else {"error": type(error).__name__, "message": _get_error_message(error)}
        try:
            salted, output_hash = payloads.salt_value(output)
        except Exception as ledger_error:
            logger.warning("decision %s: its output was not stored: %s", self.id, ledger_error)
            salted, output_hash = payloads.salt_value({"unrecordable": type(output).__name__})
        result = "completed" if error is None else "failed"
        if isinstance(error, NotDone) and not error.is_handled:
            result, error.is_handled = "not_done", not error.enclosing
        error_type = None if error is None else type(error).__name__[:MAX_NAME_LENGTH]
        try:
            versions = {str(name): str(version) for name, version in run.versions.items() if version is not None}
            outcome = encode_event(
                self._build_outcome(execution, result, output_hash, versions=versions, error_type=error_type)
            )
        except (InvalidInput, AttributeError) as ledger_error:
            logger.warning(
                "decision %s: its resources get fresh versions instead of those named: %s", self.id, ledger_error
            )
            outcome = encode_event(self._build_outcome(execution, result, output_hash, error_type=error_type))

        payload = arguments.make_payload(outcome.event.id, self._subject, b"", salted)
        try:
            with suppress(LedgerError):
                await self._owner.sync_dependencies(self.zone)
        finally:  # even if the task is cancelled meanwhile
            await self._owner.send_event(self.zone, outcome, payload, retry_on_failure=True)
        self.state = "completed" if error is None else "failed"

    def _build_outcome(self, execution: bytes, result: str, output_hash: bytes, **extra_fields: object) -> Outcome:
        fields = {"decision": self._proposal.id, "execution": execution, "result": result, "output_hash": output_hash}
        return build_model(Outcome, id=clock.generate_id(), **fields, **extra_fields)


def _get_error_message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
