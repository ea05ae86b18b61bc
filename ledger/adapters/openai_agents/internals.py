"""Every use of the SDK's private interfaces. pyproject.toml bounds the SDK's version for this module's sake.

The public interfaces give a run no id, validate arguments only inside the invocation, and return an exception as text.
"""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from agents import FunctionTool, ModelBehaviorError, RunContextWrapper
from agents import tool as sdk_tool
from agents._function_tool_arguments import PreparedFunctionArguments
from agents.agent_tool_state import (
    _interruptions_for_checkpoint,
    get_agent_tool_state_scope,
    peek_agent_tool_run_result,
)
from agents.run_context import _ApprovalRecord
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval
from pydantic import ValidationError

from ledger.calls.json_schema import apply_schema

type Invoker = Callable[[ToolContext[Any], str], Awaitable[Any]]

_RECORD_NAME = "evidence-ledger/run"  # no tool has this name, because a tool's name cannot contain a slash


@dataclass(frozen=True)
class ValidatedArguments:
    text: str  # as the model sent it
    raw: Mapping[str, Any]
    values: Mapping[str, Any]  # as the tool receives them
    prepared: PreparedFunctionArguments | None = None


class ToolBody:
    """A function tool whose validation is a separate step, and whose exceptions propagate."""

    def __init__(self, tool: FunctionTool) -> None:
        self._tool = sdk_tool.set_function_tool_failure_error_function(copy(tool), None)
        implementation = getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)
        is_sdk_function = inspect.isfunction(implementation) and implementation.__module__.startswith("agents.")
        closure = inspect.getclosurevars(implementation).nonlocals if is_sdk_function and implementation else {}
        self._prepare_arguments, self._agent_parameters = None, None
        if hasattr(tool, "__wrapped__"):  # from `function_tool`
            self._prepare_arguments, schema = closure["_prepare_arguments"], closure["schema"]
            parameters = list(schema.signature.parameters.values())
            self._signature = inspect.Signature(parameters[1:] if schema.takes_context else parameters)
        elif tool._is_agent_tool:
            self._agent_parameters = closure.get("params_adapter")

    def validate_arguments(self, text: str) -> ValidatedArguments:
        """Raises ModelBehaviorError, as the SDK does, if `text` does not fit the tool's parameters."""
        name = self._tool.name
        raw = sdk_tool._parse_function_tool_json_input(tool_name=name, input_json=text)
        if self._prepare_arguments:
            prepared = self._prepare_arguments(text, name)
            bound = self._signature.bind(*prepared.args, **prepared.kwargs)
            return ValidatedArguments(text, raw, bound.arguments, prepared)
        if self._agent_parameters:
            try:
                self._agent_parameters.validate_python(raw)
            except ValidationError:
                raise ModelBehaviorError(f"Invalid JSON input for tool {name}") from None
        return ValidatedArguments(text, raw, apply_schema(raw, self._tool.params_json_schema))

    async def invoke(self, context: ToolContext[Any], arguments: ValidatedArguments, values: Mapping[str, Any]) -> Any:
        """Run the tool with `values`, which are `arguments.values` with the generated defaults that were approved."""
        text = arguments.text
        if arguments.prepared:
            bound = inspect.BoundArguments(self._signature, dict(values))
            context._function_tool_arguments = replace(arguments.prepared, args=list(bound.args), kwargs=bound.kwargs)
        elif (coerced := json.dumps(values, default=str)) != json.dumps(arguments.raw):
            text = coerced
        invoke_context: Any = sdk_tool._get_function_tool_invoke_context(self._tool, context)
        return await self._tool.on_invoke_tool(invoke_context, text)


def get_own_invoker(tool: FunctionTool) -> Invoker | None:
    """Return the invoker if the program wrote it, and None if the SDK built it."""
    return None if hasattr(tool.on_invoke_tool, "__agents_bind_function_tool__") else tool.on_invoke_tool


def replace_invoker(tool: FunctionTool, invoker: Invoker) -> None:
    """Make `tool` call `invoker`, and report its exceptions as it reported those of its own invoker."""
    if get_own_invoker(tool) is None:
        on_handled_error = getattr(tool.on_invoke_tool, "_on_handled_error", lambda *_: None)
        invoker = sdk_tool._FailureHandlingFunctionToolInvoker(invoker, on_handled_error, function_tool=tool)
    tool.on_invoke_tool = invoker


def skip_output_schema(context: ToolContext[Any]) -> None:
    """Mark this call's result as an error message, which the tool's output schema does not apply to."""
    setattr(context, sdk_tool._DEFAULT_FAILURE_HANDLED_ATTR, True)


async def needs_own_approval(tool: FunctionTool, context: RunContextWrapper[Any], text: str, call_id: str) -> bool:
    """Return whether the SDK would pause this call without the gate."""
    return (await evaluate_function_tool_approval(tool, context, text, call_id)).outcome != "invoke"


def was_dispatched(context: RunContextWrapper[Any], call_id: str) -> bool:
    """Return whether the SDK has already started this call, and so can only be continuing it."""
    record = context._tool_invocations.get(call_id)
    return record is not None and record.executed


def continues_nested_run(tool: FunctionTool, context: ToolContext[Any]) -> bool:
    """Return whether `tool` is an agent whose run was paused during this call."""
    if not tool._is_agent_tool or context.tool_call is None:
        return False
    nested = peek_agent_tool_run_result(context.tool_call, scope_id=get_agent_tool_state_scope(context))
    return _interruptions_for_checkpoint(nested) is not None


def list_open_call_ids(context: RunContextWrapper[Any]) -> list[str]:
    return [call_id for call_id, record in context._tool_invocations.items() if not record.completed]


def load_run_record(context: RunContextWrapper[Any]) -> str | None:
    record = context._approvals.get(_RECORD_NAME)
    return record.sticky_rejection_message if record else None


def save_run_record(context: RunContextWrapper[Any], text: str) -> None:
    """Store `text` in an approval record that decides nothing. `RunState` copies and serializes those records."""
    context._approvals[_RECORD_NAME] = _ApprovalRecord(sticky_rejection_message=text)
