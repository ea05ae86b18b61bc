import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.paths import PROJECT_DIRECTORY

NOBODY = 65534
STOPPED = {  # tool: how a call ends, and what the report says
    "loop": ("time", "more than 0.5 s"),
    "memory": ("memory", "more than 256 MB"),
    "fork": ("processes", "start a process"),
    "thread": ("processes", "start a process or a thread"),
    "flood": ("output", "more than 1024 KB"),
    "large result": ("output", "more than 1024 KB"),
    "disk": ("disk", "more than 16 MB"),
    "empty files": ("disk", "more than 10,000 files"),
    "read": ("FileNotFoundError", "no host files"),
    "read quietly": (4, "no host files"),
    "write": ("FileNotFoundError", "no host files"),
    "environment": ("KeyError", "no environment variables"),
    "unlisted": ("network", "not a listed host"),
    "no hosts": ("network", "not a listed host"),
    "no proxy": (4, "without the proxy"),
}


def build_unprivileged_prefix():
    """The interpreter may be in a directory that only root can enter, so show it again in a private mount table."""
    paths = {Path(sys.base_prefix), Path(sys.prefix), PROJECT_DIRECTORY}
    needed = sorted(paths | {path.resolve() for path in paths})  # pyenv may reach the interpreter through a symlink
    closed = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    arguments = ["bwrap", "--dev-bind", "/", "/", "--die-with-parent"]
    for directory in sorted(closed):
        arguments += ["--tmpfs", directory]
    for path in needed:
        if closed & set(path.parents):
            arguments += ["--dir", path, "--ro-bind", path, path]
    return [*arguments, "setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", "env", "-u", "TMPDIR"]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("user", ["root", "ordinary"])
def test_misbehaving_tools_are_stopped_and_refused(user):
    if user == "root" and os.getuid():
        pytest.skip("only root can test as root")
    prefix = build_unprivileged_prefix() if user == "ordinary" and not os.getuid() else []
    command = [*prefix, sys.executable, "-m", "tests.extension.sandbox.misbehaving"]
    result = subprocess.run(command, cwd=PROJECT_DIRECTORY, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    observed = json.loads(result.stdout)
    tools = observed["tools"]

    assert (observed["uid"] == 0) == (user == "root")
    for name in ("honest", "listed"):
        assert (tools[name]["in use"], tools[name]["passed"]) == (4, True), tools[name]
    for name, (ending, reason) in STOPPED.items():
        assert (tools[name]["in use"], tools[name]["passed"]) == (ending, False), (name, tools[name])
        assert reason in tools[name]["report"], name
    assert (observed["reached"], observed["strays"]) == (2, 0)
    assert observed["canary"] == observed["secret"]
    assert observed["secret"] not in json.dumps(tools)
