import json
import os
import re
from collections import Counter
from contextlib import closing
from dataclasses import replace
from random import Random

import pytest

from ledger.errors import Unavailable
from ledger.planning.experiment import analysis, report
from ledger.planning.experiment.design import Design, Trial
from ledger.planning.experiment.learner import Learner
from ledger.planning.experiment.process_pool import PoolProcess
from ledger.planning.experiment.trial import run_trials
from ledger.planning.experiment.workload import make_tasks
from tests.support.harness import run_cli


def test_workload_has_expected_task_mix_and_acyclic_dependencies():
    tasks = make_tasks(0, 200)
    assert Counter(task.kind for task in tasks) == {"data": 80, "report": 60, "compliance": 60}
    assert {task.dependency < task.number for task in tasks if task.dependency is not None} == {True}
    assert any(each.domain != task.domain for task in tasks for each in task.writes)


@pytest.mark.parametrize("better_strategy", [True, False])
def test_learner_converges_to_strategy_with_higher_reward_rate(better_strategy):
    learner = Learner(Random(0))
    for faster_strategy in (not better_strategy, better_strategy):
        for _ in range(300):
            played = learner.should_cooperate()
            learner.record_reward(played, reward=1.0, duration=1.0 if played == faster_strategy else 2.0)
        assert learner.prefers_cooperating == faster_strategy


def test_experiment_command_runs_reproducible_trials(tmp_path):
    page = tmp_path / "report.html"
    options = ["--seeds", 2, "--tasks", 20, "--agents", 8, "--no-sweeps", "--json", "-o", page]
    document = json.loads(run_cli(tmp_path / "unused", "experiment", *options).stdout)

    assert document["verified"]["ledgers"] == 8
    assert all(run["events"] > 20 for run in document["trials"])
    cells = document["teams"][0]["cells"]
    assert cells["neither"]["counts"]["duplicates"] > 0
    assert cells["neither"]["counts"]["lost_updates"] > 0
    for gated in (cells["gates"], cells["both"]):
        assert gated["refusals"]["duplicate_task"] > 0
        assert gated["counts"]["duplicates"] == gated["counts"]["conflicts_of_cooperators"] == 0
    assert "98.7%" in page.read_text()
    assert set(re.findall(r'(?:src|href)="(\w+)', page.read_text())) == {"data"}
    assert list(tmp_path.iterdir()) == [page]

    repeated_trial = Trial(seed=1, tasks=20, agents=8, strength=0.5, zoned=True)
    previous_run = next(
        run for run in document["trials"] if (run["seed"], run["strength"], run["zoned"]) == (1, 0.5, True)
    )
    result = run_trials([repeated_trial])[repeated_trial]
    assert (result.counts, result.throughput) == (previous_run["counts"], previous_run["throughput"])


def test_sweeps_are_fitted_and_rendered():
    single_agent_trial = Trial(seed=0, tasks=20, agents=1, all_defect=True)
    serial = run_trials([single_agent_trial])[single_agent_trial]
    assert (serial.conflict_rate, serial.completion, serial.evidence_rate) == (0, 1, 0)

    design = Design(seeds=2, tasks=20, teams=(4,))
    synthetic_results = {trial: replace(serial, conflict_rate=0.03 * trial.agents) for trial in design.list_trials()}
    document = analysis.analyse_results(design, synthetic_results)
    assert (document["growth"]["alpha"], document["growth"]["exponent"]["mean"]) == pytest.approx((0.03, 2))
    assert "to the power 2.00" in report.render_report(document)


def test_agent_process_exit_raises_unavailable():
    with closing(PoolProcess()) as process, pytest.raises(Unavailable, match="died"):
        process.start_job(os._exit, 1)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [(["--seeds", 1], "--seeds"), (["--strength", "nan"], "--strength"), (["-o", "absent/report.html"], "absent")],
)
def test_invalid_options_are_rejected_before_any_trial(tmp_path, options, expected_text):
    result = run_cli(tmp_path, "experiment", *options)
    assert result.exit_code == 2
    assert expected_text in result.stderr
