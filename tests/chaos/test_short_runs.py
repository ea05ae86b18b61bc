import pytest

from tests.chaos import checks, runs
from tests.support.harness import ZONE


@pytest.mark.timeout(400)
def test_kafka_invariants_hold_when_each_process_kind_is_killed(tmp_path):
    result = runs.run_on_kafka(tmp_path, fault_count=5, seed=1)
    assert not result.violations
    assert len(result.recovery_seconds) == 5


def test_embedded_invariants_hold_through_kills_and_full_disk(tmp_path):
    result = runs.run_embedded(tmp_path, kill_count=8, seed=1)
    assert not result.violations
    assert result.reports["refused"], "expected at least one refusal from competing clients, got none"


def test_checker_detects_lost_events_and_duplicate_runs(embedded):
    recorded = embedded.first_agent.record(f"Recorded in {ZONE}")
    reports = {
        "acknowledged": [(0, [recorded.id, "never-written"])],
        "completed": [(0, ["never-finished"])],
        "ran": [(0, ["task", "grant", "0"])] * 2,
    }
    assert checks.find_violations(embedded.client, reports) == {
        "acknowledged events lost": {"never-written"},
        "acknowledged outcomes lost": {"never-finished"},
        "tasks run twice": ["task"],
        "grants used twice": ["grant"],
    }
