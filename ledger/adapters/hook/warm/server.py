"""Keeps the hook's modules imported, and forks a child for each call. It never opens a ledger, and has one thread."""

import fcntl
import gc
import marshal
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ledger.adapters.hook import CALL_TIMEOUT_SECONDS, DENY_EXIT_CODE
from ledger.adapters.hook.call import process_stdin_event
from ledger.adapters.hook.warm import EXIT_FLAG, READY_BYTE
from ledger.adapters.hook.warm.address import is_peer_same_user

IDLE_TIMEOUT_SECONDS = 300
POLL_INTERVAL_SECONDS = 1


def serve_calls(path: Path, home: Path) -> None:
    start_time_ns = time.time_ns()
    with socket.socket(socket.AF_UNIX) as listener:
        if not (socket_signature := _bind_listener(listener, path)):
            return
        try:
            from ledger.adapters.hook.warm.preload import preload_modules

            preload_modules(home)
            files = [file for module in list(sys.modules.values()) if (file := getattr(module, "__file__", None))]
            module_signatures = list(map(_get_file_signature, files))
            if any(signature and start_time_ns <= signature[1] <= time.time_ns() for signature in module_signatures):
                return  # a file changed during the imports, so the modules may be of mixed versions
            gc.freeze()
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that children need no reaping
            for connection in _accept_connections(listener, path, socket_signature, home):
                with connection:
                    if list(map(_get_file_signature, files)) != module_signatures:
                        return
                    if is_peer_same_user(connection) and os.fork() == 0:
                        try:
                            listener.close()
                            _handle_call(connection)
                        finally:
                            os._exit(0)
        finally:
            with suppress(FileNotFoundError), _lock_directory(path.parent):
                if _get_file_signature(path) == socket_signature:
                    path.unlink()


def _bind_listener(listener: socket.socket, path: Path) -> tuple[int, int] | None:
    """Bind `listener` to `path`. Returns the socket's file signature, or None if another server is listening."""
    with _lock_directory(path.parent), socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        with suppress(FileNotFoundError, ConnectionRefusedError):
            probe.connect(str(path))
            return None
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        listener.listen()
        return _get_file_signature(path)


def _accept_connections(
    listener: socket.socket, path: Path, socket_signature: tuple[int, int], home: Path
) -> Iterator[socket.socket]:
    listener.settimeout(POLL_INTERVAL_SECONDS)
    last_call_time = time.monotonic()
    while (
        time.monotonic() - last_call_time < IDLE_TIMEOUT_SECONDS
        and _get_file_signature(path) == socket_signature
        and home.exists()
    ):
        with suppress(TimeoutError):
            yield listener.accept()[0]
            last_call_time = time.monotonic()


def _handle_call(connection: socket.socket) -> None:
    """In the child: adopt the client's streams, directory, umask and environment, and handle its call."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.alarm(CALL_TIMEOUT_SECONDS + 5)  # kills the child even if its threads are blocked
    connection.sendall(READY_BYTE)
    *streams, directory = socket.recv_fds(connection, 1, 4)[1]
    with connection.makefile("rb") as request:
        environment, umask, caller_pid = marshal.load(request)
    for descriptor, stream in enumerate(streams):
        os.dup2(stream, descriptor)
        os.close(stream)
    os.fchdir(directory)
    os.umask(umask)
    os.environb.clear()
    os.environb.update(environment)

    def exit_on_disconnect() -> None:
        with suppress(OSError):
            connection.recv(1)
        os._exit(DENY_EXIT_CODE)

    threading.Thread(target=exit_on_disconnect, daemon=True).start()
    exit_code = process_stdin_event(
        caller_pid, lambda failure_code: connection.sendall(bytes([failure_code]))
    ).exit_code
    os.closerange(0, 3)  # the harness waits for these to close, and process exit is slow
    connection.sendall(bytes([EXIT_FLAG + exit_code]))


def _get_file_signature(file: str | Path) -> tuple[int, int] | None:
    """Return the inode and change time of `file`, or None if it cannot be read."""
    try:
        status = os.stat(file)  # noqa: PTH116 (building a Path for each module is slower than the stat)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


if __name__ == "__main__":
    serve_calls(*map(Path, sys.argv[1:]))
