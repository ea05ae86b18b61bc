"""Every reason that the rules can produce has a message."""

import ast
from pathlib import Path
from typing import get_args

import pytest

from ledger.core import rules
from ledger.core.explain import HOLD_DESCRIPTIONS, explain_check, require_allowed
from ledger.core.format.events import Check, Hold
from ledger.core.rules.checks import make_failed_check
from ledger.errors import Refused
from tests.core.simulator import A, B, Simulator

CHECK_FACTORIES = (make_failed_check.__name__, "Check", "_make_lock_conflict")


def find_reasons_in_rules():
    for path in Path(rules.__file__).parent.glob("*.py"):
        for call in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") in CHECK_FACTORIES:
                for argument in [*call.args[1:2], *(each.value for each in call.keywords if each.arg == "reason")]:
                    yield from (node.value for node in ast.walk(argument) if isinstance(node, ast.Constant))


def test_every_reason_and_hold_has_message():
    reasons = set(find_reasons_in_rules())
    assert {"duplicate_task", "low_quality", "log_lost"} <= reasons
    assert [each for each in reasons if explain_check(Check(name="authority", passed=False, reason=each)) == each] == []
    assert set(HOLD_DESCRIPTIONS) == set(get_args(Hold))


def test_refusal_message_names_writer_and_preserves_braces():
    sim = Simulator()
    sim.run_decision(A, writes=["{party}"], versions={"{party}": "v2"})
    with pytest.raises(Refused) as refused:
        require_allowed(sim.propose(B, reads={"{party}": "v1"}))
    assert f"'{{party}}' has changed: {A} made it version 'v2'" in str(refused.value)
