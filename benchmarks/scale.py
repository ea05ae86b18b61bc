"""Compares a ledger of ten million events with one of a million. Only the cost of a replay may grow with the log."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

import ledger
from benchmarks.environment import AGENT, ZONE, Environment, Result, build_command
from benchmarks.logs import measure_appends

SMALL_EVENT_COUNT, LARGE_EVENT_COUNT = 1_000_000, 10_000_000


def measure_process(arguments: list[str]) -> tuple[float, float, bytes]:
    """Run `arguments`, and return the duration in seconds, the peak RSS in MB and the standard output."""
    start, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(arguments, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as process:
        # Sampled, because a child's ru_maxrss starts at its parent's RSS.
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.01)
        output = process.stdout.read()
    assert process.returncode == 0, f"expected exit code 0 from {arguments}, got {process.returncode}"
    return time.perf_counter() - start, peak_bytes / 2**20, output


def measure_operations(environment: Environment, event_count: int) -> dict[tuple[str, str], float]:
    with environment.create_ledger() as client:
        early_id = client.agent(AGENT).record("One of the first").id
        append_command = [sys.executable, "-m", "benchmarks.scale", str(client.home.path)]
        _, append_megabytes, output = measure_process([*append_command, str(event_count)])
        verify_seconds, verify_megabytes, _ = measure_process(build_command(client, "verify"))
        return {
            ("Append", "µs/event"): 1e6 / json.loads(output),
            ("Append, peak memory", "MB"): append_megabytes,
            ("Verify", "µs/event"): verify_seconds * 1e6 / event_count,
            ("Verify, peak memory", "MB"): verify_megabytes,
            ("Start, write and close", "s"): measure_process([*append_command, "1"])[0],
            ("`show`", "s"): measure_process(build_command(client, "show", early_id))[0],
            ("`prove`", "s"): measure_process(build_command(client, "prove", early_id))[0],
            ("`timeline --last 20`", "s"): measure_process(build_command(client, "timeline", "--last", "20"))[0],
            ("`checkpoint`", "s"): measure_process(build_command(client, "checkpoint", ZONE))[0],
            ("`approvals`", "s"): measure_process(build_command(client, "approvals"))[0],
        }


def measure_scaling(environment: Environment) -> Iterator[Result]:
    small = measure_operations(environment, SMALL_EVENT_COUNT)
    large = measure_operations(environment, LARGE_EVENT_COUNT)
    for (label, unit), value in large.items():
        if unit == "s":
            yield Result(f"{label}, 10 million events", unit, value, 1, "one second", max_ratio=1)
        else:
            yield Result(f"{label}, 10 million events", unit, value, small[label, unit], "1 million", max_ratio=1.2)


if __name__ == "__main__":
    with ledger.connect(sys.argv[1]) as client:
        print(measure_appends(client, int(sys.argv[2]), wait=False))
