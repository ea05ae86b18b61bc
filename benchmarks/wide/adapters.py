"""Probes for one gated tool call through each framework with a scripted model, the hook, the MCP proxy and traces.

CrewAI needs a separate environment, so only `ToolGate`, which its adapter wraps, is timed.
"""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from anyio.from_thread import start_blocking_portal
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from mcp import Client, StdioServerParameters
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from benchmarks.environment import AGENT, ZONE, build_command
from benchmarks.wide import commands
from benchmarks.wide.context import ProbeContext
from benchmarks.wide.probe import Action, Interface, Probe
from benchmarks.wide.stockroom import RESTOCKED, restock
from ledger.adapters import langchain, openai_agents
from ledger.adapters.gate import ToolCall, ToolGate
from ledger.adapters.hook.setup import set_up_hook
from ledger.adapters.pydantic_ai import LedgerGate
from ledger.adapters.traces.exporter import LedgerSpanExporter


class _ChatModel(GenericFakeChatModel):
    def bind_tools(self, *_: Any, **__: Any) -> _ChatModel:
        return self


def _require_result(expected: object, action: Action) -> Action:
    """Wrap `action` to check its result. A refusal is returned as text, and would otherwise be timed as a fast call."""

    def run_and_check() -> None:
        if (actual := action()) != expected:
            raise RuntimeError(f"expected {expected!r}, got {actual!r}")

    return run_and_check


def _make_tool_call_message(context: ProbeContext) -> AIMessage:
    return AIMessage(
        "", tool_calls=[{"name": "restock", "args": {"order": context.generate_name()}, "id": context.generate_name()}]
    )


def _prepare_langchain(context: ProbeContext) -> Action:
    model = _ChatModel(messages=iter([_make_tool_call_message(context), AIMessage("done")]))
    graph = create_agent(model, [restock], middleware=[langchain.LedgerMiddleware(context.agent)])
    return _require_result(RESTOCKED, lambda: graph.invoke({"messages": ["go"]})["messages"][-2].content)


def _prepare_langgraph(context: ProbeContext) -> Action:
    builder = StateGraph(MessagesState).add_node("tools", langchain.tool_node(context.agent, [restock]))
    graph, message = builder.add_edge(START, "tools").compile(), _make_tool_call_message(context)
    return _require_result(RESTOCKED, lambda: graph.invoke({"messages": [message]})["messages"][-1].content)


def _prepare_openai_agents(context: ProbeContext) -> Action:
    steps = [
        [function_call("restock", {"order": context.generate_name()}, call_id=context.generate_name())],
        [assistant_message("done")],
    ]
    tools = openai_agents.gated(context.agent, [agents.function_tool(restock)])
    agent = agents.Agent(name="stock", tools=tools, model=ScriptedModel(steps))
    run_config = agents.RunConfig(tracing_disabled=True)
    return _require_result(
        RESTOCKED, lambda: agents.Runner.run_sync(agent, "go", run_config=run_config).new_items[1].output
    )


def _prepare_pydantic_ai(context: ProbeContext) -> Action:
    call = ToolCallPart("restock", {"order": context.generate_name()}, context.generate_name())
    model = FunctionModel(
        lambda messages, _: ModelResponse([TextPart(messages[-1].parts[-1].content) if messages[1:] else call])
    )
    agent = pydantic_ai.Agent(model, tools=[restock], capabilities=[LedgerGate(context.agent)])
    return _require_result(RESTOCKED, lambda: agent.run_sync("go").output)


def _prepare_tool_gate(context: ProbeContext) -> Action:
    gate, call = (
        ToolGate(context.agent),
        ToolCall("restock", {"order": context.generate_name()}, id=context.generate_name()),
    )

    def run_permitted_call() -> None:
        with gate.permit(call) as run:
            run.output = RESTOCKED

    return run_permitted_call


def _prepare_mcp(context: ProbeContext) -> Action:
    server_command = [sys.executable, str(Path(__file__).with_name("stockroom.py"))]
    python, *arguments = build_command(context.client, "mcp", "--agent", AGENT, "--", *server_command)
    server = StdioServerParameters(command=python, args=arguments, env=dict(os.environ))
    portal = context.enter_context(start_blocking_portal())
    mcp_client = context.enter_context(portal.wrap_async_context_manager(Client(server)))
    return _require_result(
        RESTOCKED,
        lambda: portal.call(mcp_client.call_tool, "restock", {"order": context.generate_name()}).content[0].text,
    )


def _make_hook_preparer(*events: str) -> Callable[[ProbeContext], Action]:
    """The probe sends `events` for a Write call in a new session, and times the last one."""

    def prepare_action(context: ProbeContext) -> Action:
        set_up_hook(context.client, ZONE, context.directory)
        call = {
            "tool_name": "Write",
            "tool_input": {"file_path": context.generate_name(), "content": ""},
            "tool_use_id": context.generate_name(),
        }
        session = {"session_id": context.generate_name(), "cwd": str(context.directory)}
        messages = (
            json.dumps(session | {"hook_event_name": event} | (call if "Tool" in event else {})) for event in events
        )
        *setup_actions, timed_action = (
            partial(commands.run_command, context, "hook", input=message) for message in messages
        )
        for action in setup_actions:
            action()
        return timed_action

    return prepare_action


def _prepare_span_export(context: ProbeContext) -> Action:
    provider, span_exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(span_exporter))
    for _ in range(100):
        provider.get_tracer("stock").start_span("chat").end()
    export = partial(LedgerSpanExporter(context.agent).export, span_exporter.get_finished_spans())
    return _require_result(SpanExportResult.SUCCESS, export)


INTERFACE = Interface(
    "adapter",
    [
        Probe("ToolGate", _prepare_tool_gate),
        Probe("LangChain", _prepare_langchain),
        Probe("LangGraph", _prepare_langgraph),
        Probe("OpenAI Agents", _prepare_openai_agents),
        Probe("Pydantic AI", _prepare_pydantic_ai),
        Probe("MCP proxy", _prepare_mcp),
        Probe("hook, before a session's first write", _make_hook_preparer("Stop", "PreToolUse")),
        Probe("hook, after a write", _make_hook_preparer("PreToolUse", "PostToolUse")),
        Probe("hook, at a stop", _make_hook_preparer("PreToolUse", "PostToolUse", "Stop")),
        Probe("span exporter, 100 spans", _prepare_span_export),
    ],
)
