"""Gates the tool calls of a `ToolNode`, which runs all the calls of a message as one task."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from ledger.adapters.gate import ToolGate
from ledger.adapters.langchain.middleware import AsyncHandler, Handler, RequestGate, Result
from ledger.adapters.langchain.pauses import HeldCallInterrupt, SavedTask
from ledger.client.agent import AsyncAgent
from ledger.client.blocking import Agent


def tool_node(
    agent: Agent | AsyncAgent,
    tools: Sequence[BaseTool | Callable[..., Any]],
    *,
    pause: bool = True,
    wait: float | None = 0,
    **options: Any,
) -> ToolNode:
    """Create a LangGraph `ToolNode` whose calls are gated, as by `LedgerMiddleware`.

    Args:
        agent: The ledger's agent, from `client.agent(...)`.
        tools: The node's tools.
        pause: Whether a held call interrupts the graph. Otherwise the model is told to wait.
        wait: Seconds that a held call first blocks for its approval. None waits until the request expires.
        **options: Further arguments of `ToolNode`.

    Returns:
        The node to pass to `StateGraph.add_node`.

    Raises:
        InvalidInput: `agent` is not the ledger's agent.
    """
    request_gate = RequestGate(ToolGate(agent, wait=wait), pause, options.get("messages_key", "messages"))

    def wrap_tool_call(request: ToolCallRequest, handler: Handler) -> Result:
        with _current_batch.get().running_call(request) as slot:
            slot.result = slot.result or request_gate.handle_request(request, handler)
        return slot.get_result()

    async def awrap_tool_call(request: ToolCallRequest, handler: AsyncHandler) -> Result:
        with _current_batch.get().running_call(request) as slot:
            slot.result = slot.result or await request_gate.ahandle_request(request, handler)
        return slot.get_result()

    return _GatedToolNode(tools, wrap_tool_call=wrap_tool_call, awrap_tool_call=awrap_tool_call, **options)


class _GatedToolNode(ToolNode):
    """Pauses only once every call has finished or been interrupted, and does not run a finished call again."""

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with _running_batch(config := config or ensure_config()):
            return super().invoke(input, config, **kwargs)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        with _running_batch(config := config or ensure_config()):
            return await super().ainvoke(input, config, **kwargs)


@dataclass
class _ResultSlot:
    result: Result | None

    def get_result(self) -> Result:
        """An interrupted call gets a placeholder, which is discarded when the node pauses."""
        return self.result or ToolMessage("", tool_call_id="")


@dataclass
class _Batch:
    """The calls of one execution of the node."""

    task: SavedTask
    saved_results: dict[str, Result]
    interrupts: list[GraphInterrupt] = field(default_factory=list)

    @contextmanager
    def running_call(self, request: ToolCallRequest) -> Iterator[_ResultSlot]:
        call = request.tool_call
        key = repr((call["id"], call["name"], call["args"]))
        slot = _ResultSlot(self.saved_results.get(key))
        try:
            with self.task.running_call():
                yield slot
            self.task.results[key] = slot.result
        except GraphInterrupt as error:
            self.interrupts.append(error)


_current_batch: ContextVar[_Batch] = ContextVar("current_batch")


@contextmanager
def _running_batch(config: RunnableConfig) -> Iterator[None]:
    task = SavedTask(config)
    batch = _Batch(task, saved_results=dict(task.results))
    with task.pausing_on_interrupt(), _current_batch.set(batch):
        yield
        if batch.interrupts:  # a tool's question comes first, since a hold stays until a person answers it
            raise min(batch.interrupts, key=lambda error: isinstance(error, HeldCallInterrupt))
