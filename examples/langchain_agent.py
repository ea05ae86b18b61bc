"""A LangChain agent pauses for a large refund, and resumes once a person has approved it."""

from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from offline import AGENT, approve, example_ledger, refund

from ledger.adapters.langchain import LedgerMiddleware


class OfflineModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


call = {"name": "refund", "args": {"order": 17, "amount": 900}, "id": "call_1"}
model = OfflineModel(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("Done.")]))
thread = {"configurable": {"thread_id": "1"}}

with example_ledger() as client:
    graph = create_agent(
        model, [refund], middleware=[LedgerMiddleware(client.agent(AGENT))], checkpointer=InMemorySaver()
    )
    print(graph.invoke({"messages": ["Refund order 17"]}, thread)["__interrupt__"][0].value)
    approve(client)
    print(graph.invoke(Command(resume=True), thread)["messages"][-2].content)
