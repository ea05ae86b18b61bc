import json
import shutil
import socket
import sqlite3
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

import ledger
from ledger.admin import doctor, handover
from ledger.audit.query import Query
from ledger.audit.timeline import timeline
from ledger.core.format.events import Erasure, Grant, Proposal, Revocation, Tick
from ledger.core.format.ids import parse_id
from ledger.core.format.values import NULL_HASH
from ledger.signing.keyring import PrivateKey
from ledger.storage import clock
from tests.monitor.processes import WORKER_ARGUMENTS, start_process
from tests.queries.support import append_batch, get_replica, run_refund
from tests.support.harness import A1, A2, ZONE, run_cli, wait_until

DIRECTORY = "G1.U0.P0.Z0"


def get_failures(harness, **options):
    diagnoses = [each for each in doctor.run_checks(harness.client.home, **options) if each.status == "failed"]
    assert all(each.remedy for each in diagnoses)
    return {each.check: each.detail for each in diagnoses}


def execute_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as sql:
        assert sql.execute(statement).rowcount


def start_processor(harness, monkeypatch):
    if harness.bootstrap:
        monkeypatch.setattr("ledger.backends.kafka.diagnostics.PROCESSOR_TIMEOUT_SECONDS", 30)
        start_process(harness, *WORKER_ARGUMENTS)


def list_evidence_rationales(harness):
    return [each.event.rationale for each in timeline(get_replica(harness), Query(kinds=["evidence"]))]


def test_healthy_ledger_passes(any_store_ledger, monkeypatch):
    monkeypatch.setattr("ledger.backends.kafka.diagnostics.GATEKEEPER_TIMEOUT_SECONDS", 30)
    start_processor(any_store_ledger, monkeypatch)
    run_refund(any_store_ledger)
    result = run_cli(any_store_ledger.home, "doctor", "--deep", "--json", "--timeout", 30)
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 0, result.stdout
    assert [each["detail"] for each in rows if each["status"] != "ok"] == ["the root key has no passphrase"]


def test_key_file_problems_are_reported(embedded):
    keyring = embedded.client.home.keyring
    keyring.get_path(A1).chmod(0o644)
    keyring.save_key("stranger", PrivateKey())
    keyring.get_path("reviewer").write_text("junk")
    embedded.admin.revoke_keys(A2)
    keyring.get_path("gatekeeper").unlink()
    result = run_cli(embedded.home, "doctor")
    assert result.exit_code == 1
    for expected in ("other users can read", "stranger in this home is not granted", "cannot be read as a key file",
                  f"{A2} in this home is revoked", "gatekeeper's key is missing"):  # fmt: skip
        assert expected in result.stdout


def test_interrupted_changes_are_reported_and_repaired(any_store_ledger, monkeypatch):
    monkeypatch.setattr("ledger.backends.kafka.diagnostics.GATEKEEPER_TIMEOUT_SECONDS", 30)
    start_processor(any_store_ledger, monkeypatch)
    revoked, new = any_store_ledger.client.home.keyring.get_public_key(A2), PrivateKey().public_key
    with monkeypatch.context() as patch:
        patch.setattr(handover, "_copy_moved_rows", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            any_store_ledger.admin.add_zone("G1.U1.P1.Z2", owns="refund/*")
    append_batch(
        any_store_ledger, "root", [Revocation(id=clock.generate_id(), key=revoked, rationale="Lost")], zone=DIRECTORY
    )
    append_batch(
        any_store_ledger,
        "root",
        [Grant(id=clock.generate_id(), key=new, role="agent", principal=f"{ZONE}.A3", scope=[ZONE])],
    )
    output = run_cli(any_store_ledger.home, "doctor").stdout
    for expected in ("lacks a revocation", f"a key for {ZONE}.A3 that its directory lacks", "is in a hand-over"):
        assert expected in output

    assert ZONE in doctor.repair_ledger(any_store_ledger.admin)
    assert get_failures(any_store_ledger) == {}
    assert new in {grant.key for grant in any_store_ledger.admin.list_grants()}
    with get_replica(any_store_ledger).open_view(ZONE) as zone:
        assert zone.get_active_grant(revoked) is None
    assert doctor.repair_ledger(any_store_ledger.admin) == []


def test_zone_time_ahead_of_host_fails_clock_check(embedded):
    append_batch(embedded, "gatekeeper", [Tick(id=clock.generate_id())], time=clock.now() + 3600 * 10**6)
    assert get_failures(embedded).keys() == {"clock"}


def test_unfinished_erasure_is_a_warning(embedded):
    event_id = parse_id(embedded.first_agent.record("Seen", input="secret").id)
    append_batch(embedded, "root", [Erasure(id=clock.generate_id(), events=[event_id], before=None, rationale="Asked")])
    assert ("erasures", "warning") in [each[:2] for each in doctor.run_checks(embedded.client.home)]


def test_lost_tail_fails_until_loss_is_recorded(embedded):
    embedded.first_agent.record("soon lost")
    last = "(SELECT max(number) - 1 FROM records)"
    execute_sql(embedded.home / "log.db", f"DELETE FROM records WHERE zone = '{ZONE}' AND number >= {last}")
    assert "do not extend" in get_failures(embedded)["tails"]
    doctor.rebuild_index(embedded.client.home)
    assert "do not extend" in get_failures(embedded)["tails"]
    embedded.admin.record_loss(ZONE, "Disk failed")
    assert get_failures(embedded) == {}


def test_corrupt_log_and_full_disk_are_reported(embedded, monkeypatch):
    embedded.client.close()
    with (embedded.home / "log.db").open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * 8192)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert get_failures(embedded).keys() == {"log", "disk"}


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda data: b"\xa5" * len(data),
        lambda data: data[:4096].ljust(len(data), b"\xa5"),
        lambda data: data.replace(b"CREATE TABLE spans", b"CREATE \xff\xffBLE spans"),
    ],
    ids=["header", "tables", "schema"],
)
def test_corrupt_index_is_rebuilt_without_data_loss(embedded, corrupt_bytes):
    embedded.first_agent.record("kept")
    embedded.client.close()

    def corrupt_index():
        path = embedded.client.home.get_index_path("zones")
        path.write_bytes(corrupt_bytes(path.read_bytes()))

    corrupt_index()
    assert get_failures(embedded).keys() == {"index_files"}
    assert run_cli(embedded.home, "doctor", "--rebuild-index").exit_code == 0
    corrupt_index()
    first = run_cli(embedded.home, "timeline")
    assert "kept" in first.stdout or "try again" in first.stderr
    assert "kept" in run_cli(embedded.home, "timeline").stdout


