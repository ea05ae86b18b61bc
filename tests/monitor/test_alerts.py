import asyncio
import json
import shutil
import sqlite3
import threading
from contextlib import closing
from dataclasses import asdict

import pytest

import ledger
from ledger import monitor
from ledger.core.format.events import Verdict
from ledger.core.format.records import Writer, encode_event
from ledger.monitor.messages import ALERT_SCHEMA, decode_alert
from ledger.storage import clock
from tests.monitor.workloads import (
    complete_decision,
    get_timeline_key,
    list_alert_states,
    poll_items,
    propose_duplicate_task,
    record_ungated_writes,
    replay_timeline,
)
from tests.support.harness import A2, ZONE, run_cli, wait_until


def test_cooperating_agents_raise_no_alert_under_default_policy(embedded):
    @embedded.second_agent.gated("look_up")
    def look_up_number(number):
        return number

    for number in range(60):
        evidence = embedded.first_agent.record("Read the order")
        complete_decision(embedded.first_agent, f"task/{number}", writes=[f"order/{number}"], depends_on=[evidence])
        look_up_number(number)
    assert list_alert_states(embedded) == []
    assert monitor.get_metrics(embedded.client.home)[0].cooperating_share == 1


def test_sustained_defection_opens_one_signed_alert_citing_its_events(any_store_ledger):
    event_ids = record_ungated_writes(any_store_ledger.second_agent, 20)
    home = any_store_ledger.client.home
    [alert] = monitor.get_alerts(home)
    assert (alert.kind, alert.zone, alert.agent, alert.state) == ("defection", ZONE, A2, "open")
    assert alert.events == tuple(event_ids[: len(alert.events)]) != ()
    message = ALERT_SCHEMA.dumps(asdict(alert) | {"ledger": home.ledger_id.hex()})
    assert decode_alert(message, home.ledger_id).key == home.keyring.get_public_key("processor")
    assert monitor.get_alerts(home, A2) == [alert]
    assert monitor.get_alerts(home, f"{ZONE}.A1") == []


def test_replay_derives_same_closed_and_reopened_alerts(embedded):
    home = embedded.client.home
    record_ungated_writes(embedded.second_agent, 5)
    assert list_alert_states(embedded) == [("defection", "open")]
    for _ in range(100):
        embedded.second_agent.propose("work", rationale="It is due")
    assert list_alert_states(embedded) == [("defection", "closed")]
    record_ungated_writes(embedded.second_agent)
    live = monitor.get_alerts(home), monitor.get_metrics(home), monitor.series(home, ZONE)
    assert [alert.state for alert in live[0]] == ["closed", "open"]
    shutil.rmtree(home.path / "index")
    assert (monitor.get_alerts(home), monitor.get_metrics(home), monitor.series(home, ZONE)) == live


def test_conflict_rate_alert_names_zone_and_no_agent(embedded):
    complete_decision(embedded.first_agent, "once")
    for _ in range(12):
        propose_duplicate_task(embedded.second_agent, "once")
    assert [(alert.kind, alert.agent) for alert in monitor.get_alerts(embedded.client.home)] == [
        ("conflict_rate", None)
    ]


def test_weak_gate_alert_opens_only_after_defection(embedded):
    embedded.set_policy(strength=0.2)
    assert "too weak" in monitor.get_metrics(embedded.client.home)[0].gate.advice
    assert list_alert_states(embedded) == []
    record_ungated_writes(embedded.first_agent, 1)
    assert list_alert_states(embedded) == [("gate_too_weak", "open")]
    embedded.set_policy(strength=0.6)
    assert list_alert_states(embedded) == [("gate_too_weak", "closed")]


def test_expired_lease_opens_unknown_outcome_alert_until_outcome_arrives(embedded, skip_ahead):
    with embedded.first_agent.propose("pay", rationale="It is due").execute():
        skip_ahead(100)
        assert list_alert_states(embedded) == [("unknown_outcome", "open")]
    assert list_alert_states(embedded) == [("unknown_outcome", "closed")]


def test_overdue_approvals_share_one_alert_until_all_are_answered(embedded, skip_ahead):
    embedded.set_policy(approval_seconds=1000)
    pending_decisions = [embedded.first_agent.propose("pay", rationale="It is due", risk=0.9) for _ in range(2)]
    skip_ahead(600)
    for decision in pending_decisions:
        assert list_alert_states(embedded) == [("overdue_approval", "open")]
        embedded.reviewer.approve(decision.id)
    assert list_alert_states(embedded) == [("overdue_approval", "closed")]
    assert 600 <= monitor.get_metrics(embedded.client.home)[0].measured.approval_wait_seconds < 1000


def test_idle_zone_reports_overdue_approval_before_expiry(any_store_ledger):
    any_store_ledger.set_policy(approval_seconds=6)
    decision = any_store_ledger.first_agent.propose("pay", rationale="It is due", risk=0.9)
    (alert,) = wait_until(lambda: any_store_ledger.client.alerts())
    (verdict, *_) = (
        entry for entry in any_store_ledger.client.timeline(decision=decision.id) if entry.kind == "verdict"
    )
    assert alert.kind == "overdue_approval"
    assert 3e6 <= alert.time - verdict.time < 6e6


