"""Wraps the tools themselves, because CrewAI lets a tool run when one of its hooks raises. Hooks only supply context.

This is the one module that uses private names of CrewAI: `_never_cache_function` and `BaseTool._usage_lock`.
"""

import asyncio
import inspect
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from crewai.hooks import InterceptionPoint, ToolCallHookContext, get_hooks, register_hook
from crewai.tools import BaseTool
from crewai.tools.base_tool import Tool, _never_cache_function
from crewai.tools.tool_failure import ToolFailure
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic import PrivateAttr

from ledger.adapters.conversations import Conversation, resolve_conversation
from ledger.adapters.crewai import kickoffs
from ledger.adapters.gate import ToolGate
from ledger.calls.bindings import compute_binding_digest
from ledger.calls.call import ToolCall, ToolError
from ledger.calls.path import PendingCall
from ledger.client import arguments as client_arguments
from ledger.client.agent import AsyncAgent
from ledger.client.blocking import Agent
from ledger.client.wait_strategy import run_sync
from ledger.errors import LedgerError, Refused

type Inputs = Mapping[str, Any]

POLL_SECONDS = 0.1
_REFUSAL_KEY = "ledger_refusal"  # in `ToolFailure.details`, with the reason

# The tool's name and its arguments before validation, which CrewAI does not pass to `_run`.
_raw_call: ContextVar[tuple[str, Mapping[str, Any]] | None] = ContextVar("ledger_raw_call", default=None)


def gated(
    agent: Agent | AsyncAgent,
    tools: Iterable[BaseTool],
    *,
    wait: float | None = 600,
    conversation: Conversation[Inputs] = "",
) -> list[BaseTool]:
    """Gate the calls of CrewAI tools. A held call blocks, and a refusal is returned to the model as a `ToolFailure`.

    Args:
        agent: The ledger's agent, from `client.agent(...)`.
        tools: The CrewAI tools. They are not modified.
        wait: Seconds that a held call blocks before the model is told to wait. None waits until it expires.
        conversation: The conversation's name, or a function that returns it from the kickoff's inputs. By default a
            conversation is the kickoffs of one crew on equal inputs.

    Returns:
        Gated copies of `tools`.

    Raises:
        InvalidInput: `agent` is not the ledger's agent, or `wait` is not a duration.
    """
    gate, timeout = ToolGate(agent), client_arguments.parse_timeout(wait)
    _register_hooks()
    return [GatedTool.wrap_tool(tool, gate, timeout, conversation) for tool in tools]


