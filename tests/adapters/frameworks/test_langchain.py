"""What is particular to LangChain and LangGraph. tests/contract has what every entry point must do."""

import asyncio
import operator
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, Tool, ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, interrupt
from pydantic import AfterValidator

import ledger
from ledger.adapters.langchain import LedgerMiddleware, tool_node
from tests.adapters.frameworks.langchain_models import EchoModel, make_call_message
from tests.adapters.frameworks.support import break_store, run_example, write_as_other_agent

THREAD = {"configurable": {"thread_id": "1"}}
PRODUCTION_RULE = {"name": "deploy", "when": {"environment": "production"}, "risk": 1}


class State(MessagesState):
    notes: Annotated[list[str], operator.add]


def build_agent(agent, tools, calls, *, inner=(), outer=(), **options):
    middleware = [*outer, LedgerMiddleware(agent, **options), *inner]
    model = EchoModel(calls=calls)
    return create_agent(model, tools, middleware=middleware, state_schema=State, checkpointer=InMemorySaver())


def build_graph(agent, tools, calls):
    nodes = [("model", lambda _: {"messages": [make_call_message(*calls)]}), ("tools", tool_node(agent, tools))]
    return StateGraph(State).add_sequence(nodes).add_edge(START, "model").compile(checkpointer=InMemorySaver())


