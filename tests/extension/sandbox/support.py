import socketserver
import threading
from contextlib import contextmanager

from ledger.extension.spec import ToolSpec

DOUBLE_SPEC = {
    "name": "double",
    "description": "Twice a whole number.",
    "input_schema": {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
    "output_schema": {"type": "integer"},
    "examples": [{"input": {"n": 2}, "output": 4}],
}


def make_spec(**changes):
    return ToolSpec.parse(DOUBLE_SPEC | changes)


def make_tool_code(*lines):
    """Return the source of a tool that runs `lines` and then returns the correct result."""
    return "def double(n):\n" + "".join(f"    {line}\n" for line in (*lines, "return 2 * n"))


@contextmanager
def run_web_server():
    """Answers `2` to anything. Yields its port, and a list that grows with each connection."""
    connections = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            connections.append(self.client_address)
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n2")

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_address[1], connections
        server.shutdown()
