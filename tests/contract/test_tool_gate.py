"""`ToolGate`, as a framework that has no adapter uses it."""

import itertools
from functools import partial

from pydantic import TypeAdapter, validate_call

import ledger
from ledger.adapters.gate import ToolCall, ToolGate
from ledger.calls.json_schema import apply_schema
from tests.contract import suite
from tests.contract.driver import Driver, Turn


class ToolGateDriver(Driver):
    replays = True
    positions = itertools.count()

    def bind(self, agent):
        self.agent = agent
        self.tools = {tool.__name__: tool for tool in self.bank.make_tools()}

    def call_tool(self, conversation, tool, arguments, call_id):
        position = str(next(self.positions))
        make_call = partial(
            ToolCall, tool, id=call_id, conversation=conversation or "", position=position, run=position
        )

        def run_turn(**changes):
            validated = apply_schema(arguments | changes, TypeAdapter(self.tools[tool]).json_schema())
            try:
                with ToolGate(self.agent).permit(make_call(validated)) as run:
                    run.output = validate_call(self.tools[tool])(**run.arguments)
            except ledger.Refused as refusal:
                return Turn(str(refusal), run_turn)
            return Turn(run.output, run_turn)

        return run_turn()


class TestToolGate(suite.Contract, suite.ToolRuleContract, suite.UnnamedRunContract, suite.ReplayContract):
    driver_class = ToolGateDriver
