"""The gate that every adapter puts tool calls through. A zone's tool rules say what each call proposes.

    with gate.permit(ToolCall("refund", {"order": 17}, id=call_id)) as run:     # or `async with`
        run.output = refund(**run.arguments)

Entering raises Refused, and nothing else, unless the call may run now. Its message is meant for the model.
"""

import logging
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import cached_property
from types import TracebackType

from ledger.calls.call import FailureClassifier
from ledger.calls.call import ToolCall as ToolCall
from ledger.calls.call import ToolError as ToolError
from ledger.calls.path import CallRun, PendingCall
from ledger.calls.planning import CallPlan, plan_tool_call
from ledger.client.agent import AsyncAgent
from ledger.client.blocking import Agent
from ledger.client.recordable import replace_if_unrecordable
from ledger.client.wait_strategy import BlockingWaiter, run_sync
from ledger.core.format import values
from ledger.core.ownership import find_home_zone
from ledger.core.rules.checks import list_names
from ledger.errors import InvalidInput, LedgerError, Refused

AWAITING_APPROVAL = "awaiting_approval"

logger = logging.getLogger("ledger")


class ToolGate:
    """Gates the tool calls of one agent.

    Args:
        agent: The ledger's agent, from `agent(...)` of a connection.
        wait: Seconds that a held call blocks for its approval before it is refused. None waits until it expires.
    """

    def __init__(self, agent: Agent | AsyncAgent, *, wait: float | None = 0) -> None:
        if not isinstance(agent, Agent | AsyncAgent):
            raise InvalidInput(f"expected the ledger's agent, from client.agent(...), not {type(agent).__qualname__}")
        self.agent = agent.inner if isinstance(agent, Agent) else agent
        self.wait = wait
        self._default_run = os.urandom(16).hex()

    @cached_property
    def blocking_agent(self) -> AsyncAgent:
        return self.agent.with_wait_strategy(BlockingWaiter())

    @cached_property
    def asyncio_agent(self) -> AsyncAgent:
        from ledger.client.asyncio_waiter import AsyncioWaiter  # blocking programs do not pay for importing asyncio

        return self.agent.with_wait_strategy(AsyncioWaiter())

    def permit(self, call: ToolCall | PendingCall, classify_failure: FailureClassifier = lambda _: "unknown") -> Permit:
        """Return a context manager whose block may run the tool.

        Args:
            call: The call, or the result of `propose_call` for it.
            classify_failure: Says what an exception from the block proves. The exception propagates unchanged.
        """
        return Permit(self, call, classify_failure)

    async def propose_call(self, call: ToolCall, agent: AsyncAgent | None = None) -> PendingCall:
        """Learn in advance whether `call` is held. Pass the result to `permit`, or call its `withdraw`.

        Args:
            call: The call.
            agent: `blocking_agent` if the permit will be entered with a plain `with`.

        Raises:
            Refused: The call may not run.
        """
        agent = agent or self.asyncio_agent
        with _refusing_on_error():
            call = call if call.run else replace(call, run=self._default_run)
            pending = PendingCall(agent, call, await agent.wait_strategy.run_blocking(self.plan_call, call))
            if pending.plan.is_decision:
                await pending.propose()
            return pending

    def plan_call(self, call: ToolCall) -> CallPlan:
        """A call goes to the zone that owns its task or resources, and that zone's tool rules can raise its risk."""
        if not isinstance(call.arguments, Mapping):
            raise InvalidInput(f"a tool's arguments are a JSON object, not a {type(call.arguments).__name__}")
        plan, channel = self._plan_in_zone(self.agent.zone, call), self.agent.connection.process_state.channel
        names = list_names(plan.task, plan.reads, plan.writes)
        territory = channel.get_territory(self.agent.zone) if names and plan.is_decision else None
        home = find_home_zone(territory.homes, names[0]) if territory else self.agent.zone
        if home == self.agent.zone or not channel.is_writer_granted(home, self.agent.signer.public_key):
            return plan
        home_plan = self._plan_in_zone(home, call)
        return replace(
            plan, risk=max(plan.risk, home_plan.risk), attributes={**plan.attributes, **home_plan.attributes}
        )

    def _plan_in_zone(self, zone: str, call: ToolCall) -> CallPlan:
        policy, grant = self.agent.get_policy_and_grant(zone)
        return plan_tool_call(policy, call, grant.profile, self.agent.digest_secret)

    @asynccontextmanager
    async def _execute(
        self, agent: AsyncAgent, call: ToolCall | PendingCall, classify_failure: FailureClassifier
    ) -> AsyncIterator[CallRun]:
        pending = call if isinstance(call, PendingCall) else await self.propose_call(call, agent)
        if pending.decision is None:
            async with _record_read(agent, pending) as run:
                yield run
            return
        async with AsyncExitStack() as execution:
            with _refusing_on_error():
                run = await execution.enter_async_context(pending.execute(self.wait, classify_failure))
            yield run
            try:
                await execution.aclose()
            except LedgerError as error:  # the tool has run, and an exception would invite a second try
                logger.warning("%s", error)


class Permit:
    """A context manager for blocking and for asyncio callers."""

    def __init__(self, gate: ToolGate, call: ToolCall | PendingCall, classify_failure: FailureClassifier) -> None:
        self._gate, self._arguments = gate, (call, classify_failure)
        self._execution: AbstractAsyncContextManager[CallRun]

    def __enter__(self) -> CallRun:
        self._execution = self._gate._execute(self._gate.blocking_agent, *self._arguments)
        return run_sync(self._execution.__aenter__())

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None) -> None:
        run_sync(self._execution.__aexit__(kind, error, at))

    async def __aenter__(self) -> CallRun:
        self._execution = self._gate._execute(self._gate.asyncio_agent, *self._arguments)
        return await self._execution.__aenter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, at: TracebackType | None
    ) -> None:
        await self._execution.__aexit__(kind, error, at)


@asynccontextmanager
async def _record_read(agent: AsyncAgent, pending: PendingCall) -> AsyncIterator[CallRun]:
    """Record a call that only reads as evidence."""
    call = pending.call
    with _refusing_on_error():
        versions = await pending.get_current_versions()
        run = CallRun(
            bytes(values.SALT_BYTES) + values.encode_canonical(pending.identity.input), arguments=call.arguments
        )

    async def record_result(rationale: str, output: object) -> None:
        subject = pending.plan.subject
        await agent.record(
            rationale, input=run.input, output=replace_if_unrecordable(output), subject=subject, reads=versions
        )

    try:
        yield run
    except Exception as error:
        with _refusing_on_error():
            await record_result(f"Tool {call.name} failed", repr(error))
        raise
    with _refusing_on_error():  # a result that could not be recorded is withheld from the model
        await record_result(f"Called tool {call.name}", run.output)
        await agent.wait_strategy.run_blocking(pending.notes.save_versions_read, versions)


@contextmanager
def _refusing_on_error() -> Iterator[None]:
    """Turn any failure of the ledger into Refused. Some frameworks let a tool run after any other exception."""
    try:
        yield
    except Refused:
        raise
    except InvalidInput as error:
        raise Refused("invalid_call", f"invalid_call: {error}. Correct the call.") from error
    except Exception as error:
        raise Refused("unavailable", f"unavailable: the ledger failed ({error}). Try again later.") from error
