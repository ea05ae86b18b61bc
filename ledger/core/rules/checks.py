"""The gate's four checks, and the reasons to hold a decision for approval. None of them changes the zone's state."""

from collections.abc import Iterable, Mapping, Sequence

from ledger.core.coordinates import covers_zone, get_planet
from ledger.core.decision_states import has_ended
from ledger.core.format.events import Check, CheckName, Hold, Reference, Standing
from ledger.core.format.events.gatekeeper_events import COMPLETE, GRANTED, NO_CONFLICT, NO_MINIMUM
from ledger.core.format.ids import format_id
from ledger.core.globs import matches_glob
from ledger.core.ownership import find_home_zone
from ledger.core.policy import Profile, Rule, Stage
from ledger.core.state import OUTPUT_WINDOW, AgentStatistics, Decision, LockOwner, ZoneState

MIN_OUTPUTS_FOR_CONFLICT_RATE = 20

_UNRESTRICTED = Profile()


def make_failed_check(name: CheckName, reason: str, **fields: str) -> Check:
    return Check(name=name, passed=False, reason=reason, **fields)


def run_gate(zone: ZoneState, decision: Decision, stage: Stage) -> list[Check]:
    proposal = decision.proposal
    return [
        check_authority(zone, decision, stage),
        check_conflict(zone, decision.id, proposal.task, proposal.reads, proposal.writes),
        check_evidence(zone, decision, stage),
        check_quality(zone, decision, stage),
    ]


def is_allowed(zone: ZoneState, checks: Sequence[Check]) -> bool:
    return all(check.passed or (zone.policy.observe and check.name != "authority") for check in checks)


def check_authority(zone: ZoneState, decision: Decision, stage: Stage) -> Check:
    """Check the policy, profile, home zone and approvals. Admission has already checked the key's grant."""
    proposal = decision.proposal
    if decision.policy_hash != zone.active_policy.hash:
        return make_failed_check("authority", "policy_changed")
    profile = _get_profile(zone, decision)
    if profile is None or not any(matches_glob(pattern, proposal.action) for pattern in profile.actions):
        return make_failed_check(
            "authority", "not_authorized", subject=proposal.action, value=decision.profile or "default"
        )
    if failure := check_home_zone(zone, list_names(proposal.task, proposal.reads, proposal.writes)):
        return failure
    if stage == "execution" and len(list_active_approvers(zone, decision)) < decision.approvals_needed:
        return make_failed_check("authority", "approval_revoked")
    return GRANTED


def check_home_zone(zone: ZoneState, names: Iterable[str]) -> Check | None:
    """Return a failed check for the first of `names` that this zone does not own, or None."""
    territory = zone.territories.get(get_planet(zone.name))
    for name in names:
        if territory is None:
            return make_failed_check("authority", "wrong_zone", subject=name, value="moving")
        home = find_home_zone(territory.homes, name)
        if territory.moving_from and find_home_zone(territory.moving_from, name) != home:
            return make_failed_check("authority", "wrong_zone", subject=name, party=home, value="moving")
        if home != zone.name:
            return make_failed_check("authority", "wrong_zone", subject=name, party=home)
    return None


def check_conflict(
    zone: ZoneState, decision_id: bytes | None, task: str | None, reads: Mapping[str, str], writes: Iterable[str]
) -> Check:
    if task is not None and (lock := zone.tasks.get(task)) and lock.event != decision_id:
        return _make_lock_conflict(zone, "duplicate_task", task, lock)
    for resource in sorted(reads):
        current = zone.versions.get(resource)
        if current and current.version != reads[resource]:
            fields = {"party": current.agent, "decision": format_id(current.event), "value": current.version}
            return make_failed_check("conflict", "stale_read", subject=resource, **fields)
    for resource in sorted(writes):
        if (lock := zone.resource_locks.get(resource)) and lock.event != decision_id:
            return _make_lock_conflict(zone, "resource_held", resource, lock)
    for resource in sorted(reads):
        if failure := check_running_writer(zone, resource, decision_id):
            return failure
    return NO_CONFLICT


def check_running_writer(zone: ZoneState, resource: str, decision_id: bytes | None) -> Check | None:
    """Fail if another decision that writes `resource` is running, because its version is then undefined."""
    lock = zone.resource_locks.get(resource)
    if lock is None or lock.event == decision_id:
        return None
    failure = _make_lock_conflict(zone, "resource_held", resource, lock)
    return failure if failure.value == "executed" else None


def check_evidence(zone: ZoneState, decision: Decision, stage: Stage) -> Check:
    if failure := check_dependencies(zone, decision.proposal.dependencies, decision.position):
        return failure
    if zone.invalidated_at.get(decision.id) is not None:
        return make_failed_check("evidence", "invalidated")
    if has_rationale(decision.proposal.rationale):
        return COMPLETE
    window = (zone.agent_statistics.get(decision.agent) or AgentStatistics()).complete
    if not decision.scored:
        window = [*window, False][-OUTPUT_WINDOW:]
    passed = sum(window) / len(window) >= zone.policy.get_strength(stage)
    reason = "incomplete_but_tolerated" if passed else "incomplete_evidence"
    return Check(name="evidence", passed=passed, reason=reason, value=f"{sum(window)}/{len(window)}")


