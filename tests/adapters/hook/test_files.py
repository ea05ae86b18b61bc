import hashlib
import os

import pytest

from ledger.adapters.hook.setup import set_up_hook
from tests.adapters.hook.conftest import HookClient, make_call
from tests.support.harness import ZONE

EDIT = {"file_path": "a.py", "old_string": "one", "new_string": "two"}


def make_patch(*headers):
    return "\n".join(["*** Begin Patch", *(f"*** {header}" for header in headers), "*** End Patch"])


@pytest.mark.parametrize("store", ["embedded", "kafka"], indirect=True)
def test_write_from_a_stale_read_is_refused_until_the_file_is_read_again(store, first, second):
    first.read_file("a.py")
    second.read_file("a.py")
    first.write_file("a.py", "two\n")
    assert "stale_read: a.py has changed since you read it" in second.assert_denied("Edit", **EDIT)
    second.read_file("a.py")
    second.write_file("a.py", "three\n")
    assert store.client.verify().ok


def test_file_is_locked_between_pre_and_post_tool_use(first, second):
    first.read_file("a.py")
    second.read_file("a.py")
    call = first.start_call("Edit", **EDIT)
    assert "resource_held" in second.assert_denied("MultiEdit", file_path="a.py", edits=[])
    first.end_call(call, "PostToolUseFailure", error="no match")
    second.write_file("a.py", "two\n")  # the file is unchanged, so its read is still current


def test_own_write_counts_as_read_even_if_content_is_unchanged(first):
    for content in ("x", "x", "y"):
        first.write_file("new.py", content)


def test_unread_file_can_be_edited_but_not_replaced(first, second):
    first.call_tool("Edit", **EDIT)
    assert "you have not read it" in first.assert_denied("Write", file_path="a.py", content="")
    assert "you have not read it" in second.assert_denied("NotebookEdit", notebook_path="a.py", new_source="")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Read", {"file_path": "a.py", "limit": 1}),
        ("Bash", {"command": "head -1 a.py"}),
        ("Bash", {"command": "cat a.py | grep one"}),
    ],
)
def test_partial_read_allows_edit_but_not_replacement(first, checkout, tool, arguments):
    first.read_file("a.py")
    first.call_tool(tool, **arguments)
    first.write_file("a.py", "one\n")  # it has seen all of this version
    (checkout / "a.py").write_text("one\ntheirs\n")
    first.call_tool(tool, **arguments)
    first.call_tool("Edit", **EDIT)
    assert "you have not read it whole" in first.assert_denied("Write", file_path="a.py", content="two\n")
    first.read_file("a.py")
    first.write_file("a.py", "two\ntheirs\n")


def test_case_variants_are_one_resource_only_on_case_insensitive_file_system(first, second, checkout):
    (checkout / "A.PY").hardlink_to(checkout / "a.py")  # simulates a case-insensitive file system
    for name in ("b.py", "B.PY"):
        (checkout / name).write_text("one\n")
    for name in ("a.py", "b.py"):
        first.start_call("Edit", **EDIT | {"file_path": name})
    assert "resource_held" in second.assert_denied("Edit", **EDIT | {"file_path": "A.PY"})
    second.start_call("Edit", **EDIT | {"file_path": "B.PY"})


def test_unfinished_or_failed_read_is_not_counted(first):
    first.start_call("Read", file_path="a.py")
    first.end_call(first.start_call("Read", file_path="a.py", limit=1), "PostToolUseFailure", error="too large")
    assert "stale_read" in first.assert_denied("Write", file_path="a.py", content="")


def test_change_during_a_read_makes_it_stale(first, checkout):
    call = first.start_call("Read", file_path="a.py")
    (checkout / "a.py").write_text("changed\n")
    first.end_call(call)
    assert "stale_read" in first.assert_denied("Edit", **EDIT)


def test_external_edit_revert_or_deletion_requires_new_read(store, first, checkout):
    first.read_file("a.py")
    for content in ("edited\n", "one\n"):
        first.write_file("a.py", "mine\n")
        (checkout / "a.py").write_text(content)
        assert "has changed" in first.assert_denied("Edit", **EDIT)
        first.read_file("a.py")
    (checkout / "a.py").unlink()
    assert "was deleted" in first.assert_denied("Write", file_path="a.py", content="")
    first.write_file("a.py", "back\n")
    assert store.client.alerts() == []


