"""`ledger mcp`."""

import asyncio
import os
import shutil
import sys
from zlib import crc32

import click

from ledger.adapters.auto_registration import get_or_enrol_agent
from ledger.adapters.gate import ToolGate
from ledger.adapters.mcp.proxy import Proxy
from ledger.client.blocking import Agent
from ledger.client.client import Book, connect
from ledger.errors import InvalidInput, NotFound


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--agent", metavar="COORDINATE", envvar="LEDGER_AGENT", help="Who makes the calls. [default: a new agent]"
)
@click.option(
    "--wait",
    type=click.FloatRange(min=0),
    default=0,
    metavar="SECONDS",
    help="How long a held call waits for its approval before the model is told. [default: 0]",
)
@click.option(
    "--conversation",
    default="",
    metavar="NAME",
    help="Share approvals only with proxies that have this NAME. [default: those with the same COMMAND]",
)
@click.argument("command", nargs=-1, required=True)
def mcp(agent: str | None, wait: float, conversation: str, command: tuple[str, ...]) -> None:
    """Run COMMAND, a stdio MCP server, and gate its tool calls.

    Without --agent, the root key enrols one for this COMMAND in the first zone.

    \b
        ledger mcp --agent G1.U1.P1.Z1.A1 -- python server.py
    """
    if shutil.which(command[0]) is None:  # before an agent is enrolled for it, which is permanent
        raise InvalidInput(f"there is no program {command[0]!r} to run as the MCP server")
    # Python cannot shut down while a thread is reading sys.stdin, so open the descriptor separately.
    client_in, client_out = os.fdopen(0, "rb", closefd=False), sys.stdout.buffer
    with connect() as client:
        caller = client.agent(agent) if agent else _get_default_agent(client, command)
        exit_code = asyncio.run(Proxy(ToolGate(caller, wait=wait), command, client_in, client_out, conversation).run())
    sys.exit(exit_code)


def _get_default_agent(client: Book, command: tuple[str, ...]) -> Agent:
    if not (zones := client.zones()):
        raise NotFound("this ledger has no zone; add one with `ledger zone add G1.U1.P1.Z1`")
    agent_number = 10**8 + crc32(os.fsencode("\0".join(command))) % 10**8  # above manually chosen numbers
    try:
        return get_or_enrol_agent(client, f"{zones[0]}.A{agent_number}", "MCP client", by="root")
    except InvalidInput as error:
        raise InvalidInput(f"name an agent with --agent; one cannot be enrolled, because {error}") from None
