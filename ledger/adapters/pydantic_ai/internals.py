"""Reads what Pydantic AI's hooks leave out. All use of its private names is in this module.

An output hook gets a function's only argument without its name, and is not told which member of a union was chosen.
A toolset gets validated arguments, and the message history does not show those that an approval has overridden.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai._output import TextFunctionOutputProcessor, UnionOutputProcessor
from pydantic_ai._utils import strip_markdown_fences
from pydantic_ai.output import DEFAULT_OUTPUT_TOOL_NAME, OutputContext


@dataclass(frozen=True)
class OutputFunction:
    """The call that processing an output will make."""

    name: str
    output: Any
    sole_parameter: str | None = None  # if set, `output` is that argument; otherwise it holds all the arguments
    raw_arguments: Mapping[str, Any] | None = None

    @property
    def arguments(self) -> Mapping[str, Any]:
        return {self.sole_parameter: self.output} if self.sole_parameter else dict(self.output)

    def to_output(self, arguments: Mapping[str, Any]) -> Any:
        """Return the output that makes the function receive `arguments`."""
        return arguments[self.sole_parameter] if self.sole_parameter else dict(arguments)


def get_raw_arguments(ctx: RunContext[Any]) -> Mapping[str, Any] | None:
    """Return the arguments of the current tool call before validation."""
    return ctx._tool_call.args_as_dict() if ctx._tool_call else None


def find_output_function(
    ctx: RunContext[Any], context: OutputContext, output: Any, raw_output: str | dict[str, Any]
) -> OutputFunction | None:
    """Return the call that `output` leads to, or None if it is plain data."""
    if not context.has_function and context.object_def is None:  # plain text, or an image
        return None
    submitter: Any = ctx._output_submitter
    schema = submitter.ctx.deps.output_schema
    processor = schema.toolset.processors[context.tool_def.name] if context.tool_def else schema.text_processor
    if isinstance(processor, TextFunctionOutputProcessor):
        return OutputFunction(context.function_name or "text_output", output, processor._str_argument_name)
    raw_arguments = _parse_object(raw_output)
    if isinstance(processor, UnionOutputProcessor):
        if ctx.partial_output:  # the member may not be known yet
            return OutputFunction("An output function", {}) if context.has_function else None
        member = (raw_arguments or {})["result"]
        processor, raw_arguments = processor.processors[member["kind"]], member["data"]
    if processor._choice_values and not ctx.partial_output and callable(processor._choice_values[output]):
        return OutputFunction(str(output), output, "choice")
    if processor._function_schema is None:
        return None
    is_named = context.tool_def and not context.tool_def.name.startswith(DEFAULT_OUTPUT_TOOL_NAME)
    name = context.tool_def.name if context.tool_def and is_named else processor._function_schema.function.__name__
    return OutputFunction(name, output, processor.hook_unwrap_key, raw_arguments)


def _parse_object(raw_output: str | dict[str, Any]) -> dict[str, Any] | None:
    try:
        parsed = json.loads(strip_markdown_fences(raw_output)) if isinstance(raw_output, str) else raw_output
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
