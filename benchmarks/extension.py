"""Gap detection time in a large capability graph."""

import random
import statistics
from collections.abc import Iterator

from benchmarks.environment import Environment, Result
from benchmarks.workload import measure_latencies
from ledger.extension.capabilities import Capability, CapabilityGraph, Role

CAPABILITY_COUNT = 10_000
TARGET_MILLISECONDS = 20.0


def build_large_graph() -> CapabilityGraph:
    """Each capability depends on up to three earlier ones. Half are held, and one in a hundred is critical."""
    rng, names = random.Random(0), [f"c{number}" for number in range(CAPABILITY_COUNT)]
    capabilities = [
        Capability(
            name,
            dependencies=[names[index] for index in rng.sample(range(number), min(number, 3))],
            risk="critical" if rng.random() < 0.01 else "low",
        )
        for number, name in enumerate(names)
    ]
    graph = CapabilityGraph()
    graph.update_capabilities(capabilities, hold=rng.sample(names, CAPABILITY_COUNT // 2))
    return graph


def measure_gap_detection(_: Environment) -> Iterator[Result]:
    graph, role = build_large_graph(), Role()
    names = list(graph.capabilities)
    for goal, required in (("a goal that needs 20", names[-20:]), ("a goal that needs them all", names)):
        milliseconds = (
            statistics.median(measure_latencies(lambda _, required=required: graph.compute_gap(required, role), 50))
            / 1000
        )
        yield Result(
            f"Gap detection, 10,000 capabilities, {goal}",
            "ms",
            milliseconds,
            TARGET_MILLISECONDS,
            "the target",
            max_ratio=1,
        )
