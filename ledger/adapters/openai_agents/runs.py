"""The identity of a run. It is stored in the run's context, so that a resumed `RunState` has it too."""

import json
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import uuid4

from agents import RunContextWrapper
from agents.tool_context import ToolContext

from ledger.adapters.openai_agents import internals


class RunIdentity(NamedTuple):
    run: str  # an agent that is used as a tool shares its caller's
    position: str  # one for each `Runner.run`, within which the SDK keeps call ids unique
    inherited_call_ids: list[str]  # calls that were paused before the run had an identity


@dataclass
class LiveRun:
    """What one process knows about a run until it ends or pauses."""

    run: str | None = None
    proposals: dict[tuple[object, ...], Any] = field(default_factory=dict)


_live_runs: dict[tuple[int, int], LiveRun] = {}


def get_live_run(context: RunContextWrapper[Any]) -> LiveRun:
    """All contexts of a run, including those of nested agents, share one `usage` and one application context."""
    key = id(context.usage), id(context.context)
    if key not in _live_runs:
        _live_runs[key] = LiveRun()
        weakref.finalize(context.usage, _live_runs.pop, key)
    return _live_runs[key]


def identify_run(context: RunContextWrapper[Any]) -> RunIdentity:
    """Return the identity of the run, and assign one if it has none."""
    live_run = get_live_run(context)
    if record := internals.load_run_record(context):
        identity = RunIdentity(*json.loads(record))
    else:
        position = uuid4().hex
        caller_run = live_run.run if isinstance(context, ToolContext) else None
        identity = RunIdentity(caller_run or position, position, internals.list_open_call_ids(context))
        internals.save_run_record(context, json.dumps(identity))
    live_run.run = identity.run
    return identity
