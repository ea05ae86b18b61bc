"""Calls that a server runs as tasks. Each counts as running until the client receives its final status.

In protocol 2025-11-25 the result answers `tasks/result`. In the later extension it comes with the task's status.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ledger.adapters.mcp.messages import Message

Task = dict[str, Any]

_NOTIFICATIONS = ("notifications/tasks", "notifications/tasks/status")


def get_task(response: Message) -> Task | None:
    task = response.result if response.result.get("resultType") == "task" else response.result.get("task")
    return task if isinstance(task, dict) and isinstance(task.get("taskId"), str) else None


@dataclass
class _RunningTask:
    gate_task: asyncio.Task[Any]
    response: Message | None = None  # the call's response, once it is known
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def update_status(self, task: Task) -> None:
        match task:
            case {"status": "completed", "result": result}:
                self.set_response({"result": result})
            case {"status": "completed"}:  # used if the client never fetches the result
                self.response = Message(b"", {"result": task})
            case {"status": "failed" | "cancelled"}:
                self.set_response({"error": task})

    def set_response(self, fields: dict[str, Any]) -> None:
        self.response = Message(b"", fields)
        self.ended.set()


class ServerTasks:
    def __init__(self) -> None:
        self._running: dict[str, _RunningTask] = {}
        self._is_closed = False

    async def wait_for_response(self, task: Task) -> Message:
        """Wait until `task` ends, and return its result in the form of a `tools/call` response."""
        gate_task, ttl_ms = asyncio.current_task(), task.get("ttlMs", task.get("ttl"))
        assert gate_task
        running = self._running[task["taskId"]] = _RunningTask(gate_task)
        running.update_status(task)
        if not self._is_closed:
            with suppress(TimeoutError):  # the server may delete the task after its TTL
                await asyncio.wait_for(running.ended.wait(), ttl_ms / 1000 if isinstance(ttl_ms, int) else None)
        self._running.pop(task["taskId"], None)
        return running.response or Message(b"", {"error": "the server reported no final status for its task"})

    async def observe_message(self, message: Message, request: Message | None) -> None:
        """Update a task from a server's `message`, which may answer `request`. If it ends, wait for its outcome."""
        params = request.params if request else message.params if message.method in _NOTIFICATIONS else {}
        if not (running := self._running.get(str(params.get("taskId")))):
            return
        if not request or request.method != "tasks/result":
            running.update_status(message.result if request else params)
        elif "result" in message.fields:
            running.set_response(message.fields)
        else:  # the error may concern this request and not the call, so it does not prove that nothing ran
            running.set_response({"error": {"tasks/result": message.fields.get("error")}})
        if running.ended.is_set():
            await asyncio.wait([running.gate_task])

    def close(self) -> None:
        self._is_closed = True
        for running in self._running.values():
            running.ended.set()
