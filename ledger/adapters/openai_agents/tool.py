"""Translates the SDK's steps for one call (`needs_approval`, input guardrails, invocation) to the gate."""

import inspect
import json
from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

from agents import (
    AgentBase,
    FunctionTool,
    RunContextWrapper,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
)
from agents.tool_context import ToolContext

from ledger.adapters.conversations import Conversation, resolve_conversation
from ledger.adapters.gate import ToolGate
from ledger.adapters.openai_agents import internals
from ledger.adapters.openai_agents.internals import ToolBody, ValidatedArguments
from ledger.adapters.openai_agents.runs import get_live_run, identify_run
from ledger.calls.bindings import compute_binding_digest
from ledger.calls.call import ToolCall
from ledger.calls.path import PendingCall
from ledger.client.agent import AsyncAgent
from ledger.client.blocking import Agent
from ledger.errors import InvalidInput, Refused

type Context = RunContextWrapper[Any]

_WITHDRAWAL_RATIONALE = "The framework did not run the call"


def gated(agent: Agent | AsyncAgent, tools: Iterable[Tool], *, conversation: Conversation[Context] = "") -> list[Tool]:
    """Gate the calls of function tools. A held call interrupts the run, and a refusal is returned to the model.

    Args:
        agent: The ledger's agent, from `client.agent(...)`.
        tools: Function tools, including agents from `as_tool`.
        conversation: The conversation's name, or a function that returns it from the `RunContextWrapper`. By default
            a conversation is one run and its resumptions.

    Returns:
        Gated copies of `tools`.

    Raises:
        InvalidInput: `agent` is not the ledger's agent, or a tool is not a `FunctionTool`.
    """
    gate = ToolGate(agent)
    return [_GatedTool(gate, tool, conversation).build_tool() for tool in tools]


class _Proposal(NamedTuple):
    """Passed from `needs_approval` to the invocation, so that a call is validated and proposed once."""

    arguments: ValidatedArguments
    pending: PendingCall


class _GatedTool:
    def __init__(self, gate: ToolGate, tool: Tool, conversation: Conversation[Context]) -> None:
        if not isinstance(tool, FunctionTool):
            raise InvalidInput(f"only function tools can be gated: expected a FunctionTool, got {type(tool).__name__}")
        self._gate, self._tool, self._conversation = gate, tool, conversation
        self._body = ToolBody(tool)
        self._binding = compute_binding_digest(getattr(tool, "__wrapped__", None) or internals.get_own_invoker(tool))

    def build_tool(self) -> FunctionTool:
        tool = copy(self._tool)
        tool.is_enabled, tool.needs_approval = self._is_enabled, self._needs_approval
        tool.tool_input_guardrails = [self._wrap_guardrail(each) for each in tool.tool_input_guardrails or ()]
        internals.replace_invoker(tool, self._invoke)
        return tool

    async def _is_enabled(self, context: Context, agent: AgentBase[Any]) -> bool:
        """The SDK calls this before the model, so the run has its identity before any call can pause it."""
        identify_run(context)
        setting = self._tool.is_enabled
        result = setting(context, agent) if callable(setting) else setting
        return bool(await result if inspect.isawaitable(result) else result)

    async def _needs_approval(self, context: Context, raw_arguments: dict[str, Any], call_id: str) -> bool:
        text, proposals = json.dumps(raw_arguments), get_live_run(context).proposals
        needs_own_approval = await internals.needs_own_approval(self._tool, context, text, call_id)
        if internals.was_dispatched(context, call_id):
            return needs_own_approval
        key = self._make_proposal_key(context, call_id)
        try:
            arguments = self._body.validate_arguments(text)
        except Exception:  # the invocation validates again, and raises it where the SDK expects it
            return needs_own_approval
        try:
            pending = await self._gate.propose_call(self._make_call(context, call_id, arguments))
        except Refused as refusal:
            proposals[key] = str(refusal)
            return False
        if pending.is_held or needs_own_approval:
            await pending.withdraw(_WITHDRAWAL_RATIONALE)
            return True
        proposals[key] = _Proposal(arguments, pending)
        return False

    def _wrap_guardrail(self, guardrail: ToolInputGuardrail[Any]) -> ToolInputGuardrail[Any]:
        """Guardrails run after `_needs_approval`. A call that one rejects must release its task."""

        async def run_guardrail(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
            is_allowed = False
            try:
                output = await guardrail.run(data)
                is_allowed = output.behavior["type"] == "allow"
                return output
            finally:
                if not is_allowed and isinstance(proposal := self._pop_proposal(data.context), _Proposal):
                    await proposal.pending.withdraw(_WITHDRAWAL_RATIONALE)

        return replace(guardrail, guardrail_function=run_guardrail, name=guardrail.get_name())

    async def _invoke(self, context: ToolContext[Any], text: str) -> Any:
        proposal = self._pop_proposal(context)
        if isinstance(proposal, str):
            internals.skip_output_schema(context)
            return proposal
        call: ToolCall | PendingCall
        if proposal and json.loads(text) == proposal.arguments.raw:
            arguments, call = proposal
        else:
            if proposal:  # a wrapper around the gated tool changed the arguments
                await proposal.pending.withdraw(_WITHDRAWAL_RATIONALE)
            arguments = self._body.validate_arguments(text)
            call = self._make_call(context, context.tool_call_id, arguments)
            if internals.continues_nested_run(self._tool, context):
                call = await self._plan_continuation(call)
        is_in_body = False
        try:
            async with self._gate.permit(call) as run:
                is_in_body = True
                run.output = await self._body.invoke(context, arguments, run.arguments)
                is_in_body = False
        except Refused as refusal:
            if is_in_body:  # a nested gated call was refused, which is a failure of this tool
                raise
            internals.skip_output_schema(context)
            return str(refusal)
        return run.output

    async def _plan_continuation(self, call: ToolCall) -> PendingCall:
        """The grant was used to start the nested agent, which does not start again. Its result is evidence."""
        agent = self._gate.asyncio_agent
        plan = await agent.wait_strategy.run_blocking(self._gate.plan_call, call)
        return PendingCall(agent, call, replace(plan, is_decision=False))

    def _make_call(self, context: Context, call_id: str, arguments: ValidatedArguments) -> ToolCall:
        identity, name = identify_run(context), self._tool.qualified_name
        # Such a call was proposed under its id alone. No other call may match a decision by its id.
        is_inherited = call_id in identity.inherited_call_ids and bool(context.is_tool_approved(name, call_id))
        return ToolCall(
            name,
            arguments.values,
            call_id,
            resolve_conversation(self._conversation, context),
            run=identity.run,
            position=None if is_inherited else f"{identity.position}/{self._binding}",
            raw_arguments=arguments.raw,
            environment=self._binding,
            resumed=is_inherited,
        )

    def _make_proposal_key(self, context: Context, call_id: str) -> tuple[object, ...]:
        return self, identify_run(context).position, call_id

    def _pop_proposal(self, context: ToolContext[Any]) -> _Proposal | str | None:
        """A string is the message of a refusal."""
        key = self._make_proposal_key(context, context.tool_call_id)
        proposal: _Proposal | str | None = get_live_run(context).proposals.pop(key, None)
        return proposal
