"""Explains which policy rules hold a proposal for approval. Readers derive this; the log does not store it."""

import json
from collections.abc import Mapping

from ledger.core.format.fields import Attribute
from ledger.core.globs import matches_glob
from ledger.core.policy import Condition, Policy, Rule

_TYPE_NAMES = {bool: "a boolean", float: "a number", str: "a string"}


def explain_hold(
    policy: Policy, action: str, attributes: Mapping[str, Attribute], risk: float, *, autonomy: float = 1.0
) -> list[str]:
    """Name each rule and threshold that holds a proposal, with the values that matched.

    Args:
        policy: The policy under which the proposal was made.
        action: The proposal's action.
        attributes: The proposal's attributes, in which every number is a float.
        risk: The risk that the proposal declares.
        autonomy: The highest risk that the agent's profile allows without approval.

    Returns:
        One line for each cause, such as `rule "refund" when amount > 500 (amount is 900) requires 1 approval`.
        Holds that depend on the zone's state (conflict rate and expected loss) have no line.
    """
    lines = []
    for rule in policy.rules:
        if not rule.matches_proposal(action, attributes):
            continue
        effects = []
        if rule.approvals:
            effects.append(f"requires {rule.approvals} approval{'' if rule.approvals == 1 else 's'}")
        if excess := _describe_excess_risk(policy, rule.risk, autonomy):
            effects.append(f"sets risk {_format_value(rule.risk)}, which {excess}")
        if effects:
            lines.append(f"{_describe_rule(rule, attributes)} {' and '.join(effects)}")
    if excess := _describe_excess_risk(policy, risk, autonomy):
        source = _describe_tool_rules(policy, action, risk)
        lines.append(f"its risk {excess} (risk is {_format_value(risk)}{source})")
    return lines


def _describe_tool_rules(policy: Policy, action: str, risk: float) -> str:
    """Name the tool rules that assign this risk. The arguments that they matched are in the input, not in the log."""
    descriptions = []
    for rule in policy.tools:
        if rule.risk == risk and matches_glob(rule.name, action):
            conditions = " and ".join(f"{key} matches {_format_value(glob)}" for key, glob in rule.when.items())
            descriptions.append(f"tool {_format_value(rule.name)}" + (f" when {conditions}" if conditions else ""))
    return f", which policy gives to {' and to '.join(descriptions)}" if descriptions else ""


def _describe_excess_risk(policy: Policy, risk: float, autonomy: float) -> str | None:
    if risk >= policy.approval_threshold:
        return f"reaches the zone's threshold of {_format_value(policy.approval_threshold)}"
    if risk > autonomy:
        return f"exceeds the agent's autonomy of {_format_value(autonomy)}"
    return None


def _describe_rule(rule: Rule, attributes: Mapping[str, Attribute]) -> str:
    conditions = " and ".join(_describe_condition(condition, attributes) for condition in rule.when)
    return f"rule {_format_value(rule.action)}" + (f" when {conditions}" if conditions else "")


def _describe_condition(condition: Condition, attributes: Mapping[str, Attribute]) -> str:
    actual = attributes.get(condition.attribute)
    if actual is None:
        match = "is missing, which counts as a match"
    elif type(actual) is not type(condition.value):
        match = f"is {_format_value(actual)}, not {_TYPE_NAMES[type(condition.value)]}, which counts as a match"
    else:
        match = f"is {_format_value(actual)}"
    comparison = f"{condition.attribute} {condition.operator} {_format_value(condition.value)}"
    return f"{comparison} ({condition.attribute} {match})"


def _format_value(value: Attribute) -> str:
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")
