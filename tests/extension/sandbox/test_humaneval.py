import pytest

from tests.audit.proofs.support import SHARED_DATA_DIRECTORY, needs_shared_data
from tests.extension.sandbox.humaneval import evaluate_task, read_tasks

pytestmark = needs_shared_data


@pytest.fixture(scope="module")
def tasks():
    return read_tasks(SHARED_DATA_DIRECTORY / "humaneval" / "HumanEval.jsonl")


@pytest.mark.parametrize("number", [0, 2, 8, 12, 53, 111, 162])  # among them floats, tuples, None, objects and MD5
def test_reference_solution_passes_and_mutant_fails(tasks, number):
    outcome = evaluate_task(tasks[number])
    assert outcome.reference.passed, outcome.reference.feedback()
    assert not outcome.wrong.passed


def test_task_with_non_json_input_is_reported(tasks):
    assert "keys must be strings" in evaluate_task(tasks[95]).not_json
