import pytest

from ledger.core.policy import Rule, ToolRule
from tests.adapters.hook.conftest import make_call, run_git


@pytest.fixture
def risky_policy(store, checkout):
    store.set_policy(
        tools=[
            ToolRule(name="Bash", when={"command": "git push*"}, risk=0.9),
            ToolRule(name="Bash", when={"command": "ls*"}, effect="read"),
            ToolRule(name="*", when={"file_path": ".github/*"}, risk=0.9),
        ]
    )


@pytest.mark.usefixtures("risky_policy")
def test_approval_is_single_use_and_bound_to_agent_command_and_directory(store, first, second):
    push = "ls && git -C x push"
    first.call_tool("Bash", command="git status")
    message = first.assert_denied("Bash", command=push, description="Push")
    first.assert_denied("Bash", command=push, description="Try again")
    (request,) = store.client.approvals()
    assert f"ledger approve {request.id}" in message
    store.reviewer.approve(request.id)

    assert "awaiting_approval" in second.assert_denied("Bash", command=push)
    assert "awaiting_approval" in first.assert_denied("Bash", command=f"{push} --force")
    assert "awaiting_approval" in first.get_denial(make_call("Bash", command=push), cwd="/")
    call = first.start_call("Bash", command=push, description="Push, now approved")
    assert store.client.request(request.id).state == "executed"
    assert "already_executed" in first.get_denial(call)
    first.end_call(call, tool_response={"stdout": "pushed"})
    assert store.client.request(request.id).state == "completed"
    assert "awaiting_approval" in first.assert_denied("Bash", command=push)


@pytest.mark.usefixtures("risky_policy")
def test_rejection_is_reported_to_model_without_new_request(store, first):
    first.assert_denied("Bash", command="git push")
    store.reviewer.reject(store.client.approvals()[0].id)
    for _ in range(2):
        assert "reviewer rejected it" in first.assert_denied("Bash", command="git push")
    assert store.client.approvals() == []


@pytest.mark.usefixtures("risky_policy")
def test_path_rule_applies_to_every_tool_and_path_form(first, checkout):
    assert "awaiting_approval" in first.assert_denied("Write", file_path=f"{checkout}/x/../.github/a.yml", content="")
    assert "awaiting_approval" in first.assert_denied("apply_patch", command="*** Add File: .github/b.yml\r\n+x")


def test_ordinary_command_is_completed_at_start(store, first):
    first.start_call("Bash", command="make")
    (proposal,) = store.client.timeline(kinds=["proposal"])
    assert store.client.request(proposal.row()["id"]).state == "completed"


def test_two_calls_with_one_id_are_two_decisions(store, first):
    for command in ("make a", "make b"):
        assert first.get_denial(make_call("Bash", command=command), tool_use_id="same") is None
    assert len(list(store.client.timeline(kinds=["proposal"]))) == 2


def test_unlisted_tool_is_gated_at_the_policys_default(store, first):
    store.set_policy(unlisted_tool_risk=0.9)
    first.write_file("new.py", "x")
    assert "awaiting_approval" in first.assert_denied("mcp__cloud__deploy", target="production")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Monitor", {"command": "sleep 1; git push"}),
        ("PowerShell", {"command": "if ($ok) { & git.exe push }"}),
        ("shell", {"command": ["bash", "-lc", "git push"]}),
        ("mcp__terminal__run", {"cmd": "git push"}),
    ],
)
def test_bash_rule_applies_to_every_command_tool(first, tool, arguments):
    assert "awaiting_approval" in first.assert_denied(tool, **arguments)
    first.call_tool(tool, command="git status")


def test_monitor_without_a_command_is_an_ordinary_tool(first):
    first.call_tool("Monitor", ws={"url": "ws://localhost"})


def test_action_rule_for_bash_covers_monitor(store, first):
    store.set_policy(rules=[Rule(action="Bash", approvals=2)])
    first.assert_denied("Monitor", command="make")
    store.reviewer.approve(store.client.approvals()[0].id)
    assert "awaiting_approval" in first.assert_denied("Monitor", command="make")


def test_commit_message_that_mentions_a_push_is_not_held(first):
    first.call_tool("Bash", command="git commit -m \"$(cat <<'EOF'\nExplain it\n\ngit push now asks\nEOF\n)\"")


@pytest.mark.usefixtures("risky_policy")
@pytest.mark.parametrize("worktree", [".claude/worktrees/fix", "trees/fix", "../fix"])
def test_path_rule_applies_in_every_worktree(first, repository, worktree):
    run_git(repository, "worktree", "add", worktree)
    assert "awaiting_approval" in first.assert_denied("Write", file_path=f"{worktree}/.github/ci.yml", content="")
    assert "awaiting_approval" in first.assert_denied("Bash", command=f"cd {worktree} && echo x >> .github/ci.yml")
    first.call_tool("Write", file_path=f"{worktree}/docs/.github/ci.yml", content="")


def test_path_rule_for_edit_tool_applies_to_links_and_shell_writes(store, first, checkout):
    store.set_policy(tools=[ToolRule(name="Edit", when={"file_path": "ci/*"}, risk=0.9)])
    (checkout / "ci").mkdir()
    (checkout / "ci/hard.py").hardlink_to(checkout / "a.py")
    (checkout / "ci/soft.py").symlink_to("../new.py")
    for name in ("a.py", "ci/soft.py"):
        assert "awaiting_approval" in first.assert_denied("Edit", file_path=name)
    assert "awaiting_approval" in first.assert_denied("Bash", command="sed -i s/a/b/ ci/hard.py")


def test_call_that_reuses_a_finished_calls_id_runs(first):
    call = make_call("Bash", command="make test")
    for _ in range(2):
        assert first.get_denial(call) is None
        first.end_call(call)
