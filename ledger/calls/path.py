"""Takes one call from its proposal to its outcome."""

import json
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ledger.calls.arguments import encode_comparable
from ledger.calls.attempts import Attempt, make_unknown_outcome_refusal, refuse_unsettled_retry
from ledger.calls.call import FailureClassifier, FailureKind, ToolCall, ToolSuspended
from ledger.calls.generated import remove_digests, restore_generated
from ledger.calls.identity import CallIdentity
from ledger.calls.notes import CallNotes
from ledger.calls.planning import CallPlan
from ledger.client.agent import AsyncAgent
from ledger.client.decision import AS_PROPOSED, AsyncDecision, Run
from ledger.client.principal_client import convert_unavailable_to_refusal
from ledger.client.retry_keys import RetryKey
from ledger.core.decision_states import has_run
from ledger.core.format import values
from ledger.core.format.events import Outcome
from ledger.errors import InvalidInput, LedgerError, NotDone, Refused

NEVER_WRITTEN = "unwritten"  # the version read, where the ledger knew none; any later write makes it stale
BINDING_KEY = "$object"  # in a proposal's metadata

logger = logging.getLogger("ledger")


@dataclass
class CallRun(Run):
    """One execution of a call. Pass `arguments` to the tool: they hold the generated defaults that were approved."""

    arguments: Mapping[str, Any] = field(default_factory=dict, repr=False)


