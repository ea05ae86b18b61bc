"""What a server's response says about a tool's effect.

No error code or text proves that a tool did not run: its body can raise any of them, and the official SDKs answer
-32602 after it has returned. Calls that cannot run are therefore refused before they are sent (see `catalog`).
"""

from collections import deque
from contextlib import suppress

from ledger.adapters.mcp.catalog import Tool
from ledger.adapters.mcp.messages import URL_ELICITATION_REQUIRED, Message
from ledger.calls.call import FailureKind, ToolError
from ledger.calls.planning import CallPlan
from ledger.client.decision import AsyncDecision
from ledger.errors import LedgerError, Refused

MAX_SUSPENSIONS = 1000  # older ones stay unsettled


class DefaultsChanged(Refused):
    """The call was approved with other defaults than the tool has now, and is not sent."""

    def __init__(self) -> None:
        super().__init__("input_changed", "input_changed: The tool's defaults changed after approval. Call it again.")


class ElicitationRequired(ToolError):
    """The tool paused until the user has visited some URLs."""

    def __init__(self, elicitation_ids: set[str]) -> None:
        super().__init__("the tool requires URL elicitation")
        self.elicitation_ids = elicitation_ids


def is_input_required(response: Message) -> bool:
    return response.result.get("resultType") == "input_required"


def get_result(response: Message) -> object:
    """Return the result of a tool that succeeded, or raise ToolError."""
    match response.fields:
        case {"result": dict(result)} if not result.get("isError"):
            return result
        case {"error": {"code": code, "data": {"elicitations": list(items)}}} if code == URL_ELICITATION_REQUIRED:
            if ids := {str(item.get("elicitationId")) for item in items if isinstance(item, dict)}:
                raise ElicitationRequired(ids)
    raise ToolError(response.fields.get("error") or response.fields.get("result"))


def classify_failure(tool: Tool, plan: CallPlan, error: BaseException) -> FailureKind:
    """Policy outranks a server's hints: they never free a task, or deny a write that policy declares."""
    if isinstance(error, DefaultsChanged):
        return "not_done"
    if tool.annotations.get("readOnlyHint") is True and not plan.task and not plan.writes:
        return "not_done"
    if isinstance(error, ElicitationRequired):
        return "suspended"
    return "repeatable" if tool.annotations.get("idempotentHint") is True else "unknown"


class Suspensions:
    """Calls that paused for URL elicitation.

    A resumption is identical to a retry, so an equal call counts as one only after the server has announced that
    every elicitation is complete. Until then the outcome is unknown.
    """

    def __init__(self) -> None:
        self._suspended = deque[tuple[str, AsyncDecision, set[str]]](maxlen=MAX_SUSPENSIONS)
        self._completed_ids = deque[str](maxlen=MAX_SUSPENSIONS)

    def record_failure(self, call_key: str, decision: AsyncDecision | None, error: ToolError) -> None:
        if decision and isinstance(error, ElicitationRequired):
            self._suspended.append((call_key, decision, error.elicitation_ids))

    def observe_message(self, message: Message) -> None:
        if message.method == "notifications/elicitation/complete":
            self._completed_ids.append(str(message.params.get("elicitationId")))

    async def settle_resumed(self, call_key: str) -> None:
        """Settle the suspended call that `call_key` resumes, if any, so that it can be proposed again."""
        for suspension in self._suspended:
            key, decision, ids = suspension
            if key == call_key and ids.issubset(self._completed_ids):
                self._suspended.remove(suspension)
                for id in ids:
                    self._completed_ids.remove(id)
                with suppress(LedgerError):  # then the gate refuses the call, unless a person has settled it
                    await decision.settle(happened=False, rationale="The tool paused for URL elicitation, now complete")
                return
