"""The rules for evidence, dependencies, invalidation, and reports of work that bypassed the gate."""

from collections.abc import Iterable, Iterator
from itertools import takewhile

from ledger.core.coordinates import get_galaxy
from ledger.core.fold_result import EventInvalidated, FindingRecorded
from ledger.core.format.events import (
    Acknowledgement,
    Change,
    Check,
    Context,
    Evidence,
    Fact,
    Finding,
    Inquiry,
    Reference,
    Relay,
)
from ledger.core.format.events.gatekeeper_events import GRANTED, NO_CONFLICT
from ledger.core.format.ids import format_id
from ledger.core.rule_context import RuleContext
from ledger.core.rules import breaker, locks
from ledger.core.rules.agent_statistics import count_conflict, score_output
from ledger.core.rules.checks import (
    check_conflict,
    check_home_zone,
    check_running_writer,
    get_dependency_standing,
    has_rationale,
    list_names,
    make_failed_check,
)
from ledger.core.state import (
    Decision,
    FindingRow,
    LockOwner,
    OpenInquiry,
    RemoteEventStatus,
    ResourceVersion,
    ZoneState,
)
from ledger.core.tool_state import RegistryChange, ToolTables


def apply_evidence(context: RuleContext, evidence: Evidence) -> None:
    """Evidence is never refused. Imported evidence is unverified, so it affects no agent's statistics."""
    details, zone, agent = evidence.context, context.zone, context.author.principal
    if details is None:
        return
    if not context.has_new_id():
        if details.imported_from is not None:  # importers on two hosts wrote the same span
            context.result.repeats.append(context.position)
        return
    record_dependencies(context, details.dependencies)
    standings = {get_dependency_standing(zone, dependency, context.position) for dependency in details.dependencies}
    if "invalidated" in standings:
        invalidate_event(context, evidence.id)
    if details.imported_from is not None:
        return

    decision = zone.decisions.get(details.decision) if details.decision else None
    own_decision = decision if decision and decision.agent == agent else None
    task, writes = _find_undeclared_work(own_decision, details)
    dependency_failure = make_failed_check("evidence", "missing_evidence") if "missing" in standings else None
    if task is None and not writes and not dependency_failure:
        return
    breaker.count_attempt(context, agent, evidence.id)
    if writes:
        score_output(context, agent, evidence.id, complete=has_rationale(evidence.rationale), gated=False)
    reads = details.reads if writes else {}
    home_failure = check_home_zone(zone, list_names(task, reads, writes))
    conflict = home_failure or check_conflict(zone, own_decision.id if own_decision else None, task, reads, writes)
    count_conflict(context, agent, evidence.id, [conflict, dependency_failure], unprevented=True)

    if task is not None and not check_home_zone(zone, [task]):
        locks.mark_task_completed(zone, task, LockOwner(agent, evidence.id))
    local_writes = {name: version for name, version in writes.items() if not check_home_zone(zone, [name])}
    locks.write_versions(zone, agent, evidence.id, local_writes)


def apply_change(context: RuleContext, change: Change) -> None:
    zone, resource = context.zone, change.resource
    if failure := check_home_zone(zone, [resource]) or check_running_writer(zone, resource, None):
        return context.refuse_request(failure)
    current = zone.versions.get(resource)
    if not current or current.version != change.version:
        if current and current.version != change.replaces:
            # The resource was written after the reporter read it, and this report would hide that write.
            return context.refuse_request(check_conflict(zone, None, None, {resource: change.version}, []))
        zone.versions.put(resource, ResourceVersion(change.version, context.author.principal, change.id))
    context.derive_verdict([GRANTED, NO_CONFLICT], allowed=True)
    return None


def apply_inquiry(context: RuleContext, inquiry: Inquiry) -> None:
    zone, source = context.zone, inquiry.about.zone
    if not context.has_new_id():
        return context.refuse_request(make_failed_check("authority", "duplicate_id"))
    if source == zone.name or get_galaxy(source) != get_galaxy(zone.name):
        return context.refuse_request(make_failed_check("authority", "out_of_reach", party=source))
    zone.inquiries.put(inquiry.id, OpenInquiry(inquiry, context.leaf))
    zone.head.open_inquiry_count += 1
    return None


