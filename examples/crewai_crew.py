"""A CrewAI agent tries to refund one order twice, and the ledger lets it do so once."""

import os

os.environ["CREWAI_DISABLE_TELEMETRY"] = "true"

from crewai import Agent, BaseLLM, Crew, Task
from crewai.tools import tool
from offline import AGENT, example_ledger

from ledger.adapters.crewai import gated

refunds = []
model_replies = [f'Action: refund\nAction Input: {{"order": 17, "amount": {amount}}}' for amount in (40, 45)]


class OfflineModel(BaseLLM):
    def call(self, messages, *args, **options):
        return model_replies.pop(0) if model_replies else "Final Answer: Done."


@tool
def refund(order: int, amount: int) -> str:
    """Pay an order back."""
    refunds.append(order)
    return f"refunded {amount}"


with example_ledger() as client:
    tools = gated(client.agent(AGENT), [refund])
    support = Agent(role="Support", goal="Help", backstory="Careful", llm=OfflineModel(model="offline"), tools=tools)
    Crew(agents=[support], tasks=[Task(description="Refund order 17", expected_output="Done", agent=support)]).kickoff()
    print("refunds made:", refunds)