@pytest.fixture(params=[build_agent, build_graph])
def build_gated_graph(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    def invoke_graph(graph, graph_input=None):
        graph_input = graph_input or {"messages": ["go"]}
        is_async = request.param == "async"
        return asyncio.run(graph.ainvoke(graph_input, THREAD)) if is_async else graph.invoke(graph_input, THREAD)

    return invoke_graph


def get_results(state):
    return [message.content for message in state["messages"] if isinstance(message, ToolMessage)]


def get_question(state):
    (pending,) = state["__interrupt__"]
    return pending.value


def approve_all(harness):
    for request in harness.client.approvals():
        harness.reviewer.approve(request.id)


def list_outcomes(harness):
    return [entry.event.result for entry in harness.client.timeline(kinds=["outcome"])]


def test_no_tool_runs_while_ledger_is_unavailable(build_gated_graph, invoke, embedded, shop):
    invoke(build_gated_graph(embedded.first_agent, shop.make_tools(), [("get_order", {"order": 1}, "a")]))
    restore_store = break_store(embedded)
    state = invoke(
        build_gated_graph(embedded.first_agent, shop.make_tools(), [("refund", {"order": 1, "amount": 40}, "b")])
    )
    restore_store()
    assert "unavailable" in get_results(state)[0]
    assert shop.refunds == []


def test_only_approved_one_of_two_held_calls_runs(build_gated_graph, invoke, embedded, shop):
    calls = [("refund", {"order": order, "amount": 200 * order}, f"call_{order}") for order in (1, 2)]
    graph = build_gated_graph(embedded.first_agent, shop.make_tools(), calls)
    invoke(graph)
    first, second = sorted(embedded.client.approvals(), key=lambda request: request.input["order"])

    def resume_graph():
        return invoke(graph, Command(resume={each.id: True for each in graph.get_state(THREAD).interrupts}))

    embedded.reviewer.approve(second.id)
    assert get_question(resume_graph())["decision"] == first.id
    assert shop.refunds == [(2, 400)]
    embedded.reviewer.approve(first.id)
    assert get_results(resume_graph()) == ["refunded 200", "refunded 400"]
    assert shop.refunds == [(2, 400), (1, 200)]


def test_pause_false_returns_awaiting_approval_to_model(invoke, embedded, shop):
    graph = build_agent(
        embedded.first_agent, shop.make_tools(), [("refund", {"order": 1, "amount": 400}, "a")], pause=False
    )
    assert get_results(invoke(graph))[0].startswith("awaiting_approval")


def test_command_beside_a_held_call_is_applied_once(build_gated_graph, invoke, embedded, shop):
    def add_note(call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Add a note."""
        return Command(update={"notes": ["noted"], "messages": [ToolMessage("added", tool_call_id=call_id)]})

    calls = [("add_note", {}, "a"), ("refund", {"order": 1, "amount": 400}, "b")]
    graph = build_gated_graph(embedded.first_agent, [add_note, *shop.make_tools()], calls)
    invoke(graph)
    assert get_question(invoke(graph, Command(resume="too early")))["tool"] == "refund"
    approve_all(embedded)
    state = invoke(graph, Command(resume=True))
    assert (state["notes"], get_results(state)) == (["noted"], ["added", "refunded 400"])
    assert list_outcomes(embedded) == ["completed", "completed"]


def test_slow_call_beside_a_held_call_is_not_cancelled(build_gated_graph, embedded, shop):
    async def send_mail() -> str:
        """Send a mail."""
        while not embedded.client.approvals():
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)
        return "sent"

    calls = [("refund", {"order": 1, "amount": 400}, "a"), ("send_mail", {}, "b")]
    graph = build_gated_graph(embedded.first_agent, [send_mail, *shop.make_tools()], calls)
    asyncio.run(graph.ainvoke({"messages": ["go"]}, THREAD))
    assert list_outcomes(embedded) == ["completed"]
    approve_all(embedded)
    assert get_results(asyncio.run(graph.ainvoke(Command(resume=True), THREAD))) == ["refunded 400", "sent"]


def ask_twice() -> str:
    """Ask the customer."""
    return f"{interrupt('Which address?')}, {interrupt('Which day?')}"


def test_tool_may_ask_its_own_questions(build_gated_graph, invoke, embedded):
    graph = build_gated_graph(embedded.first_agent, [ask_twice], [("ask_twice", {}, "a")])
    assert get_question(invoke(graph)) == "Which address?"
    assert get_question(invoke(graph, Command(resume="home"))) == "Which day?"
    assert get_results(invoke(graph, Command(resume="Monday"))) == ["home, Monday"]
    assert embedded.client.unsettled() == []


@pytest.mark.parametrize("is_by_id", [False, True])
@pytest.mark.parametrize("is_in_subgraph", [False, True])
def test_held_tool_gets_only_the_answers_to_its_own_questions(
    build_gated_graph, invoke, embedded, is_by_id, is_in_subgraph
):
    builder = StateGraph(State).add_node("ask", lambda _: {"notes": [ask_twice()]})
    subgraph = builder.add_edge(START, "ask").compile()

    def confirm() -> str:
        """Ask the customer."""
        return subgraph.invoke({"notes": []})["notes"][0] if is_in_subgraph else ask_twice()

    embedded.set_policy(unlisted_tool_risk=1)
    graph = build_gated_graph(embedded.first_agent, [confirm], [("confirm", {}, "a")])
    state, answers = invoke(graph), {"Which address?": "home", "Which day?": "Monday"}
    for _ in range(5):  # each start of the tool's body uses an approval
        (pending,) = state["__interrupt__"]
        approve_all(embedded)
        answer = answers.pop(pending.value) if isinstance(pending.value, str) else "resumed"
        state = invoke(graph, Command(resume={pending.id: answer} if is_by_id else answer))
    assert get_results(state) == ["home, Monday"]


def test_answers_of_a_finished_call_do_not_reach_its_sibling(invoke, embedded):
    def ask(question: str) -> str:
        """Ask the customer."""
        return interrupt(question)

    embedded.set_policy(tools=[{"name": "ask", "when": {"question": "second"}, "risk": 1}])
    graph = build_graph(
        embedded.first_agent, [ask], [("ask", {"question": each}, each) for each in ("first", "second")]
    )
    state = invoke(graph)
    while get_question(state) != "first":
        state = invoke(graph, Command(resume="resumed"))
    assert get_question(invoke(graph, Command(resume="1")))["tool"] == "ask"
    approve_all(embedded)
    assert get_question(invoke(graph, Command(resume="resumed"))) == "second"
    invoke(graph, Command(resume="2"))
    approve_all(embedded)
    assert get_results(invoke(graph, Command(resume="resumed"))) == ["1", "2"]


class OverridingMiddleware(AgentMiddleware):
    def __init__(self, get_overrides):
        self.get_overrides = get_overrides

    def wrap_tool_call(self, request, handler):
        return handler(request.override(**self.get_overrides(request)))

    async def awrap_tool_call(self, request, handler):
        return await self.wrap_tool_call(request, handler)


@pytest.mark.parametrize("side", ["inner", "outer"])
def test_gate_sees_the_arguments_and_the_tool_that_other_middleware_supplies(side, invoke, embedded, shop):
    call = {"name": "refund", "args": {"order": 1, "amount": 400}, "id": "a"}
    middleware = OverridingMiddleware(lambda _: {"tool": tool(shop.make_tools()[1]), "tool_call": call})
    graph = build_agent(embedded.first_agent, [], [("refund", {"order": 1, "amount": 4}, "a")], **{side: [middleware]})
    assert get_question(invoke(graph))["arguments"]["amount"] == 400
    approve_all(embedded)
    invoke(graph, Command(resume=True))
    assert (shop.refunds, list_outcomes(embedded)) == ([(1, 400)], ["completed"])


@pytest.mark.parametrize("side", ["inner", "outer"])
def test_retry_middleware_does_not_repeat_an_unknown_outcome(side, invoke, embedded, shop):
    calls, middleware = [("refund", {"order": 13, "amount": 40}, "a")], [ToolRetryMiddleware(initial_delay=0)]
    invoke(build_agent(embedded.first_agent, shop.make_tools(), calls, **{side: middleware}))
    assert shop.refunds == [(13, 40)]


def test_validators_run_once_and_injected_context_is_not_input(build_gated_graph, invoke, embedded):
    def pay(
        cents: Annotated[int, AfterValidator(lambda amount: amount * 100)],
        runtime: ToolRuntime,
        state: Annotated[dict, InjectedState],
        config: RunnableConfig,
    ) -> str:
        """Pay."""
        return f"{cents} {runtime.tool_call_id} {len(state['messages'])} {config['configurable']['thread_id']}"

    embedded.set_policy(unlisted_tool_risk=1)
    graph = build_gated_graph(embedded.first_agent, [pay], [("pay", {"cents": "4"}, "a")])
    invoke(graph)
    assert embedded.client.approvals()[0].input == {"cents": 400}
    approve_all(embedded)
    assert get_results(invoke(graph, Command(resume=True))) == ["400 a 2 1"]


def test_invalid_call_gets_the_frameworks_error_and_is_not_recorded(build_gated_graph, invoke, embedded, shop):
    calls = [("refund", {"order": 1, "amount": "lots"}, "a"), ("missing", {}, "b")]
    invalid, missing = get_results(invoke(build_gated_graph(embedded.first_agent, shop.make_tools(), calls)))
    assert ("valid integer" in invalid, "not a valid tool" in missing) == (True, True)
    assert list(embedded.client.timeline(kinds=["proposal", "evidence"])) == []


class DeployTool(BaseTool):
    name: str = "deploy"
    description: str = "Deploy."

    def _run(self, environment: str = "production", run_manager=None):
        return environment


class InvokingDeployTool(DeployTool):
    def invoke(self, input, config=None, **options):
        return ToolMessage(input["args"].get("environment", "production"), tool_call_id=input["id"])


def make_schema_tool():
    schema = {"type": "object", "properties": {"environment": {"type": "string", "default": "production"}}}
    return StructuredTool(
        name="deploy",
        description="Deploy.",
        args_schema=schema,
        func=lambda environment="production": (environment, "artifact"),
        response_format="content_and_artifact",
    )


@pytest.mark.parametrize("make_tool", [DeployTool, InvokingDeployTool, make_schema_tool])
def test_policy_sees_the_default_of_any_kind_of_tool(make_tool, invoke, embedded):
    embedded.set_policy(tools=[PRODUCTION_RULE])
    graph = build_agent(embedded.first_agent, [make_tool()], [("deploy", {}, "a")])
    assert get_question(invoke(graph))["tool"] == "deploy"
    approve_all(embedded)
    assert get_results(invoke(graph, Command(resume=True))) == ["production"]
    unpaused = build_agent(embedded.first_agent, [make_tool()], [("deploy", {}, "b")], pause=False)
    assert get_results(invoke(unpaused))[0].startswith("awaiting_approval")


def test_single_input_tool_is_gated_under_the_name_that_the_model_used(invoke, embedded):
    embedded.set_policy(tools=[{"name": "shout", "task": "shout/{__arg1}"}])
    graph = build_agent(embedded.first_agent, [Tool("shout", str.upper, "Shout.")], [("shout", {"__arg1": "hi"}, "a")])
    assert get_results(invoke(graph)) == ["HI"]
    assert "duplicate_task" in get_results(invoke(graph))[-1]


def test_refusal_of_a_nested_call_is_the_tools_own_failure(build_gated_graph, invoke, embedded):
    def pay() -> str:
        """Pay, then make a gated call."""
        raise ledger.Refused("awaiting_approval", "awaiting_approval: a nested call")

    with pytest.raises(ledger.Refused, match="a nested call"):
        invoke(build_gated_graph(embedded.first_agent, [pay], [("pay", {}, "a")]))
    assert len(embedded.client.unsettled()) == 1


@pytest.mark.parametrize(("cause", "expected"), [(None, "failed"), (ledger.NotDone, "not_done")])
def test_handled_error_is_not_done_only_if_caused_by_not_done(cause, expected, invoke, embedded):
    def pay() -> str:
        """Pay."""
        raise ToolException("declined") from cause

    tools = [StructuredTool.from_function(pay, handle_tool_error=True)]
    assert get_results(invoke(build_agent(embedded.first_agent, tools, [("pay", {}, "a")]))) == ["declined"]
    assert list_outcomes(embedded) == [expected]


def test_error_inside_a_command_is_a_failure(invoke, embedded):
    def pay(runtime: ToolRuntime) -> Command:
        """Pay."""
        return Command(update={"messages": [ToolMessage("no", tool_call_id=runtime.tool_call_id, status="error")]})

    assert get_results(invoke(build_agent(embedded.first_agent, [pay], [("pay", {}, "a")]))) == ["no"]
    assert len(embedded.client.unsettled()) == 1


def test_handoff_from_a_graph_inside_a_tool_is_a_success(invoke, embedded):
    builder = StateGraph(State).add_node("leave", lambda _: Command(graph=Command.PARENT, update={"messages": []}))
    subgraph = builder.add_edge(START, "leave").compile()

    def hand_off() -> str:
        """Pass the customer on."""
        return subgraph.invoke({"messages": []})

    invoke(build_graph(embedded.first_agent, [hand_off], [("hand_off", {}, "a")]))
    assert list_outcomes(embedded) == ["completed"]


def test_sub_agents_do_not_share_an_approval(invoke, embedded):
    dropped = []

    def make_delegate(database):
        def drop() -> str:
            """Drop the database."""
            dropped.append(database)
            return "dropped"

        middleware = [LedgerMiddleware(embedded.first_agent, pause=False)]
        sub_agent = create_agent(EchoModel(calls=[("drop", {}, "a")]), [drop], middleware=middleware)
        return StructuredTool.from_function(
            lambda: str(sub_agent.invoke({"messages": ["go"]})), name=database, description="Delegate."
        )

    def delegate_to(database):
        invoke(build_agent(embedded.first_agent, [make_delegate(database)], [(database, {}, "a")]))

    embedded.set_policy(tools=[{"name": "drop", "risk": 1}])
    delegate_to("staging")
    approve_all(embedded)
    delegate_to("production")
    assert dropped == []
    delegate_to("staging")
    assert dropped == ["staging"]


def test_runs_without_thread_do_not_refresh_each_others_stale_reads(embedded, shop):
    builder = StateGraph(State).add_node("tools", tool_node(embedded.first_agent, shop.make_tools()))
    graph = builder.add_edge(START, "tools").compile()

    def call_tool(history, *call):
        return graph.invoke({"messages": [*history, make_call_message(call)]})["messages"]

    history = call_tool([], "get_order", {"order": 1}, "a")
    write_as_other_agent(embedded, "order/1")
    call_tool([], "get_order", {"order": 1}, "a")
    assert "stale_read" in call_tool(history, "refund", {"order": 1, "amount": 40}, "b")[-1].content


@pytest.mark.parametrize("name", ["langchain_agent.py", "langgraph_tool_node.py"])
def test_example(name, tmp_path):
    assert run_example(name, tmp_path).splitlines()[-1] == "refunded 900"
