import json
import os
import subprocess
import sys
import uuid

import pytest

from ledger.adapters.hook.setup import set_up_hook
from tests.support.harness import ZONE, run_cli


class HookClient:
    """Sends hook events as a coding agent's harness does."""

    def __init__(self, home, checkout, session, **fields):
        self.home, self.checkout = home, checkout
        self.fields = {"session_id": session, "cwd": str(checkout), **fields}

    def send_event(self, event, call=(), **extra_fields):
        message = {"hook_event_name": event, **self.fields, **dict(call), **extra_fields}
        return run_cli(self.home, "hook", input=json.dumps(message))

    def get_denial(self, call, **fields):
        """The reason that the harness would give the model, or None if it would run `call`."""
        result = self.send_event("PreToolUse", call, **fields)
        if result.exit_code == 2:
            return result.stderr
        assert result.exit_code == 0
        if not result.stdout:
            return None
        output = json.loads(result.stdout)["hookSpecificOutput"]
        assert output["permissionDecision"] == "deny"  # an explicit "allow" would skip the harness's own prompt
        return output["permissionDecisionReason"]

    def start_call(self, tool, **arguments):
        call = make_call(tool, **arguments)
        assert self.get_denial(call) is None
        return call

    def end_call(self, call, event="PostToolUse", **extra_fields):
        result = self.send_event(event, call, **extra_fields)
        assert (result.exit_code, result.stdout) == (0, ""), result.stderr

    def assert_denied(self, tool, **arguments):
        reason = self.get_denial(make_call(tool, **arguments))
        assert reason
        return reason

    def call_tool(self, tool, **arguments):
        self.end_call(self.start_call(tool, **arguments), tool_response={"ok": True})

    def run_command(self, command):
        call = self.start_call("Bash", command=command)
        subprocess.run(["bash", "-c", command], cwd=self.checkout, check=True, capture_output=True)
        self.end_call(call, tool_response={"stdout": ""})

    def read_file(self, name):
        self.call_tool("Read", file_path=str(name))

    def write_file(self, name, content):
        call = self.start_call("Write", file_path=str(name), content=content)
        (self.checkout / name).write_text(content)
        self.end_call(call)


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", *identity, "-C", directory, *arguments]
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(command, check=True, capture_output=True, text=True, env=environment).stdout


def make_call(tool, **arguments):
    return {"tool_name": tool, "tool_input": arguments, "tool_use_id": uuid.uuid4().hex}


def run_listing_imports(*arguments, **options):
    command = [sys.executable, "-X", "importtime", "-m", "ledger", *arguments]
    process = subprocess.run(command, check=True, capture_output=True, text=True, **options)
    return process.stdout, {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


@pytest.fixture
def store(request):
    return request.getfixturevalue(getattr(request, "param", "embedded"))


@pytest.fixture
def checkout(store, tmp_path):
    (checkout := tmp_path / "checkout").mkdir()
    (checkout / "a.py").write_text("one\n")
    set_up_hook(store.client, ZONE, checkout)
    return checkout


@pytest.fixture
def repository(checkout):
    (checkout / "b.py").write_text("one\n")
    for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Start"]):
        run_git(checkout, *arguments)
    return checkout


@pytest.fixture
def codex(store, checkout):
    return HookClient(store.home, checkout, "codex", turn_id="1")


@pytest.fixture
def first(store, checkout):
    return HookClient(store.home, checkout, "first")


@pytest.fixture
def second(store, checkout):
    return HookClient(store.home, checkout, "second")
