"""An OpenAI Agents run is interrupted for a large refund, and resumes once a person has approved it."""

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call
from offline import AGENT, approve, example_ledger, refund

from ledger.adapters.openai_agents import gated

set_tracing_disabled(True)
call = function_call("refund", {"order": 17, "amount": 900}, call_id="call_1")
model = ScriptedModel([[call], [assistant_message("Done.")]])

with example_ledger() as client:
    support = Agent(name="support", model=model, tools=gated(client.agent(AGENT), [function_tool(refund)]))
    paused = Runner.run_sync(support, "Refund order 17")
    approve(client)
    state = paused.to_state()
    state.approve(paused.interruptions[0])  # this only resumes the run; the ledger decides
    print(Runner.run_sync(support, state).new_items[-2].output)
