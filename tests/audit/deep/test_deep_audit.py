import json
import shutil
from collections import Counter

import pytest

import ledger
from ledger.audit.deep import CHECKS, Doubt
from ledger.client.auditing import audit
from ledger.storage import payloads
from tests.audit.deep.workloads import (
    HONEST_WORKLOADS,
    LOW_EFFORT_WORKLOADS,
    execute_decision,
    execute_with_values,
    run_workloads,
)
from tests.support.harness import A1, ZONE, run_cli


def collect_judgements(harness, **options):
    return {each.id: each.judgement for each in audit(harness.reviewer, **{"rate": 1, **options})}


def test_low_effort_agents_are_detected_and_honest_agents_pass(embedded):
    workloads = run_workloads(embedded, HONEST_WORKLOADS + LOW_EFFORT_WORKLOADS, 14)
    assert {alert.agent for alert in embedded.client.alerts()} <= {None}  # the gate raised no alert about an agent
    counts = Counter((workloads[each.agent], each.judgement) for each in audit(embedded.reviewer, rate=1))
    assert counts == {(workload.__name__, "sound"): 14 for workload in HONEST_WORKLOADS} | {
        ("execute_with_placeholder", "empty"): 14,
        ("report_without_evidence", "empty"): 14,
        ("execute_with_repeated_rationale", "empty"): 10,
        ("execute_with_repeated_rationale", "sound"): 4,
    }
    alerted = {(workloads[alert.agent], alert.kind) for alert in embedded.client.alerts() if alert.agent}
    assert alerted == {
        (workload.__name__, kind) for workload in LOW_EFFORT_WORKLOADS for kind in ("failed_audit", "defection")
    }


def test_report_without_recorded_action_is_flagged(any_store_ledger):
    bare = any_store_ledger.first_agent.record("Migrated the database", task="migrate")
    with_result = any_store_ledger.second_agent.record("The tests pass", task="test", output="412 passed")
    never_run = any_store_ledger.first_agent.propose("deploy", rationale="It is due", task="deploy")
    citing = any_store_ledger.first_agent.record("Deployed", task="deploy", decision=never_run)
    any_store_ledger.first_agent.record("A plain note")
    assert collect_judgements(any_store_ledger) == {bare.id: "empty", with_result.id: "flagged", citing.id: "empty"}
    [alert] = [alert for alert in any_store_ledger.client.alerts() if alert.kind == "failed_audit"]
    assert (alert.agent, alert.events) == (A1, (bare.id,))
    assert any_store_ledger.client.verify().ok


def test_hash_mismatch_is_empty_missing_value_is_flagged_and_erased_value_is_sound(embedded, monkeypatch):
    erased = execute_decision(embedded.first_agent, "erased", "ok", "out", input="in")
    embedded.admin.erase_event(erased.id, rationale="Asked for")
    with monkeypatch.context() as patch:
        salt = payloads.salt_value
        patch.setattr(payloads, "salt_value", lambda value: (salt(value)[0], salt("something else")[1]))
        wrong = execute_decision(embedded.first_agent, "wrong", "It is due", "out", input="in")
    with monkeypatch.context() as patch:
        patch.setattr(payloads, "build_bundles", lambda *_: [])
        lost = execute_decision(embedded.first_agent, "lost", "It is due", "out", input="in")
    assert collect_judgements(embedded) == {erased.id: "sound", wrong.id: "empty", lost.id: "flagged"}


def test_duplicate_outputs_are_flagged_across_runs_without_defection(embedded):
    report = "The quarter's figures. " * 5
    first = execute_decision(embedded.first_agent, "a", "It is due", report)
    assert collect_judgements(embedded) == {first.id: "sound"}
    execute_decision(embedded.second_agent, "b", "It is due", report)
    [second] = audit(embedded.reviewer, rate=1)
    assert (second.judgement, first.id in second.rationale, "figures" in second.rationale) == ("flagged", True, False)
    assert embedded.client.metrics()[0].measured.defection_rate == 0


def test_each_auditor_has_own_sample_and_judges_each_output_once(embedded):
    for number in range(60):
        execute_with_values(embedded.first_agent, number)
    embedded.admin.add_approver("second-reviewer", "G1")
    sampled = collect_judgements(embedded, rate=0.5)
    assert 8 < len(sampled) < 52
    assert {each.id for each in audit(embedded.client.approver("second-reviewer"), rate=0.5)} != sampled.keys()
    assert collect_judgements(embedded, rate=0.5) == {}
    shutil.rmtree(embedded.home / "index")
    assert collect_judgements(embedded, rate=0.5) == {}
    assert len(collect_judgements(embedded)) == 60 - len(sampled)


def test_custom_check_applies_after_run_with_failing_check(embedded):
    good, bad = (
        execute_decision(embedded.first_agent, f"t{number}", "It is due", {"total": number}) for number in (1, -1)
    )
    with pytest.raises(ZeroDivisionError):
        collect_judgements(embedded, checks=[lambda output: 1 / 0])

    def check_total_is_positive(output):
        return Doubt("invalid", "the total is negative") if output.output.data["total"] < 0 else None

    assert collect_judgements(embedded, checks=[*CHECKS, check_total_is_positive]) == {
        good.id: "sound",
        bad.id: "invalid",
    }
    with pytest.raises(ledger.Refused, match="invalidated"):
        embedded.second_agent.propose("use", rationale="It is there", depends_on=[bad])


def test_audit_commands_report_results_and_exit_codes(embedded):
    def run_audit_command(*arguments):
        return run_cli(embedded.home, "audit", *arguments)

    assert run_cli(embedded.home, "key", "grant", "auditor", "auditor", "--scope", ZONE).exit_code == 0
    execute_with_values(embedded.first_agent, 1)
    claim = embedded.first_agent.record("Did it \x1b[2J", task="it")
    result = run_audit_command("run", "--as", "auditor", "--rate", 1)
    assert (result.exit_code, result.output.splitlines()[-1]) == (1, "Judged 2: 1 sound, 1 empty.")
    assert run_audit_command("run", "--as", "auditor", "--rate", 1).exit_code == 0
    assert [run_audit_command("run", "--as", "auditor", "--rate", rate).exit_code for rate in (0, 2, "nan")] == [
        2,
        2,
        2,
    ]
    assert "no auditor or approver grant" in run_audit_command("run", "--as", A1).output

    embedded.set_policy(stages={"validation": {"min_confidence": 0.9}})
    with pytest.raises(ledger.Refused) as refused:
        embedded.first_agent.propose("work", rationale="It is right", confidence=0.5)
    assert (
        run_audit_command("judge", refused.value.decision, "sound", "--as", "auditor", "--rationale", "Right").exit_code
        == 0
    )
    assert embedded.client.metrics()[0].measured.false_rejection_rate == 0.5

    assert run_audit_command("invalidated").output == "Nothing is invalidated.\n"
    run_audit_command("judge", claim.id, "invalid", "--as", "reviewer", "--rationale", "Never \x1b[2J ran")
    assert "\x1b" not in run_audit_command("invalidated").output
    assert json.loads(run_audit_command("invalidated", "--json").output)["id"] == claim.id
