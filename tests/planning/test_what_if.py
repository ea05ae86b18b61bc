from collections import Counter

import ledger
from ledger.adapters.gate import ToolCall, ToolGate
from ledger.core.policy import ToolRule
from ledger.planning.whatif import CAVEAT, what_if
from tests.planning.workloads import Z2, run_cli_json, run_edit
from tests.support.harness import ZONE, run_cli


def count_changes(result):
    return Counter((each.before, each.after) for each in result.changes)


def run_mixed_workload(harness):
    """Run requests that get each kind of verdict, and return the decision with a risk of 0.5."""
    first, second = harness.first_agent, harness.second_agent
    evidence = first.record("Seen")
    run_edit(first, "order/1", task="refund/1", depends_on=[evidence])
    version = first.version("order/1")
    risky = first.propose("edit", rationale="Asked to", writes=["order/1"], reads={"order/1": version}, risk=0.5)
    assert run_edit(second, "order/1") == "resource_held"
    with risky.execute():
        pass
    assert run_edit(second, "order/1", reads={"order/1": first.version("order/1")}) == "done"
    pending_decision = first.propose("edit", rationale="Asked to", writes=["order/2"], risk=0.9)
    harness.reviewer.approve(pending_decision.id)
    with pending_decision.execute():
        pass
    second.record("Did it", writes={"order/3": "v2"})
    assert run_edit(first, "order/3", reads={"order/3": "v1"}) == "stale_read"
    assert run_edit(second, task="refund/1") == "duplicate_task"
    return risky


def test_same_policy_reproduces_verdicts_and_new_policy_lists_changes(any_store_ledger):
    risky = run_mixed_workload(any_store_ledger)
    same = what_if(any_store_ledger.client, ZONE, policy=ledger.Policy())
    assert (same.requests, same.changes, same.unreproduced, same.whole_log) == (16, [], 0, True)

    stricter = what_if(any_store_ledger.client, ZONE, policy=ledger.Policy(approval_threshold=0.4))
    assert [(each.decision, each.after) for each in stricter.changes if each.before == "approved"] == [
        (risky.id, "approval_required")
    ]
    observing = count_changes(what_if(any_store_ledger.client, ZONE, policy=ledger.Policy(observe=True)))
    assert observing["refused: stale_read", "approved despite stale_read"] == 1
    assert observing["approval_required", "approved"] == 1


def test_short_window_restores_state_from_recorded_verdicts(embedded):
    run_mixed_workload(embedded)
    result = what_if(embedded.client, ZONE, policy=ledger.Policy(observe=True), window=2)
    assert (result.whole_log, result.unreproduced) == (False, 0)
    assert count_changes(result) == {("refused: duplicate_task", "approved despite duplicate_task"): 1}


def test_replay_predicts_verdicts_after_policy_change(embedded):
    for number in range(12):
        run_edit(embedded.first_agent, f"a/{number}", rationale=" ")
    (result,) = run_cli_json(embedded, "zone", "set", ZONE, "--strength", 0.7, "--what-if")
    predicted = [each["after"] for each in result["changes"]]
    assert (result["basis"], result["caveat"], embedded.admin.get_policy(ZONE).strength) == ("simulated", CAVEAT, 0.5)
    assert result["forecasts"][0]["after"]["completion"] > result["forecasts"][0]["before"]["completion"]

    embedded.set_policy(strength=0.7)
    results = [run_edit(embedded.second_agent, f"b/{number}", rationale=" ") for number in range(12)]
    assert results.count("done") == 4
    assert predicted == ["refused: incomplete_evidence"] * (10 - 4)  # the last two were refused at 0.5 as well


def test_moving_names_outside_agent_grant_reports_wrong_zone(embedded):
    embedded.admin.add_zone(Z2)
    run_edit(embedded.first_agent, "order/1")
    run_edit(embedded.first_agent, "stock/1")
    embedded.first_agent.propose("edit", rationale="Asked to", risk=0.9)
    size = len(list(embedded.client.timeline(kinds=["territory", "proposal"])))
    output = run_cli(embedded.home, "zone", "set", Z2, "--owns", "order/*", "--what-if").output
    for part in ("1 verdicts would change", "refused: wrong_zone", CAVEAT, "can void them"):
        assert part in output
    assert len(list(embedded.client.timeline(kinds=["territory", "proposal"]))) == size


