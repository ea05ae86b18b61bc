"""Seeded simulations. For a soak test, set LEDGER_TEST_SEEDS to the number of seeds."""

import os
from collections import Counter
from random import Random

import pytest

from ledger.core.fold_result import AcceptedBatch
from ledger.core.format import events as e
from tests.core.arbitrary import EventGenerator
from tests.core.random_simulation import RandomSimulation
from tests.core.replay import assert_replay_equals_live
from tests.core.simulator import ROLES, Simulator, get_reason

SEEDS = range(int(os.environ.get("LEDGER_TEST_SEEDS", "2")))
EXPECTED_SCENARIOS = [
    "effect", "approved effect", "duplicate_task", "stale_read", "resource_held", "already_executed", "rejected",
    "awaiting_approval", "expired", "unknown_outcome", "settled as done", "settled as not done", "crash", "lost",
    "repeat", "gatekeeper crash", "repeated verdict",
]  # fmt: skip


@pytest.mark.timeout(60 * len(SEEDS))
def test_simulation_has_no_duplicate_task_lost_update_or_reused_grant():
    counts = Counter()
    for seed in SEEDS:
        print("seed", seed)
        simulation = RandomSimulation(seed)
        simulation.run(15_000)
        assert_replay_equals_live(simulation.sim)
        counts += simulation.counts
    print(dict(counts))
    assert [scenario for scenario in EXPECTED_SCENARIOS if not counts[scenario]] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_arbitrary_signed_events_never_crash_fold(seed):
    random = Random(seed)
    sim = Simulator(observe=bool(seed % 2))
    generator, accepted, states = EventGenerator(random, sim), set(), set()
    roles = {"root": "root", **ROLES}
    kinds = [*e.SIGNERS, *[e.Proposal, e.Execution, e.Outcome, e.Settlement, e.Approval] * 8]
    for _ in range(2500):
        event = generator.generate_event(random.choice(kinds))
        signers = [name for name, role in roles.items() if role in e.SIGNERS[type(event)] or random.random() < 0.01]
        owner = sim.zone.decisions.get(getattr(event, "decision", None))
        name = owner.agent if owner and owner.agent in signers else random.choice(signers)
        step = sim.send_events(name, event, time=generator.generate_integer() if random.random() < 0.01 else None)
        if isinstance(step, AcceptedBatch):
            accepted.add(type(event))
            states |= {each.event.state for each in step.verdicts if get_reason(each.event)}
        sim.advance_clock(random.choice([0, 0, 0, 1, 20]))
    assert set(e.SIGNERS) - accepted == {e.Opening, e.RootRotation}
    assert {"executed", "completed", "failed", "rejected", "cancelled"} <= states
    open_agents = {
        row.agent for row in sim.zone.decisions.values() if row.state in ("approval_required", "approved", "executed")
    }
    assert sim.zone.head.active_agent_count == len(open_agents)
    assert all(lock.event in sim.zone.unfinished for lock in sim.zone.resource_locks.values())
    assert_replay_equals_live(sim)
