"""Explains why a recorded decision was held, using the policy that was in force when it was proposed."""

from ledger.core.explain import HOLD_DESCRIPTIONS
from ledger.core.format.events import PolicyChange
from ledger.core.format.fields import MAX_TIME
from ledger.core.hold_reasons import explain_hold
from ledger.core.policy import Policy, Profile
from ledger.core.state import Decision
from ledger.storage.index import IndexedZone
from ledger.storage.replica import Replica
from ledger.storage.search import SearchCriteria, search_batches

_POLICY_CHANGES = SearchCriteria(kinds=[PolicyChange], principals=None, terms=(), since=-MAX_TIME, until=MAX_TIME)


def explain_decision_holds(replica: Replica, zone: IndexedZone, decision: Decision) -> list[str]:
    """Return one line for each rule, threshold or measure of the zone that held `decision`."""
    if not decision.holds:
        return []
    policy, proposal = find_decision_policy(replica, zone, decision), decision.proposal
    autonomy = policy.profiles.get(decision.profile or "default", Profile()).autonomy
    lines = explain_hold(policy, proposal.action, proposal.attributes, proposal.risk, autonomy=autonomy)
    return lines + [HOLD_DESCRIPTIONS[hold] for hold in decision.holds if hold in ("conflict_rate", "expected_loss")]


def find_decision_policy(replica: Replica, zone: IndexedZone, decision: Decision) -> Policy:
    """Return the policy under which `decision` was proposed. `replica` must use the home's shared index."""
    if decision.policy_hash == zone.active_policy.hash:
        return zone.policy
    unsearched = range(decision.position)
    while unsearched:
        matches, unsearched = search_batches(zone.storage, _POLICY_CHANGES, unsearched, backwards=True, limit=1)
        for match in matches:
            for position in reversed(match.candidate_positions):
                if isinstance(event := replica.get_event_at(zone, position).event, PolicyChange):
                    return event.policy
    return Policy()
