"""The rules for a decision before its outcome: proposal, approval, execution, renewal and cancellation."""

from hashlib import sha256

from ledger.core.decision_states import DecisionState, has_ended, has_run
from ledger.core.format.events import Approval, Cancellation, Check, DecisionRequest, Execution, Proposal, Renewal
from ledger.core.format.events.gatekeeper_events import GRANTED
from ledger.core.format.ids import format_id
from ledger.core.rule_context import RuleContext
from ledger.core.rules import breaker, locks
from ledger.core.rules.agent_statistics import score_output
from ledger.core.rules.checks import (
    has_rationale,
    is_allowed,
    list_active_approvers,
    list_hold_reasons,
    make_failed_check,
    run_gate,
)
from ledger.core.rules.evidence import record_dependencies
from ledger.core.rules.transitions import abort_decision, count_conflict_once, reject_decision, transition_decision
from ledger.core.state import Decision

EXPIRED = make_failed_check("authority", "expired")
_SAME_CALL = Check(name="conflict", passed=True, reason="same_call")


def apply_proposal(context: RuleContext, proposal: Proposal) -> None:
    zone, author, policy_hash = context.zone, context.author, context.zone.active_policy.hash
    if not context.has_new_id():
        return context.refuse_request(make_failed_check("authority", "duplicate_id"))
    binding = sha256(b"evidence-ledger binding v1\n" + context.leaf + policy_hash).digest()
    decision = Decision(proposal, author.principal, author.profile, context.position, policy_hash, binding)

    retry_key = locks.get_retry_key(decision)
    if retry_key and (previous_id := zone.retries.get(retry_key)):
        context.derive_verdict([_SAME_CALL], allowed=True, decision=zone.decisions.get(previous_id))
        return None
    call_task = locks.get_call_task_key(proposal)
    if call_task and (owner := zone.tasks.get(call_task)) and owner.agent == decision.agent:
        fields = {"party": owner.agent, "decision": format_id(owner.event), "value": "in another zone"}
        return context.refuse_request(make_failed_check("authority", "already_executed", **fields))
    if failure := _register_rework(context, decision):
        return reject_decision(context, decision, [failure])

    rules = [rule for rule in zone.policy.rules if rule.matches_proposal(proposal.action, proposal.attributes)]
    decision.risk = max([proposal.risk, *(rule.risk for rule in rules)])
    decision.repeatable = {rule.repeatable for rule in rules} - {None} == {True}
    checks = run_gate(zone, decision, "validation")
    if checks[0].passed:
        breaker.count_attempt(context, decision.agent, decision.id)
    if not is_allowed(zone, checks):
        return reject_decision(context, decision, checks)

    decision.holds = list_hold_reasons(zone, decision, rules)
    locks.acquire_locks(zone, decision)
    record_dependencies(context, proposal.dependencies)
    if retry_key:
        zone.retries.put(retry_key, decision.id)
    if not decision.scored:
        score_output(context, decision.agent, decision.id, complete=has_rationale(proposal.rationale), gated=True)
        decision.scored = True

    state: DecisionState = "approved"
    if decision.holds and not zone.policy.observe:
        state, decision.approvals_needed = "approval_required", max([1, *(rule.approvals for rule in rules)])
    _grant_pending_lease(context, decision)
    return transition_decision(context, decision, ["validated", state], checks, allowed=True)


def apply_approval(context: RuleContext, approval: Approval) -> None:
    zone, approver = context.zone, context.author
    if not (decision := find_decision_or_refuse(context, approval)):
        return None
    if failure := _check_approval(context, decision, approval):
        return context.refuse_request(failure, decision)
    if approval.answer == "reject":
        decision.rejection = approval.id
        return abort_decision(
            context, decision, "rejected", make_failed_check("authority", "rejected", party=approver.principal)
        )

    checks = run_gate(zone, decision, "approval")
    if not is_allowed(zone, checks):
        return reject_decision(context, decision, checks)
    decision.approvals[approver.principal] = approver.key
    if len(list_active_approvers(zone, decision)) < decision.approvals_needed:
        return transition_decision(context, decision, [], checks, allowed=True)
    _grant_pending_lease(context, decision)
    return transition_decision(context, decision, ["approved"], checks, allowed=True)


def apply_execution(context: RuleContext, execution: Execution) -> None:
    zone = context.zone
    if not (decision := find_decision_or_refuse(context, execution)):
        return None
    if not has_run(decision.state) and _is_past_deadline(context, decision):
        return abort_decision(context, decision, "expired", EXPIRED, [EXPIRED])
    if execution.input_hash != decision.proposal.input_hash:
        return context.refuse_request(make_failed_check("authority", "input_changed"), decision)
    if decision.state != "approved":
        return context.refuse_request(make_wrong_state_check(context, decision), decision)
    if context.author.profile != decision.profile:
        return reject_decision(context, decision, [make_failed_check("authority", "policy_changed")])

    checks = run_gate(zone, decision, "execution")
    if not is_allowed(zone, checks):
        return reject_decision(context, decision, checks)
    count_conflict_once(context, decision, checks, unprevented=True)  # a check can have failed only in observe mode
    decision.execution = execution.id
    locks.acquire_locks(zone, decision)
    locks.grant_lease(zone, decision, zone.policy.lease_seconds)
    return transition_decision(context, decision, ["executed"], checks, allowed=True)


