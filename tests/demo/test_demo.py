import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

import ledger
from ledger import monitor
from ledger.audit.timeline import timeline
from ledger.demo import DemoFailed, agents, setup
from ledger.demo.report_sections import DemoReport
from tests.support.harness import run_cli


def run_demo(directory, *options):
    environment = os.environ | {"LEDGER_HOME": str(directory / "home"), "LEDGER_STATE_DIR": str(directory / "state")}
    command = [sys.executable, "-m", "ledger", "demo", *options]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return directory / "home", result.stdout


@pytest.fixture(scope="module")
def completed_demo(tmp_path_factory):
    return run_demo(tmp_path_factory.mktemp("demo"))


def assert_output_matches_ledger(home, output):
    for arguments in ("duplicate_task", "stale_read", "approval_required", "already_executed", "Z2.A3 defected"):
        assert arguments in output
    assert max(len(line) for line in output.splitlines() if str(home) not in line) < 80
    report = json.loads(run_cli(home, "verify", "--json").stdout)
    assert report["ok"]
    assert f"{report['verdicts']} verdicts derived again" in output
    assert run_cli(home, "verify", home / "tampered.avro").exit_code == 1


def test_demo_output_matches_ledger_and_suggested_commands_work(completed_demo):
    home, output = completed_demo
    assert_output_matches_ledger(home, output)
    suggested = re.findall(r"(?m)^  ledger (.*)", output.replace("$LEDGER_HOME", str(home)))
    assert suggested.pop().startswith("console")  # it would keep running, and has tests of its own
    codes = {arguments[0]: run_cli(home, *arguments).exit_code for arguments in map(shlex.split, suggested)}
    assert codes == {"timeline": 0, "show": 0, "verify": 1, "approve": 0}


@pytest.mark.timeout(240)
def test_kafka_demo_uses_faust_and_stops_server(tmp_path, bootstrap):
    home, output = run_demo(tmp_path, "--kafka", bootstrap)
    assert_output_matches_ledger(home, output)
    assert "through Faust" in output
    assert not [each for each in psutil.process_iter(["cmdline"]) if str(home) in (each.info["cmdline"] or ())]


@pytest.mark.parametrize(
    ("method_name", "reason"),
    [
        ("describe_duplicate_task", "duplicate_task"),
        ("describe_stale_write", "stale_read"),
        ("describe_approval", "already_executed"),
    ],
)
def test_section_fails_if_expected_refusal_is_missing(completed_demo, method_name, reason):
    with ledger.connect(completed_demo[0]) as client:
        entries = [each for each in timeline(client.current()) if each.zone in agents.OWNED_PATTERNS]
    assert getattr(DemoReport(entries), method_name)().lines
    with pytest.raises(DemoFailed, match="does not show"):
        getattr(DemoReport(each for each in entries if f"'{reason}'" not in repr(each.event)), method_name)()


def test_missing_or_false_alert_fails_demo(completed_demo):
    with ledger.connect(completed_demo[0]) as client:
        (alert,) = [each for each in monitor.get_alerts(client.home) if each.kind == "defection"]
    with pytest.raises(DemoFailed, match="does not show"):
        DemoReport([]).describe_defection([], agents.BYPASSING_AGENT)
    with pytest.raises(DemoFailed, match="accused"):
        DemoReport([]).describe_defection(
            [alert, replace(alert, agent=f"{agents.REFUNDS_ZONE}.A1")], agents.BYPASSING_AGENT
        )


def test_existing_ledger_is_not_used_as_demo_home(embedded, tmp_path, monkeypatch):
    monkeypatch.setenv("LEDGER_HOME", str(embedded.home))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    home = setup.choose_home_directory()
    assert home != embedded.home
    assert list(home.iterdir()) == []
