"""The hook inside the real Claude Code and Codex, with the settings that `ledger hook setup` prints."""

import re

import pytest

from ledger.core.policy import ToolRule
from tests.adapters.hook.conftest import run_git
from tests.adapters.hook.harnesses import ClaudeCode, Codex, run_script
from tests.support.harness import ZONE, run_cli

pytestmark = pytest.mark.timeout(900)  # the first run downloads the harness


def install_settings(store, harness, checkout):
    (path := checkout / harness.settings_path).parent.mkdir()
    path.write_text(run_cli(store.home, "hook", "setup", "--for", harness.name, "--checkout", checkout).stdout)


def approve_held_call(store, result):
    decision_id = re.search(r"awaiting_approval: .*ledger approve ([\w-]+)", result)[1]
    store.reviewer.approve(decision_id)
    return decision_id


@pytest.mark.parametrize("harness", [ClaudeCode(), Codex()], ids=lambda harness: harness.name)
def test_stale_edit_is_refused_and_held_push_runs_once_after_approval(store, repository, tmp_path, harness):
    install_settings(store, harness, repository)
    path, remote = repository / "a.py", tmp_path / "remote.git"
    run_git(tmp_path, "init", "--bare", remote)

    def script():
        yield harness.make_read_call(path)
        path.write_text("one\ntheirs\n")
        for edit in (harness.make_edit_call(path, "one", "two"), harness.make_shell_call("sed -i s/one/two/ a.py")):
            assert "stale_read: a.py has changed since you read it" in (yield edit)
        assert path.read_text() == "one\ntheirs\n"
        yield harness.make_read_call(path)
        yield harness.make_edit_call(path, "one", "two")
        assert path.read_text() == "two\ntheirs\n"

        push = harness.make_shell_call(f"git push {remote} main")
        result = yield push
        assert str(store.home) not in result  # the hook's command line
        assert run_git(remote, "branch") == ""
        decision_id = approve_held_call(store, result)
        yield push
        assert run_git(remote, "rev-parse", "main") == run_git(repository, "rev-parse", "main")
        assert store.client.request(decision_id).state == "completed"
        assert "awaiting_approval" in (yield push)

        failing_push = harness.make_shell_call(f"git push {remote} missing")
        decision_id = approve_held_call(store, (yield failing_push))
        assert "does not match" in (yield failing_push)
        assert store.client.request(decision_id).state == "failed"

    output = run_script(harness, script(), repository, tmp_path / "user")
    assert "clamping" not in output  # Codex's warning about a timeout in the settings
    assert store.client.verify().ok


def test_held_patch_through_codexs_shell_needs_one_approval(store, repository, tmp_path):
    install_settings(store, codex := Codex(), repository)
    rule = ToolRule(name="*", when={"file_path": "a.py"}, risk=0.9)
    store.admin.set_zone(ZONE, policy=store.admin.get_policy(ZONE).model_copy(update={"tools": [rule]}))

    def script():
        patch = codex.make_shell_call(f"apply_patch <<'EOF'\n{codex.make_edit_call('a.py', 'one', 'two')[1]}EOF")
        decision_id = approve_held_call(store, (yield patch))
        yield patch
        assert (repository / "a.py").read_text() == "two\n"
        assert store.client.request(decision_id).state == "completed"

    run_script(codex, script(), repository, tmp_path / "user")


def test_claude_codes_monitor_is_held(store, repository, tmp_path):
    install_settings(store, claude := ClaudeCode(), repository)

    def script():
        assert "awaiting_approval" in (yield "Monitor", {"command": "git push", "description": "x", "timeout_ms": 1000})

    run_script(claude, script(), repository, tmp_path / "user")


@pytest.mark.parametrize("harness", [ClaudeCode(), Codex()], ids=lambda harness: harness.name)
def test_session_in_a_sibling_worktree_is_gated(store, repository, tmp_path, harness):
    install_settings(store, harness, repository)
    rule = ToolRule(name="*", when={"file_path": "a.py"}, risk=0.9)
    store.admin.set_zone(ZONE, policy=store.admin.get_policy(ZONE).model_copy(update={"tools": [rule]}))
    if harness.name == "codex":  # as set-up instructs: Codex looks for hooks only where a .codex directory exists
        (repository / ".codex/.gitignore").write_text("hooks.json\n")
        run_git(repository, "add", ".codex")
        run_git(repository, "commit", "-m", "Add .codex")
    run_git(repository, "worktree", "add", tmp_path / "sibling")

    def script():
        assert "awaiting_approval" in (yield harness.make_shell_call("sed -i s/one/two/ a.py"))

    run_script(harness, script(), tmp_path / "sibling", tmp_path / "user")
