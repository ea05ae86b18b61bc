"""A call, as every entry point describes it, and the ways in which it can fail."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

type FailureKind = Literal[
    "unknown",  # the effect may have happened, so an equal call is refused until this one is settled
    "repeatable",  # the same, but the tool is declared idempotent, so an equal call without a task may run
    "suspended",  # the same, but the tool asked its framework to pause it, so its own resumption may run
    "not_done",  # there is proof that the tool's body was never entered
    "done",  # the exception is the framework's way of returning
]
type FailureClassifier = Callable[[BaseException], FailureKind]


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool.

    Attributes:
        name: The tool's name, which becomes the decision's action.
        arguments: The values that the tool will receive: validated, coerced and with defaults applied.
        id: The call's id. A call with the same conversation, position, id and arguments is a replay, and does not run.
        conversation: The conversation that the program names. It owns the call's approval, rejection and result.
        run: Identifies this run and its resumptions, and is the owner if there is no `conversation`. It defaults to
            one value for each gate.
        position: Where in the conversation the call was made, such as the id of the model's message. It is the same
            after resuming. Without it, `id` is an idempotency key, so it must be unique in `conversation`.
        raw_arguments: The arguments before validation. They identify a call whose defaults are generated.
        target: Distinguishes tools that share a name, such as those of two servers.
        environment: Distinguishes deployments of one tool, which share no approval or rejection. It may also change
            when a program restarts, so an unsettled call still blocks an equal one in every environment.
        explain_uncertainty: Given the dotted path of an argument that policy reads, returns why the tool may receive
            another value there than `arguments` holds, or None.
        resumed: Whether the framework is resuming this call from saved state.
        is_bound_to_run: Whether `run` owns the call even within a `conversation`, as the object of a method does.
    """

    name: str
    arguments: Mapping[str, Any]
    id: str | None = None
    conversation: str = ""
    _: KW_ONLY
    run: str = ""
    position: str | None = None
    raw_arguments: Mapping[str, Any] | None = None
    target: str = ""
    environment: str = ""
    explain_uncertainty: Callable[[str], str | None] | None = None
    resumed: bool = False
    is_bound_to_run: bool = False


class ToolError(Exception):
    """Raise this in a permit's block when a tool reports a failure by its result. The effect may have happened."""


class ToolSuspended(Exception):
    """The error type that the log records for a tool that its framework paused midway."""
