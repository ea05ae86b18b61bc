import json
import sqlite3
import sys
from contextlib import closing
from itertools import zip_longest

import pytest

import ledger
from ledger.admin import erasure as admin_erasure
from ledger.backends.kafka.server import zone_worker
from ledger.core.format.ids import parse_id
from ledger.storage import clock, erasure, payloads
from ledger.storage.log import LAST_KEY
from tests.admin.keys.support import (
    find_files_containing,
    locate_event,
    make_unique_text,
    read_input,
    read_stored_bundle,
)
from tests.support.harness import ZONE, Harness, run_cli, wait_until


def record_in_one_batch(harness, *inputs, subjects=()):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ledger.client.outbox.Outbox.schedule_send", lambda *_, **__: None)
        events = [
            harness.first_agent.record("Seen", input=each, subject=subject, wait=False)
            for each, subject in zip_longest(inputs, subjects)
        ]
        harness.first_agent.flush()
    assert len({locate_event(harness, event).batch.digest for event in events}) == 1
    return events


@pytest.fixture(params=["embedded", "kafka"])
def ledger_with_directories(request, tmp_path):
    """Yield a ledger, and the directories that contain all of its files."""
    broker = request.getfixturevalue("secure_broker") if request.param == "kafka" else None
    with Harness(tmp_path / "home", broker and broker.get_client_settings("admin")) as harness:
        yield harness, [tmp_path, *([broker.directory] if broker else [])]


@pytest.mark.timeout(180)
def test_subject_erasure_removes_bytes_from_files_and_keeps_proofs_valid(ledger_with_directories, tmp_path):
    harness, directories = ledger_with_directories
    subject, small, large, result, other_value = (make_unique_text() for _ in range(5))
    note, other, _ = record_in_one_batch(
        harness, small, other_value, large * 50_000, subjects=[subject, "someone else", subject]
    )
    with harness.first_agent.propose("refund", rationale="Paid twice", input=small, subject=subject).execute() as run:
        run.output = result
    proof = tmp_path / "note.proof"
    proof.write_text(run_cli(harness.home, "prove", note.id).stdout)
    assert all(find_files_containing(text, *directories) for text in (subject, small, large, result))

    report = json.loads(run_cli(harness.home, "erase", "--subject", subject, "--json").stdout)
    assert len(report["erased"][0]["events"]) == 4
    assert read_input(harness, note) is None
    assert report["gone"] == (not harness.bootstrap) == (not find_files_containing(small, *directories))
    if harness.bootstrap:
        assert run_cli(harness.home, "erase", "--status").exit_code == 1
        assert run_cli(harness.home, "erase", "--wait", "--timeout", 120).exit_code == 0

    assert [find_files_containing(text, *directories) for text in (subject, small, large, result)] == [[]] * 4
    assert run_cli(harness.home, "erase", "--status").exit_code == 0
    assert read_input(harness, other) == other_value
    assert [each.kind for each in harness.client.timeline()].count("erasure") == 1
    assert run_cli(harness.home, "verify", proof).exit_code == 0
    assert harness.client.verify().ok


