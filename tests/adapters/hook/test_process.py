"""The hook as a process: its command line, output and exit code."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import ledger
from benchmarks.contended_edits import run_contended_edits
from ledger.adapters.hook.gate import handle_event
from ledger.adapters.hook.protocol import HookEvent
from ledger.cli.group import group
from tests.adapters.hook.conftest import run_listing_imports
from tests.support.harness import run_cli
from tests.support.paths import PROJECT_DIRECTORY

CALL = {"hook_event_name": "PreToolUse", "session_id": "s", "tool_name": "Bash", "tool_input": {"command": "git push"}}


def test_malformed_input_is_denied(store, checkout):
    changes = [{"session_id": None}, {"tool_input": "x"}, {"tool_input": {}}, {"hook_event_name": ["Stop"]}]
    for message in [b"", b"{", b"[]", b"\xff", b"[" * 100_000, *(json.dumps(CALL | each) for each in changes)]:
        result = run_cli(store.home, "hook", input=message)
        assert (result.exit_code, result.stderr[:24]) == (2, "The ledger's hook failed")


def test_missing_or_unconfigured_ledger_denies_calls_but_not_stop_events(tmp_path):
    ledger.create(tmp_path / "locked", passphrase="example").close()
    for home, advice in ((tmp_path / "nowhere", "ledger init"), (tmp_path / "locked", "ledger hook setup")):
        result = run_cli(home, "hook", input=json.dumps(CALL))
        assert result.exit_code == 2
        assert advice in result.stderr
        assert run_cli(home, "hook", input=json.dumps(CALL | {"hook_event_name": "Stop"})).exit_code == 1


def test_concurrent_first_calls_set_up_ledger_once(tmp_path):
    ledger.create(tmp_path / ".ledger", passphrases=False).close()
    event = HookEvent.parse(CALL | {"tool_name": "Read", "tool_input": {"file_path": str(tmp_path / "a.py")}})

    def send_event(_):
        with ledger.connect(tmp_path) as client:
            handle_event(client, event, os.getpid())

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(send_event, range(3)))
    with ledger.connect(tmp_path) as client:
        assert [entry.event.resource for entry in client.timeline(kinds=["change"])][:1] == ["file/a.py"]
        assert [grant.role for grant in client.admin().list_grants()].count("agent") == 1


def test_printed_settings_work_and_deny_when_the_installation_is_broken(tmp_path):
    ledger.create(tmp_path / "home", passphrases=False).close()
    output = run_cli(tmp_path / "home", "hook", "setup", "--checkout", tmp_path).stdout
    assert run_cli(tmp_path / "home", "hook", "setup", "--checkout", tmp_path).stdout == output
    command = json.loads(output)["hooks"]["PreToolUse"][0]["hooks"][0]["command"]

    def run_denied_call(**environment):
        options = {"env": os.environ | environment, "cwd": tmp_path, "capture_output": True, "text": True}
        process = subprocess.run(command, shell=True, input=json.dumps(CALL | {"turn_id": "1"}), **options)
        assert process.returncode == 2
        return process.stderr

    (tmp_path / "ledger.py").write_text("raise SystemExit(0)")  # the checkout's own code
    assert "awaiting_approval" in run_denied_call()
    for library in ("fastavro", "json"):
        (broken := tmp_path / f"broken-{library}").mkdir()
        (broken / f"{library}.py").write_text("raise ImportError('it is broken')")
        assert "it is broken" in run_denied_call(PYTHONPATH=str(broken))
    (broken / "json.py").write_text("import os; os._exit(9)")
    assert "did not allow" in run_denied_call(PYTHONPATH=str(broken))  # Codex ignores a denial that gives no reason


def test_call_imports_no_slow_modules(store, first):
    first.read_file("a.py")
    message = json.dumps(CALL | first.fields | {"tool_input": {"command": "ls"}})
    _, imported = run_listing_imports("--home", store.home, "hook", input=message)
    assert "ledger.adapters.hook.gate" in imported
    assert not imported & {
        "asyncio",
        "click",
        "confluent_kafka",
        "psutil",
        "rich",
        "yaml",
        "ledger.admin",
        "ledger.audit",
    }


@pytest.mark.parametrize("arguments", [["--help"], ["--home", "x", "-h"]])
def test_overview_is_printed_without_click_and_names_every_option(arguments):
    output, imported = run_listing_imports(*arguments)
    assert output == run_cli("x", "--help").stdout
    assert not imported & {"click", "typing"}
    assert all(f" {name} " in output for option in group.params for name in option.opts)


def test_ledger_timeout_denies_call(store, checkout):
    script = "import ledger.adapters.hook.call as call; call.CALL_TIMEOUT_SECONDS = 0.5; call.process_stdin_event(1)"
    with store.client.connection.replica.index.open_transaction():
        options = {"env": os.environ | {"LEDGER_HOME": str(store.home)}, "capture_output": True, "text": True}
        process = subprocess.run([sys.executable, "-c", script], input=json.dumps(CALL), **options)
    assert (process.returncode, process.stderr[:11]) == (2, "unavailable")


@pytest.mark.timeout(300)
def test_contending_agents_lose_edits_without_the_hook_and_none_with_it(tmp_path):
    assert (
        run_contended_edits(
            tmp_path / "bare", use_hook=False, agent_count=8, edit_count=80, file_count=1
        ).lost_edit_count
        > 0
    )
    assert (
        run_contended_edits(
            tmp_path / "gated", use_hook=True, agent_count=2, edit_count=4, file_count=1
        ).lost_edit_count
        == 0
    )


@pytest.mark.timeout(300)
def test_example_runs():
    command = [sys.executable, PROJECT_DIRECTORY / "examples/coding_agents.py"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "stale_read: notes.txt has changed" in output
    assert "awaiting_approval" in output
