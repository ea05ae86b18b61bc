import os
import pty
import subprocess
import sys
from functools import partial

import pytest

import ledger
from tests.cli.support import run_cli_json
from tests.support.harness import run_cli


def propose_refund(harness, **options):
    return harness.first_agent.propose(
        "refund", **{"rationale": "Paid twice", "risk": 0.9, "task": "refund/17"} | options
    )


def test_held_decision_is_listed_approved_and_executed(any_store_ledger):
    decision = propose_refund(any_store_ledger, input={"amount": 900, "receipt": b"\0"})
    (row,) = run_cli_json(any_store_ledger.home, "approvals")
    assert (row["id"], row["input"]) == (decision.id, {"amount": 900, "receipt": {"$ledger:bytes": "AA=="}})
    assert '"amount": 900' in run_cli(any_store_ledger.home, "approvals").stdout

    result = run_cli(any_store_ledger.home, "approve", decision.id, "--as", "reviewer")
    assert result.exit_code == 0
    assert '"amount": 900' in result.stdout
    assert "risk reaches" in result.stdout
    with decision.execute(timeout=30):
        pass
    assert run_cli_json(any_store_ledger.home, "approvals") == []
    assert run_cli(any_store_ledger.home, "approve", decision.id, "--as", "reviewer").exit_code == 1


def test_request_is_printed_in_full_with_control_characters_escaped(embedded):
    command = "x" * 100_000 + "\r\x1b[2K\u202e; the end"
    decision = propose_refund(embedded, input={"command": command}, rationale="Safe\nRisk        0\x9b")
    output = run_cli(embedded.home, "reject", decision.id, "--as", "reviewer", color=False).stdout
    assert "x" * 100_000 + r"\r\u001b[2K\u202e; the end" in output
    assert all(line.isprintable() for line in output.split("\n"))
    assert [line for line in output.split("\n") if line.startswith("Risk")] == ["Risk        0.9"]
    assert decision.state == "rejected"


def test_stale_read_is_printed_and_refuses_approval(embedded):
    decision = propose_refund(embedded, reads={"order/17": "v1"})
    with embedded.second_agent.propose("edit", rationale="Moved", writes=["order/17"]).execute() as run:
        run.versions["order/17"] = "v2"
    result = run_cli(embedded.home, "approve", decision.id, "--as", "reviewer")
    assert "'order/17' has changed" in result.stdout
    assert result.exit_code == 1
    assert "stale_read" in result.stderr


def test_only_an_approver_of_that_zone_may_answer(embedded):
    embedded.admin.add_approver("elsewhere", "G1.U2")
    decision = propose_refund(embedded)
    for name, exit_code in [("elsewhere", 1), ("root", 1), (embedded.second_agent.name, 1), ("nobody", 2)]:
        assert run_cli(embedded.home, "approve", decision.id, "--as", name).exit_code == exit_code
    assert run_cli(embedded.home, "approve", "17", "--as", "reviewer").exit_code == 2
    assert decision.state == "approval_required"


def test_unconfirmed_approval_is_reported_as_possibly_logged(kafka, monkeypatch):
    decision = propose_refund(kafka)
    kafka.gatekeeper.stop()
    with monkeypatch.context() as patch:
        patch.setattr("ledger.connect", partial(ledger.connect, timeout=5))
        result = run_cli(kafka.home, "approve", decision.id, "--as", "reviewer")
    assert result.exit_code == 1
    assert "may be in the log" in result.stderr
    kafka.start_gatekeeper()
    assert decision.state == "approved"


def test_settling_frees_a_task_whose_effect_did_not_happen(embedded):
    decision = propose_refund(embedded, risk=0)
    with pytest.raises(TimeoutError), decision.execute():
        raise TimeoutError
    assert [row["id"] for row in run_cli_json(embedded.home, "approvals", "--unsettled")] == [decision.id]
    settle = ["settle", decision.id, "--as", "reviewer"]
    assert run_cli(embedded.home, *settle).exit_code == 2
    assert run_cli(embedded.home, *settle, "--did-not-happen").exit_code == 0
    assert propose_refund(embedded, risk=0).state == "approved"


@pytest.mark.parametrize(("typed", "exit_code", "state"), [(b"\n", 1, "approval_required"), (b"y\n", 0, "approved")])
def test_approve_prompts_on_terminal_and_defaults_to_no(embedded, typed, exit_code, state):
    decision = propose_refund(embedded)
    master_fd, terminal_fd = pty.openpty()
    os.write(master_fd, typed)
    command = [sys.executable, "-m", "ledger", "--home", embedded.home, "approve", decision.id, "--as", "reviewer"]
    result = subprocess.run(command, stdin=terminal_fd, capture_output=True, text=True)
    os.close(master_fd)
    os.close(terminal_fd)
    assert "[y/N]" in result.stderr
    assert (result.returncode, decision.state) == (exit_code, state)
