"""Retention erases nothing because of a single clock reading, and keeps the input of an open decision."""

import pytest

import ledger
from ledger.backends.kafka.server import clock_check
from ledger.storage import clock, retention
from tests.admin.keys.support import read_input, read_stored_bundle
from tests.support.harness import ZONE, run_cli, wait_until

DAY = 86_400 * 10**6


@pytest.fixture
def set_clock_offset(monkeypatch):
    """Shift the clock of the code under test by a number of days. The broker's clock is not compared."""
    real_now = clock.now
    monkeypatch.setattr(clock_check.ClockCheck, "check_clock", lambda _: None)
    return lambda days: monkeypatch.setattr(clock, "now", lambda: real_now() + round(days * DAY))


def run_retention(harness):
    """Write as a short-lived client does, and wait until a gatekeeper has applied retention."""
    with ledger.connect(harness.home) as client:
        client.agent(harness.first_agent.name).record("Seen")
    if harness.gatekeeper:
        worker = wait_until(lambda: harness.gatekeeper.server.pool.workers.get(ZONE))
        for _ in range(2):  # the second pass starts after the first has finished
            worker.next_retention_at = 0
            wait_until(lambda: worker.next_retention_at and not worker.sent_batches)


def get_zones_ahead(harness):
    replica = harness.client.connection.replica
    with replica.index.open_transaction():
        return [name for name in replica.list_zones() if replica.sync_zone(name).head.now > clock.now() + DAY]


def record_value(harness, **policy):
    harness.set_policy(payload_days=30, **policy)
    note = harness.first_agent.record("Seen", input="a value")
    harness.first_agent.propose("ship", rationale="Ready").cancel()  # its verdict is a gatekeeper's time after the note
    return note


def test_single_future_clock_reading_erases_nothing_and_reset_covers_every_zone(any_store_ledger, set_clock_offset):
    note = record_value(any_store_ledger)
    set_clock_offset(40)
    run_retention(any_store_ledger)
    assert read_input(any_store_ledger, note) == "a value"

    if any_store_ledger.gatekeeper:
        any_store_ledger.gatekeeper.stop()
    set_clock_offset(0)
    assert len(get_zones_ahead(any_store_ledger)) >= 2
    assert run_cli(any_store_ledger.home, "zone", "reset-clock", ZONE, "--rationale", "Ran ahead").exit_code == 0
    assert get_zones_ahead(any_store_ledger) == []
    assert read_input(any_store_ledger, note) == "a value"
    assert any_store_ledger.client.verify().ok


def test_single_future_clock_reading_in_retention_pass_erases_nothing(kafka, monkeypatch):
    note = record_value(kafka)
    get_due_events = retention.get_due_events
    monkeypatch.setattr(retention, "get_due_events", lambda zone, now: get_due_events(zone, now + 40 * DAY))
    run_retention(kafka)
    assert read_input(kafka, note) == "a value"


def test_confirmed_time_expires_payloads(any_store_ledger, set_clock_offset):
    note = record_value(any_store_ledger)
    for days in (40, 40.05):
        set_clock_offset(days)
        run_retention(any_store_ledger)
    wait_until(lambda: not read_stored_bundle(any_store_ledger, note))


def test_reading_that_was_reset_neither_confirms_another_nor_delays_retention(embedded, set_clock_offset):
    note = record_value(embedded)
    for days in (400, 401):
        set_clock_offset(days)
        run_retention(embedded)
        set_clock_offset(0)
        embedded.admin.reset_clock(ZONE, "Ran ahead")
    later_note = embedded.first_agent.record("Seen", input="a later value")
    run_retention(embedded)
    assert read_input(embedded, note) == "a value"
    for days in (31, 32):
        set_clock_offset(days)
        run_retention(embedded)
    assert (read_input(embedded, note), read_input(embedded, later_note)) == (None, None)


def test_erase_expired_defers_until_the_clock_is_confirmed(embedded, set_clock_offset, caplog):
    note = record_value(embedded)
    set_clock_offset(40)
    assert embedded.admin.erase_expired() == []
    assert "repeat this command in an hour" in caplog.text
    set_clock_offset(40.05)
    assert "Would erase" in run_cli(embedded.home, "erase", "--expired", "--dry-run").stdout
    assert read_input(embedded, note) == "a value"
    assert len(embedded.admin.erase_expired()) == 1
    assert read_input(embedded, note) is None


def test_retention_keeps_the_input_of_a_waiting_decision(embedded, set_clock_offset):
    note = record_value(embedded, approval_seconds=60 * 86_400)
    refund = embedded.first_agent.propose("refund", rationale="Paid twice", input={"amount": 900}, risk=0.9)
    for days in (31, 32):
        set_clock_offset(days)
        run_retention(embedded)
    assert read_input(embedded, note) is None
    embedded.reviewer.approve(refund.id)
    with embedded.first_agent.decision(refund.id).execute() as run:
        assert run.input == {"amount": 900}
    set_clock_offset(33)
    run_retention(embedded)
    assert read_input(embedded, refund) is None
