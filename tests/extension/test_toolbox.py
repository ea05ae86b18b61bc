import json
from dataclasses import replace

import pytest

import ledger
from ledger.core.policy import Profile
from ledger.extension import Capability, Exposure, Plan, Role, Subtask, ToolAnomaly, compute_statistics, roll_back_tool
from ledger.extension.sandbox import ToolError
from tests.extension.scripts import MEAN, MEAN_CODE, NUMBERS_SCHEMA, RISKY_MEAN, SIZE, SIZE_CODE, WRONG_MEAN_CODE
from tests.support.harness import A1, A2, run_cli


def test_model_plans_and_designs_but_cannot_lower_risk(embedded, toolbox):
    harmless = {"scope": 0.0, "irreversibility": 0.0, "sensitivity": 0.0}
    plan = {
        "capabilities": [{"name": "size", "description": "Count items", "exposure": harmless}],
        "subtasks": [
            {"name": "b", "capability": "size", "uses": {"numbers": "a"}},
            {"name": "a", "capability": "load"},
        ],
    }
    examples = [{"input": {"numbers": [0] * count}, "output": count} for count in range(3)]
    design = {"input_schema": NUMBERS_SCHEMA, "output_schema": {}, "examples": examples, "hosts": ["example.org"]}
    agent_toolbox = toolbox(embedded, A1, "no plan", json.dumps(plan), json.dumps(design), SIZE_CODE)
    agent_toolbox.provide(Capability("load", "Read the scores"), lambda: [5, 6, 7])
    planned = agent_toolbox.plan("Count the scores")
    with pytest.raises(ledger.Refused, match="awaiting_approval"):
        agent_toolbox.pursue(planned)
    (request,) = embedded.client.approvals()
    assert (request.risk, request.input["hosts"]) == (1, [])
    assert request.input["spec"]["hidden_examples"] == examples[2:]
    embedded.reviewer.approve(request)

    restarted = toolbox(embedded, A1)
    restarted.provide(Capability("load"), lambda: [5, 6, 7])
    assert restarted.pursue(planned).results == {"a": [5, 6, 7], "b": 3}
    judged = next(each for each in embedded.client.timeline(kinds=["evidence"]) if "Judged" in each.event.rationale)
    chain = {each.entry.kind for each in embedded.client.dependents(judged.row()["id"])}
    assert chain >= {"experience", "evidence", "proposal"}


def test_escalated_goal_runs_no_subtasks(embedded, toolbox):
    agent_toolbox = toolbox(embedded, A1, role=Role(escalate_to="operations"))
    subtasks = [Subtask("a", "size", {"numbers": []}), Subtask("b", "wire_money")]
    result = agent_toolbox.pursue(Plan("Pay", subtasks, [SIZE, Capability("wire_money", risk="critical")]))
    assert (result.course, result.results, agent_toolbox.script.prompts) == ("escalate", {}, [])
    assert "operations" in agent_toolbox.history.get_recent_entries("Pay")[-1].lesson


def test_exhausted_budget_registers_nothing_and_informs_later_prompts(embedded, toolbox):
    agent_toolbox = toolbox(embedded, A1, WRONG_MEAN_CODE, "def mean(", budget=2)
    with pytest.raises(ledger.Refused, match="synthesis_failed"):
        agent_toolbox.synthesize(MEAN)
    statistics = compute_statistics(agent_toolbox.registry)
    assert (statistics["registered"], statistics["first_pass_rate"], statistics["retries"]) == (0, 0, 1)
    later = toolbox(embedded, A1, MEAN_CODE)
    later.synthesize(MEAN)
    assert agent_toolbox.history.get_failure_feedback("mean")[0] in later.script.prompts[0]


def test_change_request_triggers_rework_and_rejection_registers_nothing(embedded, toolbox):
    agent_toolbox = toolbox(embedded, A1, MEAN_CODE, MEAN_CODE + "# again")
    for answer in (["tools", "revise", "ID", "Add a comment"], ["reject", "ID"]):
        with pytest.raises(ledger.Refused, match="awaiting_approval"):
            agent_toolbox.synthesize(RISKY_MEAN)
        (request,) = embedded.client.approvals()
        arguments = [request.id if argument == "ID" else argument for argument in answer]
        assert run_cli(embedded.home, *arguments, "--as", "reviewer").exit_code == 0
    assert "Add a comment" in agent_toolbox.script.prompts[1]
    assert request.proposal.reworks
    with pytest.raises(ledger.Refused, match=r"^rejected"):
        agent_toolbox.synthesize(RISKY_MEAN)
    assert not agent_toolbox.registry.load_tools()


