"""`ledger serve`, for as long as the demo needs it."""

import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ledger.demo.agents import TIMEOUT_SECONDS
from ledger.demo.setup import DemoFailed


@contextmanager
def run_server(home: Path) -> Iterator[None]:
    command = [sys.executable, "-P", "-m", "ledger", "--home", str(home), "serve"]
    log = home / "serve.log"
    with log.open("wb") as errors, subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors) as server:
        assert server.stdout
        try:
            readable = select.select([server.stdout], [], [], TIMEOUT_SECONDS)[0]
            if not (readable and server.stdout.readline().startswith(b"Ready")):
                last_log_line = log.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
                raise DemoFailed(f"`ledger serve` did not start: {last_log_line or 'its log is empty'}")
            yield
        finally:
            server.terminate()
            try:
                server.wait(TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                server.kill()
    if server.returncode:
        raise DemoFailed(f"`ledger serve` ended with status {server.returncode}; see {log}")
