"""Starts, limits, measures and terminates one sandboxed interpreter."""

import json
import os
import re
import resource
import signal
import socket
import subprocess
import tempfile
import threading
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ledger.extension.sandbox import bubblewrap
from ledger.extension.sandbox.errors import make_sandbox_unavailable_error
from ledger.extension.sandbox.filter import build_seccomp_program
from ledger.extension.sandbox.proxy import Proxy
from ledger.extension.sandbox.trace import SyscallTrace
from ledger.extension.spec import Limits

_START_TIMEOUT_SECONDS = 60
_MAX_OPEN_FILES = 64


class ResourceUsage(NamedTuple):
    cpu_seconds: float
    peak_memory_mb: float


class SandboxProcess(ExitStack):
    """After construction the interpreter is running with verified limits, and has loaded no tool code."""

    def __init__(self, limits: Limits, endpoints: frozenset[tuple[str, int]], trace: SyscallTrace | None) -> None:
        super().__init__()
        try:
            self._start_interpreter(limits, endpoints, self.enter_context(trace.record_syscalls()) if trace else [])
            self._apply_limits(limits)
        except BaseException:
            self.close()
            raise

    def send_signal(self, number: signal.Signals) -> None:
        with suppress(psutil.NoSuchProcess):
            self._interpreter.send_signal(number)

    def is_running(self) -> bool:
        return self._monitor_thread.is_alive()

    def wait_for_exit_code(self, timeout: float) -> int | None:
        self._monitor_thread.join(timeout)
        return self._bwrap.returncode

    def count_scratch_files(self) -> int:
        """Count the files in the scratch directory. Empty files use memory but do not count toward the disk limit."""
        scratch = os.fstatvfs(self._scratch)
        return scratch.f_files - scratch.f_ffree

    def get_usage(self) -> ResourceUsage | None:
        """Return the CPU time and peak memory, or None if the process has exited."""
        with suppress(psutil.Error, OSError, KeyError):
            times = self._interpreter.cpu_times()
            return ResourceUsage(times.user + times.system, int(self._read_proc_status()["VmHWM"]) / 1024)
        return None

    def _start_interpreter(self, limits: Limits, endpoints: frozenset[tuple[str, int]], prefix: list[str]) -> None:
        bubblewrap.find_program("bwrap")
        # The mount outlives the socket's name, so nothing is left on disk if this process is killed.
        with tempfile.TemporaryDirectory(prefix="ledger-") as directory, tempfile.TemporaryFile() as seccomp:
            seccomp.write(build_seccomp_program())
            seccomp.seek(0)
            self.proxy = Proxy(Path(directory, "proxy"), endpoints, limits.seconds)
            self.callback(self.proxy.close)
            self.channel, channel = self._create_socket_pair()
            self.output_socket, child_output = self._create_socket_pair()
            self._info, info = self._create_socket_pair()
            with channel, child_output, info:
                inherited_fds = {"channel": channel.fileno(), "seccomp": seccomp.fileno(), "info": info.fileno()}
                command = [*prefix, *bubblewrap.build_command(limits, proxy=Path(directory, "proxy"), **inherited_fds)]
                self._spawn_child(command, child_output.fileno(), list(inherited_fds.values()))
            self._await_runner()

    def _create_socket_pair(self) -> tuple[socket.socket, socket.socket]:
        parent_socket, child_socket = socket.socketpair()
        parent_socket.settimeout(_START_TIMEOUT_SECONDS)
        return self.enter_context(parent_socket), child_socket

    def _spawn_child(self, command: list[str], child_output: int, inherited_fds: list[int]) -> None:
        """--die-with-parent follows the thread that started the child, so that thread must last as long."""
        started: Future[subprocess.Popen[bytes]] = Future()

        def run_child() -> None:
            try:
                child = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=child_output,
                    stderr=child_output,
                    pass_fds=inherited_fds,
                    env={},
                    start_new_session=True,
                )
            except OSError as error:
                started.set_exception(make_sandbox_unavailable_error(str(error)))
            else:
                started.set_result(child)
                child.wait()

        self._monitor_thread = threading.Thread(target=run_child, name="sandbox-monitor", daemon=True)
        self._monitor_thread.start()
        self._bwrap = started.result()
        self.callback(self._monitor_thread.join)
        self.callback(self._bwrap.kill)

    def _await_runner(self) -> None:
        with suppress(OSError):
            self.channel.sendall(b'{"id": "ready"}\n')
            if self.channel.recv(1024):
                return
        error_message = "it did not start"
        with suppress(OSError):
            error_message = self.output_socket.recv(1024).decode(errors="replace").strip() or error_message
        raise make_sandbox_unavailable_error(error_message)

    def _apply_limits(self, limits: Limits) -> None:
        """Limits are set from outside, and read back from the kernel."""
        info = b""
        while b"}" not in info and (chunk := self._info.recv(1024)):
            info += chunk
        self._interpreter = psutil.Process(json.loads(info)["child-pid"])
        self.callback(self.wait_for_exit_code, 10)  # bubblewrap reaps it
        self.callback(self.send_signal, signal.SIGKILL)
        rlimits = {
            resource.RLIMIT_AS: limits.memory_mb << 20,
            resource.RLIMIT_FSIZE: limits.disk_mb << 20,
            resource.RLIMIT_NOFILE: _MAX_OPEN_FILES,
            resource.RLIMIT_CORE: 0,
        }
        try:
            for kind, limit in rlimits.items():
                self._interpreter.rlimit(kind, (limit, limit))
            is_limited = all(self._interpreter.rlimit(kind) == (limit, limit) for kind, limit in rlimits.items())
            status = self._read_proc_status()
            self._scratch = os.open(f"/proc/{self._interpreter.pid}/root{bubblewrap.SCRATCH_DIRECTORY}", os.O_PATH)
        except (psutil.Error, OSError) as error:
            raise make_sandbox_unavailable_error(f"its limits cannot be set ({error})") from None
        self.callback(os.close, self._scratch)
        if not is_limited or status["Seccomp"] != "2" or status["NoNewPrivs"] != "1" or int(status["CapPrm"], 16):
            raise make_sandbox_unavailable_error("its limits are not in force")

    def _read_proc_status(self) -> dict[str, str]:
        text = Path(f"/proc/{self._interpreter.pid}/status").read_text(errors="replace")
        return dict(re.findall(r"^(\w+):\s+(\S+)", text, re.MULTILINE))
