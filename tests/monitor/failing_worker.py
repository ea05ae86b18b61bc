"""A real stream worker that raises or is killed at a chosen point: `python failing_worker.py FAULT`."""

import os
import signal
import sys

from ledger.analytics.alerts import AlertStore
from ledger.core.fold_result import AcceptedBatch
from ledger.errors import Unavailable
from ledger.monitor import processor
from ledger.monitor.monitor import ReducerProjection
from streams.__main__ import main

fault = sys.argv[1]
outages = [Unavailable("the broker did not answer")]


def inject_fault():
    if fault == "raises":
        raise RuntimeError("a reducer broke")
    if fault == "outage":
        if outages:
            raise outages.pop()
        return
    os.kill(os.getpid(), signal.SIGKILL)


def inject_after(owner, name, should_fail):
    original = getattr(owner, name)

    def call_and_inject(*arguments):
        result = original(*arguments)
        if should_fail(*arguments):
            inject_fault()
        return result

    setattr(owner, name, call_and_inject)


def has_alert(projection, step):
    return isinstance(step, AcceptedBatch) and AlertStore(projection.zone).change_count


if fault in ("raises", "outage", "mid_batch"):
    inject_after(ReducerProjection, "process_step", has_alert)
else:  # it has been given a new zone, and has published that zone's alerts but not its events
    inject_after(processor.Processor, "_publish_alerts", lambda _, zone: zone.name == "G1.U1.P1.Z2")

main([])
