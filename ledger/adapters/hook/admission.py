"""Decides whether a call may start.

A file's version is a keyed hash of what is on disk. The ledger's versions are synchronized with the disk first, so
the zone's rules detect a stale write whether an agent, a shell or a person made the change.
"""

import os
from dataclasses import replace

from ledger.adapters.gate import AWAITING_APPROVAL, ToolGate
from ledger.adapters.hook.call_files import CallFiles
from ledger.adapters.hook.checkout import ABSENT, RESOURCE_PREFIX, resolve_real_path
from ledger.adapters.hook.context import HookContext, StartedCall
from ledger.adapters.hook.policy_matching import build_strictest_plan, choose_action
from ledger.adapters.hook.protocol import COMMAND_TOOLS, EDIT_TOOLS
from ledger.adapters.hook.setup import DEFAULT_TOOLS
from ledger.adapters.hook.uncommitted import is_directory_discarded
from ledger.calls.attempts import Attempt
from ledger.calls.call import ToolCall
from ledger.calls.path import PendingCall
from ledger.calls.planning import CallPlan
from ledger.core.globs import matches_glob
from ledger.errors import Refused


class Admission(ToolGate):
    def __init__(self, context: HookContext, files: CallFiles) -> None:
        super().__init__(context.enrolled_agent)
        self._context, self._files, self._event = context, files, context.event
        self._is_command = self._event.tool in COMMAND_TOOLS
        self._discards = list(self._event.find_discards())
        self._policy, self._grant = self.agent.get_policy_and_grant(self.agent.zone)
        self._versions_read = context.notes.get_versions_read(files.writes)
        self._disk_versions: dict[str, str] = {}
        self._locked: list[str] = []

    async def start_call(self) -> None:
        """Raises Refused unless the call may run now."""
        context, files = self._context, self._files
        self._refuse_ledger_home()
        await self._sync_versions()
        key = context.make_call_key()
        # A harness never replays a call whose result it has reported, so such a call is new even with the same id.
        position = previous.position if (previous := context.get_started_call(key)) else os.urandom(8).hex()
        call = context.make_call(choose_action(self._policy, self._grant.profile, self._event, files), position)
        pending = PendingCall(self.agent, call, self._add_versions_read(self.plan_call(call)))
        versions_read = await pending.get_current_versions() | {name: self._disk_versions[name] for name in files.reads}
        if pending.plan.is_decision:
            try:
                await self._start_decision(pending)
            except Refused as refusal:
                raise self._add_advice(refusal) from refusal

        decision = pending.decision
        is_running = self._needs_outcome(pending)
        started = StartedCall(
            call_id=self._event.call_id,
            position=position,
            action=call.name,
            is_command=self._is_command,
            decision_id=decision.id if decision else None,
            is_running=is_running,
            subject=pending.plan.subject,
            versions_read=versions_read,
            partial_reads=[name for name, is_whole in files.reads.items() if not is_whole],
            plan_writes=list(pending.plan.writes),
            written_paths={name: str(files.paths[name]) for name in files.writes},
            replaced=files.select_writes("replace"),
            versions_before=self._get_versions_before(),
            predicted_versions=files.predict_versions(context.checkout) if self._is_command else {},
        )
        context.save_started_call(key, started)
        self._register_writes(key, started)
        if decision and not is_running:
            await decision.finish(
                {"released": True}, versions={name: self._disk_versions[name] for name in self._locked}
            )
        elif decision and (self._is_command or not files.writes):  # an editor's outcome can be read from disk
            Attempt(self.agent.connection, pending.identity, decision).mark_unknown()

    def _needs_outcome(self, pending: PendingCall) -> bool:
        """Whether the decision stays open for the call's result. Each long build would otherwise raise an alert."""
        plan, tool = pending.plan, self._event.tool
        if not pending.decision:
            return False
        leased = set(plan.writes).difference(self._files.writes if self._is_command else ())
        if leased or plan.task or pending.notes.was_held(pending.decision.id):
            return True
        if plan.only_reads or tool in (*COMMAND_TOOLS, *EDIT_TOOLS):
            return False
        patterns = {*(rule.action for rule in self._policy.rules), *(rule.name for rule in self._policy.tools)} - {"*"}
        return any(matches_glob(pattern, tool) for pattern in ("mcp__*", *patterns))

    def _refuse_ledger_home(self) -> None:
        home = resolve_real_path(self.agent.connection.home.path)
        is_removed = any(is_directory_discarded(discard, home) for discard in self._discards)
        if is_removed or any(path.is_relative_to(home) for path in self._files.paths.values()):
            raise Refused("not_authorized", f"not_authorized: {home} holds the ledger and its keys. Do not access it.")

    async def _sync_versions(self) -> None:
        """A command may write thousands of files, so skip those that its agent has not read: they cannot be stale."""
        files = self._files
        previously_read = {*files.reads, *files.patches, *files.select_writes("replace"), *self._versions_read}
        for resource, path in files.paths.items():
            if resource in previously_read or (resource in files.writes and not self._is_command):
                version = self._disk_versions[resource] = await self._context.sync_version(resource, path)
                mode = files.writes.get(resource)
                if mode in ("edit", "replace") or (mode == "overwrite" and version != ABSENT):
                    self._locked.append(resource)

    def _plan_in_zone(self, zone: str, call: ToolCall) -> CallPlan:
        policy, grant = (
            (self._policy, self._grant) if zone == self.agent.zone else self.agent.get_policy_and_grant(zone)
        )
        if self._context.checkout.has_default_tools and not policy.tools:
            policy = policy.model_copy(update={"tools": DEFAULT_TOOLS})
        plan = build_strictest_plan(policy, grant.profile, self.agent.digest_secret, call, self._event, self._files)
        if not self._files.writes and not self._discards:
            return plan
        writes = list(dict.fromkeys([*self._locked, *plan.writes]))
        return replace(plan, is_decision=True, only_reads=False, writes=writes)

    def _add_versions_read(self, plan: CallPlan) -> CallPlan:
        """Require the version ABSENT of each file that the call replaces without having read all of it."""
        if not (unread := list(filter(self._is_unread_replacement, self._files.writes))):
            return plan
        versions = self._context.notes.get_versions_read([*plan.reads, *plan.writes]) | dict.fromkeys(unread, ABSENT)
        return replace(plan, options={"reads": versions})

    def _is_unread_replacement(self, resource: str) -> bool:
        is_read = self._versions_read.get(resource, ABSENT) != ABSENT and not self._context.is_partly_read(resource)
        return self._files.writes.get(resource) == "replace" and not is_read

    async def _start_decision(self, pending: PendingCall) -> None:
        decision = await pending.propose()
        # Check after proposing: the ledger's locks keep other edits from starting or expiring during the check.
        if decision.state == "approved" and not self._policy.observe and (refusal := self._find_local_conflict()):
            await pending.withdraw(f"The hook refused the call: {refusal.reason}")
            raise refusal
        await pending.start()

    def _find_local_conflict(self) -> Refused | None:
        context, files = self._context, self._files
        for resource in files.select_writes("edit", "overwrite", "replace"):
            if pending_write := context.pending_writes.find_conflict(resource, files.paths[resource]):
                reason = "resource_held" if pending_write.is_command else "held_at_prompt"
                return Refused(reason, "", subject=resource, holder=pending_write.agent)
        unread = [files.paths[name] for name in files.select_writes("overwrite") if name not in self._versions_read]
        if (discards := [*self._discards, *unread]) and (edit := context.uncommitted_edits.find_discarded(discards)):
            message = (
                f"uncommitted_edit: this would discard an uncommitted edit of {edit.path} by session {edit.session}"
                f" ({edit.agent}), which is still open. Limit the command to your own files, or ask the user to have"
                " that session commit its work or close."
            )
            return Refused("uncommitted_edit", message, holder=edit.agent)
        return None

    def _get_versions_before(self) -> dict[str, str]:
        """Omits a file that is appended to from a stale read, so that the read stays stale."""
        return {
            resource: version
            for resource, version in self._disk_versions.items()
            if (mode := self._files.writes.get(resource))
            and (mode != "append" or version == self._versions_read.get(resource, version))
        }

    def _register_writes(self, key: bytes, started: StartedCall) -> None:
        context, files = self._context, self._files
        if not files.writes:
            return
        context.sessions.mark_live()
        exclusive = files.select_writes("edit", "overwrite", "replace")
        final_versions = {resource: started.predicted_versions.get(resource) for resource in exclusive}
        context.pending_writes.register_writes(final_versions, key, is_command=self._is_command)
        for resource in files.writes:
            context.uncommitted_edits.clear_if_unmodified(files.paths[resource])
        for resource, version in started.predicted_versions.items():  # no result may follow
            context.uncommitted_edits.record_edit(files.paths[resource], version)

    def _add_advice(self, refusal: Refused) -> Refused:
        """Reword `refusal` in terms of what a coding agent can do."""
        resource = refusal.subject or ""
        name, path = resource.removeprefix(RESOURCE_PREFIX), self._files.paths.get(resource)
        if refusal.reason == AWAITING_APPROVAL:
            advice = (
                f"a person must first run `ledger approve {refusal.decision}`. Tell the user, and once it is approved"
                " repeat this exact call. It will be allowed once. Do not approve it yourself or work around it."
            )
        elif refusal.reason == "held_at_prompt":
            advice = (
                f"an edit of {name} by {refusal.holder} may still be waiting for permission. Do other work, or ask the"
                " user to answer, prompt or close that session. Then read the file again and redo your edit."
            )
        elif path and refusal.reason == "resource_held":
            advice = f"{refusal.holder} is changing {name}. Wait a moment, read the file again, then redo your edit."
        elif not path or refusal.reason != "stale_read":
            return refusal
        elif self._disk_versions.get(resource) == ABSENT:
            self._context.save_reads({resource: ABSENT})  # there is nothing left to read again
            advice = f"{name} was deleted after you read it. If it should exist, write it again."
        elif self._is_unread_replacement(resource):
            advice = (
                f"{name} exists, and you have not read it whole. Use Read or cat on {path}, then redo your edit."
                " If it is too long to read at once, edit it instead of replacing it."
            )
        else:
            advice = f"{name} has changed since you read it. Use Read or cat on {path}, then redo your edit."
        return Refused(refusal.reason, f"{refusal.reason}: {advice}", refusal.decision, resource, refusal.holder)
