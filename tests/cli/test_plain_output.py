"""Commands that are run with only their required arguments."""

import json
import subprocess
import sys

from tests.support.harness import run_cli

PING_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    result = {"tools": [{"name": "ping"}]} if request["method"] == "tools/list" else {}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def test_mcp_proxy_enrols_agent_if_none_is_given(embedded):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "ping"}}
    command = [sys.executable, "-m", "ledger", "--home", embedded.home, "mcp", "--", sys.executable, "-c", PING_SERVER]
    result = subprocess.run(command, input=f"{json.dumps(call)}\n", capture_output=True, text=True)
    assert json.loads(result.stdout)["result"] == {}, result.stderr
    assert [entry.event.action for entry in embedded.client.timeline(kinds=["proposal"], agent="MCP client")] == [
        "ping"
    ]


def test_approve_and_reject_print_json(embedded):
    decision = embedded.first_agent.propose("refund", rationale="Due", input=40, risk=0.9)
    for command_name, state in (("approve", "approved"), ("reject", "rejected")):
        row = json.loads(run_cli(embedded.home, command_name, decision.id, "--as", "reviewer", "--json").stdout)
        assert (row["id"], row["input"], row["state"]) == (decision.id, 40, state)
