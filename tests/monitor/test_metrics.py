from contextlib import closing

import pytest

import ledger
from ledger import monitor
from ledger.analytics.reducer_state import ReducerState
from ledger.core.format.events import Finding
from ledger.core.format.ids import parse_id
from ledger.core.format.records import Writer, encode_event
from ledger.monitor.monitor import Monitor
from ledger.storage import clock
from tests.monitor.workloads import complete_decision, propose_duplicate_task
from tests.support.harness import A1, A2, ZONE


def get_metrics(harness, **options):
    return monitor.get_metrics(harness.client.home, ZONE, **options)[0]


def append_finding(harness, target, judgement):
    home = harness.client.home
    if not home.keyring.has_key("auditor"):
        harness.admin.grant_role("auditor", "auditor", "G1")
    finding = Finding(id=clock.generate_id(), target=parse_id(target), judgement=judgement, rationale="Checked")
    writer = Writer(home.ledger_id, ZONE, home.keyring.load_key("auditor"), clock.generate_id())
    harness.client.connection.replica.log.append(ZONE, [writer.sign_batch([encode_event(finding)], clock.now()).record])


def test_conflicts_are_counted_once_and_compared_with_prediction(embedded):
    complete_decision(embedded.first_agent, "once")
    propose_duplicate_task(embedded.second_agent, "once")
    embedded.second_agent.record("Did it anyway", task="once")
    embedded.second_agent.propose("work", rationale=" ")
    zone = get_metrics(embedded)
    measured = zone.measured
    assert (measured.attempts, measured.prevented_rate, measured.landed_rate, measured.duplication_rate) == (
        4,
        0.25,
        0.25,
        0.5,
    )
    assert zone.predicted.conflict_rate == pytest.approx(3 * 0.05 / 4)
    assert zone.predicted.conflict_rate_high == pytest.approx((0.15 + 2 * (3 * 0.05 * 0.95) ** 0.5) / 4)
    assert [(each.agent, each.evidence_rate) for each in zone.agents] == [(A1, 1), (A2, 10 / 11)]
    assert zone.cooperating_share == 0.5


def test_task_counts_as_completed_until_invalidated(embedded):
    with (
        pytest.raises(ledger.NotDone),
        embedded.first_agent.propose("work", rationale="Due", task="a", batch="b").execute(),
    ):
        raise ledger.NotDone
    decisions = [complete_decision(embedded.first_agent, task, batch="b") for task in "ab"]
    propose_duplicate_task(embedded.second_agent, "a")
    embedded.first_agent.propose("work", rationale="Due", task="c", batch="b")
    zone = get_metrics(embedded)
    assert (zone.batches[0].tasks, zone.batches[0].completed, zone.measured.completion_rate) == (3, 2, 2 / 3)
    append_finding(embedded, decisions[0].id, "invalid")
    zone = get_metrics(embedded)
    assert (zone.batches[0].completed, zone.measured.completion_rate) == (1, 1 / 3)
    assert zone.agents[0].defection_rate > 0


def test_false_rejections_are_counted_once_per_audited_event(embedded):
    passed = complete_decision(embedded.first_agent)
    embedded.set_policy(stages={"validation": {"min_confidence": 0.9}})
    with pytest.raises(ledger.Refused) as refusal:
        embedded.first_agent.propose("work", rationale="Due", confidence=0.5)
    for target in (passed.id, refusal.value.decision, refusal.value.decision):
        append_finding(embedded, target, "sound")
    assert get_metrics(embedded).measured.false_rejection_rate == 0.5


def test_window_slides_and_expired_buckets_are_deleted(embedded, skip_ahead):
    for idle_seconds in (0, 5000):
        skip_ahead(idle_seconds)
        complete_decision(embedded.first_agent)
    assert (get_metrics(embedded).measured.attempts, get_metrics(embedded, window=6000).measured.attempts) == (1, 2)
    points = monitor.series(embedded.client.home, ZONE, window=6000)
    assert [point.measured.attempts for point in points if point.measured.attempts] == [1, 1]
    skip_ahead(100_000)
    complete_decision(embedded.first_agent)
    with closing(Monitor(embedded.client.home)) as replica, replica.open_view(ZONE) as zone:
        assert sum(bucket.get("attempts", 0) for _, bucket in ReducerState(zone).buckets.items()) == 1


def test_agents_stay_active_for_60_seconds_after_last_attempt(embedded, skip_ahead):
    def list_active_agents_after(agent, idle_seconds):
        skip_ahead(idle_seconds)
        complete_decision(agent)
        with closing(Monitor(embedded.client.home)) as replica, replica.open_view(ZONE) as zone:
            state = ReducerState(zone)
            agents = [name for _, name in state.active_agents.items()]
            assert state.summary.active_agent_count == len(agents) == len(list(state.last_attempts.items()))
            return agents

    assert list_active_agents_after(embedded.first_agent, 0) == [A1]
    assert list_active_agents_after(embedded.second_agent, 0) == [A1, A2]
    assert list_active_agents_after(embedded.first_agent, 40) == [A2, A1]
    assert list_active_agents_after(embedded.first_agent, 40) == [A1]
    assert list_active_agents_after(embedded.second_agent, 100) == [A2]


@pytest.fixture
def advance_clock(monkeypatch):
    """Freeze the clock, and return a function that advances it by a number of seconds."""
    times = [clock.now()]
    monkeypatch.setattr(clock, "now", lambda: times[-1])
    return lambda seconds: times.append(times[-1] + round(seconds * 1e6))


def test_counts_and_rates_are_exact_for_any_time_and_window(advance_clock, embedded):
    for decision_count in range(1, 121):
        advance_clock(0.25)
        complete_decision(embedded.first_agent)
        for window in (1, 10, 12.5, 3600) if decision_count >= 4 and decision_count % 3 == 0 else ():
            measured = get_metrics(embedded, window=window).measured
            assert (measured.attempts, measured.decisions_per_second) == (min(decision_count, window * 4), 4)
            points = monitor.series(embedded.client.home, ZONE, window=window)
            assert sum(point.measured.attempts for point in points) == measured.attempts
    full_points = [each.measured for each in monitor.series(embedded.client.home, ZONE) if each.measured.attempts > 8]
    assert [each.decisions_per_second for each in full_points] == [pytest.approx(4, rel=0.15)] * len(full_points)


def test_rate_after_long_idle_period_uses_full_window(advance_clock, embedded):
    complete_decision(embedded.first_agent)
    advance_clock(3 * 86_400)
    complete_decision(embedded.first_agent)
    assert get_metrics(embedded, window=100).measured.decisions_per_second == 1 / 100
