import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from ledger.errors import InvalidInput, Misconfigured
from ledger.extension.sandbox import Sandbox, ToolError, ToolStopped, check_sandbox_available
from tests.extension.sandbox.support import make_spec, make_tool_code
from tests.support.harness import wait_until

COUNTER = """
calls = []
def double(n):
    calls.append(n)
    if n == "raise":
        raise KeyError(n)
    if n == "grow":
        bytearray(300 << 20)
    return len(calls)
"""


def find_workers(parent):
    return [each for each in psutil.Process(parent).children(recursive=True) if "-SsBP" in each.cmdline()]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_worker_is_reused_until_it_exceeds_limit():
    with Sandbox(make_spec(), COUNTER) as sandbox:
        assert sandbox.call({"n": 0}) == 1
        with pytest.raises(ToolError, match=r"KeyError.*line 6"):
            sandbox.call({"n": "raise"})
        with pytest.raises(InvalidInput, match="must be JSON"):
            sandbox.call({"n": {1}})
        assert sandbox.call({"n": 0}) == 3
        with pytest.raises(ToolStopped, match="memory"):
            sandbox.call({"n": "grow"})
        assert sandbox.call({"n": 0}) == 1


def test_tools_share_no_state():
    code = make_tool_code(
        "import json, os", "if n: open('note', 'w'); json.note = 1", "return [os.listdir(), 'note' in dir(json)]"
    )
    with Sandbox(make_spec(), code) as first, Sandbox(make_spec(), code) as second:
        (files, marked), (other_files, other_marked) = first.call({"n": 1}), second.call({"n": 0})
    assert ("note" in files, marked, "note" in other_files, other_marked) == (True, True, False, False)


def test_tool_sees_no_packages_and_writes_only_to_scratch_directory():
    code = make_tool_code(
        "import glob, os",
        "stdlib = os.path.dirname(os.__file__)",
        "return [glob.glob(stdlib + '/*-packages/*'), [os.access(each, os.W_OK) for each in (stdlib, '/', '.')]]",
    )
    with Sandbox(make_spec(), code) as sandbox:
        assert sandbox.call({"n": 0}) == [[], [False, False, True]]


def test_concurrent_callers_get_own_results_and_worker_survives_threads():
    with Sandbox(make_spec(), "calls = []\n" + make_tool_code("calls.append(n)", "return [n, len(calls)]")) as sandbox:
        with ThreadPoolExecutor(4) as pool:
            assert [n for n, _ in pool.map(lambda n: sandbox.call({"n": n}), range(100))] == list(range(100))
        large = "é" * 100_000
        assert sandbox.call({"n": large}) == [large, 101]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_child_starts_separate_worker():
    with Sandbox(make_spec(), COUNTER) as sandbox:
        assert sandbox.call({"n": 0}) == 1
        if not (child := os.fork()):
            try:
                os._exit(sandbox.call({"n": 0}))
            finally:
                os._exit(99)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1
        assert sandbox.call({"n": 0}) == 2


def test_worker_is_paused_between_calls_and_terminated_on_close():
    before = set(find_workers(os.getpid()))
    with Sandbox(make_spec(), make_tool_code()) as sandbox:
        sandbox.start()
        started = set(find_workers(os.getpid())) - before
        assert wait_until(lambda: any(each.status() == psutil.STATUS_STOPPED for each in started))
    assert not any(each.is_running() for each in started)


def test_workers_exit_when_parent_is_killed():
    script = """
from ledger.extension.sandbox import Sandbox
from tests.extension.sandbox.support import make_spec, make_tool_code
sandbox = Sandbox(make_spec(), make_tool_code())
print(sandbox.call({"n": 2}), flush=True)
input()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"4\n"
        started = find_workers(parent.pid)
        parent.kill()
    assert started
    assert wait_until(lambda: all(map(has_exited, started)))


def test_spec_host_outside_allowed_hosts_is_rejected():
    with pytest.raises(InvalidInput, match=r"not allowed: tools\.test:8080"):
        Sandbox(make_spec(hosts=["tools.test:443", "tools.test:8080"]), make_tool_code(), allowed_hosts=["TOOLS.test"])


def test_missing_bubblewrap_raises_misconfigured(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Misconfigured, match="apt-get install bubblewrap"):
        Sandbox(make_spec(), make_tool_code()).call({"n": 2})


def test_availability_check_reports_forbidden_namespaces(monkeypatch, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(Misconfigured, match=r"No permissions.*user namespaces"):
        check_sandbox_available()
