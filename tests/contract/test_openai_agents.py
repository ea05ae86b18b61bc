"""OpenAI Agents. A paused run is resumed from its serialized state, by tools that were gated again."""

import asyncio
import json

import pytest
from agents import AgentsException, RunState, function_tool

from ledger.adapters.openai_agents import gated
from tests.adapters.frameworks.openai_runs import get_last_output, make_agent, run_agent
from tests.adapters.frameworks.tools import make_async
from tests.contract import suite
from tests.contract.driver import Driver, Turn


class BlockingDriver(Driver):
    replays = True
    is_streamed = False

    def make_functions(self):
        return self.bank.make_tools()

    def bind(self, agent):
        tools = [function_tool(each, strict_mode=each.__name__ != "notify") for each in self.make_functions()]
        self.tools = gated(agent, tools, conversation=lambda run: run.context["conversation"])

    def call_tool(self, conversation, tool, arguments, call_id):
        agent = make_agent(self.tools, (tool, arguments, call_id))
        result = run_agent(agent, "go", self.is_streamed, context={"conversation": conversation})
        self.saved_state = saved_state = result.to_state().to_string()

        def resume(**changes):
            if changes or not result.interruptions:  # the SDK cannot edit a paused call, so the model sends another
                return self.call_tool(conversation, tool, arguments | changes, call_id)
            return Turn(self.resume_state(saved_state), resume)

        return Turn(get_last_output(result), resume)

    def resume_state(self, saved_state):
        agent = make_agent(self.tools)
        state = asyncio.run(RunState.from_json(agent, json.loads(saved_state)))
        state.approve(state.get_interruptions()[0])
        return get_last_output(run_agent(agent, state, self.is_streamed))


class StreamedDriver(BlockingDriver):
    is_streamed = True

    def make_functions(self):
        return map(make_async, self.bank.make_tools())


class TestBlockingTools(
    suite.Contract,
    suite.ToolRuleContract,
    suite.SchemaContract,
    suite.PythonTypeContract,
    suite.UnnamedRunContract,
    suite.ReplayContract,
):
    driver_class = BlockingDriver

    def test_arguments_edited_on_resuming_are_refused(self, alice, bank, reviewer, driver):
        """The SDK detects the edit before the gate can."""
        alice.call("pay", amount=400)
        reviewer.approve(reviewer.list_pending()[0])
        edited_state = driver.saved_state.replace("400}", "4000}")
        assert edited_state != driver.saved_state
        with pytest.raises(AgentsException):
            driver.resume_state(edited_state)
        assert bank.effects == []


class TestStreamedAsyncTools(TestBlockingTools):
    driver_class = StreamedDriver
