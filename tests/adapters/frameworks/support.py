"""Helpers that the framework tests share."""

import sqlite3
import subprocess
import sys
from contextlib import closing

from tests.support.paths import PROJECT_DIRECTORY

POLICY = {
    "tools": [
        {"name": "get_order", "effect": "read", "reads": ["order/{order}"]},
        {"name": "refund", "task": "refund/{order}", "writes": ["order/{order}"]},
    ],
    "rules": [{"action": "refund", "when": [{"attribute": "amount", "operator": ">", "value": 100.0}], "approvals": 1}],
}
LEDGER = [sys.executable, "-c", "from ledger.cli import main; main()"]
EXAMPLES = PROJECT_DIRECTORY / "examples"


def approve_in_subprocess(harness):
    (request,) = harness.client.approvals()
    command = [*LEDGER, "--home", harness.home, "approve", request.id, "--as", "reviewer", "--yes"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return request.id


def write_as_other_agent(harness, resource):
    with harness.second_agent.propose("edit", rationale="It was wrong", writes=[resource]).execute():
        pass


def break_store(harness):
    """Make every write to an embedded log fail, in any process. Returns a function that restores it."""

    def execute_for_each_table(statement):
        with closing(sqlite3.connect(harness.client.connection.replica.log._database.path)) as sql:
            for (table,) in sql.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
                sql.execute(statement.format(table))

    execute_for_each_table("CREATE TRIGGER no_{0} BEFORE INSERT ON {0} BEGIN SELECT RAISE(ABORT, 'full'); END")
    return lambda: execute_for_each_table("DROP TRIGGER IF EXISTS no_{0}")


def run_example(name, directory, python=sys.executable):
    return subprocess.run(
        [python, EXAMPLES / name], cwd=directory, check=True, stdout=subprocess.PIPE, text=True
    ).stdout
