"""Time, keys, other zones, malformed records and lost tails, on both stores."""

import shutil

import pytest

import ledger
from ledger.core.format.events import Approval, Checkpoint, DiscardNote, Execution, Fact, Grant, Proposal, Verdict
from ledger.core.format.fields import SECOND
from ledger.core.format.ids import format_id, parse_id
from ledger.core.format.values import NULL_HASH
from ledger.storage import clock
from tests.support.harness import A1, A2, ZONE, Harness, wait_until
from tests.support.sdk import (
    OTHER_ZONE,
    assert_execution_refused,
    assert_refused,
    assert_verifies,
    audit_ledger,
    execute_decision,
    get_channel,
    get_head,
    get_log,
    read_events,
    read_rationales,
    read_records,
    reconnect_client,
    sign_record,
    truncate_zone,
    wait_for_checkpoint,
)

HOUR = 3600 * SECOND


def test_deadline_starts_at_grant_time_in_idle_zone(any_store_ledger, monkeypatch):
    any_store_ledger.set_policy(grant_seconds=100)
    execute_decision(any_store_ledger.first_agent.propose("work", rationale="Sets the zone's time"))
    wait_for_checkpoint(any_store_ledger)
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + 200 * SECOND)
    idle_until = clock.now()
    decision = any_store_ledger.first_agent.propose("work", rationale="After a long silence")
    assert any_store_ledger.client.request(decision.id).deadline >= idle_until + 100 * SECOND
    assert execute_decision(decision).state == "completed"


def test_request_timestamp_expires_only_its_own_decision(any_store_ledger):
    own, other = (
        any_store_ledger.first_agent.propose("work", rationale="Due"),
        any_store_ledger.second_agent.propose("work", rationale="Due"),
    )
    late = Execution(id=clock.generate_id(), decision=parse_id(own.id), input_hash=NULL_HASH)
    get_log(any_store_ledger).append(ZONE, [sign_record(any_store_ledger, A1, late, time=clock.now() + HOUR)])
    assert_execution_refused(own, "expired")
    assert execute_decision(other).state == "completed"


def test_embedded_gatekeeper_stops_when_clock_is_behind_zone(embedded, monkeypatch):
    decision, now = embedded.first_agent.propose("work", rationale="Due"), clock.now
    monkeypatch.setattr(clock, "now", lambda: now() - HOUR)
    with pytest.raises(ledger.Misconfigured, match="clock"), decision.execute():
        pytest.fail("it ran")


def test_request_waits_for_fact_in_zone_added_at_runtime(any_store_ledger):
    any_store_ledger.admin.add_zone(OTHER_ZONE)
    other_agent = any_store_ledger.add_agent(f"{OTHER_ZONE}.A1")
    note = any_store_ledger.first_agent.record("Still in the buffer", wait=False)
    execute_decision(other_agent.propose("work", rationale="Due", depends_on=[note]))
    fact, proposal = read_events(any_store_ledger, Fact | Proposal, OTHER_ZONE)
    assert (fact.standing, fact.about) == ("stands", proposal.dependencies[0])

    with assert_refused("missing_evidence"):
        other_agent.propose("work", rationale="Due", depends_on=[ledger.Recorded(clock.generate_id(), ZONE)])
    any_store_ledger.reviewer.judge(note.id, "invalid", "It was made up")
    with assert_refused("missing_evidence"):
        other_agent.propose("work", rationale="Due", depends_on=[note])
    assert_verifies(any_store_ledger)


def test_revocation_voids_unused_approvals_and_stops_running_client(any_store_ledger):
    decision = any_store_ledger.first_agent.propose("pay", rationale="Due", risk=0.9)
    any_store_ledger.reviewer.approve(decision.id)
    any_store_ledger.second_agent.record("before")
    any_store_ledger.admin.revoke_keys("reviewer")
    any_store_ledger.admin.revoke_keys(A2)
    with assert_refused("not_authorized"):
        any_store_ledger.second_agent.record("after")
    assert_execution_refused(decision, "approval_revoked")
    assert read_rationales(any_store_ledger) == ["before"]