def check_dependencies(zone: ZoneState, dependencies: Iterable[Reference], position: int) -> Check | None:
    for dependency in dependencies:
        standing = get_dependency_standing(zone, dependency, position)
        if standing != "stands":
            fields = {"subject": format_id(dependency.id), "party": dependency.zone, "value": standing}
            if standing == "isolated":
                return make_failed_check("evidence", "zone_isolated", **fields)
            return make_failed_check("evidence", "missing_evidence", **fields)
    return None


def check_quality(zone: ZoneState, decision: Decision, stage: Stage) -> Check:
    minimum, confidence = zone.policy.get_stage_rule(stage).min_confidence, decision.proposal.confidence
    if minimum is None:
        return NO_MINIMUM
    passed = confidence is not None and confidence >= minimum
    return Check(
        name="quality", passed=passed, reason="meets_minimum" if passed else "low_quality", value=repr(minimum)
    )


def list_hold_reasons(zone: ZoneState, decision: Decision, rules: Sequence[Rule]) -> list[Hold]:
    policy, statistics = zone.policy, zone.agent_statistics.get(decision.agent) or AgentStatistics()
    output_count = len(statistics.conflicted)
    clean_count = output_count - sum(statistics.conflicted)
    has_enough_outputs = output_count >= MIN_OUTPUTS_FOR_CONFLICT_RATE
    review_cost = policy.review_cost
    reasons: dict[Hold, bool] = {
        "risk": decision.risk >= policy.approval_threshold,
        "autonomy": decision.risk > (_get_profile(zone, decision) or _UNRESTRICTED).autonomy,
        "policy": any(rule.approvals for rule in rules),
        "conflict_rate": has_enough_outputs and clean_count / output_count < policy.get_strength("approval"),
        "expected_loss": review_cost is not None and _compute_expected_loss(zone, statistics, rules) > review_cost,
    }
    return [reason for reason, applies in reasons.items() if applies]


def list_active_approvers(zone: ZoneState, decision: Decision) -> list[str]:
    grants = map(zone.get_active_grant, decision.approvals.values())
    return sorted(grant.principal for grant in grants if grant and covers_zone(grant.scope, zone.name))


def has_rationale(rationale: str) -> bool:
    """Return whether `rationale` is not blank. Whitespace is listed explicitly, because Unicode tables change."""
    return bool(rationale.strip(" \t\n\r\f\v\0\u00a0\u200b\u3000\ufeff"))


def list_names(task: str | None, reads: Iterable[str], writes: Iterable[str]) -> list[str]:
    return [*([] if task is None else [task]), *sorted(writes), *sorted(reads)]


def _get_profile(zone: ZoneState, decision: Decision) -> Profile | None:
    """Return the agent's profile. An undefined one is None and allows nothing, unless the policy has no profiles."""
    profiles = zone.policy.profiles
    if decision.profile is None:
        return profiles.get("default", _UNRESTRICTED)
    return profiles.get(decision.profile) if profiles else _UNRESTRICTED


def _make_lock_conflict(zone: ZoneState, reason: str, name: str, lock: LockOwner) -> Check:
    holder = zone.decisions.get(lock.event)
    if holder and holder.unsettled:
        state = "unsettled"
    else:  # an ended decision keeps its task lock only if the work was done
        state = "completed" if holder is None or has_ended(holder.state) else holder.state
    return make_failed_check(
        "conflict", reason, subject=name, party=lock.agent, decision=format_id(lock.event), value=state
    )


def get_dependency_standing(zone: ZoneState, dependency: Reference, position: int) -> Standing:
    """Return the standing of `dependency` for a dependent event at `position`."""
    if dependency.zone != zone.name:
        status = zone.facts.get(dependency.id + dependency.zone.encode())
        return status.standing if status else "missing"
    if zone.invalidated_at.get(dependency.id) is not None:
        return "invalidated"
    dependency_position = zone.storage.find_position(dependency.id)  # a zone is never isolated from itself
    return "missing" if dependency_position is None or dependency_position >= position else "stands"


def _compute_expected_loss(zone: ZoneState, statistics: AgentStatistics, rules: Sequence[Rule]) -> float:
    """Return (1 - (1 - α)^others) × impact. Uses repeated squaring, because `pow` differs between platforms."""
    no_conflict_probability, factor = 1.0, 1 - zone.policy.model.conflict_coefficient
    other_agent_count = zone.head.active_agent_count - bool(statistics.open_decisions)
    while other_agent_count:
        no_conflict_probability *= factor if other_agent_count & 1 else 1.0
        factor, other_agent_count = factor * factor, other_agent_count >> 1
    return (1 - no_conflict_probability) * max((rule.impact for rule in rules), default=0.0)
