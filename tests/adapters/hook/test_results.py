"""What the ledger records for each report that a harness can make."""

import json

import pytest

from ledger.adapters.hook.setup import make_settings, set_up_hook
from tests.adapters.hook.conftest import HookClient, make_call
from tests.support.harness import ZONE, run_cli

PUSH = {"command": "git push"}


def start_approved_push(store, hook_client, tool="Bash", **arguments):
    hook_client.assert_denied(tool, **PUSH, **arguments)
    (request,) = store.client.approvals()
    store.reviewer.approve(request.id)
    return request.id, hook_client.start_call(tool, **PUSH, **arguments)


@pytest.mark.parametrize(("exit_code", "expected"), [(0, "completed"), (1, "failed"), (None, "failed")])
def test_codex_command_succeeds_only_with_exit_code_zero(store, codex, tmp_path, exit_code, expected):
    decision_id, call = start_approved_push(store, codex)
    items = [{"id": call["tool_use_id"], "exit_code": exit_code}, {"id": "another", "exit_code": 0}]
    (transcript := tmp_path / "rollout").write_text("".join(f"{json.dumps({'payload': {'item': x}})}\n" for x in items))
    codex.end_call(call, tool_response="Exit code: 0", transcript_path=str(transcript))
    assert store.client.request(decision_id).state == expected


@pytest.mark.parametrize(
    ("tool", "event", "response"),
    [
        ("Bash", "PostToolUse", "error: failed to push some refs"),
        ("Bash", "PostToolUse", {"backgroundTaskId": "b1"}),
        ("Bash", "PostToolUse", {"interrupted": True}),
        ("Bash", "PostToolUseFailure", None),
        ("Monitor", "PostToolUse", {"taskId": "b1"}),
        ("mcp__terminal__run", "PostToolUse", {"isError": True}),
    ],
)
def test_unconfirmed_call_blocks_retry_until_settled(store, first, tool, event, response):
    decision_id, call = start_approved_push(store, first, tool)
    first.end_call(call, event, tool_response=response)
    assert store.client.request(decision_id).state == "failed"
    assert f"ledger settle {decision_id}" in first.assert_denied(tool, **PUSH)
    store.reviewer.settle(decision_id, happened=False)
    assert "awaiting_approval" in first.assert_denied(tool, **PUSH)


def test_failed_mcp_call_blocks_retry_but_failed_command_does_not(first):
    for tool, arguments in (("mcp__bank__pay", {"amount": 5}), ("Bash", {"command": "make"}), ("WebFetch", {})):
        first.end_call(first.start_call(tool, **arguments), "PostToolUseFailure", error="timed out")
    assert "unknown_outcome" in first.assert_denied("mcp__bank__pay", amount=5)
    first.call_tool("Bash", command="make")
    first.call_tool("WebFetch")


def test_call_denied_by_harness_is_recorded_as_not_done(store, first, second):
    _, push = start_approved_push(store, first)
    edit = first.start_call("Edit", file_path="a.py")
    for call in (push, edit, make_call("Bash", command="never announced")):
        first.end_call(call, "PermissionDenied", reason="Blocked by classifier")
    assert store.client.unsettled() == []
    second.call_tool("Edit", file_path="a.py")


def test_codex_review_does_not_consume_approval(store, codex):
    codex.assert_denied("Bash", **PUSH)
    store.reviewer.approve(store.client.approvals()[0].id)
    assert codex.get_denial(make_call("Bash", **PUSH), review_only=True) is None
    codex.start_call("Bash", **PUSH)


@pytest.mark.parametrize("event", ["SessionStart", "Notification", "PermissionRequest", "PreCompact"])
def test_other_events_are_ignored(first, event):
    first.end_call({}, event)


def test_each_harness_gets_its_own_denial_format(first, codex):
    claude_result, codex_result = (
        hook_client.send_event("PreToolUse", make_call("Bash", **PUSH)) for hook_client in (first, codex)
    )
    output = json.loads(claude_result.stdout)["hookSpecificOutput"]
    assert (claude_result.exit_code, output["hookEventName"], output["permissionDecision"]) == (0, "PreToolUse", "deny")
    assert (codex_result.exit_code, codex_result.stdout, codex_result.stderr[:17]) == (2, "", "awaiting_approval")


def test_only_pre_tool_use_hook_blocks_on_failure():
    for harness, event in (("claude", "PermissionDenied"), ("codex", "Interrupt")):
        handlers = {name: groups[0]["hooks"][0] for name, groups in make_settings(harness, ["x"])["hooks"].items()}
        assert {event, "SessionEnd"} <= handlers.keys()
        assert [name for name, handler in handlers.items() if handler.get("onFailure") == "block"] == ["PreToolUse"]


@pytest.mark.parametrize("store", ["embedded", "kafka"], indirect=True)
def test_guards_persist_after_agent_and_enroller_key_rotation(store, first, second, checkout):
    (checkout / "b.py").write_text("one\n")
    first.read_file("a.py")
    first.read_file("b.py")
    first.end_call(start_approved_push(store, first)[1], "PostToolUseFailure", error="timed out")
    second.start_call("Bash", command="make > log")
    (checkout / "a.py").write_text("changed\n")
    (agent,) = (grant.principal for grant in store.admin.list_grants() if grant.display_name == "session first")
    for principal in (agent, "coding-agents"):
        store.admin.rotate_key(principal)
    assert "stale_read" in first.assert_denied("Edit", file_path="a.py")
    assert "unknown_outcome" in first.assert_denied("Bash", **PUSH)
    assert "resource_held" in first.assert_denied("Write", file_path="log", content="")
    first.write_file("b.py", "two\n")


def test_setup_leaves_open_decisions_valid_and_still_holds_a_push(store, tmp_path):
    refund = store.first_agent.propose("refund", rationale="Duplicate", risk=0.9)
    store.reviewer.approve(refund.id)
    assert "Run this again" in run_cli(store.home, "hook", "setup", "--checkout", tmp_path).stderr
    with refund.execute():
        pass
    assert "awaiting_approval" in HookClient(store.home, tmp_path, "first").assert_denied("Bash", **PUSH)
    store.reviewer.reject(store.client.approvals()[0].id)
    assert set_up_hook(store.client, ZONE, tmp_path)
    assert store.admin.get_policy(ZONE).tools
