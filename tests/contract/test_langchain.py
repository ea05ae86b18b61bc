"""`LedgerMiddleware` and `tool_node`."""

import asyncio
import itertools

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from ledger.adapters.langchain import LedgerMiddleware, tool_node
from tests.adapters.frameworks.langchain_models import EchoModel, make_call_message
from tests.contract import suite
from tests.contract.driver import Driver, Turn

_message_numbers = itertools.count()


class MiddlewareDriver(Driver):
    replays = True

    def __init__(self, *arguments):
        self.checkpointer = InMemorySaver()
        super().__init__(*arguments)

    def bind(self, agent):
        tools, middleware = self.bank.make_tools(), [LedgerMiddleware(agent)]
        self.graph = create_agent(EchoModel(), tools, middleware=middleware, checkpointer=self.checkpointer)

    def invoke_graph(self, graph_input, config):
        return asyncio.run(self.graph.ainvoke(graph_input, config))

    def call_tool(self, conversation, tool, arguments, call_id):
        thread, message_id = {"configurable": {"thread_id": conversation}}, f"message_{next(_message_numbers)}"

        def add_call(config, **changes):
            message = make_call_message((tool, arguments | changes, call_id), message_id=message_id)
            return self.graph.update_state(config, {"messages": [message]}, as_node="model")

        def run_turn(graph_input, config):
            state = self.invoke_graph(graph_input, config)
            results = [message.content for message in state["messages"] if isinstance(message, ToolMessage)]
            return Turn(None if "__interrupt__" in state else results[-1], resume)

        def resume(**changes):
            return run_turn(None, add_call(saved, **changes)) if changes else run_turn(Command(resume=True), saved)

        saved = add_call(thread)
        return run_turn(None, thread)


class ToolNodeDriver(MiddlewareDriver):
    def bind(self, agent):
        nodes = [("model", lambda _: {}), ("tools", tool_node(agent, self.bank.make_tools()))]
        builder = StateGraph(MessagesState).add_sequence(nodes).add_edge(START, "model")
        self.graph = builder.compile(checkpointer=self.checkpointer)

    def invoke_graph(self, graph_input, config):
        return self.graph.invoke(graph_input, config)


class ThreadlessDriver(Driver):
    """Without a thread there is no checkpointer, so the program passes the messages on."""

    def bind(self, agent):
        builder = StateGraph(MessagesState).add_node("tools", tool_node(agent, self.bank.make_tools(), pause=False))
        self.graph = builder.add_edge(START, "tools").compile()

    def call_tool(self, conversation, tool, arguments, call_id):
        def run_turn(history):
            message = make_call_message((tool, arguments, call_id), message_id=f"message_{len(history)}")
            messages = self.graph.invoke({"messages": [*history, message]})["messages"]
            return Turn(messages[-1].content, lambda: run_turn(messages))

        return run_turn([{"role": "system", "content": "A prompt that all customers share", "id": "prompt"}])


class ThreadContract(
    suite.Contract, suite.ToolRuleContract, suite.SchemaContract, suite.PythonTypeContract, suite.ReplayContract
):
    pass


class TestAsyncMiddleware(ThreadContract):
    driver_class = MiddlewareDriver


class TestSyncToolNode(ThreadContract):
    driver_class = ToolNodeDriver


class TestWithoutThread(suite.UnnamedRunContract):
    driver_class = ThreadlessDriver
