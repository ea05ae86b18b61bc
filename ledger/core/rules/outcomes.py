"""The rules that end a decision: outcomes, expiry and settlement."""

from ledger.core.decision_states import DecisionState
from ledger.core.format.events import Outcome, Settlement
from ledger.core.format.events.gatekeeper_events import GRANTED
from ledger.core.format.ids import format_id
from ledger.core.rule_context import RuleContext
from ledger.core.rules import breaker, locks
from ledger.core.rules.agent_statistics import score_output
from ledger.core.rules.checks import check_conflict, check_home_zone, make_failed_check
from ledger.core.rules.decisions import EXPIRED, find_decision_or_refuse
from ledger.core.rules.transitions import abort_decision, count_conflict_once, mark_in_doubt, transition_decision
from ledger.core.state import Decision, LockOwner

UNKNOWN_OUTCOME = make_failed_check("evidence", "unknown_outcome")


def apply_outcome(context: RuleContext, outcome: Outcome) -> None:
    """Record an outcome without gate checks, even after the lease expired, because the work has already happened."""
    if not (decision := find_decision_or_refuse(context, outcome)):
        return None
    if decision.execution != outcome.execution or decision.outcome is not None:
        return context.refuse_request(make_failed_check("authority", "not_running", value=decision.state), decision)
    decision.outcome = outcome.id
    states: list[DecisionState] = ["failed"] if decision.state == "executed" else []
    if outcome.result == "completed":
        return _record_completion(context, decision, outcome.versions)
    if outcome.result == "not_done":
        return _record_not_done(context, decision)
    if not states:  # the decision has already ended, so a failure adds no information
        return transition_decision(context, decision, [], [GRANTED], allowed=True)
    return mark_in_doubt(context, decision, states, UNKNOWN_OUTCOME, allowed=True)


def apply_settlement(context: RuleContext, settlement: Settlement) -> None:
    if not (decision := find_decision_or_refuse(context, settlement)):
        return None
    if not decision.unsettled:
        return context.refuse_request(
            make_failed_check("authority", "nothing_to_settle", value=decision.state), decision
        )
    return _record_completion(context, decision, {}) if settlement.happened else _record_not_done(context, decision)


def expire_overdue_decisions(context: RuleContext) -> None:
    zone = context.zone
    if zone.head.next_deadline is None or zone.head.next_deadline > zone.head.now:
        return
    for decision in locks.list_overdue_decisions(zone):
        if decision.state == "executed":
            mark_in_doubt(context, decision, [], UNKNOWN_OUTCOME, allowed=False)
        else:
            abort_decision(context, decision, "expired", EXPIRED)
    zone.head.next_deadline = locks.get_earliest_deadline(zone)
    breaker.advance_cooldown(context)


def void_open_decisions(context: RuleContext) -> None:
    """Mark every open decision as in doubt, because it may have been approved and executed in the lost tail."""
    failure = make_failed_check("authority", "log_lost")
    for decision_id, _ in list(context.zone.unfinished.items()):
        decision = context.zone.decisions.get(decision_id)
        if decision and not decision.unsettled:
            states: list[DecisionState] = [] if decision.state == "executed" else ["cancelled"]
            mark_in_doubt(context, decision, states, failure, allowed=False)


def _record_completion(context: RuleContext, decision: Decision, reported_versions: dict[str, str]) -> None:
    zone, proposal = context.zone, decision.proposal
    undeclared = sorted(reported_versions.keys() - set(proposal.writes))
    if undeclared:
        score_output(context, decision.agent, context.event_id, complete=True, gated=False)
        conflict = check_home_zone(zone, undeclared) or check_conflict(zone, decision.id, None, {}, undeclared)
        count_conflict_once(context, decision, [conflict], unprevented=True)
    written = [*proposal.writes, *(name for name in undeclared if not check_home_zone(zone, [name]))]
    versions = {name: reported_versions.get(name) for name in written}
    if decision.unsettled or decision.state != "executed":
        _reconcile_late_completion(context, decision, versions)

    locks.restore_versions(zone, decision)
    locks.acquire_locks(zone, decision)
    locks.release_resources(zone, decision)
    locks.write_versions(zone, decision.agent, decision.id, versions)
    decision.unsettled = False
    if decision.state != "executed":
        return transition_decision(context, decision, [], [GRANTED], allowed=True)
    decision.end_cause = None
    return transition_decision(context, decision, ["completed"], [GRANTED], allowed=True)


def _record_not_done(context: RuleContext, decision: Decision) -> None:
    zone = context.zone
    if decision.state != "completed":  # a late report does not undo a settlement as completed
        locks.restore_versions(zone, decision)
        locks.release_resources(zone, decision)
        locks.release_task(zone, decision)
        locks.release_retry_key(zone, decision)
        decision.unsettled, decision.end_cause = (
            False,
            make_failed_check("evidence", "not_done", party=context.author.principal),
        )
    transition_decision(context, decision, ["failed"] if decision.state == "executed" else [], [GRANTED], allowed=True)


def _reconcile_late_completion(context: RuleContext, decision: Decision, versions: dict[str, str | None]) -> None:
    """Handle a completion that arrives after the decision released its locks, which others may have acquired.

    If another decision wrote a resource since, the order of the writes is unknown. Its entry in `versions` is then
    replaced with a new version, so that every earlier read becomes stale.
    """
    zone, task = context.zone, decision.proposal.task
    conflicts = [check_conflict(zone, decision.id, task, {}, [])]
    for resource in sorted(set(decision.proposal.writes)):
        conflicts.append(check_conflict(zone, decision.id, None, {}, [resource]))
        current = zone.versions.get(resource)
        if current is None or current.event == decision.id:
            continue
        writer = zone.decisions.get(current.event)
        if writer is None and current.version == versions[resource]:
            del versions[resource]  # a Change event has already reported this write
            continue
        versions[resource] = format_id(context.event_id)
        if writer and writer.position > decision.position:
            conflicts.append(make_failed_check("conflict", "stale_read", value="completed"))
    # A settlement has no time of effect, so it counts no conflict. Nor does a competing decision that has not run.
    if decision.outcome == context.event_id and decision.state != "completed":
        effective = [check for check in conflicts if check.value in ("executed", "unsettled", "completed")]
        count_conflict_once(context, decision, effective, unprevented=True)
    if task is not None:
        locks.mark_task_completed(zone, task, LockOwner(decision.agent, decision.id))
