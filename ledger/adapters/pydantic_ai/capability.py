"""Gates an agent's tools and output functions."""

from collections.abc import Awaitable, Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic_ai import ApprovalRequired, CallDeferred, ModelRetry, RunContext, ToolFailed
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from ledger.adapters.gate import AWAITING_APPROVAL, ToolGate
from ledger.adapters.nesting import consume_not_done_cause, enter_tool, make_target
from ledger.adapters.pydantic_ai.calls import (
    describe_output_call,
    describe_tool_call,
    is_history_rebuilt,
    make_unnamed_conversation_id,
)
from ledger.adapters.pydantic_ai.deferrals import Deferral, load_deferral, save_deferral
from ledger.adapters.pydantic_ai.internals import find_output_function
from ledger.calls.bindings import compute_binding_digest
from ledger.calls.call import FailureKind, ToolCall
from ledger.calls.json_schema import apply_schema_as_json
from ledger.client.agent import AsyncAgent
from ledger.client.blocking import Agent
from ledger.errors import Refused

_PASS_THROUGH_VALIDATORS = ("any", "dict[str,any]")  # the titles of those for `Tool.from_schema` and for MCP tools


class LedgerGate(AbstractCapability[Any]):
    """Gates every tool of an agent, including those of MCP servers, and its output functions.

    Pass it in `capabilities`. A held call ends the run with `DeferredToolRequests`, so include that in `output_type`.
    A refusal is returned to the model as text. The conversation is the run's `conversation_id`.

    Args:
        agent: The ledger's agent, from `client.agent(...)`.
        pause: Whether a held tool call is deferred. Otherwise the model is told to wait.
        wait: Seconds that a held call first blocks for its approval. None waits until the request expires.

    Raises:
        InvalidInput: `agent` is not the ledger's agent.
    """

    def __init__(self, agent: Agent | AsyncAgent, *, pause: bool = True, wait: float | None = 0) -> None:
        self._gate = ToolGate(agent, wait=wait)
        self._pause = pause
        self._agent: AbstractAgent[Any, Any] | None = None
        self._agent_name: str | None = None
        self._raw_output: str | dict[str, Any] = ""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # other capabilities may change a call's arguments

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> Self:
        bound = copy(self)
        bound._agent, bound._agent_name = agent, agent.name  # later, it may be inferred from a variable's name
        return bound

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy(self)

    def get_default_conversation_id(self, run_id: str) -> str | None:
        capabilities: list[AbstractCapability[Any]] = []
        if self._agent:
            self._agent.root_capability.apply(capabilities.append)
        others = (each for each in capabilities if not isinstance(each, LedgerGate))
        is_named = any(each.get_default_conversation_id(run_id) for each in others)
        return None if is_named else make_unnamed_conversation_id()

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GatedToolset(toolset, self._gate, self._pause, self._agent_name)

    async def before_output_validate(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: str | dict[str, Any]
    ) -> str | dict[str, Any]:
        self._raw_output = output
        return output

    async def wrap_output_process(
        self,
        ctx: RunContext[Any],
        *,
        output_context: OutputContext,
        output: Any,
        handler: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        function = find_output_function(ctx, output_context, output, self._raw_output)
        if function is None:
            return await handler(output)
        if ctx.partial_output:  # Pydantic AI then skips this chunk of the stream
            raise ModelRetry(f"{function.name} runs only on the complete output")
        call = describe_output_call(ctx, function, make_target(self._agent_name))
        result = await _run_gated(self._gate, call, lambda arguments: handler(function.to_output(arguments)))
        if isinstance(result, _GateRefusal):  # output processing can be neither deferred nor failed
            raise ModelRetry(str(result.refusal))
        return result


@dataclass
class _GatedToolset(WrapperToolset[Any]):
    gate: ToolGate
    pause: bool
    agent_name: str | None

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if getattr(tool.args_validator, "title", None) in _PASS_THROUGH_VALIDATORS:
            tool_args = apply_schema_as_json(tool_args, tool.tool_def.parameters_json_schema)
        call = describe_tool_call(ctx, name, tool_args, make_target(self.agent_name))
        function_schema = getattr(getattr(tool, "call_func", None), "__self__", None)  # only function tools have one
        call = replace(call, environment=compute_binding_digest(getattr(function_schema, "function", None)))
        agent = self.gate.asyncio_agent
        if ctx.tool_call_approved and (deferral := await load_deferral(agent, call)):
            if is_history_rebuilt(ctx):
                call = replace(call, position=deferral.position)
            if deferral == Deferral(call.position, is_only_by_gate=True):
                ctx = replace(ctx, tool_call_approved=False)
        try:
            result = await _run_gated(
                self.gate, call, lambda arguments: self.wrapped.call_tool(name, dict(arguments), ctx, tool)
            )
        except ApprovalRequired:
            await save_deferral(agent, call, Deferral(call.position, is_only_by_gate=False))
            raise
        if not isinstance(result, _GateRefusal):
            return result
        if self.pause and result.refusal.reason == AWAITING_APPROVAL:
            await save_deferral(agent, call, Deferral(call.position, is_only_by_gate=not ctx.tool_call_approved))
            raise ApprovalRequired({"decision": result.refusal.decision})
        raise ToolFailed(str(result.refusal))


@dataclass(frozen=True)
class _GateRefusal:
    refusal: Refused


async def _run_gated(gate: ToolGate, call: ToolCall, run_body: Callable[[Mapping[str, Any]], Awaitable[Any]]) -> Any:
    """Return the result of `run_body`, or a `_GateRefusal`. A refusal from inside the body is its own exception."""
    nested_refusal = None
    try:
        async with gate.permit(call, _classify_failure) as run:
            try:
                with enter_tool(call):
                    run.output = await run_body(run.arguments)
            except Refused as refusal:
                nested_refusal = refusal
                raise
    except Refused as refusal:
        if refusal is nested_refusal:
            raise
        return _GateRefusal(refusal)
    return run.output


def _classify_failure(error: BaseException) -> FailureKind:
    match error:
        case ApprovalRequired():
            return "suspended"
        case CallDeferred():  # the tool has handed the work off, and will not be called again
            return "done"
    return "not_done" if consume_not_done_cause(error) else "unknown"
