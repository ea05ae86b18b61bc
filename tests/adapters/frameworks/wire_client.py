"""Sends raw lines to `ledger mcp`, which runs `wire_server.py`."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.harness import A1

LEDGER = [sys.executable, "-c", "from ledger.cli import main; main()"]
PING = b'{"id":"ping","method":"ping"}\n'


def encode_request(id, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode() + b"\n"


def encode_call(id, name, arguments=None, **params):
    return encode_request(id, "tools/call", name=name, arguments=arguments or {}, **params)


def encode_cancellation(id):
    return json.dumps({"method": "notifications/cancelled", "params": {"requestId": id}}).encode() + b"\n"


class ProxyProcess(subprocess.Popen):
    def __init__(self, home, record_path, options=("--wait", "60"), **popen_options):
        server = [sys.executable, Path(__file__).with_name("wire_server.py"), record_path]
        command = [*LEDGER, "--home", home, "mcp", "--agent", A1, *options, "--", *server]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **popen_options)
        self.server_command, self._record_path = shlex.join(map(str, server)), record_path

    def read_received_lines(self):
        """Return the lines that reached the server, except `tools/list`."""
        return b"".join(line for line in self._read_record() if b'"tools/list"' not in line)

    def get_list_requests(self):
        return [json.loads(line)["params"] for line in self._read_record() if b'"tools/list"' in line]

    def set_pages(self, *pages):
        self._record_path.with_name("pages.json").write_text(json.dumps(pages))

    def send_lines(self, *lines):
        self.stdin.writelines(lines)
        self.stdin.flush()

    def send_and_receive(self, *lines):
        self.send_lines(*lines)
        return json.loads(self.stdout.readline())

    def call_tool(self, name, arguments=None, **params):
        """Return "ran", "failed" for a protocol error, or the reason of the refusal."""
        response = self.send_and_receive(encode_call(1, name, arguments, **params))
        if "error" in response:
            return "failed"
        return response["result"]["content"][0]["text"].partition(":")[0] if "isError" in response["result"] else "ran"

    def notify_client(self, method, **params):
        """Have the server send a notification."""
        request = encode_request(1, "ping", notify={"method": method, "params": params})
        assert self.send_and_receive(request)["method"] == method
        assert self.send_and_receive()["id"] == 1

    def _read_record(self):
        return self._record_path.read_bytes().splitlines(keepends=True)
