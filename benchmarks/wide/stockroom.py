"""The tool that the adapters gate. Run as a program, this is an MCP server for that tool."""

RESTOCKED = "restocked"


def restock(order: str) -> str:
    """Put an order's goods back on the shelf."""
    return RESTOCKED


if __name__ == "__main__":
    from mcp.server import MCPServer

    server = MCPServer("stockroom", log_level="ERROR")
    server.add_tool(restock)
    server.run()
