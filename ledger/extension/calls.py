"""Calls a tool in the sandbox, checks the call against its spec, and records it before returning the output."""

import threading
import time
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any, NamedTuple

from ledger.client import arguments
from ledger.client.blocking import Agent
from ledger.client.principal_client import build_event
from ledger.client.wait_strategy import run_sync
from ledger.core.explain import require_allowed
from ledger.core.format.events import Reference
from ledger.core.format.events.tool_events import ToolCall
from ledger.core.format.ids import format_id
from ledger.errors import InvalidInput, LedgerError
from ledger.extension.registry import Tool
from ledger.extension.sandbox import Sandbox, ToolError, ToolStopped
from ledger.extension.validation import Contract


class Call(NamedTuple):
    """The result of `Toolbox.call`: the id and zone of the recorded event, and the output."""

    id: str
    zone: str
    output: Any


class ToolAnomaly(LedgerError):
    """A tool violated its spec and was withdrawn from the caller. `call` is the id of the recorded call."""

    def __init__(self, message: str, call: str) -> None:
        super().__init__(message, call)
        self.call = call

    def __str__(self) -> str:
        return str(self.args[0])


class _CachedSandbox(ExitStack):
    def __init__(self, tool: Tool, hosts: Collection[str]) -> None:
        super().__init__()
        # The risk was computed from the dossier's hosts, so no other host is allowed.
        allowed = [host for host in tool.dossier.hosts if host in hosts]
        self.sandbox = self.enter_context(Sandbox(tool.spec, tool.dossier.code, allowed_hosts=allowed))
        self.contract = self.enter_context(Contract(tool.spec))


class ToolCaller:
    def __init__(self, agent: Agent, hosts: Collection[str], max_cached_sandboxes: int = 16) -> None:
        self._agent, self._hosts, self._max_cached_sandboxes = agent.inner, hosts, max_cached_sandboxes
        self._sandboxes: dict[Reference, _CachedSandbox] = {}  # the least recently used first
        self._lock = threading.RLock()

    def call_tool(self, tool: Tool, tool_input: dict[str, Any]) -> Call:
        salted_input, input_hash = arguments.salt_argument(tool_input, "the arguments")
        zone = self._agent.zone
        run_sync(self._agent.sync_dependencies(zone, [tool.reference]))
        with self._lock:
            cached = self._get_sandbox(tool)
            if violation := cached.contract.find_input_violation(tool_input):
                raise InvalidInput(f"{tool.name} does not take these arguments: {violation}")
            start, error = time.perf_counter_ns(), None
            try:
                output = cached.sandbox.call(tool_input)
            except ToolError as raised:
                error, output = raised, {"error": raised.kind, "message": str(raised)}
            elapsed = (time.perf_counter_ns() - start) // 1000
            violation = str(error) if error else cached.contract.find_output_violation(tool_input, output)

        cause = _get_anomaly_cause(tool, error, violation)
        try:
            salted_output, output_hash = arguments.salt_argument(output, "the output")
        except InvalidInput as encoding_error:
            (salted_output, output_hash), violation = arguments.salt_argument(None, "the output"), str(encoding_error)
            cause = "its output cannot be recorded"
        ending = "anomaly" if cause else "error" if error else "returned"
        hashes = {"input_hash": input_hash, "output_hash": output_hash}
        call_event = build_event(
            ToolCall, tool=tool.reference, ending=ending, cause=cause, microseconds=elapsed, **hashes
        )
        require_allowed(
            run_sync(
                self._agent.request_verdict(
                    zone, call_event, arguments.make_payload(call_event.event.id, None, salted_input, salted_output)
                )
            )
        )
        if cause:
            raise ToolAnomaly(
                f"{tool.name} broke its spec, and is withdrawn: {violation}", format_id(call_event.event.id)
            )
        if error:
            raise error
        return Call(format_id(call_event.event.id), zone, output)

    def retain_sandboxes(self, tools: Collection[Reference]) -> None:
        with self._lock:
            for reference in [each for each in self._sandboxes if each not in tools]:
                self._sandboxes.pop(reference).close()

    def _get_sandbox(self, tool: Tool) -> _CachedSandbox:
        cached = (
            self._sandboxes.pop(tool.reference)
            if tool.reference in self._sandboxes
            else _CachedSandbox(tool, self._hosts)
        )
        self._sandboxes[tool.reference] = cached
        self.retain_sandboxes(list(self._sandboxes)[-self._max_cached_sandboxes :])
        return cached


def _get_anomaly_cause(tool: Tool, error: ToolError | None, violation: str | None) -> str | None:
    """Return why the call is an anomaly, or None. The text is permanent, so it quotes neither input nor output."""
    if isinstance(error, ToolStopped):
        return f"the sandbox stopped it: {error.kind}"
    if error:
        return None if error.kind in tool.spec.errors else "it raised an error that its spec does not declare"
    return "its output broke the schema or a postcondition" if violation else None
