import json
import shutil
from contextlib import closing

import fastavro
import pytest

import ledger
from ledger.audit import container
from ledger.audit.archive import export, verify_file
from ledger.audit.restore import restore
from ledger.audit.verify import verify_ledger
from ledger.core.crypto.keys import format_key
from ledger.core.format.events import Erasure, Evidence
from ledger.core.format.ids import parse_id
from ledger.errors import BadEvidence, InvalidInput, Unavailable
from ledger.signing.keyring import PrivateKey
from ledger.storage import clock
from ledger.storage.home import Home
from tests.audit.logs import (
    AUDIT_ZONE,
    append_records,
    create_home_from_logs,
    find_first_event,
    flip_bits,
    read_logs,
    rewrite_export,
    run_refund_workflow,
    sign_record,
)
from tests.support.harness import A1, ZONE, GatekeeperThread, run_cli, wait_until


@pytest.fixture
def export_path(home, tmp_path):
    export(home, tmp_path / "ledger.avro", payloads=True)
    return tmp_path / "ledger.avro"


def get_zone_heads(report):
    return {name: (zone.size, zone.root, zone.discarded) for name, zone in report.zones.items()}


def record_evidence(path, rationale):
    with ledger.connect(path) as client:
        client.agent(A1).record(rationale)


def test_export_has_one_row_per_record_and_verifies_offline(any_store_ledger, tmp_path):
    home, export_path = any_store_ledger.client.home, tmp_path / "ledger.avro"
    append_records(home, ZONE, b"junk")
    run_refund_workflow(any_store_ledger)
    assert run_cli(home.path, "export", export_path).exit_code == 0
    with export_path.open("rb") as file:
        rows = [row["record"] for row in fastavro.reader(file) if row["zone"] == ZONE]
    assert b"junk" in rows
    assert rows == read_logs(home)[ZONE][: len(rows)]
    assert export_path.stat().st_mode & 0o777 == 0o600

    result = run_cli(tmp_path / "nowhere", "verify", export_path, "--root", format_key(home.founder), "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"], report["verdicts"], report["discarded"]) == (0, True, 4, 1)


def test_export_requires_trusted_root_key(export_path, tmp_path):
    result = run_cli(tmp_path / "nowhere", "verify", export_path)
    assert result.exit_code == 2
    assert "root key is needed" in result.output
    assert [problem.kind for problem in verify_file(export_path, PrivateKey().public_key).problems] == ["wrong_root"]


def test_export_rewritten_by_fastavro_verifies(home, export_path, tmp_path):
    assert verify_file(
        rewrite_export(export_path, tmp_path / "copy", codec="deflate", sync_interval=100), home.founder
    ).ok


def test_dropped_duplicated_swapped_or_modified_row_fails(home, export_path, tmp_path):
    changes = (
        lambda rows, index: rows[:index] + rows[index + 1 :],
        lambda rows, index: rows[: index + 1] + rows[index:],
        lambda rows, index: (
            [*rows[: index - 1], rows[index], rows[index - 1], *rows[index + 1 :]] if index else rows[::-1]
        ),
        lambda rows, index: [
            *rows[:index],
            rows[index] | {"record": flip_bits(rows[index]["record"], 50)},
            *rows[index + 1 :],
        ],
    )
    row_count = sum(map(len, read_logs(home).values()))
    for index in (0, 1, row_count // 3, row_count - 8, row_count - 2, row_count - 1):
        for number, change in enumerate(changes):
            changed = rewrite_export(export_path, tmp_path / "changed", lambda rows: change(rows, index))  # noqa: B023
            assert not verify_file(changed, home.founder).ok, (index, number)


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda rows: [row for row in rows if row["zone"] != AUDIT_ZONE], "missing_zone"),
        (lambda rows: [*rows[:-1], {"zone": ZONE, "record": b"junk"}, rows[-1]], "manifest_mismatch"),
        (lambda rows: [{"zone": "G9.U1.P1.Z1", "record": b"junk"}, *rows], "manifest_mismatch"),
        (lambda rows: [row | {"payloads": None} for row in rows], "manifest_mismatch"),
        (lambda rows: [*rows[:-1], rows[-1] | {"closing": None}], "bad_manifest"),
        (lambda rows: [*rows, {"zone": ZONE, "record": b"junk"}], "bad_file"),
        (lambda rows: [{"zone": "../x", "record": b""}, *rows], "bad_file"),
        (lambda rows: [], "bad_file"),
    ],
)
def test_export_that_differs_from_manifest_fails(home, export_path, tmp_path, change, kind):
    report = verify_file(rewrite_export(export_path, tmp_path / "changed", change), home.founder)
    assert [problem.kind for problem in report.problems] == [kind]


