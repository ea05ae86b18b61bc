"""Measures how often the interval for α covers the true value. Usage: python -m tests.planning.coverage 1000"""

import random
import sys

from ledger.core.format import events as e
from ledger.core.format.fields import SECOND
from ledger.core.policy import Policy
from ledger.planning.estimates import estimate_from_history
from ledger.planning.history import History
from tests.core.simulator import INPUT, ZONE, Simulator
from tests.queries.support import build_entries

AGENTS = [f"{ZONE}.A{number}" for number in range(1, 9)]


def simulate_history(alpha, seed, bursts=15):
    """Simulate bursts of agents that each change a resource. Later agents read its old version with probability α.

    The real fold detects the conflicts, and the estimator must derive the active agents from the log.
    """
    rng, sim = random.Random(seed), Simulator()
    sim.send_events("root", *(sim.make_grant(agent, "agent") for agent in AGENTS))
    for burst in range(bursts):
        sim.now += 100 * SECOND
        sim.send_events("gatekeeper", sim.make_event(e.Tick))
        changed = []
        for agent in rng.sample(AGENTS, rng.randint(2, 8)):
            reads = {name: "old" if rng.random() < alpha else "new" for name in changed}
            changed.append(f"{burst}/{agent}")
            proposal = sim.make_event(e.Proposal, action="edit", input_hash=INPUT, reads=reads)
            sim.send_events(
                agent, proposal, sim.make_event(e.Change, resource=changed[-1], version="new", replaces=None)
            )
        sim.run_gatekeeper()
    entries = [entry for step in sim.steps for entry in build_entries(step.span, step.batch)]
    return History("G1.U1.P1", [e.Home(zone=ZONE, owns=[])], False, {ZONE: Policy()}, [], {}, entries, True)


def measure_coverage(alpha, run_count):
    estimates = [estimate_from_history(simulate_history(alpha, f"{alpha} {seed}")).alpha for seed in range(run_count)]
    return sum(each.low <= alpha <= each.high for each in estimates), estimates


if __name__ == "__main__":
    for alpha in (0.02, 0.05, 0.2):
        print(
            f"α = {alpha}: covered in {measure_coverage(alpha, int(sys.argv[1]))[0]} of {sys.argv[1]} runs (simulated)"
        )
