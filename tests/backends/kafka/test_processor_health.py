"""`ledger doctor` fails unless a stream processor is working on every zone."""

import pytest

from ledger.admin import doctor
from tests.monitor.processes import WORKER_ARGUMENTS, start_process
from tests.support.harness import wait_until

# The worker stays in its consumer group, but its processor blocks once the file exists.
BLOCKING_WORKER = """
import os, time
from ledger.monitor.processor import Processor
from streams.__main__ import main
tick = Processor.publish_due_messages
Processor.publish_due_messages = lambda *arguments: time.sleep(600) if os.path.exists({path!r}) else tick(*arguments)
main([])
"""


def get_status(harness):
    (status,) = [each.status for each in doctor.run_checks(harness.client.home) if each.check == "processors"]
    return status


@pytest.fixture(autouse=True)
def short_processor_timeout(monkeypatch):
    monkeypatch.setattr("ledger.backends.kafka.diagnostics.PROCESSOR_TIMEOUT_SECONDS", 3)


def test_killed_processor_fails_check_while_zones_are_idle(kafka):
    worker = start_process(kafka, *WORKER_ARGUMENTS)
    wait_until(lambda: get_status(kafka) == "ok")
    worker.kill()
    worker.wait()
    assert get_status(kafka) == "failed"


def test_blocked_processor_fails_check_while_another_runs(kafka, tmp_path):
    start_process(kafka, "-c", BLOCKING_WORKER.format(path=str(tmp_path / "block")))
    start_process(kafka, *WORKER_ARGUMENTS)
    wait_until(lambda: get_status(kafka) == "ok")
    (tmp_path / "block").touch()
    wait_until(lambda: get_status(kafka) == "failed")
