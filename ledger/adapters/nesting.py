"""Keeps gated calls apart when one runs inside another, as the tools of a sub-agent do."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ledger.calls.call import ToolCall
from ledger.errors import NotDone

_enclosing_tool: ContextVar[str] = ContextVar("enclosing_tool", default="")


def make_target(*names: str | None) -> str:
    """Return the `ToolCall.target` of a tool that `names` locate within the running tool, if there is one."""
    return "/".join(filter(None, [_enclosing_tool.get(), *names]))


@contextmanager
def enter_tool(call: ToolCall) -> Iterator[None]:
    """Make `call` the enclosing tool of the calls in the block."""
    with _enclosing_tool.set(f"{call.target}/{call.name}"):
        yield


def consume_not_done_cause(error: BaseException) -> bool:
    """Return whether `error` was raised from a `NotDone`, which then no longer speaks for an enclosing call."""
    cause = error.__cause__
    while cause is not None and not isinstance(cause, NotDone):
        cause = cause.__cause__
    if cause is None or cause.is_handled:
        return False
    cause.is_handled = not cause.enclosing
    return True
