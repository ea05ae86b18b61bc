"""Derives a call's conversation, run, position and target from LangGraph's request."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from ledger.adapters.langchain.pauses import is_resuming
from ledger.adapters.nesting import make_target
from ledger.calls.bindings import compute_binding_digest
from ledger.calls.call import ToolCall

RUN_ID_KEY = "ledger_run"
_DEFAULT_NODE_PATH = "tools"


def describe_call(request: ToolCallRequest, arguments: Mapping[str, Any], messages_key: str) -> ToolCall:
    """Return the call that `request` makes, given the `arguments` that its tool will receive."""
    call, config, execution = request.tool_call, request.runtime.config, request.runtime.execution_info
    namespace = execution.checkpoint_ns if execution else ""  # "node:task id|node:task id", outermost graph first
    node_path = "|".join(name for part in namespace.split("|") if not (name := part.partition(":")[0]).isdigit())
    thread_id, messages = _get_thread_id(request), _get_messages(request.state, messages_key)
    return ToolCall(
        call["name"],
        arguments,
        call["id"],
        thread_id,
        run=namespace.rpartition("|")[0] if thread_id else _get_run_id(request, messages),
        position=_find_message_id(messages, call["id"]) or namespace,
        raw_arguments=call["args"],
        target=make_target(
            None if node_path == _DEFAULT_NODE_PATH else node_path, config.get("metadata", {}).get("lc_agent_name")
        ),
        environment=_compute_tool_binding(request.tool),
        resumed=is_resuming(config),
    )


def save_run_id[T](request: ToolCallRequest, result: T, messages_key: str) -> T:
    """Without a thread, only the messages connect one step, or one invocation, to the next."""
    if not _get_thread_id(request):
        run_id = _get_run_id(request, _get_messages(request.state, messages_key))
        for message in list_tool_messages(request, result, messages_key):
            message.response_metadata[RUN_ID_KEY] = run_id
    return result


def list_tool_messages(request: ToolCallRequest, result: object, messages_key: str) -> Iterator[ToolMessage]:
    """Yield the messages in a tool's `result` that answer `request`."""
    for part in result if isinstance(result, list) else [result]:
        for message in _get_messages(part.update, messages_key) if isinstance(part, Command) else [part]:
            if isinstance(message, ToolMessage) and (
                message is part or message.tool_call_id == request.tool_call["id"]
            ):
                yield message


def _compute_tool_binding(tool: BaseTool | None) -> str:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    if tool is None or function:
        return compute_binding_digest(function)
    fields = {name: value for name, value in tool if name not in BaseTool.model_fields}
    return compute_binding_digest(fields | (tool.__pydantic_private__ or {}))


def _get_thread_id(request: ToolCallRequest) -> str:
    thread_id = request.runtime.config.get("configurable", {}).get("thread_id")
    return "" if thread_id is None else str(thread_id)


def _get_run_id(request: ToolCallRequest, messages: Sequence[Any]) -> str:
    """A message's id will not do: customers can share a prompt, or a cached response."""
    for message in reversed(messages):
        if isinstance(message, ToolMessage) and RUN_ID_KEY in message.response_metadata:
            return str(message.response_metadata[RUN_ID_KEY])
    execution = request.runtime.execution_info
    return execution.checkpoint_id if execution else os.urandom(16).hex()


def _find_message_id(messages: Sequence[Any], call_id: str | None) -> str | None:
    """Return the id of the model's last message, if that made the call."""
    message = next((each for each in reversed(messages) if isinstance(each, AIMessage)), None)
    return message.id if message and any(call["id"] == call_id for call in message.tool_calls) else None


def _get_messages(state: object, messages_key: str) -> Sequence[Any]:
    messages = state.get(messages_key) if isinstance(state, Mapping) else getattr(state, messages_key, state)
    return messages if isinstance(messages, list) else []
