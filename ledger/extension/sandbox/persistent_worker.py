"""A tool's persistent worker, which is replaced whenever it exceeds a limit."""

import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Self

from ledger.errors import InvalidInput
from ledger.extension.sandbox.errors import ToolError
from ledger.extension.sandbox.process import ResourceUsage, SandboxProcess
from ledger.extension.sandbox.trace import SyscallTrace
from ledger.extension.sandbox.worker import Worker
from ledger.extension.spec import Limits, ToolSpec, parse_endpoints


def check_sandbox_available() -> None:
    """Check that tools can be validated and run on this host.

    Raises:
        Misconfigured: The sandbox cannot start. The message says what to install.
    """
    SandboxProcess(Limits(), frozenset(), SyscallTrace()).close()


def find_disallowed_hosts(spec: ToolSpec, allowed_hosts: Iterable[str]) -> list[str]:
    allowed = parse_endpoints(allowed_hosts)
    return [host for host in spec.hosts if not parse_endpoints([host]) <= allowed]


class Sandbox:
    """Runs one tool, one call at a time. A worker is never reused for another tool.

    Args:
        spec: The tool's spec, with its limits and hosts.
        code: The tool's Python source.
        allowed_hosts: The hosts that `spec` may list.
        trace: Collects the worker's system calls.

    Raises:
        InvalidInput: `spec` lists a host that is not in `allowed_hosts`.
    """

    def __init__(
        self, spec: ToolSpec, code: str, *, allowed_hosts: Iterable[str] = (), trace: SyscallTrace | None = None
    ) -> None:
        if unlisted := find_disallowed_hosts(spec, allowed_hosts):
            raise InvalidInput(f"{spec.name} asks for hosts that are not allowed: {', '.join(unlisted)}")
        self._spec = spec
        self._code = code
        self._trace = trace
        self._lock = threading.RLock()
        self._worker: Worker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Load the tool now, so that the first call does not wait."""
        with self._lock:
            self._ensure_worker()

    def call(self, arguments: Mapping[str, Any]) -> Any:
        """Call the tool.

        Args:
            arguments: Its keyword arguments.

        Returns:
            Its result, decoded from JSON.

        Raises:
            InvalidInput: `arguments` is not JSON.
            ToolError: The tool raised an exception.
            ToolStopped: The tool exceeded a limit.
            Misconfigured: The sandbox cannot start.
        """
        with self._lock:
            worker = self._ensure_worker()
            try:
                return worker.send_request({"function": self._spec.name, "arguments": dict(arguments)})
            except BaseException as error:
                if type(error) not in (ToolError, InvalidInput):  # an interrupted call may still be running
                    self.close()
                raise

    def get_usage(self) -> ResourceUsage | None:
        """Return the current worker's resource usage since it started, or None if there is no worker."""
        with self._lock:
            return self._worker.process.get_usage() if self._worker else None

    def close(self) -> None:
        with self._lock:
            if self._worker:
                self._worker = None
                self._finalizer()

    def _ensure_worker(self) -> Worker:
        # In a forked child the monitor thread is gone, and the worker is the parent's.
        if self._worker and self._worker.process.is_running():
            return self._worker
        self.close()
        process = SandboxProcess(self._spec.limits, parse_endpoints(self._spec.hosts), self._trace)
        self._finalizer = weakref.finalize(self, _close_if_owner, process, os.getpid())
        self._worker = Worker(process, self._spec.limits)
        try:
            self._worker.send_request({"code": self._code})
        except BaseException:
            self.close()
            raise
        return self._worker


def _close_if_owner(process: SandboxProcess, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        process.close()
