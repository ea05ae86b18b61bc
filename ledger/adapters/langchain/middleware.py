"""Gates the tool calls of `create_agent`."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import ToolMessage
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from ledger.adapters.gate import AWAITING_APPROVAL, ToolGate
from ledger.adapters.langchain.calls import describe_call, list_tool_messages, save_run_id
from ledger.adapters.langchain.pauses import HeldCallInterrupt, SavedTask
from ledger.adapters.langchain.tools import ToolBody, get_original_tool, intercept_tool
from ledger.adapters.nesting import consume_not_done_cause, enter_tool
from ledger.calls.call import FailureKind, ToolCall, ToolError
from ledger.calls.path import CallRun
from ledger.client.agent import AsyncAgent
from ledger.client.blocking import Agent
from ledger.errors import Refused

type Result = ToolMessage | Command[Any]
type Handler = Callable[[ToolCallRequest], Result]
type AsyncHandler = Callable[[ToolCallRequest], Awaitable[Result]]


class LedgerMiddleware(AgentMiddleware[Any, Any]):
    """Gates every tool call of an agent, from any position in its middleware list.

    A held call interrupts the graph with `{"decision", "tool", "arguments"}`, which needs a checkpointer. A refusal
    is returned to the model as a tool message. The conversation is the `thread_id`.

    Args:
        agent: The ledger's agent, from `client.agent(...)`.
        pause: Whether a held call interrupts the graph. Otherwise the model is told to wait.
        wait: Seconds that a held call first blocks for its approval. None waits until the request expires.

    Raises:
        InvalidInput: `agent` is not the ledger's agent.
    """

    def __init__(self, agent: Agent | AsyncAgent, *, pause: bool = True, wait: float | None = 0) -> None:
        self._request_gate = RequestGate(ToolGate(agent, wait=wait), pause)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Result:
        with SavedTask(request.runtime.config).pausing_on_interrupt():
            return self._request_gate.handle_request(request, handler)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: AsyncHandler) -> Result:
        with SavedTask(request.runtime.config).pausing_on_interrupt():
            return await self._request_gate.ahandle_request(request, handler)


@dataclass(frozen=True)
class RequestGate:
    """Passes a request on with a tool whose body is gated, so that the gate comes after middleware and validation."""

    gate: ToolGate
    pause: bool
    messages_key: str = "messages"

    def handle_request(self, request: ToolCallRequest, handler: Handler) -> Result:
        return save_run_id(request, handler(self._gate_request(request)), self.messages_key)

    async def ahandle_request(self, request: ToolCallRequest, handler: AsyncHandler) -> Result:
        return save_run_id(request, await handler(self._gate_request(request)), self.messages_key)

    def _gate_request(self, request: ToolCallRequest) -> ToolCallRequest:
        gates = (*request.gates, self) if isinstance(request, _GatedRequest) else (self,)
        return _GatedRequest(request.tool_call, request.tool, request.state, request.runtime, gates=gates)


@dataclass
class _GatedRequest(ToolCallRequest):
    """`override` constructs this class again, which gates the tool that later middleware substitutes."""

    gates: tuple[RequestGate, ...] = field(kw_only=True)

    def __post_init__(self) -> None:
        self._intercept_tool()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "tool" and "gates" in vars(self):
            self._intercept_tool()

    def _intercept_tool(self) -> None:
        if self.tool is not None:
            tool = get_original_tool(self.tool)
            for request_gate in self.gates:
                tool = intercept_tool(tool, _GatedExecution(request_gate, self))
            vars(self)["tool"] = tool


@dataclass
class _GatedExecution:
    """Runs a tool's body under a permit."""

    request_gate: RequestGate
    request: ToolCallRequest
    _nested_refusal: Refused | None = None

    def run_body(self, body: ToolBody) -> Any:
        call = self._describe_call(body.arguments)
        try:
            with suppress(_ErrorResult), self.request_gate.gate.permit(call, _classify_failure) as run:
                with enter_tool(call), self._running_body():
                    result = body.invoke(run.arguments)
                self._record_output(run, body.get_content(result))
        except Refused as refusal:
            if refusal is self._nested_refusal:
                raise
            return body.make_result(self._handle_refusal(refusal))
        return result

    async def arun_body(self, body: ToolBody) -> Any:
        call = self._describe_call(body.arguments)
        try:
            with suppress(_ErrorResult):
                async with self.request_gate.gate.permit(call, _classify_failure) as run:
                    with enter_tool(call), self._running_body():
                        result = await body.invoke(run.arguments)
                    self._record_output(run, body.get_content(result))
        except Refused as refusal:
            if refusal is self._nested_refusal:
                raise
            return body.make_result(self._handle_refusal(refusal))
        return result

    @contextmanager
    def _running_body(self) -> Iterator[None]:
        """A refusal from a gated call inside the tool is the tool's own exception."""
        try:
            yield
        except Refused as refusal:
            self._nested_refusal = refusal
            raise

    def _describe_call(self, arguments: Mapping[str, Any]) -> ToolCall:
        return describe_call(self.request, arguments, self.request_gate.messages_key)

    def _record_output(self, run: CallRun, content: object) -> None:
        for message in list_tool_messages(self.request, content, self.request_gate.messages_key):
            if message.status == "error":
                raise _ErrorResult(message.content)
        if isinstance(content, ToolMessage):
            run.output = content.content
        else:
            run.output = repr(content) if isinstance(content, Command) else content

    def _handle_refusal(self, refusal: Refused) -> ToolMessage:
        call = self.request.tool_call
        if self.request_gate.pause and refusal.reason == AWAITING_APPROVAL:
            raise HeldCallInterrupt({"decision": refusal.decision, "tool": call["name"], "arguments": call["args"]})
        return ToolMessage(str(refusal), name=call["name"], tool_call_id=call["id"], status="error")


class _ErrorResult(ToolError):
    """The tool returned an error message. Once the ledger has recorded that, LangGraph gets the result unchanged."""


def _classify_failure(error: BaseException) -> FailureKind:
    match error:
        case ParentCommand():  # a graph that the tool ran has handed off to its parent
            return "done"
        case GraphInterrupt():
            return "suspended"
    return "not_done" if consume_not_done_cause(error) else "unknown"
