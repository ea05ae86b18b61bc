"""Writes that can still take effect although the ledger no longer locks their files.

A harness runs the hook once, before its permission prompt, so an edit can outlast its lease. A shell command takes no
lease, since it may run for hours. Both block other agents' writes to their files.
"""

import json
import time
from pathlib import Path
from typing import NamedTuple

from ledger.adapters.hook.checkout import Checkout
from ledger.adapters.hook.sessions import Sessions


class PendingWrite(NamedTuple):
    agent: str
    session: str
    call_key: str  # in hex; the write is pending while the call store has a note under it
    start_time: float
    is_command: bool
    final_version: str | None  # if predictable; the write is complete once the file has this version


class PendingWrites:
    def __init__(self, sessions: Sessions, checkout: Checkout, agent: str) -> None:
        self._sessions, self._store, self._checkout, self._agent = sessions, sessions.store, checkout, agent

    def register_writes(self, final_versions: dict[str, str | None], call_key: bytes, *, is_command: bool) -> None:
        """Register a pending write of each resource in `final_versions`."""
        write = PendingWrite(self._agent, self._sessions.session, call_key.hex(), time.time(), is_command, None)
        writes = {resource: write._replace(final_version=version) for resource, version in final_versions.items()}
        self._store.put_all({self._sessions.make_key("hold", name): json.dumps(each) for name, each in writes.items()})

    def release_session(self) -> None:
        """End the session's pending writes, including those of interrupted sub-agents, which send no event."""
        self._store.put(self._sessions.make_key("idle", self._sessions.session), str(time.time()))

    def find_conflict(self, resource: str, path: Path) -> PendingWrite | None:
        """Return another agent's pending write of `resource`, if any."""
        if not (note := self._store.get(self._sessions.make_key("hold", resource))):
            return None
        write = PendingWrite(*json.loads(note))
        if write.agent == self._agent or not self._store.get(bytes.fromhex(write.call_key)):
            return None
        if write.final_version and write.final_version == self._checkout.read_version(path):
            return None
        idle_time = float(self._store.get(self._sessions.make_key("idle", write.session)) or 0)
        return write if idle_time < write.start_time and self._sessions.is_live(write.session) else None
