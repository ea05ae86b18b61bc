"""`ledger hook`, with the test in the place of the harness."""

from unittest.mock import patch

from pydantic import validate_call

import ledger
from ledger.adapters.hook.setup import set_up_hook
from tests.adapters.hook.conftest import HookClient
from tests.contract import suite
from tests.contract.driver import Driver, Turn
from tests.support.harness import ZONE


class HookDriver(Driver):
    def bind(self, agent):
        with ledger.connect(self.home) as client:
            set_up_hook(client, ZONE, self.bank.path.parent)
        # The suite follows one agent, where the hook would enrol one for each session.
        self.enter_context(
            patch("ledger.adapters.hook.context.get_or_enrol_agent", lambda client, *_, by: client.agent(agent.name))
        )
        self.tools = {tool.__name__: validate_call(tool) for tool in self.bank.make_tools()}

    def call_tool(self, conversation, tool, arguments, call_id):
        coder = HookClient(self.home, self.bank.path.parent, conversation)

        def run_turn(**changes):
            call = {"tool_name": tool, "tool_input": arguments | changes, "tool_use_id": call_id}
            if reason := coder.get_denial(call):
                return Turn(reason, run_turn)
            try:
                result = self.tools[tool](**call["tool_input"])
            except TimeoutError as error:
                coder.end_call(call, "PostToolUseFailure", error=str(error))
                raise
            coder.end_call(call, tool_response=result)
            return Turn(result, run_turn)

        return run_turn()


class TestHook(suite.Contract, suite.ToolRuleContract):
    driver_class = HookDriver
