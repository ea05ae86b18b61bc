"""Helpers for the tests of commands."""

import json

from tests.support.harness import run_cli


def run_cli_json(home, *arguments):
    """Run a command with `--json`, assert that it succeeds, and return its rows."""
    result = run_cli(home, *arguments, "--json")
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]
