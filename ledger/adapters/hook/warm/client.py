"""The process that a harness starts. It forwards the call to the server, or handles it and starts a server."""

import marshal
import os
import socket
import sys
from contextlib import suppress

from ledger.adapters.hook import CALL_TIMEOUT_SECONDS, DENY_EXIT_CODE
from ledger.adapters.hook.warm import EXIT_FLAG, READY_BYTE
from ledger.adapters.hook.warm.address import get_server_environment, get_socket_path, is_peer_same_user

READY_TIMEOUT_SECONDS = 5  # a server that has just started is still importing


def run_hook() -> int:
    """Handle the hook event on standard input, and return the exit code."""
    path = exit_code = None
    if not os.environ.get("LEDGER_HOOK_COLD"):
        with suppress(OSError):  # raised only before the server has received the call
            exit_code = _forward_call(path := get_socket_path())
    if exit_code is not None:
        return exit_code

    from ledger.adapters.hook.call import process_stdin_event

    exit_code, home = process_stdin_event(os.getppid())
    if path and home:
        with suppress(OSError):
            _start_server(path, str(home))
    return exit_code


def _forward_call(path: str) -> int | None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(READY_TIMEOUT_SECONDS)
        try:
            connection.connect(path)
            if not is_peer_same_user(connection) or connection.recv(1) != READY_BYTE:
                return None
        except TimeoutError:
            os.unlink(path)  # noqa: PTH108 (the server is unresponsive; let a new one bind the path)
            return None
        os.umask(umask := os.umask(0))
        request = marshal.dumps((dict(os.environb), umask, os.getppid()))
        socket.send_fds(connection, [READY_BYTE], [0, 1, 2, os.open(".", os.O_RDONLY)])
        return _request_exit_code(connection, request)


def _request_exit_code(connection: socket.socket, request: bytes) -> int:
    """Send `request` and return the exit code. The call may have started, so a failure is never retried."""
    failure_code = DENY_EXIT_CODE
    with suppress(OSError):
        connection.settimeout(CALL_TIMEOUT_SECONDS + 2)  # the child's own timeout expires first
        connection.sendall(request)
        while response := connection.recv(1):
            if response[0] & EXIT_FLAG:
                return response[0] - EXIT_FLAG
            failure_code = response[0]
    with suppress(OSError):
        os.write(2, b"unavailable: the hook's process did not respond. Try again later.\n")
    return failure_code


def _start_server(path: str, home: str) -> None:
    """Start a new interpreter instead of forking, since this process has held keys in memory."""
    from subprocess import DEVNULL, Popen

    command = [sys.executable, "-P", "-m", "ledger.adapters.hook.warm.server", path, home]
    environment = get_server_environment()
    Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, cwd="/", env=environment, start_new_session=True)
