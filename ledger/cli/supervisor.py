"""Runs a stream processor as a child process of `ledger serve`."""

import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from ledger.errors import Unavailable
from ledger.storage.home import Home

STOP_TIMEOUT_SECONDS = 20
MIN_RESTART_DELAY_SECONDS, MAX_RESTART_DELAY_SECONDS = 1, 30

logger = logging.getLogger("ledger.serve")


@contextmanager
def supervise_processor(
    home: Home, log_format: str | None, stop: threading.Event, ready: threading.Event, *, restart: bool
) -> Iterator[None]:
    """Run a stream processor while the block runs.

    Args:
        home: The ledger's home.
        log_format: The child's `--log-format`.
        stop: Stops the child when set. It is set when the block ends, or when the child exits and `restart` is false.
        ready: Set when the first child has caught up.
        restart: Whether a child that exits is started again, with exponential backoff.

    Raises:
        Unavailable: `restart` is false, and the child failed.
    """
    command = [sys.executable, "-P", "-m", "streams", "--stop-at-eof"]
    command += ["--log-format", log_format] if log_format else []
    environment = os.environ | {"LEDGER_HOME": str(home.path)}

    def run_once() -> None:
        try:
            status = _run_child(command, environment, stop, ready)
        finally:
            stop.set()
        if status not in (0, -signal.SIGINT, -signal.SIGTERM):
            raise Unavailable(f"the stream processor failed with status {status}")

    def run_until_stopped() -> None:
        delay = MIN_RESTART_DELAY_SECONDS
        while not stop.is_set():
            started_at = time.monotonic()
            try:
                cause = f"exited with status {_run_child(command, environment, stop, ready)}"
            except OSError as error:
                cause = f"could not be started: {error}"
            if time.monotonic() - started_at > MAX_RESTART_DELAY_SECONDS:
                delay = MIN_RESTART_DELAY_SECONDS
            if not stop.is_set():
                logger.error("the stream processor %s; restarting it in %d s", cause, delay)
            stop.wait(delay)
            delay = min(2 * delay, MAX_RESTART_DELAY_SECONDS)

    with ThreadPoolExecutor(1, "ledger-supervisor") as thread:
        result = thread.submit(run_until_stopped if restart else run_once)
        try:
            yield
        finally:
            stop.set()
    result.result()


def _run_child(command: list[str], environment: dict[str, str], stop: threading.Event, ready: threading.Event) -> int:
    """Return the child's exit status. It stops when its standard input closes, as it does if this process is killed."""
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def watch_for_ready_line() -> None:
        assert child.stdout
        with child.stdout as output:
            for line in output:
                if line.startswith(b"Ready"):
                    ready.set()

    threading.Thread(target=watch_for_ready_line, daemon=True).start()
    assert child.stdin
    with child.stdin:
        while child.poll() is None and not stop.wait(0.2):
            pass
    try:
        return child.wait(STOP_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        child.kill()
        return child.wait()