def test_manifest_signed_by_agent_fails(home, export_path, tmp_path):
    def sign_manifest_as_agent(rows):
        manifest = container.Manifest.model_validate_json(rows[-1]["closing"]["manifest"])
        rows[-1]["closing"] = container.sign_manifest(manifest, home.keyring.load_key(A1))._asdict()
        return rows

    report = verify_file(rewrite_export(export_path, tmp_path / "changed", sign_manifest_as_agent), home.founder)
    assert [problem.kind for problem in report.problems] == ["bad_manifest"]


def test_export_truncated_at_any_length_fails(home, export_path, tmp_path):
    data, truncated_path = (
        rewrite_export(export_path, tmp_path / "blocks", sync_interval=1000).read_bytes(),
        tmp_path / "short",
    )
    block_ends = [index + 16 for index in range(len(data) - 16) if data.startswith(data[-16:], index)]
    for length in (0, 3, 50, *block_ends, len(data) // 2, len(data) - 1):
        truncated_path.write_bytes(data[:length])
        assert run_cli(home.path, "verify", truncated_path).exit_code == 1, length


def test_older_export_is_distinguished_from_rewritten_export(home, export_path, tmp_path):
    shutil.copytree(home.path, tmp_path / "fork")
    record_evidence(tmp_path / "fork", "Forked history")
    export(Home.find(tmp_path / "fork"), tmp_path / "shorter")
    for _ in range(3):
        record_evidence(tmp_path / "fork", "Forked history")
    export(Home.find(tmp_path / "fork"), tmp_path / "longer")
    for _ in range(2):
        record_evidence(home.path, "Original history")
    export(home, tmp_path / "newer")

    assert not verify_file(tmp_path / "newer", home.founder).older
    older = verify_file(export_path, home.founder)
    assert (older.ok, older.older) == (True, True)
    for name in ("shorter", "longer"):
        assert "rewritten" in {problem.kind for problem in verify_file(tmp_path / name, home.founder).problems}


def test_payloads_are_exported_only_on_request_and_never_after_erasure(embedded, tmp_path):
    home, export_path = embedded.client.home, tmp_path / "ledger.avro"
    embedded.first_agent.record("Kept", input="an ordinary value", wait=False)
    erased = embedded.first_agent.record("Erased", input="a private value", wait=False)
    embedded.first_agent.flush()
    erasure = Erasure(id=clock.generate_id(), events=[parse_id(erased.id)], before=None, rationale="Asked")
    append_records(home, ZONE, sign_record(home, ZONE, "root", erasure))  # the bytes are still in the store

    export(home, export_path)
    assert b"an ordinary value" not in export_path.read_bytes()
    export(home, export_path, payloads=True)
    assert b"an ordinary value" in export_path.read_bytes()
    assert b"a private value" not in export_path.read_bytes()


def test_export_refuses_truncated_log_and_unrelated_output_file(home, tmp_path):
    logs = read_logs(home)
    tampered_home = create_home_from_logs(logs | {ZONE: logs[ZONE][:-3]}, home.founder, tmp_path / "planted")
    with pytest.raises(BadEvidence, match="nothing was exported"):
        export(tampered_home, tmp_path / "cut.avro", signer=home.keyring.load_key("gatekeeper"))
    assert not (tmp_path / "cut.avro").exists()
    assert run_cli(home.path, "export", home.path / "log.db").exit_code == 2
    assert verify_ledger(home).ok


def test_ledger_accepts_writes_after_restore_to_kafka_and_back(home, bootstrap, tmp_path):
    append_records(home, ZONE, b"junk", b"")
    with ledger.connect(home.path) as client:
        decision_id = (
            client.agent(A1).propose("ship", rationale="Ready", input={"parcel": 7}, task="ship/7", risk=0.9).id
        )
    before = export(home, tmp_path / "first", payloads=True)
    result = run_cli(
        tmp_path / "kafka", "restore", tmp_path / "first", "--kafka", bootstrap, "--keys", home.path, "--final"
    )
    assert result.exit_code == 0, result.output
    kafka_home = Home.find(tmp_path / "kafka")
    assert get_zone_heads(verify_ledger(kafka_home)) == get_zone_heads(before)
    with pytest.raises(InvalidInput, match="never overwrites"):
        restore(tmp_path / "first", tmp_path / "again", kafka=bootstrap)
    assert not (tmp_path / "again").exists()

    gatekeeper = GatekeeperThread(kafka_home)
    gatekeeper.start()
    try:
        with ledger.connect(kafka_home.path) as client:
            assert client.approver("reviewer").approve(decision_id) == "approved"
    finally:
        gatekeeper.stop()

    kafka_report = export(kafka_home, tmp_path / "second", payloads=True)
    sqlite_home, _ = restore(
        tmp_path / "second", tmp_path / "back", root=home.founder, keys=kafka_home.path / "keys", final=True
    )
    assert get_zone_heads(verify_ledger(sqlite_home)) == get_zone_heads(kafka_report)
    with ledger.connect(sqlite_home.path) as client:
        with client.agent(A1).decision(decision_id).execute() as run:
            assert run.input == {"parcel": 7}
        with pytest.raises(ledger.Refused, match="duplicate_task"):
            client.agent(A1).propose("refund", rationale="Again", task="refund/17")
    assert verify_ledger(sqlite_home).ok


def test_restore_refuses_existing_home_and_invalid_export(home, export_path, tmp_path):
    assert "already holds a ledger" in run_cli(home.path, "restore", export_path).output
    number = sum(map(len, read_logs(home).values())) - len(read_logs(home)[ZONE])
    number += find_first_event(read_logs(home)[ZONE], Evidence)[0]
    changed = rewrite_export(export_path, tmp_path / "changed", lambda rows: rows[:number] + rows[number + 1 :])
    assert run_cli(tmp_path / "new", "restore", changed).exit_code == 1
    assert (
        run_cli(tmp_path / "new", "restore", export_path, "--root", format_key(PrivateKey().public_key)).exit_code == 1
    )
    assert not (tmp_path / "new").exists()


def test_failed_restore_removes_home_and_topics(home, export_path, store, tmp_path, monkeypatch):
    def raise_unavailable(*_):
        raise Unavailable("the store is unavailable")

    monkeypatch.setattr("ledger.audit.restore._verify_written_records", raise_unavailable)
    with pytest.raises(Unavailable):
        restore(export_path, tmp_path / "new", kafka=store)
    assert not (tmp_path / "new").exists()
    if store:
        with closing(Home(tmp_path, home.founder, {"bootstrap.servers": store}).open_log()) as log:
            wait_until(lambda: not log.list_zones())


def test_restored_old_export_cannot_reuse_grant(embedded, tmp_path):
    decision = embedded.first_agent.propose("pay", rationale="Due", task="once")
    export(embedded.client.home, tmp_path / "old.avro", payloads=True)
    embedded.client.connection.process_state.channel.run_maintenance(ZONE, checkpoint=True)
    assert restore(tmp_path / "old.avro", tmp_path / "sealed", keys=embedded.home)[1].notices == []

    with decision.execute():
        pass
    _, report = restore(tmp_path / "old.avro", tmp_path / "behind", keys=embedded.home)
    assert any("record-loss" in notice for notice in report.notices)
    with ledger.connect(tmp_path / "behind") as client:
        with pytest.raises(ledger.LostTail):
            client.agent(embedded.first_agent.name).decision(decision.id)
        client.admin().record_loss(ZONE, "Restored")
        assert [unsettled.id for unsettled in client.unsettled()] == [decision.id]


def test_keys_are_not_restored_into_ledger_with_untrusted_root(home, export_path, tmp_path):
    backup = shutil.copytree(home.path / "keys", tmp_path / "backup" / "keys")
    with ledger.create(tmp_path / "forger", passphrases=False) as forger:
        forger.admin().add_zone(ZONE)
        forger.admin().add_agent(A1, public_key=format_key(home.keyring.get_public_key(A1)))
    export(forger.home, tmp_path / "forged.avro")
    with pytest.raises(BadEvidence, match="not a current or former root key"):
        restore(tmp_path / "forged.avro", tmp_path / "new", keys=backup)
    assert restore(export_path, tmp_path / "genuine", keys=backup)[1].notices == []

    (backup / "root.key").unlink()
    with pytest.raises(InvalidInput, match="--root"):
        restore(export_path, tmp_path / "new", keys=backup)
    assert not (tmp_path / "new").exists()


def test_restore_without_trusted_root_reports_notice(home, export_path, tmp_path):
    report = json.loads(run_cli(tmp_path / "bare", "restore", export_path, "--json").stdout)
    assert [format_key(home.founder) in notice for notice in report["notices"]] == [True]
    assert restore(export_path, tmp_path / "pinned", root=home.founder)[1].notices == []