def test_key_cannot_sign_events_of_another_role(any_store_ledger):
    decision = any_store_ledger.first_agent.propose("pay", rationale="Due", risk=0.9)
    with assert_refused("not_authorized"):
        any_store_ledger.client.approver(A1).approve(decision.id)
    with assert_refused("not_authorized"):
        any_store_ledger.client.agent(A1, signer=any_store_ledger.client.home.keyring.load_key("reviewer")).record(
            "as an approver"
        )
    any_store_ledger.first_agent.record("still counts")
    assert read_rationales(any_store_ledger) == ["still counts"]


def test_agent_signed_verdict_approval_and_grant_are_discarded_and_reported(any_store_ledger):
    decision = any_store_ledger.first_agent.propose("pay", rationale="Due", risk=0.9)
    (verdict,) = read_events(any_store_ledger, Verdict)
    binding, key = (
        any_store_ledger.client.request(decision.id).binding,
        any_store_ledger.client.home.keyring.get_public_key(A1),
    )
    forgeries = [
        verdict.model_copy(update={"id": clock.generate_id(), "number": 1, "state": "approved"}),
        Approval(id=clock.generate_id(), decision=verdict.decision, binding=binding, answer="approve", rationale=""),
        Grant(id=clock.generate_id(), key=key, role="approver", principal="reviewer", scope=["G1"]),
    ]
    get_log(any_store_ledger).append(ZONE, [sign_record(any_store_ledger, A1, forgery) for forgery in forgeries])
    assert_execution_refused(decision, "awaiting_approval")
    wait_for_checkpoint(any_store_ledger)
    assert [sample.reason for note in read_events(any_store_ledger, DiscardNote) for sample in note.samples] == [
        "forbidden"
    ] * 3
    report = audit_ledger(any_store_ledger)
    assert report.ok
    assert [each.principal for each in report.zones[ZONE].discards] == [A1] * 3


def test_malformed_records_do_not_halt_zone_and_share_discard_notes(any_store_ledger):
    any_store_ledger.first_agent.record("once")
    valid_record = read_records(any_store_ledger)[-1]
    get_log(any_store_ledger).append(ZONE, [b"", b"junk", valid_record, valid_record[:-3], valid_record + b"x"] * 100)
    execute_decision(any_store_ledger.first_agent.propose("work", rationale="Due"))
    wait_for_checkpoint(any_store_ledger)
    notes = read_events(any_store_ledger, DiscardNote)
    assert notes[-1].count == 500
    assert len(notes) < 50
    assert read_rationales(any_store_ledger) == ["once"]
    assert_verifies(any_store_ledger)


def test_wrong_verdict_under_valid_key_fails_audit_without_halting_zone(any_store_ledger):
    decision = any_store_ledger.first_agent.propose("pay", rationale="Due", risk=0.9)
    (verdict,) = read_events(any_store_ledger, Verdict)
    wrong = verdict.model_copy(update={"number": 1, "state": "approved"})
    get_log(any_store_ledger).append(ZONE, [sign_record(any_store_ledger, "gatekeeper", wrong)])
    assert_execution_refused(decision, "awaiting_approval")
    execute_decision(any_store_ledger.second_agent.propose("work", rationale="Due"))
    assert not audit_ledger(any_store_ledger).ok


