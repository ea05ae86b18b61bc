"""Starts `ledger serve` and stream processors as real processes."""

import os
import subprocess
import sys

SERVE_ARGUMENTS = ["-m", "ledger", "serve"]
WORKER_ARGUMENTS = ["-m", "streams"]


def start_process(harness, *arguments):
    environment = os.environ | {"LEDGER_HOME": str(harness.home)}
    process = subprocess.Popen([sys.executable, *arguments], env=environment, stdout=subprocess.PIPE, text=True)
    harness.enter_context(process)
    harness.callback(process.kill)
    assert process.stdout.readline().startswith("Ready")
    return process