class PendingCall:
    """A call that has not run. `propose` obtains its decision, and then `execute` or `start` uses up the grant."""

    def __init__(self, agent: AsyncAgent, call: ToolCall, plan: CallPlan) -> None:
        self.call, self.plan = call, plan
        self.identity = CallIdentity(agent, call)
        self.notes = CallNotes(agent, self.identity)
        self.decision: AsyncDecision | None = None
        self._agent = agent
        self._arguments = call.arguments
        self._is_approved_input = True

    @property
    def is_held(self) -> bool:
        return self.decision is not None and self.decision.state == "approval_required"

    async def propose(self) -> AsyncDecision:
        """Find the decision that this call continues, or propose a new one.

        Raises:
            Refused: The gate refused the proposal, or an equal call has an unknown outcome.
            InvalidInput: An argument cannot be recorded.
        """
        with convert_unavailable_to_refusal():
            decision, has_equal_content = await self.notes.find_held_decision()
            decision = decision or await self._propose_new()
            if self.call.resumed and await self._settle_suspension(decision):
                decision = await self._propose_new()
        self.decision = decision
        self._is_approved_input = has_equal_content and self._adopt_proposed_input(decision)
        return decision

    async def withdraw(self, rationale: str) -> None:
        """Release the task and resources of a call that will not run now, unless that would discard an approval."""
        with suppress(LedgerError):  # then the grant expires
            if self.decision and self.decision.state == "approved" and not self.notes.was_held(self.decision.id):
                await self.decision.cancel(rationale)

    async def start(self) -> None:
        """Use up the grant for a call whose outcome another process will record. Raises Refused."""
        assert self.decision
        async with self._handling_refusal(self.decision):
            await self.decision.start(input=self._get_input_to_execute())

    @asynccontextmanager
    async def execute(
        self,
        timeout: float | None,
        classify_failure: FailureClassifier,
        is_target_unchanged: Callable[[], bool] = lambda: True,
    ) -> AsyncIterator[CallRun]:
        """Use up the grant, run the block, and record its outcome. An exception from the block propagates unchanged.

        Args:
            timeout: Seconds to wait for approval; None waits until the request expires.
            classify_failure: Says what an exception from the block proves about the effect.
            is_target_unchanged: Says, after a wait for approval, whether the call still acts on the same object.

        Raises:
            Refused: The call may not run now.
            Unconfirmed: The block completed, and its outcome is still buffered.
        """
        decision, agent = self.decision, self._agent
        assert decision
        attempt, was_held = Attempt(agent.connection, self.identity, decision), self.is_held
        arguments_before_wait = self._encode_arguments() if was_held else None
        async with AsyncExitStack() as cleanup, AsyncExitStack() as execution:
            with convert_unavailable_to_refusal():
                versions_read = await self.get_current_versions()
                attempt.mark_running()
                cleanup.callback(_logging_errors()(attempt.delete))
            async with self._handling_refusal(decision):
                run = await execution.enter_async_context(decision.execute(timeout, input=self._get_input_to_execute()))

            async def record_failure(error: BaseException) -> None:
                await execution.__aexit__(type(error), error, None)

            if was_held and (self._encode_arguments() != arguments_before_wait or not is_target_unchanged()):
                message = "input_changed: The call changed while it waited for approval. Call it again."
                await record_failure(NotDone(message))
                raise Refused("input_changed", message, decision.id)
            call_run = CallRun(run.salted_input, versions=run.versions, arguments=self._arguments)
            try:
                yield call_run
            except BaseException as error:
                kind = self._classify_failure(error, classify_failure)
                if kind in ("unknown", "suspended"):
                    cleanup.pop_all()
                    with _logging_errors():  # with no await first, or a retry could come before the note
                        attempt.mark_unknown() if kind == "unknown" else attempt.mark_suspended()
                if kind == "suspended":
                    await record_failure(ToolSuspended(repr(error)))
                elif kind == "not_done":
                    is_own_report = isinstance(error, NotDone) and not error.is_handled
                    await record_failure(error if is_own_report else NotDone(repr(error)))
                    with _logging_errors():
                        self.notes.delete_slot()
                elif kind == "done":
                    run.output = repr(error)
                    with _logging_errors():
                        await self._complete(execution, run, versions_read)
                raise
            run.output = call_run.output
            await self._complete(execution, run, versions_read)

    async def get_current_versions(self) -> dict[str, str]:
        """Return the versions that a read tool is about to see. A concurrent write then makes the read stale."""
        resources = self.plan.reads if self.plan.only_reads else ()
        return {name: await self._agent.version(name) or NEVER_WRITTEN for name in resources}

    async def _propose_new(self) -> AsyncDecision:
        agent, plan = self._agent, self.plan
        task, versions_read = await agent.wait_strategy.run_blocking(self._check_previous_calls)
        options: dict[str, Any] = {
            "rationale": f"The agent called tool {self.call.name}",  # permanent, so it holds none of the model's text
            "reads": versions_read,
            **plan.options,
        }
        if plan.binding:
            options["metadata"] = {**(options.get("metadata") or {}), BINDING_KEY: plan.binding}
        options |= {"task": task, "writes": plan.writes, "risk": plan.risk, "attributes": plan.attributes}
        propose = partial(agent.propose, self.call.name, input=self.identity.input, subject=plan.subject, **options)
        decision = await propose(key=(key := self.identity.make_retry_key(plan)))
        if key and plan.binding and not has_run(decision.state):
            stored_binding = json.loads(decision.metadata or "{}").get(BINDING_KEY, plan.binding)
            if stored_binding != plan.binding:  # the key found another object's request, which this one may not use
                decision = await propose(key=RetryKey([key.encodings[0] + plan.binding.encode()]))
        if decision.state != "approval_required":
            return decision
        # With no await first: a call that was cancelled there would be held, and its retry would not find it.
        if (first_id := self.notes.save_held(decision.id)) == decision.id:
            return decision
        await decision.cancel("An equal call was held at the same moment")
        return await agent.decision(first_id)

    def _check_previous_calls(self) -> tuple[str | None, dict[str, str]]:
        """Return the task as the log spells it, and the versions that the call relies on. Raises Refused."""
        plan, task = self.plan, self.plan.task
        if task is None:  # with a task, the zone itself refuses a retry
            refuse_unsettled_retry(self._agent.connection, self.identity)
        elif spellings := [name for name in plan.stored_tasks if name != task]:
            task = self._agent.connection.find_task(self._agent.zone, spellings) or task
        relied_on = [*plan.reads, *plan.writes] if plan.tracks_reads and not plan.only_reads else []
        return task, self.notes.get_versions_read(relied_on)

    async def _settle_suspension(self, decision: AsyncDecision) -> bool:
        """A framework resumes a suspended tool from its start, so the resumption needs a new decision."""
        ending = await decision.fetch_ending_event() if decision.state == "failed" else None
        if not isinstance(ending, Outcome) or ending.error_type != ToolSuspended.__name__:
            return False
        try:
            await decision.settle(happened=False, rationale="The tool paused itself, and is resumed from its start")
        except Refused as refusal:
            if refusal.reason != "nothing_to_settle":  # then the retry key says whether it may be proposed again
                raise
        self._agent.connection.call_store.delete(*self.identity.held_keys, if_value=decision.id)
        self.notes.delete_slot()
        return True

    def _adopt_proposed_input(self, decision: AsyncDecision) -> bool:
        """Take over the generated defaults of an earlier request. Returns whether the inputs are then equal."""
        if (
            decision.encoded_input is None
            or decision.encoded_input in self.identity.contents
            or has_run(decision.state)
        ):
            return True
        proposed = values.decode_canonical(decision.encoded_input)
        if len(self.identity.contents) > 1 and encode_comparable(proposed) not in self.identity.contents:
            with suppress(ValueError, TypeError):  # a value that cannot be rebuilt remains different
                self._arguments = restore_generated(self._arguments, proposed, self._agent.digest_secret)
        candidates = [self._arguments, *filter(None, [self.call.raw_arguments])]
        encodings = (encode_comparable(remove_digests(self.identity.convert_arguments(each))) for each in candidates)
        return encode_comparable(proposed) in self.identity.contents or (
            encode_comparable(remove_digests(proposed)) in encodings
        )

    def _encode_arguments(self) -> bytes | None:
        with suppress(InvalidInput):
            return encode_comparable(self.identity.convert_arguments(self._arguments))
        return None

    def _get_input_to_execute(self) -> object:
        """Another input than the proposed one goes to the gate, so that its refusal is on the record."""
        return AS_PROPOSED if self._is_approved_input else self.identity.input

    @asynccontextmanager
    async def _handling_refusal(self, decision: AsyncDecision) -> AsyncIterator[None]:
        try:
            yield
        except Refused as refusal:
            with convert_unavailable_to_refusal():
                await self._agent.wait_strategy.run_blocking(self.notes.apply_refusal, decision, refusal)
                if refusal.reason == "already_executed" and self.identity.slot is not None:
                    refusal.message += await self._agent.wait_strategy.run_blocking(
                        self._describe_previous_run, decision
                    )
            raise

    def _describe_previous_run(self, decision: AsyncDecision) -> str:
        """A resumed run may replay a call whose result the model never saw."""
        progress = decision.get_progress()
        if progress and progress.unsettled:
            raise make_unknown_outcome_refusal(decision.id)
        is_owner = self.notes.owns_result(decision.id)
        salted = self._agent.connection.state_reader.read_output(decision.reference) if is_owner else None
        return f" Its result was: {salted[values.SALT_BYTES :].decode()}" if salted else ""

    async def _complete(self, execution: AsyncExitStack, run: Run, versions_read: dict[str, str]) -> None:
        assert self.decision
        decision_id = self.decision.id

        def save_notes() -> None:
            # A resource that was written unread stays unread: there may be no tool to read it again with.
            rewritten = self.notes.get_versions_read(self.plan.writes)
            written = {name: str(run.versions.get(name, decision_id)) for name in rewritten}
            self.notes.save_versions_read(versions_read | written)
            self.notes.claim_result(decision_id)

        await execution.aclose()
        if self.plan.tracks_reads:
            with _logging_errors():
                await self._agent.wait_strategy.run_blocking(save_notes)

    def _classify_failure(self, error: BaseException, classify_failure: FailureClassifier) -> FailureKind:
        if isinstance(error, NotDone) and not error.is_handled:
            return "not_done"
        kind = classify_failure(error)
        return "not_done" if self.plan.only_reads and kind != "done" else kind


@contextmanager
def _logging_errors() -> Iterator[None]:
    """The tool has run, and an exception from the ledger would invite a second try."""
    try:
        yield
    except LedgerError as error:
        logger.warning("%s", error)
