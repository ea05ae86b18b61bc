"""`scripts/setup`, in a temporary project whose PATH has mocks of apt-get, sudo and uv."""

import shutil
import subprocess
import sys

import pytest

from tests.support.paths import PROJECT_DIRECTORY


class MockProject:
    def __init__(self, directory):
        self.directory = directory
        self.call_log = directory / "calls"
        self.call_log.touch()
        shutil.copytree(PROJECT_DIRECTORY / "scripts", directory / "scripts")
        shutil.copy(PROJECT_DIRECTORY / ".python-version", directory)
        (directory / "bin").mkdir()
        for name in ("bash", "dirname", "ln", "rm", "sh"):
            (directory / "bin" / name).symlink_to(shutil.which(name))
        self.add_mock("uv")

    def add_mock(self, name, body="", directory="bin"):
        path = self.directory / directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f'#!/bin/sh\necho "{name} $*" >> calls\n{body}\n')
        path.chmod(0o755)

    def run_setup(self, *programs, user_id=1000):
        # Bash takes EUID from the environment if it is set there.
        variables = {"PATH": str(self.directory / "bin"), "EUID": str(user_id)}
        command = [self.directory / "scripts/setup", "dev", *programs]
        return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.fixture
def project(tmp_path):
    return MockProject(tmp_path)


def test_unprivileged_user_gets_one_install_command_before_any_download(project):
    project.add_mock("apt-get")
    project.add_mock("sudo", "exit 1")
    project.add_mock("java", """echo 'openjdk version "11.0.2"' >&2""")
    project.add_mock("node", "echo v26.1.0")
    result = project.run_setup("bwrap", "java", "node")
    assert result.returncode == 1
    [command] = [line for line in result.stderr.splitlines() if "apt-get" in line]
    assert command.startswith("    sudo ")
    assert command.endswith(" bubblewrap default-jre-headless'")
    assert not {"apt-get", "uv"} & set(project.call_log.read_text().split())


@pytest.mark.parametrize(("user_id", "sudo_body"), [(0, "exit 1"), (1000, 'shift; [ "$1" = true ] || exec "$@"')])
def test_root_and_passwordless_sudo_install_missing_packages(project, user_id, sudo_body):
    project.add_mock("apt-get", '[ "$1" = update ] || ln -s sh bin/bwrap')
    project.add_mock("sudo", sudo_body)
    result = project.run_setup("bwrap", "sh", user_id=user_id)
    assert result.returncode == 0, result.stderr
    assert "apt-get install -qq --no-install-recommends bubblewrap" in project.call_log.read_text().splitlines()


def test_environment_with_other_python_version_is_recreated(project):
    project.add_mock("python", "echo 3.11", directory=".venv/bin")
    assert project.run_setup().returncode == 0
    assert not (project.directory / ".venv").exists()
    expected_version = (PROJECT_DIRECTORY / ".python-version").read_text().strip()
    assert f"uv venv --quiet --seed --python {expected_version} .venv" in project.call_log.read_text()


def test_environment_with_expected_python_version_is_kept(project):
    project.add_mock("python", f'exec "{sys.executable}" "$@"', directory=".venv/bin")
    assert project.run_setup().returncode == 0
    assert "uv venv" not in project.call_log.read_text()


def test_conda_forge_provides_python_when_uv_cannot(project):
    project.add_mock("uv", 'case "$*" in venv*"--python 3."*) exit 2;; esac')
    assert "Install it so that python3." in project.run_setup().stderr
    project.add_mock("micromamba")
    assert project.run_setup().returncode == 0
    assert ".tools/python/bin/python .venv" in project.call_log.read_text()
