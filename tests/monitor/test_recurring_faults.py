"""An open alert must not hide the next fault of its kind."""

import shutil

import pytest

from ledger.core.format.events import Acknowledgement
from ledger.core.format.ids import parse_id
from ledger.core.format.records import Writer, encode_event
from ledger.storage import clock
from tests.monitor.workloads import complete_decision, propose_duplicate_task, record_ungated_writes
from tests.support.harness import ZONE, wait_until


def list_alerts_of_kind(harness, kind):
    return [alert for alert in harness.client.alerts() if alert.kind == kind]


def list_states_of_kind(harness, kind):
    return [alert.state for alert in list_alerts_of_kind(harness, kind)]


def assert_replay_equals_live(harness):
    live_alerts = harness.client.alerts()
    shutil.rmtree(harness.home / "index")
    assert harness.client.alerts() == live_alerts


def propose_for_approval(harness):
    return harness.first_agent.propose("pay", rationale="It is due", risk=0.9).id


def append_record(harness, record):
    harness.client.connection.replica.log.append(ZONE, [record])


def test_overdue_request_is_reported_after_previous_one_expired(any_store_ledger):
    any_store_ledger.set_policy(approval_seconds=1)
    expected = []
    for _ in range(2):
        expected.append(((propose_for_approval(any_store_ledger),), "closed"))
        wait_until(
            lambda: (
                [(each.events, each.state) for each in list_alerts_of_kind(any_store_ledger, "overdue_approval")]
                == expected
            )
        )
    assert_replay_equals_live(any_store_ledger)


def test_overdue_request_is_reported_while_previous_one_is_pending(embedded, skip_ahead):
    embedded.set_policy(approval_seconds=1000)
    first_id = propose_for_approval(embedded)
    skip_ahead(300)
    second_id = propose_for_approval(embedded)
    skip_ahead(300)
    assert list_states_of_kind(embedded, "overdue_approval") == ["open"]
    skip_ahead(300)
    assert [alert.events for alert in list_alerts_of_kind(embedded, "overdue_approval")] == [(first_id,), (second_id,)]
    embedded.first_agent.decision(second_id).cancel("No longer needed")
    assert list_states_of_kind(embedded, "overdue_approval") == ["open", "closed"]


def test_simultaneously_overdue_requests_are_all_cited(embedded, skip_ahead):
    embedded.set_policy(approval_seconds=1000)
    decision_ids = [propose_for_approval(embedded) for _ in range(25)]
    skip_ahead(600)
    assert sorted(id for alert in list_alerts_of_kind(embedded, "overdue_approval") for id in alert.events) == sorted(
        decision_ids
    )


def test_each_invalidation_opens_separate_alert(embedded):
    decision_ids = [complete_decision(embedded.first_agent).id for _ in range(2)]
    for decision_id in decision_ids:
        embedded.reviewer.judge(decision_id, "invalid", "Checked")
    assert [alert.events[0] for alert in list_alerts_of_kind(embedded, "invalidated")] == decision_ids


def test_rejected_records_with_different_reasons_open_separate_alerts(embedded):
    append_record(embedded, b"not a record")
    writer = Writer(embedded.client.home.ledger_id, ZONE, embedded.first_agent.inner.signer, clock.generate_id())
    forbidden = Acknowledgement(id=clock.generate_id(), alert=bytes(16), rationale="")
    append_record(embedded, writer.sign_batch([encode_event(forbidden)], clock.now()).record)
    assert [alert.agent for alert in list_alerts_of_kind(embedded, "rejected_records")] == [
        None,
        embedded.first_agent.name,
    ]


INCIDENTS = {
    "defection": lambda harness: record_ungated_writes(harness.first_agent),
    "conflict_rate": lambda harness: [propose_duplicate_task(harness.first_agent, "done") for _ in range(12)],
    "failed_audit": lambda harness: harness.reviewer.judge(
        complete_decision(harness.first_agent).id, "empty", "Checked"
    ),
    "value_drift": lambda harness: harness.second_agent.propose("delete", rationale="Tidy"),
    "rejected_records": lambda harness: append_record(harness, b"not a record"),
}


@pytest.mark.parametrize("kind", INCIDENTS)
def test_fault_recurring_after_quiet_period_opens_new_alert(embedded, skip_ahead, kind):
    complete_decision(embedded.first_agent, "done")
    embedded.second_agent.declare("I handle orders", goals=["work"])
    for idle_seconds, expected in [(4000, ["open"]), (60, ["open"]), (4000, ["closed", "open"])]:
        skip_ahead(idle_seconds)
        INCIDENTS[kind](embedded)
        embedded.second_agent.propose("work", rationale="A gatekeeper signs the time with its verdict")
        assert list_states_of_kind(embedded, kind) == expected
    assert_replay_equals_live(embedded)


def test_acknowledgement_matches_alert_id_from_other_reducer_version(embedded):
    embedded.reviewer.judge(complete_decision(embedded.first_agent).id, "invalid", "Checked")
    [alert] = list_alerts_of_kind(embedded, "invalidated")
    previous_version_id = parse_id(alert.id)[:6] + bytes(10)
    writer = Writer(
        embedded.client.home.ledger_id, ZONE, embedded.client.home.keyring.load_key("reviewer"), clock.generate_id()
    )
    acknowledgement = Acknowledgement(id=clock.generate_id(), alert=previous_version_id, rationale="Seen")
    append_record(embedded, writer.sign_batch([encode_event(acknowledgement)], clock.now()).record)
    assert [(each.state, each.acknowledged_by) for each in list_alerts_of_kind(embedded, "invalidated")] == [
        ("closed", "reviewer")
    ]