def test_equivalent_paths_map_to_one_resource(first, second, checkout, tmp_path):
    (checkout / "sub").mkdir()
    (checkout / "link.py").symlink_to("a.py")
    (tmp_path / "symlink").symlink_to(checkout)
    first.start_call("Edit", **EDIT)
    for path in (checkout / "a.py", "sub/../a.py", "link.py", tmp_path / "symlink/a.py"):
        assert "is changing a.py" in second.assert_denied("Edit", **EDIT | {"file_path": str(path)})
    first.start_call("Write", file_path="../outside.txt", content="")
    assert "resource_held" in second.assert_denied("Write", file_path=str(tmp_path / "outside.txt"), content="")


def test_special_files_are_readable_and_ledger_home_is_denied(store, first, checkout):
    os.mkfifo(checkout / "pipe")
    for name in ("pipe", ".", "missing", "/".join(["d" * 200] * 6)):
        first.read_file(name)
    assert "not_authorized" in first.assert_denied("Read", file_path=str(store.home / "keys/root.key"))


def test_codex_reads_through_the_shell_and_writes_with_patches(first, second, checkout):
    first.call_tool("Bash", command=f"cd {checkout.parent} && cd checkout && nl -ba a.py | sed -n '1,80p'")
    second.read_file("a.py")
    second.write_file("a.py", "two\n")
    move_patch = make_patch("Add File: b.py", "Update File: a.py", "Move to: c.py")
    assert "a.py has changed" in first.assert_denied("apply_patch", command=move_patch)
    first.call_tool("Bash", command="cat a.py")
    first.start_call("apply_patch", command=move_patch)
    for name in ("a.py", "b.py", "c.py"):
        assert "resource_held" in second.assert_denied("apply_patch", command=make_patch(f"Update File: {name}"))


@pytest.mark.parametrize("event", ["Stop", "UserPromptSubmit"])
def test_denied_edit_is_released_when_agent_becomes_idle(store, first, second, event):
    second.read_file("a.py")
    first.start_call("Edit", **EDIT)
    first.start_call("Edit", **EDIT)  # its own abandoned edit does not block it
    first.end_call({}, event)
    second.write_file("a.py", "two\n")
    assert store.client.alerts() == []


def test_each_session_and_sub_agent_is_enrolled_once_and_can_be_revoked(store, first, second, checkout):
    subagent = HookClient(store.home, checkout, "first", agent_id="a1", agent_type="Explore")
    for hook_client in (first, second, subagent, first):
        hook_client.read_file("a.py")
    names = {grant.display_name: grant.principal for grant in store.admin.list_grants() if grant.display_name}
    assert names.keys() == {"session first", "session second", "session first Explore a1"}
    subagent.write_file("a.py", "two\n")
    assert "stale_read" in first.assert_denied("Edit", **EDIT)
    store.admin.revoke_keys(names["session first"])
    assert "revoked" in first.assert_denied("Read", file_path="a.py")


def test_log_contains_no_secrets_or_unkeyed_hashes(store, first):
    secret = "sk-live-4711"
    first.write_file(".env", secret)
    first.end_call(first.start_call("Bash", command=f"curl -u {secret}"), "PostToolUseFailure", error=secret)
    first.end_call(first.start_call("Write", file_path=".env", content=secret), "PostToolUseFailure", error=secret)
    log = b"".join(record for _, record in store.client.connection.replica.log.read(ZONE))
    assert b"file/.env" in log
    assert secret.encode() not in log
    assert hashlib.sha256(secret.encode()).hexdigest()[:32].encode() not in log


def test_observe_mode_allows_stale_write(store, first, checkout):
    store.set_policy(observe=True)
    first.read_file("a.py")
    (checkout / "a.py").write_text("edited\n")
    first.write_file("a.py", "two\n")


def test_write_without_pre_tool_use_event_is_recorded(store, first):
    first.end_call(make_call("Edit", **EDIT))
    assert [list(entry.event.context.writes) for entry in store.client.timeline(kinds=["evidence"])] == [["file/a.py"]]


def test_setup_assigns_files_to_non_default_zone(store, checkout):
    set_up_hook(store.client, "G1.U1.P1.Z2", checkout)
    HookClient(store.home, checkout, "later").write_file("new.py", "x")
    assert [entry.zone for entry in store.client.timeline(kinds=["proposal"])] == ["G1.U1.P1.Z2"]
