"""The agent behind a hook event, and its state between the processes that handle its events."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path

from ledger.adapters.auto_registration import get_or_enrol_agent
from ledger.adapters.hook.checkout import ENROLLER_NAME, Checkout, resolve_real_path
from ledger.adapters.hook.pending_writes import PendingWrites
from ledger.adapters.hook.protocol import EDIT_TOOLS, HookEvent
from ledger.adapters.hook.sessions import Sessions
from ledger.adapters.hook.uncommitted import UncommittedEdits
from ledger.calls.call import ToolCall
from ledger.calls.identity import CallIdentity, make_note_key
from ledger.calls.notes import CallNotes
from ledger.client.client import Book
from ledger.core.format import values
from ledger.errors import Refused


@dataclass
class StartedCall:
    """The state saved at a call's start for recording its result. Field names are stored in the call store.

    Files are identified by their resource names.
    """

    call_id: str
    position: str
    action: str
    is_command: bool
    decision_id: str | None
    is_running: bool  # the decision awaits its outcome
    subject: str | None
    versions_read: dict[str, str]
    partial_reads: list[str]
    plan_writes: list[str]
    written_paths: dict[str, str]
    replaced: list[str]
    versions_before: dict[str, str]
    predicted_versions: dict[str, str]


class HookContext:
    """Each session and each sub-agent is an agent of its own, with one conversation."""

    def __init__(self, client: Book, event: HookEvent, caller_pid: int) -> None:
        self.event, self.store = event, client.connection.call_store
        self.checkout = checkout = Checkout.load(client.home, self.store)
        identity = values.encode_canonical([event.session, event.subagent])
        agent_number = 10**8 + int.from_bytes(sha256(identity).digest()) % (9 * 10**8)  # above manually chosen numbers
        name = " ".join(filter(None, ["session", event.session, event.subagent_type, event.subagent]))
        self.enrolled_agent = get_or_enrol_agent(
            client, f"{checkout.zone}.A{agent_number}", name[:200], by=ENROLLER_NAME
        )
        self.agent = agent = self.enrolled_agent.inner
        self.conversation = identity.decode()

        self.notes = CallNotes(agent, CallIdentity(agent, ToolCall(event.tool, {}, conversation=self.conversation)))
        self.sessions = Sessions(self.store, checkout.secret, event.session, caller_pid)
        self.pending_writes = PendingWrites(self.sessions, checkout, agent.name)
        self.uncommitted_edits = UncommittedEdits(self.sessions, checkout, agent.name)
        self._started_prefix = make_note_key(agent, "started", self.conversation)

    def make_call(self, action: str, position: str) -> ToolCall:
        return ToolCall(action, self.event.input, self.event.call_id, self.conversation, position=position)

    def make_call_key(self) -> bytes:
        """Call ids may repeat, and a person may change an edit at the permission prompt, but not its path."""
        event = self.event
        paths = (
            sorted(str(resolve_real_path(access.path)) for access in event.find_accesses())
            if event.tool in EDIT_TOOLS
            else None
        )
        return self._started_prefix + make_note_key(self.agent, event.call_id, event.tool, paths or event.input)

    def save_started_call(self, key: bytes, started: StartedCall) -> None:
        self.store.put(key, json.dumps(asdict(started)))

    def get_started_call(self, key: bytes) -> StartedCall | None:
        return StartedCall(**json.loads(note)) if (note := self.store.get(key)) else None

    def list_started_calls(self) -> list[tuple[bytes, StartedCall]]:
        return [(key, StartedCall(**json.loads(note))) for key, note in self.store.list_by_prefix(self._started_prefix)]

    def find_parent_key(self) -> bytes | None:
        """Codex reports a patch in a shell call twice. Return the shell call's key if that covered the same files."""
        if not self.event.parent_call_id or self.event.tool not in EDIT_TOOLS:
            return None
        paths = {str(resolve_real_path(access.path)) for access in self.event.find_accesses()}
        parents = (each for each in self.list_started_calls() if each[1].call_id == self.event.parent_call_id)
        return next((key for key, parent in parents if paths <= set(parent.written_paths.values())), None)

    async def sync_version(self, resource: str, path: Path) -> str:
        """Return the file's version on disk, and report it if the ledger's version differs."""
        ledger_version = await self.agent.version(resource)  # read first, so that a concurrent write is kept
        version = self.checkout.read_version(path)
        if version != ledger_version:
            try:
                await self.agent.report_change(resource, version, replaces=ledger_version)
            except Refused as refusal:
                if refusal.reason not in ("stale_read", "resource_held"):  # the writer reports its version
                    raise
        return version

    def save_reads(self, versions: Mapping[str, str], partial: Iterable[str] = ()) -> None:
        """Save the `versions` read. A resource in `partial` may then be edited, but not replaced."""
        previous_versions = self.notes.get_versions_read(partial := set(partial))
        for resource, version in versions.items():
            if resource not in partial:
                self.store.delete(self._make_partial_key(resource))
            elif version != previous_versions.get(resource):
                self.store.put(self._make_partial_key(resource), "yes")
        self.notes.save_versions_read(versions)

    def is_partly_read(self, resource: str) -> bool:
        return bool(self.store.get(self._make_partial_key(resource)))

    def _make_partial_key(self, resource: str) -> bytes:
        return make_note_key(self.agent, "skimmed", self.conversation, resource)
