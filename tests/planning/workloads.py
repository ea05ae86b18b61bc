"""Workloads that go through the SDK and the gate."""

import json
import random
from collections import Counter

import ledger
from ledger.core.format.events import Bounds
from tests.support.harness import ZONE, run_cli

PLANET = "G1.U1.P1"
Z2, Z3 = f"{PLANET}.Z2", f"{PLANET}.Z3"


def run_edit(agent, *writes, **options):
    """Propose and execute an edit. Return "done", or the refusal reason."""
    try:
        with agent.propose("edit", **{"rationale": "Asked to", "writes": writes, **options}).execute(timeout=0):
            return "done"
    except ledger.Refused as refused:
        return refused.reason


def run_cli_json(harness, *arguments):
    result = run_cli(harness.home, *arguments, "--json")
    assert result.exit_code == 0, result.output
    return [json.loads(line) for line in result.stdout.splitlines()]


def grant_tuner(harness, low=0.4, high=0.6, boundaries=False):
    bounds = Bounds(min_strength=low, max_strength=high, boundaries=boundaries)
    harness.admin.grant_role("tuner", "tuner", PLANET, bounds=bounds)
    return harness.client.admin(key="tuner")


def add_agents(harness, size, **options):
    return [harness.add_agent(f"{ZONE}.A{10 + number}", **options) for number in range(size)]


def make_clusters(count=4, size=12):
    """Return `count` clusters of names. A name's prefix does not reveal its cluster."""
    names = [f"item/{number}" for number in range(count * size)]
    random.Random(0).shuffle(names)
    return [names[start::count] for start in range(count)]


def run_cluster_workload(agents, groups, rounds, seed, cross_cluster_rate=0.03):
    """Per round, each agent proposes two names of its cluster, then all allowed decisions execute.

    With probability `cross_cluster_rate`, the second name comes from a random cluster.
    """
    rng, results = random.Random(seed), Counter()
    for _ in range(rounds):
        granted = []
        for number, agent in enumerate(agents):
            writes = rng.sample(groups[number % len(groups)], 2)
            if rng.random() < cross_cluster_rate:
                writes[1] = rng.choice(rng.choice(groups))
            try:
                granted.append(agent.propose("edit", rationale="Asked to", writes=writes))
            except ledger.Refused as refused:
                results[refused.reason] += 1
        for decision in granted:
            with decision.execute():
                results["done"] += 1
    return results
