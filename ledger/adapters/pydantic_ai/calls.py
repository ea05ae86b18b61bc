"""Derives a call's conversation, run and position from Pydantic AI's context."""

import zlib
from collections.abc import Mapping
from typing import Any
from uuid import uuid7

from pydantic_ai import RunContext
from pydantic_ai.messages import ModelResponse

from ledger.adapters.pydantic_ai.internals import OutputFunction, get_raw_arguments
from ledger.calls.call import ToolCall

_CHECKSUM_LENGTH = 8


def make_unnamed_conversation_id() -> str:
    """Return a UUIDv7, as Pydantic AI would, but with a checksum that tells it from a program's own in any process."""
    return _append_checksum(str(uuid7())[:-_CHECKSUM_LENGTH])


def describe_tool_call(ctx: RunContext[Any], name: str, arguments: Mapping[str, Any], target: str) -> ToolCall:
    """Return the call of the tool `name`, which the model's last response made."""
    conversation, run = _get_conversation_and_run(ctx)
    response = _get_last_response(ctx)
    return ToolCall(
        name,
        arguments,
        ctx.tool_call_id,
        conversation,
        run=run,
        position=response.timestamp.isoformat(),
        raw_arguments=get_raw_arguments(ctx),
        target=target,
        resumed=ctx.tool_call_approved or response.run_id != ctx.run_id,
    )


def describe_output_call(ctx: RunContext[Any], function: OutputFunction, target: str) -> ToolCall:
    """Return the call of an output function. Those are never resumed, so the run's step is the position."""
    conversation, run = _get_conversation_and_run(ctx)
    return ToolCall(
        function.name,
        function.arguments,
        ctx.tool_call_id,
        conversation,
        run=run,
        position=f"{ctx.run_id}/{ctx.run_step}",
        raw_arguments=function.raw_arguments,
        target=target,
    )


def is_history_rebuilt(ctx: RunContext[Any]) -> bool:
    """Return whether the messages came back from a chat front end, which keeps neither run ids nor timestamps."""
    return _get_last_response(ctx).run_id is None


def _get_last_response(ctx: RunContext[Any]) -> ModelResponse:
    return next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), ModelResponse([]))


def _get_conversation_and_run(ctx: RunContext[Any]) -> tuple[str, str]:
    """Pydantic AI carries a generated conversation id along in the message history, so that identifies the run."""
    conversation_id = ctx.conversation_id or ""
    if conversation_id == _append_checksum(conversation_id[:-_CHECKSUM_LENGTH]):
        return "", conversation_id
    return conversation_id, (ctx.messages[0].run_id if ctx.messages else None) or ctx.run_id or ""


def _append_checksum(prefix: str) -> str:
    return f"{prefix}{zlib.crc32(prefix.encode(errors='replace')):0{_CHECKSUM_LENGTH}x}"
