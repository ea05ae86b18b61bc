"""Rejects policies that are valid for the gate, but unsafe or misleading."""

from ledger.core.policy import Policy, Rule
from ledger.errors import InvalidInput
from ledger.policy_file.names import find_unmatchable_names
from ledger.text import escape_unprintable


def check_policy(policy: Policy) -> None:
    """Check a policy that is about to be put in force. The fold does not, so stored policies still replay.

    Raises:
        InvalidInput: A rule is unsafe, or a name can never match. The message gives the field's path.
    """
    for rule in policy.rules:
        check_rule_safety(rule)
    for path, problem in find_unmatchable_names(policy):
        raise InvalidInput(f"the policy's {escape_unprintable('.'.join(map(str, path)))}: {problem}")


def check_rule_safety(rule: Rule) -> None:
    """A missing attribute matches any condition. That is safe only for settings that make the gate stricter."""
    if rule.when and rule.repeatable:
        raise InvalidInput(
            f"`repeatable: true` with `when` would also free the task of a failed {rule.action[:60]!r} that omits"
            " the attribute. Remove the `when`, and add a rule with `repeatable: false` for the other cases"
        )
