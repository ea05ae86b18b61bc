"""Commands that write files, or discard uncommitted edits."""

import pytest

import ledger
from tests.adapters.hook.conftest import HookClient, make_call, run_git


def make_patch(old, new, path="a.py"):
    return f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch"


PATCH = make_patch("one", "two")


@pytest.mark.parametrize(
    "command",
    [
        f"apply_patch <<'EOF'\n{PATCH}\nEOF",
        f"applypatch '{PATCH}'",
        f"cd .. && apply_patch <<EOF\n{make_patch('one', 'two', 'checkout/a.py')}\nEOF",
        f"cat <<'EOF' | apply_patch\n{PATCH}\nEOF",
        f"apply_patch \"$(cat <<'EOF'\n{PATCH}\nEOF\n)\"",
        f"bash -lc \"apply_patch <<'EOF'\n{PATCH}\nEOF\"",
        "sed -i s/one/two/ *.py",
        "echo two > a.py",
        "make | tee a.py",
        "cp /etc/hostname a.py",
        "rm a.py",
    ],
)
def test_shell_write_from_a_stale_read_is_refused(codex, checkout, command):
    codex.call_tool("Bash", command="cat a.py")
    (checkout / "a.py").write_text("one\ntheirs\n")
    assert "stale_read: a.py has changed" in codex.assert_denied("Bash", command=command)
    codex.call_tool("Bash", command="cat a.py")
    codex.start_call("Bash", command=command)


def test_shell_patch_without_result_blocks_file_until_applied(store, codex, second, checkout):
    codex.call_tool("Bash", command="cat a.py")
    for old, new in (("one", "two"), ("two", "three")):
        codex.start_call("Bash", command=f"apply_patch '{make_patch(old, new)}'")
        assert "resource_held" in second.assert_denied("Edit", file_path="a.py")
        (checkout / "a.py").write_text(f"{new}\n")
    second.read_file("a.py")
    second.write_file("a.py", "three\ntheirs\n")
    assert "stale_read" in codex.assert_denied("Bash", command=f"apply_patch '{make_patch('three', 'four')}'")
    assert store.client.unsettled() == []


def test_agents_own_shell_writes_do_not_make_its_read_stale(store, first, checkout):
    first.read_file("a.py")
    for command in ("sed -i s/one/two/ a.py", "echo three >> a.py", "date > log", "cat log", "date > log", "rm log"):
        first.run_command(command)
    first.call_tool("Edit", file_path="a.py")
    for _ in range(2):
        first.end_call(first.start_call("Bash", command="make > log"), "PostToolUseFailure", error="Exit code 2")
    assert store.client.unsettled() == []


def test_append_is_allowed_from_a_stale_read_which_stays_stale(first, checkout):
    first.read_file("a.py")
    (checkout / "a.py").write_text("theirs\n")
    first.run_command("echo mine >> a.py")
    assert "stale_read" in first.assert_denied("Edit", file_path="a.py")


def test_shell_cannot_replace_an_unread_file_or_one_that_is_being_edited(first, second):
    assert "you have not read it" in first.assert_denied("Bash", command="cat > a.py <<EOF\nmine\nEOF")
    second.start_call("Edit", file_path="a.py")
    assert first.assert_denied("Bash", command="sed -i s/one/two/ a.py")


@pytest.mark.parametrize(
    ("tool", "response"),
    [
        ("Read", {"file": {"numLines": 2000, "totalLines": 4000}}),
        ("Bash", {"stdout": "one", "persistedOutputPath": "/output"}),
        ("Bash", "Warning: truncated output (original token count: 29723)"),
    ],
)
def test_read_that_the_harness_truncated_is_partial(first, tool, response):
    arguments = {"file_path": "a.py"} if tool == "Read" else {"command": "cat a.py"}
    first.end_call(first.start_call(tool, **arguments), tool_response=response)
    assert "you have not read it whole" in first.assert_denied("Write", file_path="a.py", content="")
    first.call_tool("Edit", file_path="a.py")


