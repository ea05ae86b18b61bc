"""The event that every side records, and timers. The peers import this file, so it uses only the standard library."""

import time
from collections.abc import Callable

RATIONALE = "Order was paid twice; the second payment is a duplicate of the first"


def make_payload(index: int) -> tuple[dict[str, object], dict[str, object]]:
    return {"order": index, "customer": "c-1042"}, {"payments": 2, "status": "duplicate"}


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_latencies(function: Callable[[int], object], count: int) -> list[float]:
    """Return the sorted microseconds of `count` calls, made after `count // 10` warm-up calls."""
    durations = []
    for index in range(count + count // 10):
        start = time.perf_counter()
        function(index)
        durations.append((time.perf_counter() - start) * 1e6)
    return sorted(durations[-count:])