def apply_renewal(context: RuleContext, renewal: Renewal) -> None:
    if not (decision := find_decision_or_refuse(context, renewal)):
        return None
    if has_ended(decision.state) or decision.unsettled:
        return context.refuse_request(decision.end_cause or make_wrong_state_check(context, decision), decision)
    if decision.state == "executed":
        locks.grant_lease(context.zone, decision, context.zone.policy.lease_seconds)
    elif decision.approvals_needed:
        # An agent cannot extend an approval.
        return context.refuse_request(make_failed_check("authority", "not_renewable"), decision)
    else:
        _grant_pending_lease(context, decision)
    return transition_decision(context, decision, [], [GRANTED], allowed=True)


def apply_cancellation(context: RuleContext, cancellation: Cancellation) -> None:
    if not (decision := find_decision_or_refuse(context, cancellation)):
        return None
    if has_ended(decision.state) or has_run(decision.state):
        return context.refuse_request(make_wrong_state_check(context, decision), decision)
    return abort_decision(
        context, decision, "cancelled", make_failed_check("authority", "cancelled", party=decision.agent)
    )


def find_decision_or_refuse(context: RuleContext, request: DecisionRequest) -> Decision | None:
    """Return the decision that `request` names. If it is missing or another agent's, refuse and return None."""
    decision = context.zone.decisions.get(request.decision)
    if decision is None:
        context.refuse_request(make_failed_check("authority", "unknown_decision", decision=format_id(request.decision)))
    elif context.author.role == "agent" and context.author.principal != decision.agent:
        context.refuse_request(make_failed_check("authority", "not_authorized", party=decision.agent), decision)
    else:
        return decision
    return None


def make_wrong_state_check(context: RuleContext, decision: Decision) -> Check:
    """Return the failed check for a request that the decision's state does not allow."""
    if has_run(decision.state):
        return make_failed_check("authority", "already_executed", party=decision.agent, value=decision.state)
    if decision.state == "approval_required":
        progress = f"{len(list_active_approvers(context.zone, decision))}/{decision.approvals_needed}"
        return make_failed_check("authority", "awaiting_approval", value=progress)
    return decision.end_cause or make_failed_check("authority", "already_approved")


def _check_approval(context: RuleContext, decision: Decision, approval: Approval) -> Check | None:
    is_retraction = approval.answer == "reject" and decision.state == "approved"
    if decision.state != "approval_required" and not is_retraction:
        return make_wrong_state_check(context, decision)
    if context.author.principal == decision.agent:
        return make_failed_check("authority", "own_work")
    if approval.binding != decision.binding:
        return make_failed_check("authority", "wrong_binding")
    return EXPIRED if approval.answer == "approve" and _is_past_deadline(context, decision) else None


def _is_past_deadline(context: RuleContext, decision: Decision) -> bool:
    """Compare with the request's own timestamp, because the zone's time stops while no gatekeeper runs."""
    return decision.deadline is not None and context.claimed_time >= decision.deadline


def _grant_pending_lease(context: RuleContext, decision: Decision) -> None:
    """Grant the lease of a decision that is waiting for approval or for execution."""
    policy = context.zone.policy
    seconds = policy.approval_seconds if decision.approvals_needed else policy.grant_seconds
    locks.grant_lease(context.zone, decision, seconds)


def _register_rework(context: RuleContext, decision: Decision) -> Check | None:
    """Link a rework to its first attempt and count it. Return a failed check if it is not allowed."""
    if (previous_id := decision.proposal.reworks) is None:
        return None
    previous = context.zone.decisions.get(previous_id)
    if previous is None or previous.agent != decision.agent:
        return make_failed_check("authority", "unknown_decision", decision=format_id(previous_id))
    first_attempt = context.zone.decisions.get(previous.first_attempt or previous.id) or previous
    first_attempt.rework_count += 1
    context.zone.decisions.put(first_attempt.id, first_attempt)
    decision.first_attempt, decision.attempt = first_attempt.id, first_attempt.rework_count + 1
    decision.scored = previous.scored and _can_reuse_score(context, decision.proposal, previous)
    if decision.attempt > context.zone.policy.max_attempts:
        return make_failed_check("authority", "too_many_attempts", value=str(context.zone.policy.max_attempts))
    return None


def _can_reuse_score(context: RuleContext, proposal: Proposal, previous: Decision) -> bool:
    """Return whether `proposal` inherits the score of `previous`. New work must be scored even if it claims rework."""
    previous_proposal = previous.proposal
    is_valid_completion = previous.state == "completed" and context.zone.invalidated_at.get(previous.id) is None
    is_same_work = (proposal.action, proposal.task) == (previous_proposal.action, previous_proposal.task)
    keeps_rationale = has_rationale(proposal.rationale) or not has_rationale(previous_proposal.rationale)
    return has_ended(previous.state) and not is_valid_completion and is_same_work and keeps_rationale
