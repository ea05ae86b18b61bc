"""Conflicts between agents, and the scope of an approval."""

import shutil

import pytest

import ledger
from tests.support.harness import A1, A2, ZONE
from tests.support.sdk import (
    OTHER_ZONE,
    assert_execution_refused,
    assert_refused,
    assert_verifies,
    execute_decision,
    run_concurrently,
)


def test_risky_refund_runs_once_after_approval(any_store_ledger):
    check = any_store_ledger.first_agent.record("Order 17 was paid twice", input={"order": 17}, output=[40, 40])
    refund = any_store_ledger.first_agent.propose(
        "refund",
        input={"order": 17, "amount": 40},
        rationale="Second payment is a duplicate",
        task="refund/17",
        reads={"order/17": "v3"},
        writes=["order/17"],
        risk=0.9,
        depends_on=[check],
    )
    assert refund.state == "approval_required"
    (waiting,) = any_store_ledger.client.approvals()
    assert waiting.input == {"order": 17, "amount": 40}

    assert any_store_ledger.reviewer.approve(waiting) == "approved"
    with refund.execute(timeout=5) as execution:
        assert execution.input == {"order": 17, "amount": 40}
        execution.versions["order/17"] = "v4"

    assert any_store_ledger.first_agent.decision(refund.id).state == "completed"
    assert any_store_ledger.second_agent.version("order/17") == "v4"
    assert_execution_refused(refund, "already_executed")
    assert_verifies(any_store_ledger)


def race_for_task(barrier, home, name):
    with ledger.connect(home) as client:
        agent = client.agent(name)
        barrier.wait()
        try:
            execute_decision(agent.propose("work", rationale="It is due", task="t1"))
        except ledger.Refused as refusal:
            return name, refusal
        return name, None


def test_one_of_sixteen_processes_runs_task_and_refusals_name_holder(any_store_ledger):
    results = run_concurrently(race_for_task, [(any_store_ledger.home, name) for name in (A1, A2) * 8])
    (winner,) = [name for name, refusal in results if refusal is None]
    refusals = [(each.reason, each.holder, winner in str(each)) for _, each in results if each]
    assert refusals == [("duplicate_task", winner, True)] * 15
    assert_verifies(any_store_ledger)


def test_stale_read_names_the_writer_and_the_new_version(any_store_ledger):
    execute_decision(
        any_store_ledger.first_agent.propose("edit", rationale="Typo", reads={"doc": "v1"}, writes=["doc"]), doc="v2"
    )
    with assert_refused("stale_read") as caught:
        any_store_ledger.second_agent.propose("edit", rationale="Typo", reads={"doc": "v1"}, writes=["doc"])
    assert A1 in str(caught.value)
    assert "v2" in str(caught.value)


def test_resource_is_held_until_its_decision_ends(any_store_ledger):
    holder = any_store_ledger.first_agent.propose("edit", rationale="Typo", writes=["doc"])
    with assert_refused("resource_held"):
        any_store_ledger.second_agent.propose("edit", rationale="Typo", writes=["doc"])
    holder.cancel()
    assert_execution_refused(holder, "cancelled")
    execute_decision(any_store_ledger.second_agent.propose("edit", rationale="Typo", writes=["doc"]))


@pytest.mark.parametrize("change", ["stale_read", "policy_changed"])
def test_change_before_or_after_approval_refuses_execution_and_allows_new_proposal(any_store_ledger, change):
    def propose_send(task, version):
        return any_store_ledger.first_agent.propose(
            "send", rationale="Ready", task=task, reads={"doc": version}, risk=0.9
        )

    waiting, approved = propose_send("waiting", "v1"), propose_send("approved", "v1")
    any_store_ledger.reviewer.approve(approved.id)
    if change == "stale_read":
        execute_decision(any_store_ledger.second_agent.propose("edit", rationale="Typo", writes=["doc"]), doc="v2")
    else:
        any_store_ledger.set_policy(approval_threshold=0.5)

    with assert_refused(change):
        any_store_ledger.reviewer.approve(waiting.id)
    for task, decision in {"waiting": waiting, "approved": approved}.items():
        assert_execution_refused(decision, change)
        new_decision = propose_send(task, "v2")
        any_store_ledger.reviewer.approve(new_decision.id)
        assert execute_decision(new_decision).state == "completed"


def race_to_execute(barrier, home, decision_id):
    with ledger.connect(home) as client:
        decision = client.agent(A1).decision(decision_id)
        barrier.wait()
        try:
            with decision.execute() as execution:
                return f"paid {execution.input}"
        except ledger.Refused as refusal:
            return refusal.reason


