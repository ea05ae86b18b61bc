"""Tells a tool which kickoff it runs in, and whether that kickoff has been cancelled.

CrewAI passes a tool only its arguments, so a hook records each kickoff in a context variable, which reaches the tool.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from hashlib import sha256
from typing import Any
from uuid import uuid4

from crewai.context import capture_execution_context, get_current_task_id
from crewai.execution import get_execution_uuid
from crewai.hooks.contexts import InterceptionContext
from crewai.utilities.crew.crew_context import get_crew_context
from crewai.utilities.file_store import get_files

from ledger.calls.arguments import encode_comparable, to_recordable
from ledger.errors import InvalidInput

_AGENT_KICKOFF_EVENT = "lite_agent_execution_started"


class Kickoff:
    """One kickoff of a crew, a flow or an agent."""

    def __init__(self, context: InterceptionContext) -> None:
        self.crew, self.flow = context.crew, context.flow
        self.inputs: Mapping[str, Any] = dict(context.payload or {})
        self.crew_context = get_crew_context() if self.crew else None  # a new object for each kickoff
        self.has_finished = False
        self.execution_id, self._random_id = get_execution_uuid(), uuid4().hex
        self._task: asyncio.Task[Any] | None = None
        with suppress(RuntimeError):  # no event loop is running
            self._task = asyncio.current_task()

    @property
    def has_ended(self) -> bool:
        """No hook reports a cancellation, but the kickoff then resets its variables in its asyncio task's context."""
        if self.has_finished or self._task is None:
            return self.has_finished
        if self._task.done() or self._task.cancelling():
            return True
        task_context = self._task.get_context().copy()
        if self.crew:
            return task_context.run(get_crew_context) is not self.crew_context
        return bool(task_context.run(get_execution_uuid) != self.execution_id)

    def compute_crew_run(self) -> str:
        """Return an id that a rerun of this crew shares, if its inputs can be compared and are equal."""
        if not get_files(self.crew.id):
            with suppress(InvalidInput):
                # A kickoff without inputs keeps the descriptions that the previous kickoff interpolated.
                content = [str(self.crew.id), self.inputs, [task.description for task in self.crew.tasks]]
                return sha256(encode_comparable(to_recordable(content, self.crew.id.bytes))).hexdigest()
        return self._random_id


_kickoffs: ContextVar[tuple[Kickoff, ...]] = ContextVar("ledger_kickoffs", default=())  # the outermost is first


def record_kickoff_start(context: InterceptionContext) -> None:
    _kickoffs.set((*(each for each in _kickoffs.get() if not each.has_ended), Kickoff(context)))


def record_kickoff_end(context: InterceptionContext) -> None:
    for kickoff in _kickoffs.get():
        kickoff.has_finished |= kickoff.crew is context.crew and kickoff.flow is context.flow


def list_kickoffs() -> list[Kickoff]:
    """Return the kickoffs that enclose the caller, and none that only preceded it in the same thread or task."""
    execution_id, crew_context = get_execution_uuid(), get_crew_context()
    return [each for each in _kickoffs.get() if each.execution_id == execution_id and (crew_context or not each.crew)]


def get_inputs() -> Mapping[str, Any]:
    """Return the inputs of the innermost kickoff of a crew, or else of the outermost kickoff."""
    kickoff = _find_crew_kickoff() or next(iter(list_kickoffs()), None)
    return kickoff.inputs if kickoff else {}


def get_run() -> str:
    """Return the id of the caller's run, which a delegated worker shares. Outside any kickoff it is empty."""
    if kickoff := _find_crew_kickoff():
        return kickoff.compute_crew_run()
    # One flow may kick off an agent for each customer, so its execution id is the last resort.
    events = reversed(capture_execution_context().event_id_stack)
    agent_run = next((event_id for event_id, kind in events if kind == _AGENT_KICKOFF_EVENT), None)
    return agent_run or get_current_task_id() or get_execution_uuid() or ""


def _find_crew_kickoff() -> Kickoff | None:
    crew_context = get_crew_context()
    return next((each for each in _kickoffs.get() if each.crew and each.crew_context is crew_context), None)
