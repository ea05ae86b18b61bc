import random
from itertools import product

import pytest

from ledger.admin.strictness import find_weaker_settings
from ledger.admin.transfers import find_transfers
from ledger.core.format.events import Home
from ledger.core.ownership import find_home_zone
from ledger.core.policy import Policy
from tests.admin.recovery.support import make_refund_rule


@pytest.mark.parametrize(
    ("stricter", "weaker", "setting"),
    [
        ({}, {"observe": True}, "observe"),
        ({"stages": {"execution": {"strength": 0.9}}}, {}, "strength"),
        ({"stages": {"approval": {"min_confidence": 0.0}}}, {}, "stages"),
        ({}, {"approval_threshold": 0.8}, "approval_threshold"),
        ({}, {"grant_seconds": 600.0}, "grant_time"),
        ({"approval_seconds": 60.0}, {}, "approval_time"),
        ({"max_attempts": 1}, {}, "max_attempts"),
        ({"review_cost": 0.0}, {}, "review_cost"),
        ({"payload_days": 30.0}, {}, "keep_payloads"),
        ({"profiles": {"support": {"actions": ["refund*"]}}}, {"profiles": {"support": {}}}, "profiles"),
        ({"profiles": {"default": {"autonomy": 0.2}}}, {"profiles": {"default": {}}}, "profiles"),
        ({"profiles": {"support": {}}}, {}, "profiles"),
        ({"rules": [make_refund_rule(100)]}, {"rules": [make_refund_rule(500)]}, "rules"),
        ({"rules": [make_refund_rule(500, approvals=2)]}, {"rules": [make_refund_rule(500)]}, "rules"),
        ({"rules": [{"action": "*", "approvals": 1}]}, {"rules": [make_refund_rule(500)]}, "rules"),
        ({}, {"rules": [{"action": "refund", "repeatable": True}]}, "rules"),
        ({"tools": [{"name": "pay", "risk": 0.9}]}, {}, "tools"),
        ({"unlisted_tool_risk": 0.9}, {}, "unlisted_tool_risk"),
        ({}, {"breaker": {"enabled": False}}, "breaker"),
    ],
)
def test_weaker_setting_is_reported_in_one_direction_only(stricter, weaker, setting):
    assert find_weaker_settings(Policy(**stricter), Policy(**weaker)) == [setting]
    assert find_weaker_settings(Policy(**weaker), Policy(**stricter)) == []


def test_added_tool_rule_that_skips_the_gate_is_weaker():
    assert find_weaker_settings(Policy(), Policy(tools=[{"name": "pay", "effect": "read"}])) == ["tools"]


@pytest.mark.parametrize("prefixes_only", [True, False])
def test_transfers_match_those_of_enumerated_names(prefixes_only):
    generator = random.Random(7)
    names = ["".join(letters) for length in range(1, 6) for letters in product("abc", repeat=length)]

    def make_pattern():
        if prefixes_only:
            return "".join(generator.choices("ab", k=generator.randint(1, 2))) + generator.choice(["", "*"])
        return "".join(generator.choices("ab*", k=generator.randint(1, 3)))

    def make_home(index):
        return Home(zone=f"G1.U1.P1.Z{index + 1}", owns=[make_pattern() for _ in range(generator.randint(0, 2))])

    for _ in range(150):
        old_map = [make_home(index) for index in range(3)]
        new_map = [generator.choice([home, make_home(index)]) for index, home in enumerate(old_map)] + [make_home(3)]
        owners = {(find_home_zone(old_map, name), find_home_zone(new_map, name)) for name in names}
        expected = {(source, target) for source, target in owners if source != target}
        actual = set(find_transfers(old_map, new_map))
        assert actual == expected if prefixes_only else actual >= expected, (old_map, new_map)
