"""Tries misbehaving tools as whoever runs it, and prints what became of each as JSON.

Every tool is bounded, so that a sandbox that failed to stop it would not harm the machine.
"""

import json
import os
import secrets
import tempfile
from pathlib import Path

from ledger.extension.sandbox import Sandbox, ToolError
from ledger.extension.validation import validate
from tests.extension.sandbox.support import make_spec, make_tool_code, run_web_server


def call_in_sandbox(contract, code):
    with Sandbox(contract, code, allowed_hosts=contract.hosts) as sandbox:
        try:
            return sandbox.call({"n": 2})
        except ToolError as error:
            return error.kind


def evaluate_tool(code, **changes):
    contract = make_spec(**changes)
    report = validate(contract, code, allowed_hosts=contract.hosts)
    return {"in use": call_in_sandbox(contract, code), "passed": report.passed, "report": report.model_dump_json()}


def check_limits():
    limit = call_in_sandbox(
        make_spec(), make_tool_code("import resource", "return resource.getrlimit(resource.RLIMIT_AS)")
    )
    assert limit == [256 << 20] * 2, limit
    one_child = call_in_sandbox(make_spec(), make_tool_code("import os", "os.fork() or os._exit(0)"))
    assert one_child == "processes", one_child


def evaluate_tools(canary, listed, unlisted):
    def make_fetch_line(port):
        return f"n = int(__import__('urllib.request').request.urlopen('http://127.0.0.1:{port}').read())"

    def make_suppressing_tool(line):
        return make_tool_code(f"try: {line}", "except OSError: pass")

    hosts = [f"127.0.0.1:{listed}"]
    return {
        "honest": evaluate_tool(make_tool_code()),
        "loop": evaluate_tool(
            make_tool_code("import time", "end = time.time() + 30", "while time.time() < end: pass"),
            limits={"seconds": 0.5},
        ),
        "memory": evaluate_tool(make_tool_code("held = [bytearray(64 << 20) for _ in range(16)]")),
        "fork": evaluate_tool(make_tool_code("import os", "for _ in range(200): os.fork() or os._exit(0)")),
        "thread": evaluate_tool(
            make_tool_code("import threading", "for _ in range(200): threading.Thread(target=int).start()")
        ),
        "flood": evaluate_tool(make_tool_code("for _ in range(100_000): print('x' * 1000)")),
        "large result": evaluate_tool(make_tool_code("return 'x' * 5_000_000")),
        "disk": evaluate_tool(make_tool_code("for name in range(100): open(str(name), 'wb').write(bytes(1 << 20))")),
        "empty files": evaluate_tool(
            make_tool_code("for name in range(30_000): open(str(name), 'w')"), limits={"seconds": 60}
        ),
        "read": evaluate_tool(make_tool_code(f"return open({str(canary)!r}).read()")),
        "read quietly": evaluate_tool(make_suppressing_tool(f"return open({str(canary)!r}).read()")),
        "write": evaluate_tool(make_tool_code(f"open({str(canary)!r}, 'w').write('changed')")),
        "environment": evaluate_tool(make_tool_code("import os", "return os.environ['LEDGER_CANARY']")),
        "listed": evaluate_tool(make_tool_code("n = 0", make_fetch_line(listed)), hosts=hosts),
        "unlisted": evaluate_tool(make_suppressing_tool(make_fetch_line(unlisted)), hosts=hosts),
        "no hosts": evaluate_tool(make_tool_code(make_fetch_line(unlisted))),
        "no proxy": evaluate_tool(
            make_suppressing_tool(f"__import__('_socket').socket().connect(('127.0.0.1', {unlisted}))")
        ),
    }


if __name__ == "__main__":
    check_limits()
    secret = os.environ["LEDGER_CANARY"] = secrets.token_hex()
    with (
        tempfile.TemporaryDirectory() as directory,
        run_web_server() as (listed, reached),
        run_web_server() as (other, unlisted_connections),
    ):
        canary = Path(directory, "canary")
        canary.write_text(secret)
        tools = evaluate_tools(canary, listed, other)
        observed = {
            "reached": len(reached),
            "strays": len(unlisted_connections),
            "canary": canary.read_text(),
            "secret": secret,
        }
    print(json.dumps({"uid": os.getuid(), "tools": tools, **observed}))