def apply_fact(context: RuleContext, fact: Fact) -> None:
    """Apply the first fact that answers an inquiry. A duplicate from another gatekeeper has no effect."""
    zone, open_inquiry = context.zone, context.zone.inquiries.get(fact.inquiry)
    if open_inquiry is None or open_inquiry.inquiry.about != fact.about:
        context.result.repeats.append(context.position)
        return
    zone.inquiries.delete(fact.inquiry)
    zone.head.open_inquiry_count -= 1
    key = fact.about.id + fact.about.zone.encode()
    # Invalidation is final, even if a lagging gatekeeper reports otherwise.
    if zone.facts.get(key) != RemoteEventStatus("invalidated"):
        zone.facts.put(key, RemoteEventStatus(fact.standing))
        if fact.standing == "invalidated":
            for dependent in list(iterate_dependents(zone, fact.about.id, fact.about.zone)):
                invalidate_event(context, dependent)
    check = Check(name="evidence", passed=True, reason="answered", party=fact.about.zone, value=fact.standing)
    context.derive_verdict([check], allowed=True, request=(fact.inquiry, open_inquiry.leaf))


def apply_finding(context: RuleContext, finding: Finding) -> None:
    zone = context.zone
    position = zone.storage.find_position(finding.target)
    span = zone.storage.find_span(position) if position is not None and position < context.position else None
    if span is None:
        fields = {"subject": format_id(finding.target), "party": zone.name, "value": "missing"}
        return context.refuse_request(make_failed_check("evidence", "missing_evidence", **fields))
    decision = zone.decisions.get(finding.target)
    refused = bool(
        decision and decision.state == "rejected" and decision.end_cause and decision.end_cause.reason != "rejected"
    )
    zone.findings.put(finding.target + context.author.principal.encode(), FindingRow(finding.judgement))
    context.emit_signal(FindingRecorded(span.principal, finding.target, finding.judgement, refused))
    if finding.judgement == "invalid":
        invalidate_event(context, finding.target)
    context.derive_verdict([GRANTED], allowed=True)
    return None


def apply_acknowledgement(context: RuleContext, _acknowledgement: Acknowledgement) -> None:
    """Only confirm that the event was recorded. Alerts are derived outside the fold."""
    context.derive_verdict([GRANTED], allowed=True)


def apply_relay(context: RuleContext, relay: Relay) -> None:
    head = context.zone.head
    head.relayed_invalidation_count = max(head.relayed_invalidation_count, min(relay.falls, head.invalidation_count))


def record_dependencies(context: RuleContext, dependencies: Iterable[Reference]) -> None:
    for dependency in dependencies:
        context.zone.dependents.put(dependency.id + context.event_id, dependency.zone)


def iterate_dependents(zone: ZoneState, event_id: bytes, source: str | None = None) -> Iterator[bytes]:
    """Iterate over the direct dependents of `event_id`. Ids are unique only within a zone, which `source` selects."""
    rows = takewhile(lambda row: row[0].startswith(event_id), zone.dependents.items(event_id))
    return (key[len(event_id) :] for key, dependency_zone in rows if source in (None, dependency_zone))


def invalidate_event(context: RuleContext, event_id: bytes) -> None:
    stack = [event_id]
    while stack:
        event_id = stack.pop()
        if context.zone.invalidated_at.get(event_id) is None:
            context.zone.invalidated_at.put(event_id, context.position)
            context.zone.invalidations.put(context.zone.head.invalidation_count, event_id)
            context.zone.head.invalidation_count += 1
            context.emit_signal(EventInvalidated(event_id))
            if (tools := ToolTables(context.zone)).decision_ids.get(event_id):
                agent, time = context.author.principal, context.result.span.time
                tools.append_change(RegistryChange("fell", event_id, context.event_id, agent, time))
            stack += iterate_dependents(context.zone, event_id, context.zone.name)


def _find_undeclared_work(decision: Decision | None, details: Context) -> tuple[str | None, dict[str, str | None]]:
    """Return the task and writes in `details` that the agent's executed `decision` did not declare."""
    if decision is None or decision.execution is None:
        return details.task, details.writes
    declared = set(decision.proposal.writes)
    writes = {name: version for name, version in details.writes.items() if name not in declared}
    return (None if details.task == decision.proposal.task else details.task), writes
