"""Servers of the official MCP SDK whose tool pays and then fails. The arguments are the API to use and a file path."""

import sys
from pathlib import Path

import anyio
from mcp.server import MCPServer, Server
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.stdio import stdio_server
from mcp_types import ListToolsResult, Tool
from pydantic import BaseModel


class refundArguments(BaseModel):  # has the name that the SDK gives to its own model of the arguments
    receipt: int


def record_payment():
    with Path(sys.argv[2]).open("a") as file:
        print("paid", file=file)


async def serve_low_level():
    async def list_tools(context, params):
        return ListToolsResult(tools=[Tool(name="refund", input_schema={"type": "object"})])

    async def call_tool(context, params):
        record_payment()
        refundArguments.model_validate({})

    server = Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def serve_high_level():
    server = MCPServer("shop", log_level="CRITICAL")
    server.resource("shop://hours", name="hours")(lambda: "nine to five")

    @server.tool()
    def get_order(order: int) -> str:
        return "paid"

    @server.tool()
    def refund(order: int) -> str:
        record_payment()
        try:
            return str(refundArguments.model_validate({}))
        except ValueError as error:
            raise ToolError(str(error)) from None

    server.run()


anyio.run(serve_low_level) if sys.argv[1] == "low-level" else serve_high_level()
