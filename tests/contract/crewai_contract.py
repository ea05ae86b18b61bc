"""CrewAI. tests/adapters/frameworks/test_crewai.py runs this in CrewAI's own environment."""

import asyncio

from tests.adapters.frameworks.crewai_runs import make_agent, make_crew, run_crew

# isort: split
from crewai.tools import tool as make_tool

from ledger.adapters.crewai import gated
from tests.adapters.frameworks.tools import make_async
from tests.contract import suite
from tests.contract.driver import Driver, Turn


class TextDriver(Driver):
    is_native = False

    def make_functions(self):
        return self.bank.make_tools()

    def kick_off(self, crew, inputs):
        crew.kickoff(inputs)

    def bind(self, agent):
        tools = map(make_tool, self.make_functions())
        self.tools = gated(agent, tools, wait=0, conversation=lambda inputs: inputs["conversation"])

    def call_tool(self, conversation, tool, arguments, call_id):
        crew = make_crew(make_agent([], is_native=self.is_native))

        def run_turn(**changes):
            crew.agents[0].tools = crew.tasks[0].tools = [each for each in self.tools if each.name == tool]
            inputs = {"conversation": conversation}
            return Turn(run_crew(crew, (tool, arguments | changes), inputs=inputs, kick_off=self.kick_off), run_turn)

        return run_turn()


class NativeAsyncDriver(TextDriver):
    is_native = True

    def make_functions(self):
        return map(make_async, self.bank.make_tools())

    def kick_off(self, crew, inputs):
        asyncio.run(crew.akickoff(inputs))


class TestTextCalls(
    suite.Contract, suite.ToolRuleContract, suite.SchemaContract, suite.PythonTypeContract, suite.UnnamedRunContract
):
    driver_class = TextDriver


class TestNativeAsyncCalls(TestTextCalls):
    driver_class = NativeAsyncDriver
