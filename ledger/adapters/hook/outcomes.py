"""Records how a call ended, in a later process than the one that started it."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ledger.adapters.hook.call_files import CallFiles
from ledger.adapters.hook.context import HookContext, StartedCall
from ledger.adapters.hook.protocol import EDIT_TOOLS
from ledger.adapters.hook.results import Status, get_status, is_truncated
from ledger.calls.attempts import refuse_unsettled_retry
from ledger.calls.call import ToolError
from ledger.calls.identity import CallIdentity
from ledger.client.recordable import replace_if_unrecordable
from ledger.errors import NotDone, Refused

_RATIONALES: dict[Status, str] = {
    "succeeded": "Called tool {}",
    "failed": "Tool {} failed",
    "denied": "The harness denied tool {}",
    "unconfirmed": "Called tool {}, and the harness did not confirm that it succeeded",
}


async def record_result(context: HookContext) -> None:
    event, status = context.event, get_status(context.event)
    key = context.find_parent_key() or context.make_call_key()
    if not (started := context.get_started_call(key)):
        if status != "denied":
            await _record_ungated_call(context, status)
        return
    rationale = _RATIONALES[status].format(event.tool)
    versions = {} if status == "denied" else _read_written_versions(context, started)
    if not started.is_running:
        await context.agent.record(
            rationale,
            input=None if started.decision_id else event.input,
            output=replace_if_unrecordable(event.result),
            decision=started.decision_id,
            reads=started.versions_read,
            subject=started.subject,
        )
    elif status == "succeeded":
        await _complete_decision(context, started, versions)
    else:
        await _fail_decision(context, started, f"{rationale}: {event.result}", is_denied=status == "denied")

    if status in ("succeeded", "unconfirmed"):
        context.save_reads(
            started.versions_read, started.versions_read if is_truncated(event) else started.partial_reads
        )
    if status == "succeeded" or started.is_command:  # a command that fails has often written its files
        await _save_own_writes(context, started, versions)
    context.store.delete(key)


async def abandon_writes(context: HookContext, resources: Collection[str] | None = None) -> None:
    """End this agent's writes that got no result, such as denied edits. `resources` limits it to those files."""
    for key, started in context.list_started_calls():
        if not started.written_paths or (resources is not None and started.written_paths.keys().isdisjoint(resources)):
            continue
        if started.is_running:
            await _fail_decision(context, started, "The agent went on without reporting a result")
        predicted = started.predicted_versions.items()
        applied_versions = {name: each for name, each in predicted if each == _read_version(context, started, name)}
        await _save_own_writes(context, started, applied_versions)
        context.store.delete(key)


def _read_version(context: HookContext, started: StartedCall, resource: str) -> str:
    return context.checkout.read_version(Path(started.written_paths[resource]))


def _read_written_versions(context: HookContext, started: StartedCall) -> dict[str, str]:
    return {resource: _read_version(context, started, resource) for resource in started.written_paths}


async def _complete_decision(context: HookContext, started: StartedCall, file_versions: dict[str, str]) -> None:
    decision = await context.agent.decision(str(started.decision_id))
    versions = {name: file_versions[name] for name in started.plan_writes if name in file_versions}
    await decision.finish(context.event.result, versions=versions)
    rewritten = context.notes.get_versions_read(name for name in started.plan_writes if name not in file_versions)
    context.notes.save_versions_read(dict.fromkeys(rewritten, decision.id))
    with suppress(Refused):  # called for its side effect: it deletes the notes of ended attempts
        call = context.make_call(started.action, started.position)
        refuse_unsettled_retry(context.agent.connection, CallIdentity(context.agent, call))


async def _fail_decision(context: HookContext, started: StartedCall, reason: str, *, is_denied: bool = False) -> None:
    """Record a failure. An edit tool that left its files unchanged had no effect; a command's effect is unknown."""
    is_editor = bool(started.written_paths) and not started.is_command
    has_no_effect = is_denied or (is_editor and _read_written_versions(context, started) == started.versions_before)
    decision = await context.agent.decision(str(started.decision_id))
    await decision.finish(error=NotDone(reason) if has_no_effect else ToolError(reason))


async def _save_own_writes(context: HookContext, started: StartedCall, versions: dict[str, str]) -> None:
    """Count the written `versions` as read, except for files that the agent edited without reading."""
    previously_read = context.notes.get_versions_read(versions)
    for resource, version in versions.items():
        path, version_before = Path(started.written_paths[resource]), started.versions_before.get(resource)
        if version != version_before:
            context.uncommitted_edits.record_edit(path, version)
        if version_before is None:
            continue
        if started.is_command:
            await context.sync_version(resource, path)
        if resource in started.replaced:
            context.save_reads({resource: version})
        elif resource in previously_read:
            is_known = not started.is_command or version == started.predicted_versions.get(resource)
            is_partial = context.is_partly_read(resource) or not is_known
            context.save_reads({resource: version}, [resource] if is_partial else [])


async def _record_ungated_call(context: HookContext, status: Status) -> None:
    """Record a call that had no PreToolUse event. An edit tool's write then counts as bypassing the gate."""
    event, files = context.event, CallFiles.resolve(context.event, context.checkout)
    is_editor = event.tool in EDIT_TOOLS
    resources = () if status == "failed" else files.writes if is_editor else files.reads
    versions = {resource: context.checkout.read_version(files.paths[resource]) for resource in resources}
    await context.agent.record(
        f"Tool {event.tool} ran unannounced",
        input=replace_if_unrecordable(event.input),
        output=replace_if_unrecordable(event.result),
        reads=None if is_editor else versions,
        writes=versions if is_editor else None,
    )
    fully_read = [name for name, is_whole in files.reads.items() if is_whole and not is_truncated(event)]
    context.save_reads(versions, versions.keys() - {*fully_read, *files.select_writes("replace")})
