"""The fork server that preloads the hook's imports."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.adapters.hook.conftest import make_call, run_listing_imports
from tests.support.harness import wait_until

HOOK = [sys.executable, "-P", "-m", "ledger", "hook"]


class SocketDirectory:
    """A socket directory for one test. It identifies the servers that the test started."""

    def __init__(self, path):
        self.path = path

    def list_sockets(self):
        return list(self.path.glob("*/*"))

    def list_processes(self):
        commands = ((each, each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"]))
        return [each for each, line in commands if any(word.startswith(f"{self.path}/") for word in line)]

    def wait_for_server(self):
        wait_until(lambda: self.list_sockets() and len(self.list_processes()) == 1)
        return self.list_processes()[0]


@pytest.fixture
def socket_directory(store, checkout, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as path:  # short enough for a socket
        monkeypatch.setenv("XDG_RUNTIME_DIR", path)
        monkeypatch.setenv("LEDGER_HOME", str(store.home))
        monkeypatch.delenv("LEDGER_HOOK_COLD")
        yield (socket_directory := SocketDirectory(Path(path)))
        for process in socket_directory.list_processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()


def make_message(event="PreToolUse", command="ls"):
    return json.dumps({"hook_event_name": event, "session_id": "s", **make_call("Bash", command=command)})


def run_hook(text=None, **options):
    """Run the hook with pipes, so that a server that kept them open would cause a timeout."""
    return subprocess.run(HOOK, input=text or make_message(), capture_output=True, text=True, timeout=60, **options)


def start_hook(text):
    process = subprocess.Popen(HOOK, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    process.stdin.write(text)
    process.stdin.close()
    return process


def start_warm_server(socket_directory):
    assert run_hook().returncode == 0
    socket_directory.wait_for_server()
    assert run_hook().returncode == 0  # waits for the server's imports
    return socket_directory.wait_for_server()


def wait_for_active_child(server, home):
    def find_active_child():
        children = server.children()
        return children and any(str(home) in file.path for file in children[0].open_files()) and children[0]

    return wait_until(find_active_child)


@pytest.mark.parametrize("store", ["embedded", "kafka"], indirect=True)
def test_warm_call_skips_imports_and_server_retains_no_state(socket_directory, store, monkeypatch):
    monkeypatch.setenv("LEDGER_PASSPHRASE", "example")
    assert "pydantic" in run_listing_imports("hook", input=make_message())[1]
    socket_directory.wait_for_server()
    imported = run_listing_imports("hook", input=make_message())[1]
    assert not imported & {"click", "json", "pydantic", "subprocess", "threading", "typing"}
    assert len(list(store.client.timeline(kinds=["proposal"]))) == 2
    server = socket_directory.wait_for_server()
    assert (server.num_threads(), server.cwd(), server.open_files()) == (1, "/", [])
    assert "LEDGER_PASSPHRASE" not in server.environ()
    assert socket_directory.list_sockets()[0].parent.stat().st_mode & 0o777 == 0o700


def test_warm_call_inherits_streams_directory_environment_and_umask(socket_directory, store, checkout, tmp_path):
    server = start_warm_server(socket_directory)
    denial = run_hook(make_message(command="git push"))
    assert json.loads(denial.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert (denial.returncode, denial.stderr[:17]) == (0, "awaiting_approval")
    assert (run_hook("{").returncode, run_hook(json.dumps({"hook_event_name": "Stop"})).returncode) == (2, 1)

    environment = os.environ | {"LEDGER_STATE_DIR": str(tmp_path / "other")}
    assert run_hook(make_message(command="cat a.py"), cwd=checkout, env=environment, umask=0o027).returncode == 0
    assert store.first_agent.version("file/a.py")
    assert (tmp_path / "other").stat().st_mode & 0o777 == 0o750
    assert socket_directory.wait_for_server() == server


@pytest.mark.parametrize(("event", "code"), [("PreToolUse", 2), ("PostToolUse", 1)])
def test_killed_child_fails_call_without_retry(socket_directory, store, event, code):
    server = start_warm_server(socket_directory)
    with store.client.connection.replica.index.open_transaction(), start_hook(make_message(event)) as client:
        wait_for_active_child(server, store.home).kill()
        assert (client.wait(), client.stderr.read()[:11]) == (code, "unavailable")


def test_child_exits_when_client_is_killed(socket_directory, store):
    server = start_warm_server(socket_directory)
    with store.client.connection.replica.index.open_transaction(), start_hook(make_message()) as client:
        child = wait_for_active_child(server, store.home)
        client.kill()
        wait_until(lambda: not child.is_running())


def test_concurrent_first_calls_start_one_server(socket_directory):
    for client in [start_hook(make_message()) for _ in range(3)]:
        with client:
            assert client.wait() == 0
    server = socket_directory.wait_for_server()
    assert run_hook().returncode == 0
    assert socket_directory.wait_for_server() == server


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_killed_or_stopped_server_is_replaced(socket_directory, signal_number):
    server = start_warm_server(socket_directory)
    server.send_signal(signal_number)
    assert run_hook().returncode == 0
    with suppress(psutil.NoSuchProcess):
        server.resume()
    wait_until(lambda: server not in socket_directory.list_processes())
    assert socket_directory.wait_for_server() != server


def test_server_exits_when_imported_file_changes(socket_directory, tmp_path, monkeypatch):
    (module := tmp_path / "sitecustomize.py").write_text("")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    server = start_warm_server(socket_directory)
    module.write_text("import sys; sys.modules['ledger.client.client'] = None")
    assert "ledger.client.client" in run_hook().stderr
    wait_until(lambda: server not in socket_directory.list_processes())


@pytest.mark.parametrize("deleted", ["socket", "home"])
def test_server_exits_when_socket_or_home_is_deleted(socket_directory, store, deleted):
    start_warm_server(socket_directory)
    if deleted == "home":
        shutil.rmtree(store.home)
    else:
        socket_directory.list_sockets()[0].unlink()
    wait_until(lambda: not socket_directory.list_processes())
    assert socket_directory.list_sockets() == []


def test_server_exits_after_idle_timeout(socket_directory, store):
    code = (
        "import sys, ledger.adapters.hook.warm.server as server; server.IDLE_TIMEOUT_SECONDS = 1;"
        "server.serve_calls(*map(server.Path, sys.argv[1:]))"
    )
    subprocess.run([sys.executable, "-c", code, socket_directory.path / "socket", store.home], check=True, timeout=60)
    assert list(socket_directory.path.iterdir()) == []


def test_server_is_not_started_if_disabled_or_directory_is_not_private(socket_directory):
    assert run_hook(env=os.environ | {"LEDGER_HOOK_COLD": "1"}).returncode == 0
    (directory := socket_directory.path / f"ledger-hook-{os.geteuid()}").mkdir()
    directory.chmod(0o755)
    assert run_hook().returncode == 0
    assert socket_directory.list_processes() == socket_directory.list_sockets() == []


def test_directory_exceeding_socket_path_limit_is_skipped(socket_directory, monkeypatch):
    (deep := socket_directory.path / ("d" * 100)).mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(deep))
    monkeypatch.setenv("TMPDIR", str(socket_directory.path))
    assert start_warm_server(socket_directory).is_running()