def test_approved_decision_runs_on_only_one_of_two_hosts(any_store_ledger, tmp_path):
    decision = any_store_ledger.first_agent.propose("pay", rationale="Due", input=40, risk=0.9)
    any_store_ledger.reviewer.approve(decision.id)
    other = any_store_ledger.home  # an embedded ledger has one host
    if any_store_ledger.bootstrap:
        other = shutil.copytree(
            any_store_ledger.home, tmp_path / "other", ignore=shutil.ignore_patterns("index", "seen")
        )
    results = run_concurrently(race_to_execute, [(any_store_ledger.home, decision.id), (other, decision.id)])
    assert sorted(results) == ["already_executed", "paid 40"]


def test_approval_does_not_cover_changed_input(any_store_ledger):
    input = {"amount": 40}
    decision = any_store_ledger.first_agent.propose("pay", rationale="Due", input=input, risk=0.9)
    any_store_ledger.reviewer.approve(decision.id)
    input["amount"] = 400
    assert_execution_refused(decision, "input_changed", input=input)
    with decision.execute() as execution:
        assert execution.input == {"amount": 40}


def test_only_approved_one_of_two_equal_calls_runs(any_store_ledger):
    one, other = (any_store_ledger.first_agent.propose("pay", rationale="Due", input=40, risk=0.9) for _ in range(2))
    any_store_ledger.reviewer.approve(other.id)
    assert_execution_refused(one, "awaiting_approval", timeout=0.05)
    assert execute_decision(other).state == "completed"
    any_store_ledger.reviewer.reject(one.id)
    assert "reviewer" in str(assert_execution_refused(one, "rejected"))


def test_reported_external_change_resolves_stale_read(any_store_ledger):
    def propose_edit(version):
        return any_store_ledger.second_agent.propose("edit", rationale="Typo", reads={"doc": version}, writes=["doc"])

    execute_decision(propose_edit("v1"), doc="v2")
    for observed_version, new_version in (("by hand", "v3"), ("v1", "v4")):
        with assert_refused("stale_read") as caught:
            propose_edit(observed_version)
        any_store_ledger.second_agent.report_change("doc", observed_version, replaces=caught.value.version)
        execute_decision(propose_edit(observed_version), doc=new_version)
    with assert_refused("stale_read"):
        any_store_ledger.first_agent.report_change("doc", "v9", replaces="v2")
    assert any_store_ledger.first_agent.version("doc") == "v4"


def test_different_calls_with_one_key_are_two_decisions_and_a_replay_is_one(any_store_ledger):
    def propose_refund(order, version="v1", agent=any_store_ledger.first_agent):
        return agent.propose("refund", rationale="Due", input={"order": order}, reads={"x": version}, key="call_1")

    one, other = propose_refund(1), propose_refund(2)
    assert one.id != other.id
    assert propose_refund(1).id == one.id
    assert propose_refund(1, agent=any_store_ledger.second_agent).id != one.id
    execute_decision(one), execute_decision(other)
    assert_execution_refused(propose_refund(1, "v2"), "already_executed")


def test_duplicates_are_detected_by_task_and_not_by_arguments(any_store_ledger):
    def run_action(action, task, payment="card"):
        return execute_decision(
            any_store_ledger.first_agent.propose(
                action, rationale="Asked", task=task, input={"flight": 7, "pay": payment}
            )
        )

    run_action("book", "book/1"), run_action("cancel", "cancel/1")
    assert run_action("book", "book/2").state == "completed"
    with assert_refused("duplicate_task"):
        run_action("book", "book/2", payment="voucher")


def test_policy_raises_risk_and_restricts_actions(any_store_ledger):
    any_store_ledger.set_policy(
        rules=[ledger.Rule(action="pay", risk=0.9)], profiles={"default": ledger.Profile(actions=["pay"])}
    )
    decision = any_store_ledger.first_agent.propose("pay", rationale="Due", risk=0)
    assert decision.state == "approval_required"
    with assert_refused("not_authorized"):
        any_store_ledger.first_agent.propose("delete", rationale="Old")
    assert_execution_refused(any_store_ledger.second_agent.decision(decision.id), "not_authorized")


def test_ownership_moves_between_zones_with_finished_tasks_and_versions(any_store_ledger):
    execute_decision(
        any_store_ledger.first_agent.propose("refund", rationale="Twice", task="refund/17", writes=["refund/x"]),
        **{"refund/x": "v2"},
    )
    any_store_ledger.admin.add_zone(OTHER_ZONE, owns="refund/*")
    new_zone_agent = any_store_ledger.add_agent(f"{OTHER_ZONE}.A1", zones=ZONE)
    note = any_store_ledger.first_agent.record("Seen in the first zone")

    with assert_refused("duplicate_task"):
        new_zone_agent.propose("refund", rationale="Paid twice", task="refund/17", depends_on=[note])
    with assert_refused("wrong_zone"):
        any_store_ledger.first_agent.propose("refund", rationale="Paid twice", task="refund/18")
    assert new_zone_agent.version("refund/x") == "v2"
    assert new_zone_agent.propose("ship", rationale="Ready", task="ship/1", depends_on=[note.id]).zone == ZONE
    assert_verifies(any_store_ledger)
