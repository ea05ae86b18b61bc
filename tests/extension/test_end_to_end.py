"""One goal from its gap to its rollback, on both stores."""

import json
import shutil
from hashlib import sha256

import pytest

import ledger
from ledger.extension import Plan, Registry, Subtask, ToolAnomaly, compute_statistics, parse_tool_review
from tests.extension.scripts import DOUBLED, DOUBLED_CODE, MEAN_CODE, RISKY_MEAN, SIZE, SIZE_CODE, WRONG_MEAN_CODE
from tests.support.harness import A1, run_cli

PLAN = Plan("Average the scores", [Subtask("average", "mean", {"numbers": [2, 4, 9]})], [RISKY_MEAN])


def run_with_approval(harness, action):
    with pytest.raises(ledger.Refused, match="awaiting_approval"):
        action()
    (request,) = harness.client.approvals()
    harness.reviewer.approve(request, "Read it")
    return request, action()


def test_tool_lifecycle_from_gap_to_rollback(any_store_ledger, toolbox, tmp_path):
    any_store_ledger.admin.add_zone("G1.U1.P1.Z2")
    first = toolbox(any_store_ledger, any_store_ledger.first_agent, WRONG_MEAN_CODE, MEAN_CODE, SIZE_CODE)
    second = toolbox(any_store_ledger, any_store_ledger.add_agent("G1.U1.P1.Z2.A1"), DOUBLED_CODE)
    subscription, other_subscription = second.subscribe(domain="maths"), second.subscribe(type="string")

    request, result = run_with_approval(any_store_ledger, lambda: first.pursue(PLAN))
    assert (result.course, result.results) == ("extend", {"average": 5})
    assert "It was refused" in first.script.prompts[1]
    assert not any("7001" in prompt or "7003" in prompt for prompt in first.script.prompts)
    review = parse_tool_review(request)
    assert (review.code, review.report["passed"], review.risk) == (MEAN_CODE, True, 1)
    assert "Average the scores" in review.gap
    assert first.pursue(PLAN).course == "execute"

    (mean,) = subscription.poll()
    assert (mean.name, subscription.poll(), other_subscription.poll()) == ("mean", [], [])
    with pytest.raises(ledger.Refused, match="tool_not_held"):
        second.call("mean", numbers=[1])
    run_with_approval(any_store_ledger, lambda: second.import_tool(mean))
    run_with_approval(any_store_ledger, lambda: second.synthesize(DOUBLED))  # as risky as what it is built on
    assert second.call("doubled", numbers=[1, 2]).output == 3
    first.synthesize(SIZE)

    with pytest.raises(ToolAnomaly) as anomaly:
        second.call("mean", numbers=[])
    assert second.registry.get_tool("mean").holders == (A1,)  # an importer's word alone rolls nothing back
    assert first.graph.held_names == {"size"}  # the author has tried that input, and met the same fault
    statuses = {tool.name: tool.status for tool in first.registry.list_tools(withdrawn=True)}
    assert statuses == {"mean": "rolled_back", "doubled": "disabled", "size": "active"}
    with pytest.raises(ledger.Refused, match="tool_withdrawn"):
        second.call("doubled", numbers=[1])
    assert first.call("size", numbers=[1]).output == 1

    provenance = json.loads(run_cli(any_store_ledger.home, "tools", "show", anomaly.value.call, "--json").stdout)
    assert provenance["code_hash"] == provenance["report"]["code_hash"] == sha256(MEAN_CODE.encode()).hexdigest()
    assert (provenance["gap"], provenance["spec"]["name"]) == (review.gap, "mean")
    assert [(each["agent"], each["rationale"]) for each in provenance["approvals"]] == [("reviewer", "Read it")]
    assert provenance["call"]["input"]["value"] == {"numbers": []}
    statistics = compute_statistics(first.registry)
    assert statistics["first_pass_rate"] == 2 / 3
    assert [statistics[name] for name in ("gaps", "retries", "escalations", "rollbacks", "active")] == [3, 1, 3, 1, 1]
    assert {each.zone for each in any_store_ledger.client.alerts() if each.kind == "tool_anomaly"} == {
        first.agent.zone,
        second.agent.zone,
    }

    rebuilt_home = shutil.copytree(any_store_ledger.home, tmp_path / "rebuilt", ignore=shutil.ignore_patterns("index"))
    with ledger.connect(rebuilt_home) as client:
        rebuilt = Registry(client, "G1.U1")
        assert rebuilt.name == "G1.U1.P0.Z0"
        assert list(rebuilt.load_tools().items()) == list(first.registry.load_tools().items())
        assert compute_statistics(rebuilt) == statistics
    assert any_store_ledger.client.verify().ok
