"""Rebuilds recorded proposals as their clients would make them under other policies.

A client derives attributes, and a tool call's risk and task, from the input and the policy. The log holds only what the
policy of the time asked for, so anything else comes from the stored input, or is reported as undetermined.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ledger.calls.call import ToolCall
from ledger.calls.planning import CallPlan, plan_tool_call
from ledger.core import coordinates
from ledger.core.entries import Entry
from ledger.core.format.events import Home, Proposal
from ledger.core.globs import matches_glob
from ledger.core.ownership import find_home_zone
from ledger.core.policy import Policy, ToolRule
from ledger.errors import InvalidInput
from ledger.planning.history import History, get_name_usage
from ledger.queries.holds import find_decision_policy
from ledger.storage import payloads
from ledger.storage.replica import Replica

# The coding-agent hook also matches other forms of these arguments, which depend on the checkout.
_REWRITTEN_ARGUMENTS = {"command", "file_path"}


@dataclass
class Projection:
    entries: list[Entry] = field(default_factory=list)
    undetermined: set[bytes] = field(default_factory=set)  # ids of the proposals that could not be rebuilt
    assumed: set[bytes] = field(default_factory=set)  # ids of those with attributes taken from the input


def project_history(
    replica: Replica, history: History, homes: list[Home], policies: Mapping[str, Policy]
) -> Projection:
    """Return the entries of `history` as they would be under the map `homes` and each zone's policy in `policies`."""
    projection = Projection()
    for entry in history.entries:
        if isinstance(proposal := entry.event, Proposal) and entry.zone in policies:
            home = find_home_zone(homes, usage.names[0]) if (usage := get_name_usage(entry)) else entry.zone
            agent_zone = coordinates.get_zone_name(entry.agent)
            changes_agent_zone = agent_zone != home and _has_other_tool_rules(
                history.policies.get(agent_zone, Policy()), policies.get(agent_zone, Policy()), proposal.action
            )
            if changes_agent_zone and _is_tool_call(proposal):
                projected = None
            else:
                projected = _project_proposal(replica, entry, proposal, policies[home])
            if projected is None:
                projection.undetermined.add(proposal.id)
            elif projected != proposal:
                entry = entry._replace(event=projected)
                projection.assumed.update([] if _is_tool_call(proposal) else [proposal.id])
        projection.entries.append(entry)
    return projection


def find_affected_read_tools(before: Policy, after: Policy) -> list[str]:
    """Return the read tools whose rules differ. Their calls were evidence, so there is no proposal to judge again."""

    def select_rules(policy: Policy, name: str) -> list[object]:
        named = [*((rule.name, rule) for rule in policy.tools), *((rule.action, rule) for rule in policy.rules)]
        return [rule for pattern, rule in named if matches_glob(pattern, name) or matches_glob(name, pattern)]

    names = (rule.name for rule in before.tools if rule.effect == "read")
    return [name for name in names if select_rules(before, name) != select_rules(after, name)]


def _project_proposal(replica: Replica, entry: Entry, proposal: Proposal, policy: Policy) -> Proposal | None:
    """Return None if the stored input does not determine the result."""
    with replica.index.open_transaction():
        zone = replica.index.get_zone(
            entry.zone
        )  # already synced by `read_history`; a view would query the store again
        if zone.size <= entry.position:  # the index was deleted meanwhile
            zone = replica.sync_zone(entry.zone)
        if (decision := zone.decisions.get(proposal.id)) is None:
            return proposal
        recorded_policy = find_decision_policy(replica, zone, decision)
        new_attributes = _list_tested_attributes(policy, proposal) - _list_tested_attributes(recorded_policy, proposal)
        needs_new_plan = _is_tool_call(proposal) and _has_other_tool_rules(recorded_policy, policy, proposal.action)
        if not new_attributes and not needs_new_plan:
            return proposal
        salted = replica.read_salted_value(zone, replica.get_event_at(zone, entry.position), "input")
    try:
        arguments = salted and payloads.parse_salted_value(salted)
        if not isinstance(arguments, dict):
            return None
        derived = _plan_call(policy.model_copy(update={"tools": []}), proposal, arguments).attributes
        if not _is_tool_call(proposal) and not new_attributes <= derived.keys():
            return None
        attributes = proposal.attributes | {name: derived[name] for name in new_attributes if name in derived}
        proposal = proposal.model_copy(update={"attributes": attributes})
        return _apply_tool_rules(proposal, arguments, recorded_policy, policy) if needs_new_plan else proposal
    except InvalidInput:
        return None


def _apply_tool_rules(
    proposal: Proposal, arguments: dict[str, Any], recorded_policy: Policy, policy: Policy
) -> Proposal | None:
    """Return None if the call would need other resources, since the log lacks the versions that it would have read."""
    recorded_plan, plan = (_plan_call(each, proposal, arguments) for each in (recorded_policy, policy))
    is_reproduced = (recorded_plan.risk, recorded_plan.task) == (proposal.risk, proposal.task)
    has_same_resources = (plan.reads, plan.writes) == (recorded_plan.reads, recorded_plan.writes)
    if is_reproduced and has_same_resources and plan.is_decision and _REWRITTEN_ARGUMENTS.isdisjoint(arguments):
        return proposal.model_copy(update={"risk": plan.risk, "task": plan.task})
    return None


def _plan_call(policy: Policy, proposal: Proposal, arguments: dict[str, Any]) -> CallPlan:
    # Stored inputs contain no secret, so no key is needed.
    return plan_tool_call(policy, ToolCall(proposal.action, arguments), None, secret=b"")


def _list_tested_attributes(policy: Policy, proposal: Proposal) -> set[str]:
    """The attributes that `policy` tests for this action, and that `proposal` lacks."""
    rules = (rule for rule in policy.rules if matches_glob(rule.action, proposal.action))
    return {condition.attribute for rule in rules for condition in rule.when} - proposal.attributes.keys()


def _has_other_tool_rules(before: Policy, after: Policy, action: str) -> bool:
    def select_rules(policy: Policy) -> tuple[list[ToolRule], float | None]:
        rules = [rule for rule in policy.tools if matches_glob(rule.name, action)]
        return rules, policy.unlisted_tool_risk if all(rule.when for rule in rules) else None

    return select_rules(before) != select_rules(after)


def _is_tool_call(proposal: Proposal) -> bool:
    """Tool rules apply only to the adapters' calls, which the log marks by this rationale alone."""
    return proposal.rationale == f"The agent called tool {proposal.action}"
