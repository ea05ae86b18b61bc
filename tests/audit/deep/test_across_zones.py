import pytest

import ledger
from ledger.audit.deep import list_invalidated_events
from ledger.audit.tree_head_assertions import find_fact_error
from ledger.backends.sqlite.channel import EmbeddedChannel
from ledger.core.policy import Breaker
from tests.audit.deep.workloads import execute_decision
from tests.support.harness import ZONE, wait_until

SECOND_ZONE, THIRD_ZONE = "G1.U1.P1.Z2", "G1.U2.P1.Z1"


def add_zone_with_agent(harness, zone):
    harness.admin.add_zone(zone)
    return harness.add_agent(f"{zone}.A1")


def get_invalidated_ids(harness):
    return {each.entry.row()["id"] for each in list_invalidated_events(harness.client.connection.replica)}


def test_invalidation_propagates_across_zones_without_queries(any_store_ledger):
    second_zone_agent, third_zone_agent = (
        add_zone_with_agent(any_store_ledger, SECOND_ZONE),
        add_zone_with_agent(any_store_ledger, THIRD_ZONE),
    )
    if any_store_ledger.bootstrap:
        any_store_ledger.start_gatekeeper()  # with two, a zone and its source may have different ones
    price, unrelated = (
        any_store_ledger.first_agent.record("The price is 4"),
        any_store_ledger.first_agent.record("The weather is fine"),
    )
    quote = second_zone_agent.record("So ten cost 40", depends_on=[price])
    second_zone_agent.record("So no umbrella", depends_on=[unrelated])
    order = execute_decision(third_zone_agent, "order", "The quote is good", depends_on=[quote])
    payment = any_store_ledger.second_agent.propose("pay", rationale="It was ordered", depends_on=[order])

    any_store_ledger.reviewer.judge(price.id, "invalid", "It was 40")
    wait_until(lambda: get_invalidated_ids(any_store_ledger) == {price.id, quote.id, order.id, payment.id})
    with pytest.raises(ledger.Refused, match="invalidated by an audit"), payment.execute():
        pass
    assert {each.zone for each in any_store_ledger.client.alerts() if each.kind == "invalidated"} == {
        ZONE,
        SECOND_ZONE,
        THIRD_ZONE,
    }
    wait_until(
        lambda: (
            {each.zone for each in any_store_ledger.client.timeline(kinds=["relay"])} == {ZONE, SECOND_ZONE, THIRD_ZONE}
        )
    )
    assert any_store_ledger.client.verify().ok


def test_interrupted_relay_is_completed_by_next_client(embedded, monkeypatch):
    price = embedded.first_agent.record("The price is 4")
    quote = add_zone_with_agent(embedded, SECOND_ZONE).record("So ten cost 40", depends_on=[price])
    with monkeypatch.context() as patch:
        patch.setattr(EmbeddedChannel, "_propagate_invalidations", lambda *_: None)
        embedded.reviewer.judge(price.id, "invalid", "It was 40")
    assert get_invalidated_ids(embedded) == {price.id}
    with ledger.connect(embedded.home) as client:
        client.agent(embedded.second_agent.name).record("Anything")
    assert get_invalidated_ids(embedded) == {price.id, quote.id}


def trip_breaker(harness, **settings):
    harness.set_policy(breaker=Breaker(conflicts=2, trial=1, **settings))
    execute_decision(harness.first_agent, "done", "It is due")
    for agent in (harness.first_agent, harness.second_agent):
        agent.record("Did it too", task="done")


def get_breaker_alert_states(harness):
    return [alert.state for alert in harness.client.alerts() if alert.kind == "breaker"]


def test_isolated_zone_cannot_be_cited_and_ledger_verifies(any_store_ledger):
    remote_agent, old = (
        add_zone_with_agent(any_store_ledger, SECOND_ZONE),
        any_store_ledger.first_agent.record("From before"),
    )
    trip_breaker(any_store_ledger, cool_seconds=3600.0)
    new = any_store_ledger.first_agent.record("From after")
    remote_agent.propose("use", rationale="It is there", depends_on=[old])
    with pytest.raises(ledger.Refused, match=f"zone_isolated: .* {ZONE}.* again later"):
        remote_agent.propose("use", rationale="It is there", depends_on=[new])
    assert get_breaker_alert_states(any_store_ledger) == ["open"]
    any_store_ledger.set_policy(breaker=Breaker(enabled=False))
    remote_agent.propose("use", rationale="It is there", depends_on=[new])
    assert get_breaker_alert_states(any_store_ledger) == ["closed"]
    assert any_store_ledger.client.verify().ok

    facts = [each.event for each in any_store_ledger.client.timeline(kinds=["fact"])]
    isolated_fact = next(fact for fact in facts if fact.standing == "isolated")
    with any_store_ledger.client.current().open_view(ZONE) as source:
        assert "expected 'isolated'" in find_fact_error(isolated_fact.model_copy(update={"standing": "stands"}), source)


def test_idle_embedded_zone_ends_cooldown_when_queried(embedded, skip_ahead):
    remote_agent = add_zone_with_agent(embedded, SECOND_ZONE)
    trip_breaker(embedded)
    new = embedded.first_agent.record("From after")
    skip_ahead(61)
    remote_agent.propose("use", rationale="It is there", depends_on=[new])
    assert get_breaker_alert_states(embedded) == ["open"]
    for task in "ab":
        execute_decision(embedded.first_agent, task, "It is due")
    assert get_breaker_alert_states(embedded) == ["closed"]
    assert embedded.client.verify().ok
