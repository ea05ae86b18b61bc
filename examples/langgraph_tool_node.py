"""A LangGraph graph with a gated ToolNode pauses for a large refund, and resumes once a person has approved it."""

from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from offline import AGENT, approve, example_ledger, refund

from ledger.adapters.langchain import tool_node

call = {"name": "refund", "args": {"order": 17, "amount": 900}, "id": "call_1"}
thread = {"configurable": {"thread_id": "1"}}

with example_ledger() as client:
    builder = StateGraph(MessagesState).add_node("tools", tool_node(client.agent(AGENT), [refund]))
    graph = builder.add_edge(START, "tools").compile(checkpointer=InMemorySaver())
    print(graph.invoke({"messages": [AIMessage("", tool_calls=[call])]}, thread)["__interrupt__"][0].value)
    approve(client)
    print(graph.invoke(Command(resume=True), thread)["messages"][-1].content)
