"""The official MCP client calls an unchanged server through `ledger mcp`. With `serve`, this file is the server."""

import asyncio
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.server import MCPServer
from offline import AGENT, approve, example_ledger, refund


async def main(client):
    arguments = ["--home", str(client.home.path), "mcp", "--agent", AGENT, "--", sys.executable, __file__, "serve"]
    async with Client(
        StdioServerParameters(command=str(Path(sys.executable).with_name("ledger")), args=arguments)
    ) as mcp_client:
        print((await mcp_client.call_tool("refund", {"order": 17, "amount": 900})).content[0].text)
        approve(client)
        print((await mcp_client.call_tool("refund", {"order": 17, "amount": 900})).content[0].text)


if sys.argv[1:] == ["serve"]:
    server = MCPServer("shop")
    server.add_tool(refund)
    server.run()
else:
    with example_ledger() as client:
        asyncio.run(main(client))