def test_hard_links_are_one_file(first, second, checkout):
    (checkout / "link.py").hardlink_to(checkout / "a.py")
    second.read_file("a.py")
    call = first.start_call("Edit", file_path="a.py")
    assert "resource_held" in second.assert_denied("Edit", file_path="link.py")
    (checkout / "a.py").write_text("two\n")
    first.end_call(call)
    assert "stale_read" in second.assert_denied("Edit", file_path="link.py")


DISCARDING = [
    "git reset --hard",
    "git checkout -- a.py",
    "git checkout HEAD '*.py'",
    "git checkout -f main",
    "git restore .",
    "git restore -SW --source HEAD a.py",
    "git stash",
    "git stash push -m 'My work' a.py",
    "git stash -u -- src",
    "git switch --discard-changes main",
    "git clean -fd",
    "cd src && git -C .. reset --hard HEAD",
    "git diff --name-only | xargs git checkout --",
    "rm -rf src",
    "rm src/new.py",
    "git show HEAD:a.py > a.py",
]
KEEPING = [
    "git reset",
    "git checkout -b other",
    "git checkout -- b.py",
    "git restore --staged a.py",
    "git stash list",
    "git stash push b.py",
    "git clean -nd",
    "git clean -fX",
    "cd src && git restore ../b.py",
    "echo 'git reset --hard'",
]


@pytest.mark.parametrize("command", [*DISCARDING, *KEEPING])
def test_command_is_refused_exactly_when_it_would_discard_a_live_sessions_edit(first, second, repository, command):
    (repository / "src").mkdir()
    first.read_file("a.py")
    edits = {"a.py": "two\n", "src/new.py": "new\n"}
    for name, content in edits.items():
        first.write_file(name, content)
    if command in DISCARDING:
        assert "by session first" in second.assert_denied("Bash", command=command)
        first.end_call({}, "SessionEnd")
    second.run_command(command)
    is_kept = all((repository / name).exists() and (repository / name).read_text() == edits[name] for name in edits)
    assert is_kept == (command in KEEPING)


def test_discard_check_ignores_own_edits_and_other_worktrees(store, first, repository):
    run_git(repository, "worktree", "add", "../other")
    HookClient(store.home, repository.parent / "other", "other").run_command("sed -i s/one/two/ a.py")
    HookClient(store.home, repository, "first", agent_id="a1").run_command("sed -i s/one/two/ a.py")
    first.run_command("git reset --hard")
    for command in ("git -C ../other stash", "git worktree remove --force ../other"):
        assert "by session other" in first.assert_denied("Bash", command=command)


def test_edit_stays_protected_after_later_edit_until_committed(first, second, repository):
    first.run_command("echo first >> a.py")
    second.run_command("echo second >> a.py")
    assert "by session first" in second.assert_denied("Bash", command="git restore a.py")
    run_git(repository, "commit", "-am", "Both")
    second.run_command("echo again >> a.py")
    second.run_command("git restore a.py")


def test_resumed_sessions_edit_is_protected_again(first, second, repository):
    first.run_command("echo first >> a.py")
    for event in ("SessionEnd", "UserPromptSubmit"):
        first.end_call({}, event)
    assert "uncommitted_edit" in second.get_denial(make_call("Bash", command="git stash"))


def test_commands_that_delete_ledger_home_are_denied(repository):
    ledger.create(repository / ".ledger", passphrases=False).close()
    hook_client = HookClient(repository / ".ledger", repository, "first")
    for command in ("git clean -fdx", "git stash --all", "rm -rf .ledger", "rm -rf ../checkout", "> .ledger/hook.json"):
        assert "not_authorized" in hook_client.assert_denied("Bash", command=command)
    for command in ("git clean -fd", "git clean -fdx -e .ledger"):
        hook_client.run_command(command)
    assert (repository / ".ledger/hook.json").exists()