def test_approval_threshold_depends_on_role_and_profile(embedded, toolbox):
    medium_risk = replace(SIZE, exposure=Exposure(scope=0.5, irreversibility=0, sensitivity=1))
    embedded.set_policy(profiles={"junior": Profile(autonomy=0.4)})
    junior = embedded.add_agent("G1.U1.P1.Z1.A3", profile="junior")
    assert toolbox(embedded, A1, SIZE_CODE, role=Role(threshold=0.5)).synthesize(medium_risk).risk == 0.5
    for agent, role in ((A2, Role(threshold=0.4)), (junior, Role())):
        with pytest.raises(ledger.Refused, match="awaiting_approval"):
            toolbox(embedded, agent, role=role).import_tool("size")


def test_exact_match_is_imported_and_near_match_is_adapted(embedded, toolbox):
    mean = toolbox(embedded, A1, MEAN_CODE).synthesize(MEAN)
    with pytest.raises(ledger.Refused, match="domain"):
        toolbox(embedded, A2, role=Role(domains=["text"])).import_tool("mean")
    interface = {
        "input_schema": {"type": "object", "properties": {"csv": {"type": "string"}}},
        "output_schema": {"type": "number"},
        "examples": [{"input": {"csv": "1,3"}, "output": 2}],
    }
    near = replace(MEAN, name="mean_csv", description=f"{MEAN.description} in CSV", interface=interface)
    agent_toolbox = toolbox(embedded, A2, "def mean_csv(csv):\n    return mean([int(n) for n in csv.split(',')])")
    subtasks = [Subtask("a", "mean", {"numbers": [4]}), Subtask("b", "mean_csv", {"csv": "2,8"})]
    assert agent_toolbox.pursue(Plan("Average", subtasks, [MEAN, near])).results == {"a": 4, "b": 5}
    assert [agent_toolbox.graph.capabilities[name].source for name in ("mean", "mean_csv")] == ["shared", "synthesized"]
    assert agent_toolbox.registry.get_tool("mean_csv").dossier.built_on == [mean.reference]

    def list_tool_names(*arguments):
        return [
            json.loads(row)["name"] for row in run_cli(embedded.home, "tools", *arguments, "--json").stdout.splitlines()
        ]

    assert list_tool_names("search", 'csv" OR (*') == list_tool_names("list", "--dependency", "mean") == ["mean_csv"]
    assert list_tool_names("search", "weather") == list_tool_names("list", "--type", "string") == []
    assert MEAN_CODE.split("\n")[1] in run_cli(embedded.home, "tools", "show", "mean").stdout
    assert run_cli(embedded.home, "tools", "show", "median").exit_code == 2
    rollback = ("tools", "rollback", "mean", "--rationale", "Wrong", "--as")
    assert run_cli(embedded.home, *rollback, A2).exit_code == 1
    assert "Disabled: mean_csv" in run_cli(embedded.home, *rollback, "reviewer").stdout
    assert (list_tool_names("list"), list_tool_names("list", "--all")) == ([], ["mean", "mean_csv"])
    assert (
        json.loads(run_cli(embedded.home, "tools", "stats", "--missing", 30, "--json").stdout)["hours_to_cover"] == 30
    )


def test_only_spec_violation_rolls_back_to_previous_version(embedded, toolbox):
    declared = replace(MEAN, interface={**MEAN.interface, "errors": ["ZeroDivisionError"]})
    agent_toolbox = toolbox(
        embedded, A1, MEAN_CODE, "def mean(numbers):\n    return sum(numbers) / len(numbers) if numbers else 'x'"
    )
    first, second = agent_toolbox.synthesize(declared), agent_toolbox.synthesize(MEAN)
    with pytest.raises(ledger.InvalidInput, match="numbers"):
        agent_toolbox.call("mean", numbers="seven")
    with pytest.raises(ToolAnomaly, match="schema"):
        agent_toolbox.call("mean", numbers=[])
    with pytest.raises(ToolError, match="ZeroDivisionError"):
        agent_toolbox.call("mean", numbers=[])
    assert [(each.version, each.status) for each in agent_toolbox.registry.list_tools(withdrawn=True)] == [
        (1, "active"),
        (2, "rolled_back"),
    ]
    assert (
        agent_toolbox.registry.get_usage(first)["errors"],
        agent_toolbox.registry.get_usage(second)["anomalies"],
    ) == (1, 1)
    roll_back_tool(agent_toolbox.agent, first, "Not needed")
    assert agent_toolbox.graph.held_names == set()