def test_index_inconsistent_with_log_is_reported_and_rebuilt(embedded):
    run_refund(embedded)
    path = embedded.client.home.get_index_path("zones")
    execute_sql(path, "DELETE FROM state WHERE name = 'tasks'")
    assert get_failures(embedded, deep=True).keys() == {"index"}
    execute_sql(path, "UPDATE spans SET root = zeroblob(32)")
    assert "index" in get_failures(embedded)
    execute_sql(path, "UPDATE state SET row = 'junk' WHERE name = 'head'")
    assert "try again" in run_cli(embedded.home, "timeline").stderr
    assert get_failures(embedded, deep=True) == {}
    with pytest.raises(ledger.Refused, match="duplicate_task"):
        embedded.second_agent.propose("refund", rationale="Again", task="refund/17")


def test_index_is_rebuilt_during_concurrent_writes(any_store_ledger):
    expected = [f"note {number}" for number in range(60)]
    writer = threading.Thread(target=lambda: [any_store_ledger.first_agent.record(each) for each in expected])
    writer.start()
    for _ in range(3):
        doctor.rebuild_index(any_store_ledger.client.home)
    writer.join()
    assert run_refund(any_store_ledger).state == "completed"
    assert list_evidence_rationales(any_store_ledger) == expected
    assert "index" not in get_failures(any_store_ledger, deep=True)


def test_home_on_network_file_system_fails_disk_check(embedded, monkeypatch):
    local, shared = (
        SimpleNamespace(mountpoint=mountpoint, fstype=kind)
        for mountpoint, kind in (("/", "ext4"), (str(embedded.home), "nfs4"))
    )
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [shared, local])
    assert "is on nfs4" in get_failures(embedded)["disk"]


def test_kafka_service_topic_and_clock_problems_are_reported(kafka, monkeypatch):
    monkeypatch.setattr("ledger.backends.kafka.diagnostics.GATEKEEPER_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr("ledger.backends.kafka.diagnostics.PROCESSOR_TIMEOUT_SECONDS", 0)
    kafka.gatekeeper.stop()
    log = get_replica(kafka).log
    append_batch(kafka, A1, [Proposal(id=clock.generate_id(), action="act", rationale="Why", input_hash=NULL_HASH)])
    log.topics.get().alter_setting(log.get_topic_name(ZONE), "retention.ms", "604800000")
    monkeypatch.setattr(clock, "now", lambda real=clock.now: real() + 3600 * 10**6)
    expected = {"gatekeeper", "heartbeats", "processors", "topics", "broker_clock"}
    failures = wait_until(lambda: (failures := get_failures(kafka)).keys() == expected and failures)
    assert "retention.ms" in failures["topics"]
    assert "ahead of the broker" in failures["broker_clock"]
    assert f"{ZONE} is owed 1 verdict" in run_cli(kafka.home, "doctor").stdout


def test_unresponsive_broker_fails_and_stops_later_checks(kafka):
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        home = kafka.client.home.override_settings(
            {"bootstrap.servers": f"127.0.0.1:{unresponsive_socket.getsockname()[1]}"}, 0.5
        )
        assert list(doctor.run_checks(home))[-1][:2] == ("broker", "failed")
