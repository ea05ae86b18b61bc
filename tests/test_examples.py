import runpy
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.paths import DATA_DIRECTORY, PROJECT_DIRECTORY

AIRLINE = DATA_DIRECTORY / "tau-bench/gpt-4o-airline.json"


@pytest.mark.skipif(not AIRLINE.exists(), reason="the tau-bench recording is not beside the checkout")
@pytest.mark.parametrize("store", ["embedded", "kafka"])
def test_every_recorded_airline_call_is_accounted_for(store, request):
    options = ["--kafka", request.getfixturevalue("bootstrap")] if store == "kafka" else []
    command = [sys.executable, PROJECT_DIRECTORY / "examples/tau_bench.py", AIRLINE, *options]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "1164 tool calls in 200 runs" in output
    assert "914 pieces of evidence, 250 proposals, 69 approvals" in output
    assert "no result or approval crossed runs" in output
    assert "is clean" in output


def test_airline_replay_reports_what_crosses_runs():
    example = runpy.run_path(str(PROJECT_DIRECTORY / "examples/tau_bench.py"))
    call = example["RecordedCall"]("call_0", "cancel_reservation", {"reservation_id": "A"}, "cancelled")
    first, second = runs = [example["Run"](name, [call]) for name in ("1.0", "1.1")]
    for run in runs:
        run.executed, run.results_seen = [(call.tool, call.arguments)], [run.format_result(0)]
        run.approved = {f"decision {run.name}": call.arguments}
    logged = Counter(proposal=2, approval=2, completed=2)
    assert example["list_violations"](runs, logged) == []

    second.executed, second.results_seen, second.approved = [], first.results_seen, first.approved
    first.approved["another decision"] = call.arguments
    report = "\n".join(example["list_violations"](runs, logged - Counter(approval=1)))
    for expected in ("did not run exactly", "not its own", "approval of their own", "used by 2 runs", "2 x approval"):
        assert expected in report