def test_readers_refuse_erased_value_that_is_still_stored_after_crash(any_store_ledger):
    value = make_unique_text()
    refund = any_store_ledger.first_agent.propose("refund", rationale="Paid twice", input=value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(erasure, "destroy_erased_payloads", lambda *_: sys.exit())
        with pytest.raises(SystemExit):
            any_store_ledger.admin.erase_event(refund.id)

    assert value.encode() in read_stored_bundle(any_store_ledger, refund)
    assert not any_store_ledger.client.request(refund.id).input_available
    with (
        pytest.raises(ledger.Refused, match="input_unavailable"),
        any_store_ledger.first_agent.decision(refund.id).execute(),
    ):
        pytest.fail("ran on an erased input")
    assert "not yet overwritten: 1" in run_cli(any_store_ledger.home, "erase", "--status").stdout
    any_store_ledger.admin.erase_event(refund.id)
    assert value.encode() not in read_stored_bundle(any_store_ledger, refund)


def read_all_bundles(harness):
    """Return the newest copy of every stored bundle, concatenated."""
    log = harness.client.connection.replica.log
    return b"".join(log.read_bundle(ZONE, key) or b"" for key in list(log.list_bundle_keys(ZONE, b"", LAST_KEY)))


def test_output_of_decision_erased_while_running_is_overwritten_automatically(any_store_ledger):
    result, retained = make_unique_text(), make_unique_text()
    with any_store_ledger.first_agent.propose("refund", rationale="Paid twice", input=18).execute() as run:
        run.output = retained
    refund = any_store_ledger.first_agent.propose("refund", rationale="Paid twice", input=17)
    with refund.execute() as run:
        assert "still running: 1" in run_cli(any_store_ledger.home, "erase", refund.id).stdout
        run.output = result
    assert any_store_ledger.client.show(refund.id).decision.output.status == "erased"
    if any_store_ledger.bootstrap:
        wait_until(lambda: not erasure.count_pending_erasures(any_store_ledger.client.connection.replica, ZONE).stored)
    else:
        assert find_files_containing(result, any_store_ledger.home) == []
        assert run_cli(any_store_ledger.home, "erase", "--status").exit_code == 0
    assert [each.encode() in read_all_bundles(any_store_ledger) for each in (result, retained)] == [False, True]
    assert any_store_ledger.client.verify().ok


def test_restarted_gatekeeper_overwrites_late_output_of_erased_decision(kafka):
    result = make_unique_text()
    refund = kafka.first_agent.propose("refund", rationale="Paid twice", input=17)
    with refund.execute() as run:
        kafka.gatekeeper.stop()
        kafka.admin.erase_event(refund.id)
        run.output = result
    wait_until(lambda: result.encode() in read_all_bundles(kafka))
    kafka.start_gatekeeper()
    wait_until(lambda: result.encode() not in read_all_bundles(kafka))


def test_subject_erasure_covers_decision_without_input_finished_by_another_handle(any_store_ledger):
    result = make_unique_text()
    export = any_store_ledger.first_agent.propose("export", rationale="Asked for", subject="customer/17")
    export.start()
    any_store_ledger.first_agent.decision(export.id).finish(result)
    assert result.encode() in read_all_bundles(any_store_ledger)
    any_store_ledger.admin.erase_subject("customer/17")
    assert result.encode() not in read_all_bundles(any_store_ledger)


def test_concurrent_erasures_in_one_bundle_do_not_restore_values(any_store_ledger, monkeypatch):
    values = [make_unique_text() for _ in range(3)]
    first, second, third = record_in_one_batch(any_store_ledger, *values)
    log = any_store_ledger.client.connection.replica.log
    overwrite = log.overwrite_bundles

    def overwrite_after_concurrent_erasure(zone, bundles):
        monkeypatch.setattr(log, "overwrite_bundles", overwrite)
        any_store_ledger.admin.erase_event(second.id)
        overwrite(zone, bundles)

    monkeypatch.setattr(log, "overwrite_bundles", overwrite_after_concurrent_erasure)
    any_store_ledger.admin.erase_event(first.id)
    assert [value.encode() in read_stored_bundle(any_store_ledger, first) for value in values] == [False, False, True]
    assert read_input(any_store_ledger, third) == values[2]


def test_erasure_leaves_no_copy_in_sqlite_pages_for_any_payload_size(embedded):
    values = [make_unique_text() for _ in range(60)]
    notes = [
        embedded.first_agent.record("Seen", input=value * (1 + number**2 % 400)) for number, value in enumerate(values)
    ]
    for note in notes[::2]:
        embedded.admin.erase_event(note.id)
    assert [bool(find_files_containing(value, embedded.home)) for value in values] == [False, True] * 30


def test_gatekeeper_applies_retention_automatically(any_store_ledger, monkeypatch):
    old = any_store_ledger.first_agent.record("Seen", input=make_unique_text())
    if any_store_ledger.gatekeeper:
        any_store_ledger.gatekeeper.stop()
        monkeypatch.setattr(zone_worker, "RETENTION_INTERVAL_SECONDS", 0.1)
        any_store_ledger.start_gatekeeper()
    any_store_ledger.set_policy(payload_days=0.2 / 86_400)

    def is_destroyed():
        with ledger.connect(any_store_ledger.home) as client:
            client.connection.process_state.channel.run_maintenance(ZONE, checkpoint=True)
        return not read_stored_bundle(any_store_ledger, old)

    wait_until(is_destroyed)
    assert read_input(any_store_ledger, old) is None
    assert any_store_ledger.client.verify().ok


def test_retention_keeps_payloads_newer_than_the_period(embedded, monkeypatch):
    values, now = [make_unique_text(), make_unique_text()], clock.now
    old = embedded.first_agent.record("Seen", input=values[0])
    embedded.set_policy(payload_days=30)
    assert embedded.admin.erase_expired() == []
    monkeypatch.setattr(clock, "now", lambda: now() + 29 * 86_400 * 10**6)
    recent = embedded.first_agent.record("Seen", input=values[1])
    assert read_input(embedded, old) == values[0]

    monkeypatch.setattr(clock, "now", lambda: now() + 31 * 86_400 * 10**6)
    assert "events before position" in run_cli(embedded.home, "erase", "--expired").stdout
    assert (read_input(embedded, old), read_input(embedded, recent)) == (None, values[1])
    assert find_files_containing(values[0], embedded.home) == []
    assert embedded.admin.erase_expired() == []


def test_open_read_transaction_delays_retention_without_blocking_writers(embedded, monkeypatch):
    value, now = make_unique_text(), clock.now
    embedded.first_agent.record("Seen", input=value)
    embedded.set_policy(payload_days=30)

    def write_on_day(day):
        monkeypatch.setattr(clock, "now", lambda: now() + day * 86_400 * 10**6)
        embedded.first_agent.record("Seen")

    with closing(sqlite3.connect(embedded.home / "log.db")) as reader:
        reader.executescript("BEGIN; SELECT * FROM records")
        for day in (31, 32, 33):  # blocking on the reader three times would exceed the test timeout
            write_on_day(day)
        assert find_files_containing(value, embedded.home)
    write_on_day(34)
    assert find_files_containing(value, embedded.home) == []


def test_invalid_records_on_payload_topic_are_never_returned_as_values(kafka):
    notes = [kafka.first_agent.record("Seen", input=number, subject="customer/17") for number in range(5)]
    keys = [payloads.get_bundle_key(locate_event(kafka, note).batch) + bytes(4) for note in notes]
    forged = {"event": parse_id(notes[2].id), "subject": "", "input": payloads.salt_value(99)[0], "output": b""}
    log = kafka.client.connection.replica.log
    for key, value in [
        (b"short", b""),
        (keys[0], b"\xff" * 9),
        (keys[1], None),
        (keys[2], (1).to_bytes(4) + payloads.PAYLOADS_SCHEMA.dumps({"payloads": [forged]})),
        (keys[3], (1).to_bytes(4) + payloads.PAYLOADS_SCHEMA.marker + b"\xfe" * 9 + b"\x01"),
    ]:
        log.get_producer().send(log.get_topic_name(ZONE, "payloads"), value, key).result()

    assert [read_input(kafka, note) for note in notes] == [None, None, None, None, 4]
    (erased,) = kafka.admin.erase_subject("customer/17")
    assert erased.events == [note.id for note in notes]
    assert admin_erasure.list_pending_erasures(kafka.client.connection.replica) == [
        erasure.PendingErasures(ZONE, 0, 5, 0)
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give one of"),
        (["17"], "is not an id"),
        (["01942a3e-7b10-7c3d-9f21-5a6b7c8d9e0f"], "no event has"),
        (["--subject", ""], "subject is empty"),
        (["--subject", "customer/17", "--rationale", "Customer/17 asked"], "must not name the subject"),
    ],
)
def test_invalid_arguments_exit_2_and_name_the_cause(embedded, arguments, cause):
    result = run_cli(embedded.home, "erase", *arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
