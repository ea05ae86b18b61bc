"""The bank's tools in a server of the official MCP SDK. Its argument is the path of the file of effects."""

import sys

from bank import Bank, current_customer
from mcp.server import MCPServer


class BankServer(MCPServer):
    async def call_tool(self, name, arguments, context=None):
        with current_customer.set(context.request_context.meta["customer"]):
            return await super().call_tool(name, arguments, context)


server = BankServer("bank", log_level="CRITICAL")
for tool in Bank(sys.argv[1]).make_tools():
    server.add_tool(tool)
server.run()
