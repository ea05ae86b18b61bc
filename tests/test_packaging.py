"""Installation into an empty environment, and the install commands in the docs and error messages."""

import os
import re
import subprocess
import sys

import pytest
from filelock import FileLock

from tests.extension.sandbox.support import make_spec, make_tool_code
from tests.support.paths import PROJECT_DIRECTORY

INSTALL_BY_NAME = re.compile(
    r"evidence[-_]ledger\[|\b(?:install|uv add|uvx|poetry add)(?:\s+-\S+)*\s+[`'\"]?evidence[-_]ledger\b", re.IGNORECASE
)

pytestmark = pytest.mark.timeout(300)


def run_uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


def create_environment(directory, requirement):
    run_uv("venv", "--python", sys.executable, directory / "environment")
    run_uv("pip", "install", "--python", directory / "environment/bin/python", requirement)
    return directory / "environment"


@pytest.fixture(scope="module")
def wheel_environment(tmp_path_factory):
    """An installation without extras. The wheel is built from the sdist, so a file missing from either is detected."""
    directory = tmp_path_factory.mktemp("wheel")
    # setuptools stages the sdist inside PROJECT_DIRECTORY, so two xdist workers must not build at once.
    with FileLock(tmp_path_factory.getbasetemp().parent / "sdist.lock"):
        run_uv("build", "--out-dir", directory / "dist", PROJECT_DIRECTORY)
    return create_environment(directory, next((directory / "dist").glob("*.whl")))


@pytest.fixture
def git_environment(tmp_path):
    return create_environment(tmp_path, f"git+{PROJECT_DIRECTORY.as_uri()}")


def run_program(environment, directory, program, *arguments):
    variables = {**os.environ, "LEDGER_HOME": str(directory / "home"), "PYTHONPATH": ""}
    command = [environment / "bin" / program, *arguments]
    return subprocess.run(command, cwd=directory, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("fixture_name", ["wheel_environment", "git_environment"])
def test_install_runs_the_demo_and_leaves_a_ledger_that_verifies(fixture_name, request, tmp_path):
    environment = request.getfixturevalue(fixture_name)
    assert not list(environment.glob("lib/*/site-packages/schemas"))
    for command in ("demo", "verify"):
        result = run_program(environment, tmp_path, "ledger", command)
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("ledger console", "console"),
        ("ledger plan", "planning"),
        ("ledger plan --agents 8 --plots charts", "planning"),
        ("ledger partition", "planning"),
        ("ledger experiment", "planning"),
        ("ledger reliability trials.csv --plot roc.png", "reliability"),
        ("ledger tools validate spec.json tool.py", "extension"),
        ("ledger tools search refund --meaning", "embeddings"),
        ("ledger ingest trace.pb --zone G1.U1.P1.Z1", "traces"),
        ("python -m streams", "streams"),
    ],
)
def test_command_without_its_extra_prints_the_install_command(command, extra, wheel_environment, embedded, tmp_path):
    (tmp_path / "trials.csv").write_text("score,correct\n0.9,true\n0.1,false\n")
    (tmp_path / "spec.json").write_text(make_spec().model_dump_json())
    (tmp_path / "tool.py").write_text(make_tool_code())
    (tmp_path / "trace.pb").write_bytes(b"\n\x02\x12\x00")
    result = run_program(wheel_environment, tmp_path, *command.split())
    assert f'pip install ".[{extra}]"' in result.stderr
    assert "Traceback" not in result.stderr
    assert result.returncode == 2


@pytest.mark.parametrize(
    ("statement", "extra"),
    [
        ("from ledger.extension import OpenAIModel; OpenAIModel('model')", "extension"),
        ("import ledger.extension.validation.generator", "extension"),
        ("from ledger.extension.embeddings import MeaningFinder", "embeddings"),
        ("import ledger.reliability.plot", "reliability"),
        ("import ledger.adapters.langchain", "langchain"),
        ("import ledger.adapters.openai_agents", "openai-agents"),
        ("import ledger.adapters.pydantic_ai", "pydantic-ai"),
        ("import ledger.adapters.crewai", "crewai"),
        ("import ledger.adapters.traces.exporter", "traces"),
    ],
)
def test_import_without_its_extra_raises_with_the_install_command(statement, extra, wheel_environment, tmp_path):
    script = f"try:\n    {statement}\nexcept ModuleNotFoundError as error:\n    print(error)"
    assert f'pip install ".[{extra}]"' in run_program(wheel_environment, tmp_path, "python", "-c", script).stdout


def test_no_doc_or_message_installs_the_project_by_name():
    """The project is not on PyPI, where its name could resolve to someone else's package."""
    patterns = [
        "*.md",
        "Dockerfile",
        "docs/**/*.md",
        "ledger/**/*.py",
        "ledger/**/*.js",
        "streams/*.py",
        "examples/*.py",
    ]
    paths = [path for pattern in patterns for path in PROJECT_DIRECTORY.glob(pattern)]
    assert PROJECT_DIRECTORY / "README.md" in paths
    assert [str(path) for path in paths if INSTALL_BY_NAME.search(path.read_text())] == []
