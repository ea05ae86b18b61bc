"""A decision's locks on its task and resources, their lease, and the versions of those resources."""

from collections.abc import Mapping
from itertools import takewhile

from ledger.core.format.events import Proposal
from ledger.core.format.fields import MAX_NAME_LENGTH, SECOND
from ledger.core.format.ids import format_id
from ledger.core.rules.checks import list_names
from ledger.core.state import AgentStatistics, Decision, LockOwner, ResourceVersion, ZoneState

CALL_PREFIX = "\0call "


def acquire_locks(zone: ZoneState, decision: Decision) -> None:
    """Acquire the locks that are free. In observe mode, a decision may proceed while another holds the rest."""
    lock, task = LockOwner(decision.agent, decision.id), decision.proposal.task
    if task is not None and zone.tasks.get(task) is None:
        zone.tasks.put(task, lock)
    for resource in decision.proposal.writes:
        if zone.resource_locks.get(resource) is None:
            zone.resource_locks.put(resource, lock)


def mark_task_completed(zone: ZoneState, task: str, lock: LockOwner) -> None:
    """Assign `task` to completed work, even if an open decision has locked it, so that the task is not repeated."""
    current = zone.tasks.get(task)
    holder = zone.decisions.get(current.event) if current else None
    if current is None or (holder and holder.state != "completed"):
        zone.tasks.put(task, lock)


def release_resources(zone: ZoneState, decision: Decision) -> None:
    for resource in decision.proposal.writes:
        if (lock := zone.resource_locks.get(resource)) and lock.event == decision.id:
            zone.resource_locks.delete(resource)
    stop_lease(zone, decision)


def release_task(zone: ZoneState, decision: Decision) -> None:
    task = decision.proposal.task
    if task is not None and (lock := zone.tasks.get(task)) and lock.event == decision.id:
        zone.tasks.delete(task)


def release_retry_key(zone: ZoneState, decision: Decision) -> None:
    """Allow the same call to be proposed as a new decision."""
    if (key := get_retry_key(decision)) and zone.retries.get(key) == decision.id:
        zone.retries.delete(key)


def get_retry_key(decision: Decision) -> bytes | None:
    key = decision.proposal.retry_key
    return key and key + decision.agent.encode()


def get_call_task_key(proposal: Proposal) -> str | None:
    """Return the task key that represents an executed call when its first name is transferred to another zone."""
    names = list_names(proposal.task, proposal.reads, proposal.writes)
    return (
        f"{CALL_PREFIX}{proposal.retry_key.hex()}\0{names[0]}"[:MAX_NAME_LENGTH]
        if proposal.retry_key and names
        else None
    )


def adjust_open_decisions(zone: ZoneState, agent: str, delta: int) -> None:
    statistics = zone.agent_statistics.get(agent) or AgentStatistics()
    zone.head.active_agent_count += bool(statistics.open_decisions + delta) - bool(statistics.open_decisions)
    statistics.open_decisions += delta
    zone.agent_statistics.put(agent, statistics)


def write_versions(zone: ZoneState, agent: str, event_id: bytes, versions: Mapping[str, str | None]) -> None:
    """Set new versions. A missing or unchanged version is replaced by `event_id`, so every write changes it."""
    for resource, version in versions.items():
        current = zone.versions.get(resource)
        if version is None or (current and current.version == version):
            version = format_id(event_id)
        zone.versions.put(resource, ResourceVersion(version, agent, event_id))


def mark_versions_unknown(zone: ZoneState, decision: Decision) -> None:
    """Replace the versions of resources that `decision` may have written, so that earlier reads become stale."""
    unknown = ResourceVersion(
        f"unknown:{zone.head.verdicts_derived}:{format_id(decision.id)}", decision.agent, decision.id
    )
    for resource in decision.proposal.writes:
        current = zone.versions.get(resource)
        if current is None or current.event != decision.id:
            decision.versions_before[resource] = current
        zone.versions.put(resource, unknown)


def restore_versions(zone: ZoneState, decision: Decision) -> None:
    """Undo `mark_versions_unknown` for each resource that has not been written since."""
    for resource, previous in decision.versions_before.items():
        current = zone.versions.get(resource)
        if current is None or current.event != decision.id:
            continue
        if previous:
            zone.versions.put(resource, previous)
        else:
            zone.versions.delete(resource)
    decision.versions_before = {}


def grant_lease(zone: ZoneState, decision: Decision, seconds: float) -> None:
    """Grant a lease that starts when the next verdict is recorded, so that an idle zone's time cannot shorten it."""
    stop_lease(zone, decision)
    decision.lease, decision.lease_verdict = round(seconds * SECOND), zone.head.verdicts_derived


def start_lease(zone: ZoneState, decision: Decision) -> None:
    stop_lease(zone, decision)
    deadline = decision.deadline = zone.head.now + decision.lease
    zone.deadlines.put(deadline.to_bytes(8) + decision.id, True)
    zone.head.next_deadline = min(deadline, zone.head.next_deadline or deadline)


def stop_lease(zone: ZoneState, decision: Decision) -> None:
    if decision.deadline is not None:
        zone.deadlines.delete(decision.deadline.to_bytes(8) + decision.id)
    decision.deadline = decision.lease_verdict = None


def get_earliest_deadline(zone: ZoneState) -> int | None:
    first = next(zone.deadlines.items(), None)
    return int.from_bytes(first[0][:8]) if first else None


def list_overdue_decisions(zone: ZoneState) -> list[Decision]:
    keys = takewhile(lambda key: int.from_bytes(key[:8]) <= zone.head.now, (key for key, _ in zone.deadlines.items()))
    return [decision for key in list(keys) if (decision := zone.decisions.get(key[8:]))]
