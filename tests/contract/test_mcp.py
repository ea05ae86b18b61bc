"""`ledger mcp`, between the official client and a server of the official SDK."""

import sys
from functools import partial
from pathlib import Path

from tests.adapters.frameworks.mcp_client import connect_client
from tests.contract import suite
from tests.contract.bank import current_customer
from tests.contract.driver import Driver, Turn


class MCPDriver(Driver):
    def restart(self):
        self.close()
        command = [sys.executable, Path(__file__).with_name("bank_server.py"), self.bank.path]
        self.portal, self.client = self.enter_context(connect_client(self.home, self.agent_name, command))

    def call_tool(self, conversation, tool, arguments, call_id):
        def run_turn(**changes):
            meta = {"customer": current_customer.get(), "evidence-ledger/conversation": conversation}
            result = self.portal.call(partial(self.client.call_tool, tool, arguments | changes, meta=meta))
            return Turn(result.content[0].text, run_turn)

        return run_turn()


class TestMCP(suite.Contract, suite.ToolRuleContract, suite.SchemaContract):
    driver_class = MCPDriver

    # The rest of that class does not apply: calls that name no conversation share that of the server's command.
    test_unnamed_rerun_does_not_repeat_an_unknown_outcome = (
        suite.UnnamedRunContract.test_unnamed_rerun_does_not_repeat_an_unknown_outcome
    )
