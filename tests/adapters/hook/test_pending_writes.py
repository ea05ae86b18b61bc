"""An edit that outlasts its lease, as at a permission prompt."""

import json
import subprocess
import sys

import pytest

from ledger.adapters.hook.setup import set_up_hook
from tests.adapters.hook.conftest import HookClient, make_call
from tests.support.harness import ZONE, wait_until

EDIT = {"file_path": "a.py", "old_string": "one", "new_string": "two"}
HARNESS = """
import subprocess, sys
print(subprocess.run(sys.argv[1], shell=True, input=sys.argv[2], text=True).returncode, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def wait_for_lease_expiry(store, checkout):
    """Shorten leases, and return a function that waits until the lease on a.py has expired."""
    store.set_policy(lease_seconds=0.2)
    set_up_hook(store.client, ZONE, checkout)
    return lambda: wait_until(lambda: "unknown:" in get_file_version(store))


def get_file_version(store):
    store.client.current()
    return store.first_agent.version("file/a.py")


def test_pending_edit_blocks_other_writers_after_lease_expiry(store, first, second, checkout, wait_for_lease_expiry):
    second.read_file("a.py")
    call = first.start_call("Edit", **EDIT)
    wait_for_lease_expiry()
    for _ in range(2):
        assert "held_at_prompt" in second.assert_denied("Write", file_path="a.py", content="mine\n")
    (checkout / "a.py").write_text("two\n")
    first.end_call(call)
    assert "stale_read" in second.assert_denied("Write", file_path="a.py", content="mine\n")
    second.read_file("a.py")
    second.write_file("a.py", "two\nmine\n")
    assert store.client.alerts() == []


@pytest.mark.parametrize("event", ["UserPromptSubmit", "SessionEnd"])
def test_session_event_releases_file_of_interrupted_subagent(
    store, first, second, checkout, wait_for_lease_expiry, event
):
    HookClient(store.home, checkout, "first", agent_id="a1").start_call("Edit", **EDIT)
    wait_for_lease_expiry()
    first.end_call({}, "Stop")  # it may be working in the background
    assert "held_at_prompt" in second.assert_denied("Edit", **EDIT)
    first.end_call({}, event)
    second.call_tool("Edit", **EDIT)


def test_harness_exit_releases_file_without_alert(store, first, second, wait_for_lease_expiry):
    message = json.dumps({"hook_event_name": "PreToolUse", **first.fields, **make_call("Edit", **EDIT)})
    hook = f"{sys.executable} -m ledger --home {store.home} hook || exit 2"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HARNESS, hook, message], **pipes) as harness:
        assert harness.stdout.readline() == b"0\n"
        wait_for_lease_expiry()
        assert "held_at_prompt" in second.assert_denied("Edit", **EDIT)
    second.call_tool("Edit", **EDIT)
    assert store.client.alerts() == store.client.unsettled() == []


def test_observe_mode_ignores_pending_writes(store, first, second):
    store.set_policy(observe=True)
    first.start_call("Edit", **EDIT)
    second.start_call("Edit", **EDIT)
