"""Connects the official MCP client to a server through `ledger mcp`."""

import os
import sys
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters


@contextmanager
def connect_client(home, agent_name, server_command, mode="auto"):
    """Yield a portal into the client's event loop, and the client."""
    proxy = ["-c", "from ledger.cli import main; main()", "--home", home, "mcp", "--agent", agent_name]
    arguments = list(map(str, [*proxy, "--", *server_command]))
    server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server, mode=mode)) as client:
        yield portal, client