class GatedTool(BaseTool):  # type: ignore[misc]
    _tool: BaseTool = PrivateAttr()
    _gate: ToolGate = PrivateAttr()
    _timeout: float = PrivateAttr()
    _conversation: Conversation[Inputs] = PrivateAttr()
    _binding: str = PrivateAttr()

    @classmethod
    def wrap_tool(cls, tool: BaseTool, gate: ToolGate, timeout: float, conversation: Conversation[Inputs]) -> GatedTool:
        settings = {name: getattr(tool, name) for name in BaseTool.model_fields}
        wrapper = cls(**settings | {"cache_function": _never_cache_function})  # a cached result would skip the gate
        wrapper._tool, wrapper._gate, wrapper._timeout, wrapper._conversation = tool, gate, timeout, conversation
        own_attributes = {name: value for name, value in tool if name not in settings}
        wrapper._binding = compute_binding_digest(own_attributes | (tool.__pydantic_private__ or {}))
        return wrapper

    def run(self, *args: Any, **kwargs: Any) -> Any:
        with _raw_call.set(None if args else (sanitize_tool_name(self.name), kwargs)):
            return super().run(*args, **kwargs)

    async def arun(self, *args: Any, **kwargs: Any) -> Any:
        with _raw_call.set(None if args else (sanitize_tool_name(self.name), kwargs)):
            return await super().arun(*args, **kwargs)

    def format_output_for_agent(self, raw_result: Any) -> Any:
        if isinstance(raw_result, ToolFailure):  # perhaps ours, which the tool's own formatter would not expect
            return super().format_output_for_agent(raw_result)
        return self._tool.format_output_for_agent(raw_result)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        call, is_in_body = self._make_call(self._tool._run, args, kwargs), False
        try:
            with self._gate.permit(run_sync(self._wait_for_decision(call, self._gate.blocking_agent))) as run:
                is_in_body = True
                result = self._tool._run(**run.arguments)
                run.output = _check_result(asyncio.run(result) if asyncio.iscoroutine(result) else result)
                is_in_body = False
        except Exception as error:
            return self._report_failure(error, is_in_body)
        return run.output

    async def _arun(self, *args: Any, **kwargs: Any) -> Any:
        if type(self._tool)._arun is BaseTool._arun:
            return await self._tool._arun(*args, **kwargs)  # raises NotImplementedError
        call, is_in_body = self._make_call(self._tool._arun, args, kwargs), False
        try:
            async with self._gate.permit(await self._wait_for_decision(call, self._gate.asyncio_agent)) as run:
                is_in_body = True
                run.output = _check_result(await self._tool._arun(**run.arguments))
                is_in_body = False
        except Exception as error:
            return self._report_failure(error, is_in_body)
        return run.output

    def _make_call(self, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
        """Raises TypeError, as the tool would, if the arguments do not fit its signature."""
        signature = inspect.signature(self._tool.func if isinstance(self._tool, Tool) else method)
        signature.bind(*args, **kwargs)
        defaults = {  # of the parameters that `args_schema` omits
            name: parameter.default
            for name, parameter in signature.parameters.items()
            if isinstance(parameter.default, str | int | float) and parameter.kind != parameter.POSITIONAL_ONLY
        }
        name, raw_call = sanitize_tool_name(self.name), _raw_call.get()
        return ToolCall(
            name,
            defaults | dict(zip(signature.parameters, args, strict=False)) | kwargs,
            conversation=resolve_conversation(self._conversation, kickoffs.get_inputs()),
            run=kickoffs.get_run(),
            raw_arguments=raw_call[1] if raw_call and raw_call[0] == name else None,
            environment=self._binding,
        )

    async def _wait_for_decision(self, call: ToolCall, agent: AsyncAgent) -> PendingCall:
        """Propose `call`, and wait while it is held. Cancelling a kickoff does not stop the thread that runs this."""
        pending, enclosing = await self._gate.propose_call(call, agent), kickoffs.list_kickoffs()
        decision, deadline = pending.decision, time.monotonic() + self._timeout
        while decision and pending.is_held and time.monotonic() < deadline:
            await agent.wait_strategy.sleep(POLL_SECONDS)
            with suppress(LedgerError):  # an outage that outlasts the wait is reported by the permit
                await decision.refresh()
            if any(kickoff.has_ended for kickoff in enclosing):
                message = "cancelled: The kickoff ended while this call waited for approval, so it did not run."
                raise Refused("cancelled", message, decision.id)
        return pending

    def _report_failure(self, error: Exception, is_in_body: bool) -> ToolFailure:
        """CrewAI calls a tool again if it raises, which could repeat its effect."""
        if isinstance(error, Refused) and not is_in_body:
            with self._usage_lock:  # CrewAI has counted the call against `max_usage_count`
                self.current_usage_count: int = max(0, self.current_usage_count - 1)
            return ToolFailure(message=str(error), details={_REFUSAL_KEY: error.reason})
        if isinstance(error, ToolError) and error.args and isinstance(failure := error.args[0], ToolFailure):
            details = {name: value for name, value in failure.details.items() if name != _REFUSAL_KEY}
            return failure.model_copy(update={"details": details})  # a nested tool's refusal is not this call's
        return ToolFailure(message=f"{type(error).__name__}: {error}")


def _check_result(result: object) -> object:
    """A `ToolFailure`, even a `retryable` one, does not prove that the tool had no effect."""
    if isinstance(result, ToolFailure):
        raise ToolError(result)
    return result


def _record_raw_call(context: ToolCallHookContext) -> None:
    _raw_call.set((context.tool_name, context.tool_input))


def _allow_repeat_after_refusal(context: ToolCallHookContext) -> None:
    """For a model that calls tools in text, CrewAI counts a refused call as a use, and rejects its repetition."""
    _raw_call.set(None)
    if isinstance(result := context.raw_tool_result, ToolFailure) and _REFUSAL_KEY in result.details:
        if handler := getattr(context.agent, "tools_handler", None):
            handler.last_used_tool = None
        if context.tool:
            context.tool.current_usage_count = max(0, context.tool.current_usage_count - 1)


def _register_hooks() -> None:
    for point, hook in (
        (InterceptionPoint.INPUT, kickoffs.record_kickoff_start),
        (InterceptionPoint.EXECUTION_END, kickoffs.record_kickoff_end),
        (InterceptionPoint.PRE_TOOL_CALL, _record_raw_call),
        (InterceptionPoint.POST_TOOL_CALL, _allow_repeat_after_refusal),
    ):
        if hook not in get_hooks(point):
            register_hook(point, hook)
