"""A proxy that gates the tool calls of any stdio MCP server. It needs no MCP library."""
