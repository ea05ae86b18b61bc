"""Remembers why a call was deferred, which the run that resumes it is not told."""

import json
from dataclasses import astuple, dataclass

from ledger.calls.call import ToolCall
from ledger.calls.identity import make_note_key
from ledger.client.agent import AsyncAgent


@dataclass(frozen=True)
class Deferral:
    """The last deferral of a call."""

    position: str | None
    is_only_by_gate: bool  # then the yes that resumes the call does not answer the tool's own question


async def save_deferral(agent: AsyncAgent, call: ToolCall, deferral: Deferral) -> None:
    note = json.dumps(astuple(deferral))
    await agent.wait_strategy.run_blocking(lambda: agent.connection.call_store.put(_make_key(agent, call), note))


async def load_deferral(agent: AsyncAgent, call: ToolCall) -> Deferral | None:
    note = await agent.wait_strategy.run_blocking(lambda: agent.connection.call_store.get(_make_key(agent, call)))
    return Deferral(*json.loads(note)) if note else None


def _make_key(agent: AsyncAgent, call: ToolCall) -> bytes:
    return make_note_key(agent, "deferral", call.conversation or call.run, call.target, call.name, call.id)
