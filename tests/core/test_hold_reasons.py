import pytest

from ledger.core.hold_reasons import explain_hold
from ledger.core.policy import Condition, Policy, Rule, ToolRule

LARGE_AMOUNT = Condition(attribute="amount", operator=">", value=500.0)
IN_PRODUCTION = Condition(attribute="env", operator="==", value="production")
POLICY = Policy(
    rules=[
        Rule(action="refund", when=[LARGE_AMOUNT], approvals=1),
        Rule(action="drop*", when=[IN_PRODUCTION], approvals=2, risk=0.9),
        Rule(action="deploy", risk=0.4),
    ]
)


@pytest.mark.parametrize(
    ("attributes", "expected_match"),
    [
        ({"amount": 900.0}, "amount is 900"),
        ({"amount": 500.01}, "amount is 500.01"),
        ({}, "amount is missing, which counts as a match"),
        ({"amount": "5.10"}, 'amount is "5.10", not a number, which counts as a match'),
        ({"amount": False}, "amount is false, not a number, which counts as a match"),
    ],
)
def test_explanation_names_rule_and_matching_value(attributes, expected_match):
    expected = f'rule "refund" when amount > 500 ({expected_match}) requires 1 approval'
    assert explain_hold(POLICY, "refund", attributes, 0.0) == [expected]


def test_explanation_omits_rules_that_require_no_approval():
    assert explain_hold(POLICY, "refund", {"amount": 500.0}, 0.0) == []
    assert explain_hold(POLICY, "deploy", {}, 0.0) == []


def test_explanation_names_source_of_risk():
    assert explain_hold(POLICY, "drop_table", {"env": "production"}, 0.7) == [
        'rule "drop*" when env == "production" (env is "production") requires 2 approvals'
        " and sets risk 0.9, which reaches the zone's threshold of 0.7",
        "its risk reaches the zone's threshold of 0.7 (risk is 0.7)",
    ]
    assert explain_hold(POLICY, "deploy", {}, 0.0, autonomy=0.3) == [
        'rule "deploy" sets risk 0.4, which exceeds the agent\'s autonomy of 0.3'
    ]


def test_explanation_names_tool_rule_that_assigns_risk():
    policy = Policy(tools=[ToolRule(name="run_sql"), ToolRule(name="run_*", when={"query": "DROP *"}, risk=0.9)])
    [line] = explain_hold(policy, "run_sql", {}, 0.9)
    assert line.endswith('(risk is 0.9, which policy gives to tool "run_*" when query matches "DROP *")')