def test_rejected_records_share_one_alert_and_repeats_open_none(embedded, skip_ahead):
    log = embedded.client.connection.replica.log
    embedded.first_agent.record("Once")
    log.append(ZONE, [list(log.read(ZONE))[-1][1]])
    assert list_alert_states(embedded) == []
    log.append(ZONE, [b"not a record", b"nor this"])
    complete_decision(embedded.first_agent)
    assert list_alert_states(embedded) == [("rejected_records", "open")]
    skip_ahead(4000)
    complete_decision(embedded.first_agent)
    assert list_alert_states(embedded) == [("rejected_records", "closed")]


def test_wrong_verdict_opens_alert(embedded):
    home, log = embedded.client.home, embedded.client.connection.replica.log
    complete_decision(embedded.first_agent)
    with monitor.open_live_timeline(home, ZONE) as feed:
        verdict = next(live.entry.event for live in feed if isinstance(live.entry.event, Verdict))
    writer = Writer(home.ledger_id, ZONE, home.keyring.load_key("gatekeeper"), clock.generate_id())
    log.append(
        ZONE, [writer.sign_batch([encode_event(verdict.model_copy(update={"allowed": False}))], clock.now()).record]
    )
    assert list_alert_states(embedded) == [("wrong_verdict", "open")]


def test_recorded_loss_opens_alert(embedded):
    embedded.first_agent.record("Soon lost")
    assert list_alert_states(embedded) == []
    with closing(sqlite3.connect(embedded.home / "log.db")) as sql, sql:
        last = "SELECT max(number) FROM records WHERE zone = ?1"
        sql.execute(f"DELETE FROM records WHERE zone = ?1 AND number >= ({last}) - 1", (ZONE,))
    embedded.admin.record_loss(ZONE, "The disk failed")
    assert list_alert_states(embedded) == [("recorded_loss", "open")]


def test_alert_feed_yields_past_and_new_alerts_and_closes_from_another_thread(embedded):
    record_ungated_writes(embedded.first_agent)
    feed = monitor.get_alerts(embedded.client.home, follow=True)
    record_ungated_writes(embedded.second_agent)
    assert poll_items(feed, 2) == monitor.get_alerts(embedded.client.home)
    threading.Timer(0.05, feed.close).start()
    assert list(feed) == []


def test_async_alert_feed_continues_after_timeout(embedded):
    async def read_next_alert():
        async with monitor.get_alerts(embedded.client.home, follow=True) as feed:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(feed), 0.05)
            await asyncio.to_thread(record_ungated_writes, embedded.second_agent)
            return await anext(feed)

    assert asyncio.run(read_next_alert()).agent == A2


def test_embedded_live_timeline_equals_replay(embedded):
    complete_decision(embedded.first_agent)
    past = replay_timeline(embedded)
    with (
        monitor.open_live_timeline(embedded.client.home) as feed,
        monitor.open_live_timeline(embedded.client.home, past=False) as new_events_feed,
    ):
        assert [(get_timeline_key(live), live.late) for live in poll_items(feed, len(past))] == [
            (row, False) for row in past
        ]
        complete_decision(embedded.second_agent)
        added = sorted(set(replay_timeline(embedded)) - set(past))
        for current_feed in (feed, new_events_feed):
            assert sorted(map(get_timeline_key, poll_items(current_feed, len(added)))) == added


def test_commands_print_rows_and_reject_invalid_input(embedded):
    assert run_cli(embedded.home, "alerts").output == "No alerts.\n"
    record_ungated_writes(embedded.second_agent)
    row = json.loads(run_cli(embedded.home, "alerts", "--json").output)
    assert (row["kind"], row["zone"], row["agent"]) == ("defection", ZONE, A2)
    assert row["id"] in run_cli(embedded.home, "alerts").output
    assert json.loads(run_cli(embedded.home, "metrics", "--json").output)["measured"]["defection_rate"] == 1
    assert A2 in run_cli(embedded.home, "metrics").output
    for arguments in (["metrics", "--window", "nan"], ["alerts", "--zone", "north"], ["serve"]):
        assert run_cli(embedded.home, *arguments).exit_code == 2
    with pytest.raises(ledger.NotFound):
        monitor.series(embedded.client.home, "G1.U1.P1.Z9")


def test_live_timeline_omits_repeated_verdict(embedded):
    home, log = embedded.client.home, embedded.client.connection.replica.log
    complete_decision(embedded.first_agent)
    with monitor.open_live_timeline(home, ZONE) as feed:
        verdict = next(live.entry.event for live in feed if isinstance(live.entry.event, Verdict))
    writer = Writer(home.ledger_id, ZONE, home.keyring.load_key("gatekeeper"), clock.generate_id())
    log.append(ZONE, [writer.sign_batch([encode_event(verdict)], clock.now()).record])
    embedded.first_agent.record("Afterwards")
    rows = replay_timeline(embedded)
    with monitor.open_live_timeline(home) as feed:
        assert list(map(get_timeline_key, poll_items(feed, len(rows)))) == rows
    assert [row[3] for row in rows].count(verdict.id) == 1