LARGE_REFUNDS = ledger.Policy(
    rules=[
        ledger.Rule(
            action="refund", when=[ledger.Condition(attribute="amount", operator=">", value=500.0)], approvals=1
        )
    ]
)


def call_tools(harness, name, *argument_sets):
    """Call the tool once per argument set, and return the decision ids."""
    gate = ToolGate(harness.first_agent, wait=0)
    for arguments in argument_sets:
        with gate.permit(ToolCall(name, arguments)):
            pass
    return [entry.row()["id"] for entry in harness.client.timeline(kinds=["proposal"])][-len(argument_sets) :]


def list_changes(result):
    return [(each.decision, each.after) for each in result.changes]


def test_new_condition_is_evaluated_against_stored_input(any_store_ledger):
    _, large_id, missing_id = call_tools(any_store_ledger, "refund", {"amount": 5}, {"amount": 900}, {"order": 1})
    result = what_if(any_store_ledger.client, ZONE, policy=LARGE_REFUNDS)
    assert list_changes(result) == [(large_id, "approval_required"), (missing_id, "approval_required")]
    assert (result.undetermined, result.caveat) == (0, CAVEAT)


def test_report_lists_assumed_attributes_and_undetermined_decisions(embedded, tmp_path):
    inputs = ({"amount": 5}, {"amount": 900}, {"amount": 901}, None)
    _, large, erased, _ = (embedded.first_agent.propose("refund", rationale="Asked to", input=each) for each in inputs)
    embedded.admin.erase_event(erased.id)
    result = what_if(embedded.client, ZONE, policy=LARGE_REFUNDS)
    assert (list_changes(result), result.undetermined) == ([(large.id, "approval_required")], 2)

    (tmp_path / "policy.yaml").write_text("rules: [{action: refund, when: amount > 500, approvals: 1}]")
    output = run_cli(embedded.home, "zone", "set", ZONE, "--policy", tmp_path / "policy.yaml", "--what-if").output
    for expected in ("1 verdicts would change, and 2 are undetermined", "cannot tell", "must declare them"):
        assert expected in output


def test_omitted_required_attribute_stays_missing(embedded):
    embedded.admin.set_zone(ZONE, policy=LARGE_REFUNDS)
    pending_decision = embedded.first_agent.propose("refund", rationale="Asked to", input={"amount": 5})
    result = what_if(embedded.client, ZONE, policy=ledger.Policy())
    assert (list_changes(result), result.unreproduced) == ([(pending_decision.id, "approved")], 0)


def test_changed_tool_rules_recompute_risk_and_task(embedded):
    queries = ({"query": "SELECT 1", "job": 1}, {"query": "DROP x", "job": 2}, {"query": "SELECT 2", "job": 1})
    _, drop_id, repeat_id = call_tools(embedded, "run_sql", *queries)
    embedded.first_agent.propose("run_sql", rationale="Tool rules do not apply to this", input=queries[1])
    rules = [ToolRule(name="run_sql", task="job/{job}"), ToolRule(name="run_sql", when={"query": "DROP *"}, risk=0.9)]
    result = what_if(embedded.client, ZONE, policy=ledger.Policy(tools=rules))
    assert list_changes(result) == [(drop_id, "approval_required"), (repeat_id, "refused: duplicate_task")]
    assert len(what_if(embedded.client, ZONE, policy=ledger.Policy(unlisted_tool_risk=0.9)).changes) == 3


def test_tool_rules_not_determined_by_log_are_reported(embedded):
    embedded.set_policy(tools=[ToolRule(name="get_order", effect="read")])
    call_tools(embedded, "refund", {"order": 1})
    call_tools(embedded, "Bash", {"command": "cd app && git push"})
    rules = [ToolRule(name="refund", writes=["order/{order}"]), ToolRule(name="Bash", when={"command": "git push*"})]
    result = what_if(embedded.client, ZONE, policy=ledger.Policy(tools=rules))
    assert (result.changes, result.undetermined) == ([], 2)
    assert "calls of 'get_order'" in result.caveat
