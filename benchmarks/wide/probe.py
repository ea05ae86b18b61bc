"""Defines a probe, and times one in a separate process, which is killed on timeout."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil

from benchmarks.wide.context import BuiltLedger, ProbeContext
from benchmarks.workload import measure_seconds

Action = Callable[[], object]

_MAX_ROUNDS, _MAX_REPEAT_SECONDS = 5, 0.15


class Probe(NamedTuple):
    name: str
    prepare: Callable[[ProbeContext], Action]  # only the returned action is timed
    is_replay: bool = False
    store: str | None = None  # "embedded" or "kafka", if the probe runs on only one store


@dataclass(frozen=True)
class Interface:
    name: str
    probes: list[Probe]
    unprobed: dict[str, str] = field(default_factory=dict)  # name -> the reason that it has no probe
    start_service: Callable[[BuiltLedger], AbstractContextManager[Any]] = lambda _: nullcontext()


def measure_probe(probe: Probe, context: ProbeContext, timeout: float) -> dict[str, Any]:
    """Return `seconds` and `first`, or `error`. A replay also has `megabytes`, the peak RSS of its subprocesses."""
    fork_context = multiprocessing.get_context("fork")  # the frameworks take seconds to import
    receiver, sender = fork_context.Pipe(duplex=False)
    child = fork_context.Process(target=_run_probe, args=(probe, context, sender))
    child.start()
    sender.close()
    assert child.pid
    with suppress(ProcessLookupError):
        os.setpgid(child.pid, 0)  # the child does this too, so the group exists whichever process runs first
    deadline, peak_bytes = time.monotonic() + timeout, 0
    try:
        while time.monotonic() < deadline and not receiver.poll(0.2):
            with suppress(psutil.Error):
                descendants = psutil.Process(child.pid).children(recursive=True) if probe.is_replay else []
                peak_bytes = max(peak_bytes, sum(process.memory_info().rss for process in descendants))
        result = receiver.recv() if receiver.poll() else {"error": f"over {timeout:g} s", "timed_out": True}
    except EOFError:
        result = {"error": "the probe's process exited without a result"}
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.join()
        receiver.close()
    return result | ({"megabytes": round(peak_bytes / 2**20)} if peak_bytes else {})


def _run_probe(probe: Probe, context: ProbeContext, sender: Connection) -> None:
    """Repeat a fast probe and report its minimum, because the first round includes imports and opening files."""
    os.setpgid(0, 0)
    try:
        with context:
            start, durations = time.monotonic(), [measure_seconds(probe.prepare(context))]
            while (
                not probe.is_replay and len(durations) < _MAX_ROUNDS and time.monotonic() - start < _MAX_REPEAT_SECONDS
            ):
                durations.append(measure_seconds(probe.prepare(context)))
        sender.send({"seconds": min(durations), "first": durations[0]})
    except Exception as error:
        sender.send({"error": f"{type(error).__name__}: {error}"[-400:]})
