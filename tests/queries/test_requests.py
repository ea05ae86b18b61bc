"""The hold reasons of a request, and the number of reads that listing many requests takes."""

import asyncio
import json
from collections import Counter

import pytest

import ledger
from ledger.notify import messages
from ledger.storage import payloads, replica
from tests.support.harness import A1, ZONE, run_cli

LARGE_REFUNDS = ledger.Rule(
    action="refund", when=[ledger.Condition(attribute="amount", operator=">", value=500.0)], approvals=1
)
EXPECTED_REASON = 'rule "refund" when amount > 500 (amount is 900) requires 1 approval'


def test_every_view_names_rule_and_value_after_policy_change(any_store_ledger):
    any_store_ledger.set_policy(rules=[LARGE_REFUNDS])
    decision = any_store_ledger.first_agent.propose("refund", rationale="It is due", attributes={"amount": 900})
    for next_rules in ([ledger.Rule(action="refund", approvals=2)], []):
        [request] = any_store_ledger.client.approvals()
        assert request.held_because == any_store_ledger.client.request(decision.id).held_because == [EXPECTED_REASON]
        assert EXPECTED_REASON in run_cli(any_store_ledger.home, "approvals").output
        assert EXPECTED_REASON in run_cli(any_store_ledger.home, "show", decision.id).output
        body = json.loads(messages.build_approval_message(request).body)
        assert body["data"]["held_because"] == [EXPECTED_REASON]
        assert EXPECTED_REASON in body["blocks"][2]["text"]["text"]
        any_store_ledger.set_policy(rules=next_rules)


def test_hold_reasons_name_missing_attribute_and_profile_autonomy(embedded):
    embedded.set_policy(rules=[LARGE_REFUNDS], profiles={"junior": ledger.Profile(autonomy=0.2)})
    embedded.add_agent(f"{ZONE}.A3", profile="junior").propose("refund", rationale="It is due", risk=0.3)
    missing_attribute, autonomy = embedded.client.approvals()[0].held_because
    assert "amount is missing" in missing_attribute
    assert autonomy == "its risk exceeds the agent's autonomy of 0.2 (risk is 0.3)"


def propose_concurrently(harness, proposal_count):
    async def propose_all():
        async with ledger.connect_async(harness.home) as client:
            agent = client.agent(A1)
            options = {"rationale": "It is due", "risk": 0.9}
            await asyncio.gather(*(agent.propose("pay", input=number, **options) for number in range(proposal_count)))

    asyncio.run(propose_all())


@pytest.fixture
def call_counts(monkeypatch):
    counts = Counter()

    def count_calls(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: counts.update([name]) or original(*arguments))

    count_calls(replica, "open_record")
    count_calls(payloads, "parse_bundle")
    count_calls(replica.Replica, "sync_zone")
    return counts


def test_listing_decodes_each_batch_and_bundle_once(any_store_ledger, call_counts):
    propose_concurrently(any_store_ledger, 200)
    positions = [entry.position for entry in any_store_ledger.client.timeline(kinds=["proposal"])]
    with any_store_ledger.client.connection.replica.open_view(ZONE) as zone:
        batch_count = len(set(map(zone.storage.find_span, positions)))
    assert batch_count < 100
    call_counts.clear()
    requests = any_store_ledger.client.approvals()
    assert sorted(request.input for request in requests) == list(range(200))
    assert call_counts["open_record"] == call_counts["parse_bundle"] == batch_count
    assert call_counts["sync_zone"] < batch_count + 20

    call_counts.clear()
    assert [any_store_ledger.client.request(request.id) for request in requests] == requests
    assert call_counts["open_record"] <= batch_count >= call_counts["parse_bundle"]


def test_erased_input_is_not_served_from_cache(embedded):
    decision = embedded.first_agent.propose("pay", rationale="It is due", input="card 4242", risk=0.9)
    assert embedded.client.request(decision.id).input == "card 4242"
    embedded.admin.erase_event(decision.id)
    assert not embedded.client.request(decision.id).input_available
