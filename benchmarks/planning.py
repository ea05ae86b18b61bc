"""The time to compute a proposal for zone boundaries."""

import random
import time
from collections.abc import Iterator

from benchmarks.environment import AGENT, ZONE, Environment, Result
from ledger.core import coordinates
from ledger.core.entries import Entry
from ledger.core.format.events import Home, Proposal
from ledger.core.policy import Policy
from ledger.planning.boundaries import plan_partition
from ledger.planning.history import History

RESOURCE_COUNT = 100_000
CLUSTER_COUNT = 16
TARGET_SECONDS = 10


def build_clustered_history(resource_count: int = RESOURCE_COUNT) -> History:
    """Each resource gets one proposal that also writes a second resource: in its cluster, or in a random one for 2%."""
    rng, cluster_size = random.Random(1), resource_count // CLUSTER_COUNT
    entries = []
    for number in range(resource_count):
        cluster = number % CLUSTER_COUNT
        other_cluster = rng.randrange(CLUSTER_COUNT) if rng.random() < 0.02 else cluster
        writes = [
            f"team{cluster}/item{number // CLUSTER_COUNT}",
            f"team{other_cluster}/item{rng.randrange(cluster_size)}",
        ]
        proposal = Proposal(id=number.to_bytes(16), action="edit", rationale="", input_hash=bytes(32), writes=writes)
        entries.append(Entry(ZONE, number, number, number, f"{AGENT}{cluster}", proposal))
    homes = [Home(zone=ZONE, owns=[])]
    return History(coordinates.get_planet(ZONE), homes, False, {ZONE: Policy()}, [], {}, entries, True)


def measure_partitioning(_: Environment) -> Iterator[Result]:
    """Time `partition` on a history in memory. Reading the log is not included."""
    history = build_clustered_history()
    start = time.perf_counter()
    result = plan_partition(history, CLUSTER_COUNT, allow_spanning=True)
    duration = time.perf_counter() - start
    assert result.spanning < 0.05 * RESOURCE_COUNT, (
        f"expected under 5% of proposals to span zones, got {result.spanning:g}"
    )
    yield Result(f"Partitioning {RESOURCE_COUNT:,} resources", "s", duration, TARGET_SECONDS, "the limit", max_ratio=1)
