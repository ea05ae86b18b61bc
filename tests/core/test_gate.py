"""The gate's four checks, and the reasons to hold a decision for approval."""

import pytest

from ledger.core.fold_result import ConflictDetected, OutputScored
from ledger.core.format import events as e
from ledger.core.policy import Condition, Policy, Profile, Rule, StageRule, Stages
from tests.core.simulator import OTHER_ZONE, ZONE, A, B, C, Simulator, get_reason


def list_conflicts(sim):
    return [(each.agent, each.kind, each.unprevented) for each in sim.list_signals(ConflictDetected)]


def test_valid_decision_passes_four_checks_at_every_stage():
    sim = Simulator()
    proposed = sim.propose(A, task="t", reads={"doc": "never seen"}, writes=["doc"])
    assert [check.name for check in proposed.checks] == ["authority", "conflict", "evidence", "quality"]
    verdicts = [proposed, sim.execute(proposed), sim.report_outcome(proposed)]
    assert [each.transitions for each in verdicts] == [["validated", "approved"], ["executed"], ["completed"]]
    assert [get_reason(each) for each in verdicts] == ["ok"] * 3
    assert not sim.zone.unfinished | sim.zone.resource_locks | sim.zone.deadlines
    assert sim.zone.head.active_agent_count == 0


def test_task_is_locked_while_open_and_after_completion():
    sim = Simulator()
    first = sim.propose(A, task="t")
    second = sim.propose(B, task="t")
    assert (get_reason(second), second.failed_check.party) == ("duplicate_task", A)
    sim.execute(first)
    sim.report_outcome(first)
    assert sim.propose(A, task="t").failed_check.value == "completed"
    assert list_conflicts(sim) == [(B, "duplicate_task", False), (A, "duplicate_task", False)]


def test_stale_read_reports_writer_and_version():
    sim = Simulator()
    sim.run_decision(A, reads={"doc": "v1"}, writes=["doc"], versions={"doc": "v2"})
    stale = sim.propose(B, reads={"doc": "v1"}).failed_check
    assert (stale.reason, stale.party, stale.value) == ("stale_read", A, "v2")
    assert get_reason(sim.propose(B, reads={"doc": "v2"})) == "ok"


def test_reads_are_checked_again_at_execution():
    sim = Simulator()
    pending = sim.propose(B, task="t", reads={"doc": "v1"})
    sim.run_decision(A, writes=["doc"])
    assert get_reason(sim.execute(pending)) == "stale_read"
    assert get_reason(sim.propose(B, task="t")) == "ok"


@pytest.mark.parametrize("versions", [{}, {"doc": "v1"}])
def test_write_always_changes_version(versions):
    sim = Simulator()
    sim.run_decision(A, writes=["doc"], versions={"doc": "v1"})
    sim.run_decision(A, writes=["doc"], versions=versions)
    assert get_reason(sim.propose(B, reads={"doc": "v1"})) == "stale_read"


def test_locked_resource_blocks_writers_and_blocks_readers_during_execution():
    sim = Simulator()
    holder = sim.propose(A, writes=["doc"])
    assert get_reason(sim.propose(B, writes=["doc"])) == "resource_held"
    assert get_reason(sim.propose(B, reads={"doc": "v1"})) == "ok"
    sim.execute(holder)
    assert get_reason(sim.propose(B, reads={"doc": "v1"})) == "resource_held"
    assert get_reason(sim.send_request(B, e.Change, resource="doc", version="v9", replaces=None)) == "resource_held"


def test_external_change_is_accepted_only_if_it_replaces_current_version():
    sim = Simulator()
    sim.run_decision(A, writes=["doc"], versions={"doc": "v2"})
    assert get_reason(sim.send_request(B, e.Change, resource="doc", version="v1", replaces="v0")) == "stale_read"
    assert get_reason(sim.send_request(B, e.Change, resource="doc", version="v1", replaces="v2")) == "ok"
    assert get_reason(sim.propose(B, reads={"doc": "v1"})) == "ok"


@pytest.mark.parametrize("names", [{"task": "theirs/1"}, {"reads": {"theirs/1": "v"}}, {"writes": ["x", "theirs/1"]}])
def test_name_of_another_zone_is_refused_even_in_observe_mode(names):
    sim = Simulator(observe=True)
    verdict = sim.propose(A, **names)
    assert (get_reason(verdict), verdict.failed_check.party, list_conflicts(sim)) == ("wrong_zone", OTHER_ZONE, [])


def test_name_has_no_owner_during_transfer_and_keeps_its_history():
    sim = Simulator()
    carried = [e.Carried(name="theirs/t", version=None, agent=B, event=sim.next_id())]
    sim.send_events("root", sim.make_territory(2, [], moving_from=sim.make_territory(1, ["theirs/*"]).homes))
    assert sim.propose(A, task="theirs/t").failed_check.value == "moving"
    sim.send_as_root(e.Handover, source=OTHER_ZONE, size=1, root=bytes(32), carried=carried)
    sim.send_events("root", sim.make_territory(3, []), sim.make_territory(1, ["theirs/*"]))
    assert get_reason(sim.propose(A, task="theirs/t")) == "duplicate_task"
    assert get_reason(sim.propose(A, task="theirs/u")) == "ok"


