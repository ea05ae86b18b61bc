"""The histories are written through SharedStore, as the agents write them."""

from contextlib import closing

import pytest

from ledger.planning.experiment.checker import AttemptFinding, check_history
from ledger.planning.experiment.store import SharedStore, TaskEventReference


@pytest.fixture
def run_script(tmp_path):
    def run_script(script):
        """Run comma-separated steps such as "a read x" and "a start 1", and return the findings."""
        with closing(SharedStore(tmp_path / "shared.db")) as store:
            methods = {
                "read": store.read_resource,
                "start": store.start_task,
                "write": store.write_resource,
                "finish": store.finish_task,
            }
            for attempt, operation, name in map(str.split, script.split(",")):
                receipt = [TaskEventReference("id", "zone")] if operation == "finish" else []
                methods[operation](attempt, int(name) if name.isdigit() else name, *receipt)
            return check_history(store.read_history())

    return run_script


def make_attempt_script(attempt, task):
    return f"{attempt} read x, {attempt} start {task}, {attempt} write x, {attempt} finish {task}"


def test_serial_history_has_no_conflict(run_script):
    findings = run_script(",".join(make_attempt_script(f"a{task}", task) for task in range(20)))
    assert list(findings.values()) == [AttemptFinding(task) for task in range(20)]


def test_interleaving_on_separate_resources_has_no_conflict(run_script):
    findings = run_script("a read x, b read y, a start 1, b start 2, b write y, a write x, a finish 1, b finish 2")
    assert findings == {"a": AttemptFinding(1), "b": AttemptFinding(2)}


@pytest.mark.parametrize(
    ("script", "expected", "is_conflict"),
    [
        (f"{make_attempt_script('a', 2)}, {make_attempt_script('b', 2)}", AttemptFinding(2, duplicate=True), True),
        (
            f"b read x, b start 2, {make_attempt_script('a', 1)}, b write x, b finish 2",
            AttemptFinding(2, lost_update=True),
            True,
        ),
        (f"{make_attempt_script('a', 1)}, b start 2, b write x, b finish 2", AttemptFinding(2, lost_update=True), True),
        (
            f"b read x, b read y, {make_attempt_script('a', 1)}, b start 2, b write y, b finish 2",
            AttemptFinding(2, stale_read=True),
            True,
        ),
        (
            f"b read x, b read y, b start 2, {make_attempt_script('a', 1)}, b write y, b finish 2",
            AttemptFinding(2, input_changed_during_run=True),
            False,
        ),
    ],
    ids=["duplicate", "lost update", "blind write", "stale read", "overtaken"],
)
def test_injected_anomaly_is_attributed_to_its_attempt(run_script, script, expected, is_conflict):
    findings = run_script(script)
    assert findings["b"] == expected
    assert findings["b"].is_conflict == is_conflict
    assert not findings["a"].is_conflict


def test_unfinished_attempt_is_not_counted(run_script):
    assert run_script(f"b read x, {make_attempt_script('a', 1)}") == {"a": AttemptFinding(1)}
