"""The circuit breaker, in the isolated zone and in a zone that depends on it."""

import pytest
from pydantic import ValidationError

from ledger.core.fold_result import BreakerStateChanged, ConflictDetected
from ledger.core.format import events as e
from ledger.core.format.fields import SECOND
from ledger.core.policy import Breaker, Policy
from tests.core.simulator import OTHER_ZONE, A, B, C, Simulator, get_reason


def record_conflicts(sim, *agents):
    if not sim.zone.tasks.get("done"):
        sim.run_decision(C, task="done")
    for agent in agents:
        sim.record_evidence(agent, task="done")


def make_sim_with_open_breaker(**policy):
    sim = Simulator(**policy)
    record_conflicts(sim, *[A, B] * 10)
    sim.run_gatekeeper()
    return sim


def list_breaker_states(sim):
    return [each.state for each in sim.list_signals(BreakerStateChanged)]


def get_standing(sim, event, size=None):
    return sim.zone.get_standing(event.id, size or sim.zone.size)


def test_breaker_opens_at_threshold_and_isolates_only_later_events():
    sim = Simulator()
    record_conflicts(sim, *[A, B] * 9, A)
    earlier_event = sim.record_evidence(C)
    assert list_breaker_states(sim) == []
    record_conflicts(sim, B)
    later_event = sim.record_evidence(C)
    assert list_breaker_states(sim) == ["open"]
    assert (get_standing(sim, earlier_event), get_standing(sim, later_event)) == ("stands", "isolated")
    assert get_reason(sim.propose(C, dependencies=[later_event])) == "ok"


def test_single_agent_cannot_open_breaker_unless_policy_allows():
    sim, strict = Simulator(), Simulator(breaker=Breaker(agents=1))
    for each in (sim, strict):
        record_conflicts(each, *[A] * 200, B)
    assert (list_breaker_states(sim), list_breaker_states(strict)) == ([], ["open"])


def test_prevented_or_infrequent_conflicts_do_not_open_breaker():
    sim = Simulator(breaker=Breaker(conflicts=4, window=10))
    record_conflicts(sim)
    for agent in [A, B] * 6:
        record_conflicts(sim, agent)
        assert {get_reason(sim.propose(agent, task="done")) for _ in range(3)} == {"duplicate_task"}
    assert len(sim.list_signals(ConflictDetected)) == 48
    assert list_breaker_states(sim) == []


@pytest.mark.parametrize("policy", [{"observe": True}, {"breaker": Breaker(enabled=False)}])
def test_policy_can_disable_and_close_breaker(policy):
    assert list_breaker_states(make_sim_with_open_breaker(**policy)) == []
    sim = make_sim_with_open_breaker()
    sim.send_as_root(e.PolicyChange, policy=Policy(**policy))
    assert list_breaker_states(sim) == ["open", "closed"]


def test_breaker_closes_through_half_open_and_keeps_historical_standing():
    sim = make_sim_with_open_breaker()
    later_event, size = sim.record_evidence(C), sim.zone.size
    sim.advance_clock(59)
    assert list_breaker_states(sim) == ["open"]
    sim.advance_clock(1)
    assert (get_standing(sim, later_event), get_standing(sim, later_event, size)) == ("stands", "isolated")
    for _ in range(20):
        sim.propose(C)
    assert list_breaker_states(sim) == ["open", "half_open"]
    sim.propose(C)
    assert list_breaker_states(sim) == ["open", "half_open", "closed"]


def test_failed_trial_needs_two_agents_and_isolates_from_first_opening():
    sim = make_sim_with_open_breaker()
    later_event = sim.record_evidence(C)
    sim.advance_clock(60)
    record_conflicts(sim, A, A, A)
    assert list_breaker_states(sim) == ["open", "half_open"]
    record_conflicts(sim, B)
    assert list_breaker_states(sim)[-1] == "open"
    assert get_standing(sim, later_event) == "isolated"


def test_cooldown_uses_only_gatekeeper_time_and_ignores_idle_period():
    sim = Simulator()
    record_conflicts(sim)
    sim.now += 3600 * SECOND
    record_conflicts(sim, *[A, B] * 10)
    sim.run_gatekeeper()
    before = sim.zone.head.now
    for name in (A, "reviewer", "root"):
        assert sim.send_events(name, sim.make_event(e.Tick), time=sim.now + 600 * SECOND).span
    assert (list_breaker_states(sim), sim.zone.head.now) == (["open"], before)


def test_clock_reset_restarts_cooldown():
    sim = Simulator()
    sim.now += 10**7 * SECOND
    record_conflicts(sim, *[A, B] * 10)
    sim.run_gatekeeper()
    sim.now -= 10**7 * SECOND
    sim.send_as_root(e.ClockReset)
    sim.run_gatekeeper()
    sim.advance_clock(60)
    assert list_breaker_states(sim) == ["open", "half_open"]


def test_dependency_on_isolated_zone_is_refused_without_conflict():
    sim, about = Simulator(), e.Reference(id=b"x" * 16, zone=OTHER_ZONE)
    for standing, expected in [("isolated", "zone_isolated"), ("stands", "ok")]:
        sim.send_events(A, inquiry := sim.make_event(e.Inquiry, about=about))
        tree_head = {"size": 1, "root": bytes(32), "lamport": 1}
        sim.send_request("gatekeeper", e.Fact, inquiry=inquiry.id, about=about, standing=standing, **tree_head)
        assert get_reason(sim.propose(A, dependencies=[about])) == expected
    assert sim.list_signals(ConflictDetected) == []


def test_relay_count_is_capped_at_invalidation_count():
    sim = Simulator()
    sim.send_events("gatekeeper", sim.make_event(e.Relay, falls=5))
    sim.send_request("auditor", e.Finding, target=sim.record_evidence(A).id, judgement="invalid")
    assert (sim.zone.head.invalidation_count, sim.zone.head.relayed_invalidation_count) == (1, 0)


def test_breaker_threshold_above_window_is_invalid():
    with pytest.raises(ValidationError, match="at most window"):
        Breaker(conflicts=200)