def test_profile_limits_actions_and_undefined_profile_allows_none():
    sim = Simulator(profiles={"default": Profile(actions=["read_*"])})
    sim.propose(A, "read_doc", task="t")
    assert get_reason(sim.propose(A, "delete", task="t")) == "not_authorized"
    sim.send_events("root", sim.make_grant(B, "agent", profile="mistyped"))
    assert (get_reason(sim.propose(B, "read_doc")), list_conflicts(sim)) == ("not_authorized", [])


def test_grant_is_void_after_policy_or_profile_change():
    sim = Simulator()
    first, second, third = sim.propose(A), sim.propose(B), sim.propose(C)
    sim.send_as_root(e.PolicyChange, policy=Policy())
    assert get_reason(sim.execute(first)) == "ok"
    sim.send_events("root", sim.make_grant(B, "agent", profile="junior"))
    assert get_reason(sim.execute(second)) == "policy_changed"
    sim.send_as_root(e.PolicyChange, policy=Policy(strength=0.9))
    assert get_reason(sim.execute(third)) == "policy_changed"


def test_blank_rationale_passes_only_while_completeness_rate_reaches_strength():
    sim = Simulator(strength=0.5)
    assert [get_reason(sim.propose(A, rationale=" \n")) for _ in range(11)] == ["ok"] * 10 + ["incomplete_evidence"]
    assert [get_reason(sim.propose(A)), get_reason(sim.propose(B, rationale=""))] == ["ok", "ok"]


def test_outputs_outside_window_do_not_count():
    sim = Simulator(strength=0.9)
    for _ in range(60):
        sim.propose(A)
    assert [sim.propose(A, rationale="").allowed for _ in range(6)] == [True] * 5 + [False]


def test_stage_overrides_strength_and_minimum_confidence():
    sim = Simulator(stages=Stages(validation=StageRule(min_confidence=0.8), execution=StageRule(strength=1.0)))
    assert [get_reason(sim.propose(A, confidence=each)) for each in (None, 0.79, 0.8)] == ["low_quality"] * 2 + ["ok"]
    assert get_reason(sim.execute(sim.propose(A, rationale="", confidence=1.0))) == "incomplete_evidence"


def test_dependency_must_precede_proposal():
    sim = Simulator()
    assert get_reason(sim.propose(A, dependencies=[sim.record_evidence(B)])) == "ok"
    decision_id = sim.next_id()
    assert (
        get_reason(sim.propose(A, id=decision_id, dependencies=[e.Reference(id=decision_id, zone=ZONE)]))
        == "missing_evidence"
    )


def test_observe_mode_records_failed_check_and_counts_conflict_once():
    sim = Simulator(observe=True)
    first = sim.start_decision(A, task="t")
    second = sim.propose(B, task="t", risk=1.0)
    assert (second.state, second.failed_check.reason, second.holds) == ("approved", "duplicate_task", ["risk"])
    sim.execute(second)
    sim.report_outcome(second)
    sim.report_outcome(first)
    assert list_conflicts(sim) == [(B, "duplicate_task", True)]


def test_risk_requires_approval_at_threshold_and_above_autonomy():
    assert [Simulator().propose(A, risk=risk).holds for risk in (0.69, 0.7)] == [[], ["risk"]]
    sim = Simulator(profiles={"default": Profile(autonomy=0.3)})
    assert [sim.propose(A, risk=risk).holds for risk in (0.3, 0.31)] == [[], ["autonomy"]]


@pytest.mark.parametrize(
    ("declared", "held"), [({"amount": 500}, 0), ({"amount": 501}, 1), ({}, 1), ({"amount": "1"}, 1)]
)
def test_rule_raises_risk_even_if_attribute_is_missing_or_mistyped(declared, held):
    sim = Simulator(
        rules=[Rule(action="pay*", when=[Condition(attribute="amount", operator=">", value=500)], risk=0.9)]
    )
    assert sim.propose(A, "payout", attributes=declared).holds == ["risk"] * held


def test_conflict_rate_requires_approval_after_twenty_outputs():
    sim = Simulator()
    sim.propose(B, writes=["doc"])
    for _ in range(19):
        sim.record_evidence(A, writes={"doc": None})
    assert [sim.propose(A).holds for _ in range(2)] == [[], ["conflict_rate"]]


def test_refusals_do_not_affect_agent_statistics():
    sim = Simulator(strength=0.9)
    for number in range(25):
        sim.propose(A, task=str(number))
        sim.propose(A, task=str(number))
    assert sim.propose(A).holds == []
    assert {each.defect for each in sim.list_signals(OutputScored)} == {None}


def test_expected_loss_increases_with_active_agent_count():
    sim = Simulator(review_cost=9.7, rules=[Rule(action="*", impact=100.0)])  # 0, 5, then 9.75
    assert [sim.propose(agent).holds for agent in (A, B, B, C)] == [[], [], [], ["expected_loss"]]
