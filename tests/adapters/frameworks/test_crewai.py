"""CrewAI pins versions that the other frameworks cannot use, so it is tested in an environment of its own."""

import subprocess
import sys
import tomllib
from hashlib import sha256

import pytest
from filelock import FileLock
from platformdirs import user_cache_path

from tests.adapters.frameworks.support import run_example
from tests.support.paths import PROJECT_DIRECTORY

pytestmark = pytest.mark.timeout(900)  # the first run downloads CrewAI


@pytest.fixture
def python(tmp_path, monkeypatch):
    project = tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())["project"]
    requirements = [*project["dependencies"], *project["optional-dependencies"]["crewai"], "pytest", "pytest-timeout"]
    name = sha256(repr([requirements, sys.version, PROJECT_DIRECTORY]).encode()).hexdigest()[:12]
    directory = user_cache_path("evidence-ledger-tests", ensure_exists=True) / f"crewai-{name}"
    python, uv = directory / "bin" / "python", [sys.executable, "-m", "uv", "--quiet"]
    with FileLock(f"{directory}.lock"):
        if not (directory / "ready").exists():
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, directory], check=True)
            subprocess.run(
                [*uv, "pip", "install", "--python", python, "--editable", PROJECT_DIRECTORY, *requirements], check=True
            )
            (directory / "ready").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))  # where CrewAI keeps its files
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    return python


def run_tests(python, directory, path, *options):
    options = ["-q", "-p", "no:cacheprovider", "--disable-warnings", "--basetemp", directory / "inner", *options]
    subprocess.run([python, "-m", "pytest", *options, PROJECT_DIRECTORY / "tests" / path], check=True)


def test_framework_cases(python, tmp_path):
    run_tests(python, tmp_path, "adapters/frameworks/crewai_cases.py")


def test_contract_on_sqlite(python, tmp_path):
    run_tests(python, tmp_path, "contract/crewai_contract.py", "-k", "embedded")


def test_contract_on_kafka(python, tmp_path, bootstrap, monkeypatch):
    monkeypatch.setenv("LEDGER_TEST_KAFKA", bootstrap)
    run_tests(python, tmp_path, "contract/crewai_contract.py", "-k", "kafka")


def test_example(python, tmp_path):
    assert run_example("crewai_crew.py", tmp_path, python).splitlines()[-1] == "refunds made: [17]"
