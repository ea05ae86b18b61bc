"""The wide benchmark covers every command, call and endpoint, and runs."""

import json
import re
import subprocess
import sys
from types import SimpleNamespace

import click

import ledger
from benchmarks.wide import calls, commands, endpoints
from ledger.admin import Admin
from ledger.cli.group import group
from ledger.console.app import create_app
from tests.support.paths import PROJECT_DIRECTORY


def list_command_names(command, words=()):
    if not isinstance(command, click.Group):
        return {" ".join(words)}
    context = click.Context(command)
    subcommand_names = (
        list_command_names(command.get_command(context, name), (*words, name))
        for name in command.list_commands(context)
    )
    return set().union(*subcommand_names)


def test_every_command_has_probe_or_exclusion_reason():
    names, lines = list_command_names(group), [probe.name.replace(",", "") for probe in commands.INTERFACE.probes]
    probed = {name for name in names if any(f"{line} ".startswith(f"{name} ") for line in lines)}
    assert names - probed == commands.INTERFACE.unprobed.keys()


def test_every_call_has_probe_or_exclusion_reason():
    classes = ledger.Book, ledger.Agent, ledger.Decision, ledger.Approver, Admin
    names = {f"{cls.__name__}.{name}" for cls in classes for name in vars(cls) if not name.startswith("_")}
    probed = {probe.name.partition(",")[0] for probe in calls.INTERFACE.probes}
    assert names - probed == calls.INTERFACE.unprobed.keys()


def test_every_endpoint_has_probe():
    def normalize_route(request):
        return re.sub(r"\{\w+\}", "{}", request.partition("?")[0])

    paths = create_app(SimpleNamespace(address=None), refresher=None)._app.openapi()["paths"]
    routes = {
        normalize_route(f"{method.upper()} {path.removeprefix('/api/')}") for path in paths for method in paths[path]
    }
    assert routes == {normalize_route(probe.name) for probe in endpoints.INTERFACE.probes}


def test_run_times_each_interface_and_reports_probe_timeout(tmp_path):
    results = tmp_path / "results.jsonl"
    probes = r"sdk Approver.approve|cli show \{late|cli verify$|console GET pulse|adapter ToolGate"
    options = ["--shape", "mixed", "--size", "500", "--probe", probes, "--replay-timeout", "0", "--results", results]
    arguments = [sys.executable, "-m", "benchmarks.wide", *options]
    summary = subprocess.check_output(arguments, cwd=PROJECT_DIRECTORY, text=True)
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    assert [row["interface"] for row in rows if "seconds" in row] == ["sdk", "cli", "console", "adapter"]
    assert "| cli `verify` | mixed 500 | over 0 s |" in summary
