"""Intercepts a tool between validation and its body. All use of LangChain's private names is in this module.

`BaseTool.run` validates the arguments and passes them to `_run`, the method that subclasses implement. A copy of the
tool with another `_run` therefore sees exactly what the body will receive, and validators run once.
"""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, Protocol

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool
from langchain_core.tools.base import _get_runnable_config_param
from langgraph.prebuilt import ToolRuntime

from ledger.calls.json_schema import apply_schema_as_json

_ORIGINAL_TOOL = "_ledger_original_tool"


@dataclass(frozen=True)
class ToolBody:
    """One pending invocation of a tool's body."""

    arguments: Mapping[str, Any]  # without injected context
    invoke: Callable[[Mapping[str, Any]], Any]  # takes arguments to use instead
    has_artifact: bool = False

    def get_content(self, result: object) -> object:
        return result[0] if self.has_artifact and isinstance(result, tuple) and result else result

    def make_result(self, message: ToolMessage) -> object:
        return (message, None) if self.has_artifact else message


class BodyRunner(Protocol):
    def run_body(self, body: ToolBody) -> Any: ...

    async def arun_body(self, body: ToolBody) -> Any: ...


def intercept_tool(tool: BaseTool, runner: BodyRunner) -> BaseTool:
    """Return a copy of `tool` that passes its body to `runner`. The body still runs on `tool` itself."""
    has_own_invoke = _has_own_invoke(tool)
    bind = _bind_invoke if has_own_invoke else _bind_run
    sync_method, async_method = (tool.invoke, tool.ainvoke) if has_own_invoke else (tool._run, tool._arun)

    @wraps(sync_method)  # LangChain injects `config` and `run_manager` according to the signature
    def run(*args: Any, **kwargs: Any) -> Any:
        return runner.run_body(bind(tool, sync_method, args, kwargs))

    @wraps(async_method)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        return await runner.arun_body(bind(tool, async_method, args, kwargs))

    copy = tool.model_copy()
    if has_own_invoke:
        vars(copy).update(invoke=run, ainvoke=arun)
    else:  # a sync tool's own `ainvoke` would wait for approval on a thread, which cannot be cancelled
        vars(copy).update(_run=run, _arun=arun, ainvoke=partial(BaseTool.ainvoke, copy))
    vars(copy)[_ORIGINAL_TOOL] = get_original_tool(tool)
    return copy


def get_original_tool(tool: BaseTool) -> BaseTool:
    """Undo `intercept_tool`."""
    original: BaseTool = vars(tool).get(_ORIGINAL_TOOL, tool)
    return original


def _has_own_invoke(tool: BaseTool) -> bool:
    """Such a tool may have its effect without calling `_run`."""
    subclasses = [each for each in type(tool).__mro__ if each not in (*StructuredTool.__mro__, Tool)]
    return any(name in vars(each) for each in subclasses for name in ("invoke", "ainvoke", "run", "arun"))


def _bind_run(tool: BaseTool, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolBody:
    has_artifact = tool.response_format == "content_and_artifact"
    if args:  # a single-input tool
        name = next(iter(tool.args))
        return ToolBody({name: args[0]}, lambda approved: method(approved[name], **kwargs), has_artifact)
    arguments = _remove_injected(tool, kwargs)
    arguments.pop(_get_runnable_config_param(tool._run) or _get_runnable_config_param(tool._arun) or "", None)
    if isinstance(tool.args_schema, dict):
        arguments = apply_schema_as_json(arguments, tool.args_schema)
    elif tool.args_schema is None:  # nothing is validated, and the signature has the defaults
        parameters = inspect.signature(tool._run, annotation_format=Format.FORWARDREF).parameters
        declared = [parameters[name] for name in tool.args if name in parameters]
        arguments = {each.name: each.default for each in declared if each.default is not each.empty} | arguments
    return ToolBody(arguments, lambda approved: method(**{**kwargs, **approved}), has_artifact)


def _bind_invoke(tool: BaseTool, method: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolBody:
    """Validation is out of reach, so the tool's JSON Schema stands in for it."""
    call, *others = args
    schema: Any = tool.tool_call_schema
    json_schema = schema if isinstance(schema, dict) else schema.model_json_schema()
    return ToolBody(
        apply_schema_as_json(_remove_injected(tool, call["args"]), json_schema),
        lambda approved: method({**call, "args": {**call["args"], **approved}}, *others, **kwargs),
    )


def _remove_injected(tool: BaseTool, values: dict[str, Any]) -> dict[str, Any]:
    filtered = tool._filter_injected_args(values)
    return {name: value for name, value in filtered.items() if not isinstance(value, ToolRuntime)}
