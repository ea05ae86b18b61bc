"""Sends a request to a sandboxed interpreter, and enforces the limits until the reply arrives."""

import json
import math
import secrets
import select
import signal
import time
from contextlib import suppress
from typing import Any

from ledger.errors import InvalidInput
from ledger.extension.sandbox.errors import ToolError, ToolStopped
from ledger.extension.sandbox.process import SandboxProcess
from ledger.extension.spec import Limits

_MAX_FILE_COUNT = 10_000
_POLL_INTERVAL_MS = 50
_MAX_JSON_DEPTH = 100


class Worker:
    def __init__(self, process: SandboxProcess, limits: Limits) -> None:
        self.process = process
        self._limits = limits
        process.channel.setblocking(False)

    def send_request(self, request: dict[str, Any]) -> Any:
        """The process is paused between requests, so a tool that sends its own reply cannot go on running."""
        request_id = secrets.token_hex(8)
        try:
            line = json.dumps({"id": request_id, **request}, allow_nan=False).encode() + b"\n"
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"a tool's arguments must be JSON: {error}") from None
        self.process.send_signal(signal.SIGCONT)
        try:
            reply = self._exchange_messages(line)
        finally:
            self.process.send_signal(signal.SIGSTOP)
        match _decode_reply(reply):
            case {"id": answered} if answered != request_id:
                pass
            case {"id": _, "result": result}:
                return result
            case {"id": _, "raised": str(kind), "message": str(message)}:
                raise ToolError(_escape_unprintable(kind[:100]), _escape_unprintable(message[:400]))
            case {"id": _, "exhausted": "memory"}:
                raise ToolStopped("memory", f"it needed more than {self._limits.memory_mb} MB")
            case {"id": _, "exhausted": "disk"}:
                raise ToolStopped("disk", f"it wrote more than {self._limits.disk_mb} MB")
        raise ToolStopped("protocol", f"its reply was not an answer in JSON, nested at most {_MAX_JSON_DEPTH} deep")

    def _exchange_messages(self, request: bytes) -> bytearray:
        channel, output_socket = self.process.channel, self.process.output_socket
        deadline = time.monotonic() + self._limits.seconds
        unsent, reply, output_bytes = memoryview(request), bytearray(), 0
        poller = select.poll()
        poller.register(output_socket, select.POLLIN)
        poller.register(channel)
        while True:
            poller.modify(channel, select.POLLIN | (select.POLLOUT if unsent else 0))
            ready = dict(poller.poll(_POLL_INTERVAL_MS))
            try:
                if ready.get(channel.fileno(), 0) & select.POLLOUT:
                    unsent = unsent[channel.send(unsent) :]
                if output_socket.fileno() in ready:
                    output_bytes += len(output_socket.recv(1 << 20))  # counted and dropped
                if ready.get(channel.fileno(), 0) & ~select.POLLOUT:
                    if not (data := channel.recv(1 << 16)):
                        raise self._make_exit_error()
                    reply += data
            except ConnectionError:
                raise self._make_exit_error() from None
            self._check_limits(output_bytes + len(reply))
            if reply.endswith(b"\n"):
                return reply
            if time.monotonic() > deadline:
                raise ToolStopped("time", f"it ran for more than {self._limits.seconds:g} s")

    def _check_limits(self, output_bytes: int) -> None:
        if (address := self.process.proxy.denied_address) is not None:
            raise ToolStopped(
                "network", f"it tried to reach {_escape_unprintable(address)}, which is not a listed host"
            )
        if output_bytes > self._limits.output_kb << 10:
            raise ToolStopped("output", f"it printed or returned more than {self._limits.output_kb} KB")
        if self.process.count_scratch_files() > _MAX_FILE_COUNT:
            raise ToolStopped("disk", f"it made more than {_MAX_FILE_COUNT:,} files")

    def _make_exit_error(self) -> ToolStopped:
        if self.process.wait_for_exit_code(timeout=5) == 128 + signal.SIGSYS:
            return ToolStopped("processes", "it tried to start a process or a thread")
        return ToolStopped("exit", "it ended without returning")


def _decode_reply(reply: bytearray) -> Any:
    """Decode `reply`. Returns None for invalid JSON, non-finite numbers or nesting deeper than _MAX_JSON_DEPTH."""
    with suppress(ValueError, RecursionError):
        decoded = json.loads(reply, parse_constant=_parse_finite_float, parse_float=_parse_finite_float)
        level = [decoded]
        for _ in range(_MAX_JSON_DEPTH + 2):
            nested = (each for each in level if isinstance(each, list | dict))
            if not (level := [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]):
                return decoded
    return None


def _parse_finite_float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _escape_unprintable(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
