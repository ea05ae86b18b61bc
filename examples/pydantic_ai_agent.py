"""A Pydantic AI agent defers a large refund, and resumes once a person has approved it."""

from offline import AGENT, approve, example_ledger, refund
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from ledger.adapters.pydantic_ai import LedgerGate


def make_response(messages, _):
    call = ToolCallPart("refund", {"order": 17, "amount": 900}, "call_1")
    return ModelResponse([call if len(messages) == 1 else TextPart(messages[-1].parts[0].content)])


with example_ledger() as client:
    gate = LedgerGate(client.agent(AGENT))
    support = Agent(
        FunctionModel(make_response), tools=[refund], capabilities=[gate], output_type=[str, DeferredToolRequests]
    )
    paused = support.run_sync("Refund order 17")
    approve(client)
    resume = DeferredToolResults(approvals={"call_1": True})  # this only resumes the run; the ledger decides
    print(support.run_sync(message_history=paused.all_messages(), deferred_tool_results=resume).output)