def test_lost_tail_blocks_writes_until_record_loss_voids_open_grants(any_store_ledger, caplog):
    open_grant = any_store_ledger.first_agent.propose("pay", rationale="Due", task="pay/1")
    for number in range(3):
        any_store_ledger.first_agent.record(str(number))
    wait_for_checkpoint(any_store_ledger)
    if any_store_ledger.gatekeeper:
        any_store_ledger.gatekeeper.stop()
    any_store_ledger.client.close()
    truncate_zone(any_store_ledger, 3)
    reconnect_client(any_store_ledger)
    remaining_count = len(read_records(any_store_ledger))
    if any_store_ledger.gatekeeper:
        any_store_ledger.start_gatekeeper()
        assert "record-loss" in caplog.text

    assert not audit_ledger(any_store_ledger).ok
    with pytest.raises(ledger.LostTail, match="record-loss"):
        any_store_ledger.first_agent.record("on a cut log")
    with pytest.raises(ledger.LostTail):
        any_store_ledger.second_agent.propose("work", rationale="Due")
    assert len(read_records(any_store_ledger)) == remaining_count

    any_store_ledger.admin.record_loss(ZONE, "Restored from a backup")
    assert_execution_refused(any_store_ledger.first_agent.decision(open_grant.id), "log_lost")
    assert [each.id for each in any_store_ledger.client.unsettled()] == [open_grant.id]
    execute_decision(any_store_ledger.second_agent.propose("work", rationale="Due"))
    wait_for_checkpoint(any_store_ledger)
    assert read_events(any_store_ledger, Checkpoint)[-1].epoch == get_head(any_store_ledger).epoch == 1
    assert_verifies(any_store_ledger)


def test_outdated_copy_of_home_is_refused(embedded, tmp_path):
    embedded.client.close()
    shutil.copytree(embedded.home, tmp_path / "backup")
    reconnect_client(embedded)
    embedded.first_agent.record("newer than the backup")
    embedded.client.close()
    shutil.rmtree(embedded.home)
    shutil.copytree(tmp_path / "backup", embedded.home)
    reconnect_client(embedded)
    with pytest.raises(ledger.LostTail):
        embedded.first_agent.record("on the old copy")
    assert not audit_ledger(embedded).ok


def test_index_can_be_deleted_at_any_time(any_store_ledger):
    decision = any_store_ledger.first_agent.propose("pay", rationale="Due", task="t1", input=40)
    with decision.execute():
        shutil.rmtree(any_store_ledger.home / "index")
    assert any_store_ledger.first_agent.decision(decision.id).state == "completed"
    shutil.rmtree(any_store_ledger.home / "index")
    if any_store_ledger.gatekeeper:
        any_store_ledger.gatekeeper.stop()
        any_store_ledger.start_gatekeeper()
    with assert_refused("duplicate_task"):
        any_store_ledger.second_agent.propose("pay", rationale="Due", task="t1")
    assert_verifies(any_store_ledger)


def test_ledgers_on_one_broker_are_isolated(kafka, tmp_path):
    with Harness(tmp_path / "other", kafka.bootstrap) as other:
        for harness in (kafka, other):
            execute_decision(harness.first_agent.propose("work", rationale="Due", task="t1"))
            harness.first_agent.record(harness.client.id)
        get_log(other).append(ZONE, read_records(kafka))
        wait_until(lambda: get_head(other).noted_discard_count)
        assert read_rationales(other) == [other.client.id]
        assert read_rationales(kafka) == [kafka.client.id]
        assert_verifies(other)


def test_client_decodes_only_awaited_verdicts(kafka, monkeypatch):
    held = kafka.first_agent.propose("pay", rationale="Due", risk=0.9)
    listener, handled_events = get_channel(kafka)._listener, []
    handle_event = listener._handle_gatekeeper_event
    monkeypatch.setattr(
        listener,
        "_handle_gatekeeper_event",
        lambda *arguments: handled_events.append(arguments[1]) or handle_event(*arguments),
    )
    with ledger.connect(kafka.home) as other:
        for _ in range(5):
            other.agent(A2).propose("pay", rationale="Due", risk=0.9)
        other.approver("reviewer").approve(held.id)
    with held.execute(timeout=30):
        pass
    assert {format_id(event.decision) for event in handled_events if isinstance(event, Verdict)} == {held.id}
