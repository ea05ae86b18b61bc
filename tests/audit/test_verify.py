import json
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import ledger
from ledger.audit import verification_pool
from ledger.audit.audit_history import read_last_audit_results
from ledger.audit.verify import follow, open_audit, verify_ledger
from ledger.core.crypto import notes
from ledger.core.crypto.keys import format_key
from ledger.core.format.events import Evidence, Loss, Verdict
from ledger.core.format.records import open_record
from ledger.errors import Unavailable
from ledger.signing.keyring import PrivateKey
from ledger.storage import clock
from tests.audit.logs import (
    AUDIT_ZONE,
    SECOND_ZONE,
    add_checkpoint_record,
    append_records,
    count_events,
    create_home_from_logs,
    create_populated_home,
    find_first_event,
    find_last_checkpoint,
    flip_bits,
    get_problem_locations,
    read_logs,
    run_refund_workflow,
    sign_record,
)
from tests.support.harness import A1, ZONE, run_cli


def truncate_zone(home, zone, records):
    with closing(sqlite3.connect(home.path / "log.db")) as sql, sql:
        sql.execute("DELETE FROM records WHERE zone = ? AND number >= ?", (zone, len(records)))


def record_evidence(home, rationale="More work"):
    with ledger.connect(home.path) as client:
        return client.agent(A1).record(rationale)


def build_checkpoint_note(home):
    return notes.build_checkpoint_note(
        home.ledger_id, ZONE, find_last_checkpoint(home), home.keyring.get_public_key("gatekeeper")
    )


def test_truncated_log_fails_until_loss_is_recorded(home):
    retained = read_logs(home)[ZONE][:-3]
    truncate_zone(home, ZONE, retained)
    assert get_problem_locations(verify_ledger(home)) == [("cut_tail", ZONE, count_events(retained))]

    with ledger.connect(home.path) as client:
        client.admin().record_loss(ZONE, "The disk failed")
    record_evidence(home)
    result = run_cli(home.path, "verify")
    assert result.exit_code == 0, result.output
    assert "The disk failed" in result.output
    assert [loss.epoch for loss in verify_ledger(home).zones[ZONE].losses] == [1]


def test_home_rolled_back_to_backup_is_detected(home, tmp_path):
    shutil.copytree(home.path, tmp_path / "backup")
    record_evidence(home)
    shutil.rmtree(home.path)
    shutil.copytree(tmp_path / "backup", home.path)
    assert {(kind, zone) for kind, zone, _ in get_problem_locations(verify_ledger(home))} == {
        ("cut_tail", AUDIT_ZONE),
        ("cut_tail", ZONE),
    }


def test_loss_covers_only_its_recorded_size_and_root(home, tmp_path):
    logs, checkpoint_note = read_logs(home), bytes(build_checkpoint_note(home))
    zone_report = verify_ledger(home).zones[ZONE]
    retained = logs[ZONE][:-4]

    def verify_with_loss(name, lost_size, lost_root):
        loss = Loss(id=clock.generate_id(), epoch=1, lost_size=lost_size, lost_root=lost_root, rationale="Disk")
        tampered_home = create_home_from_logs(
            logs | {ZONE: [*retained, sign_record(home, ZONE, "root", loss)]}, home.founder, tmp_path / name
        )
        return verify_ledger(tampered_home, checkpoints=[checkpoint_note])

    assert verify_with_loss("whole", zone_report.size, zone_report.root).ok
    assert [
        problem.kind for problem in verify_with_loss("understated", zone_report.size - 2, zone_report.root).problems
    ] == ["cut_tail"]
    assert not verify_with_loss("another history", zone_report.size - 1, bytes(32)).ok


def test_verify_stores_high_water_marks_and_results(home, tmp_path):
    logs = read_logs(home)
    auditor_home = create_home_from_logs(logs, home.founder, tmp_path / "auditor")
    assert verify_ledger(auditor_home).ok
    truncate_zone(auditor_home, AUDIT_ZONE, logs[AUDIT_ZONE][:-1])
    assert get_problem_locations(verify_ledger(auditor_home)) == [
        ("cut_tail", AUDIT_ZONE, count_events(logs[AUDIT_ZONE][:-1]))
    ]
    assert {zone for zone, result in read_last_audit_results(auditor_home).items() if not result.ok} == {AUDIT_ZONE}
    assert read_last_audit_results(auditor_home)[ZONE].size == count_events(logs[ZONE])


def test_zone_deleted_with_all_references_is_detected_by_high_water_mark(home):
    truncate_zone(home, ZONE, [])
    for zone in (AUDIT_ZONE, "G1.U0.P0.Z0"):
        truncate_zone(home, zone, read_logs(home)[zone][:1])
    assert ("missing_zone", ZONE, 0) in get_problem_locations(verify_ledger(home))


def test_history_rewritten_with_valid_keys_is_detected_by_external_checkpoint(home, tmp_path):
    logs, checkpoint_note = read_logs(home), bytes(build_checkpoint_note(home))
    number, _, evidence = find_first_event(logs[ZONE], Evidence)
    replacements = [evidence.model_copy(update={"id": clock.generate_id()}) for _ in range(30)]
    logs[ZONE] = add_checkpoint_record(home, ZONE, [*logs[ZONE][:number], sign_record(home, ZONE, A1, *replacements)])
    del logs[AUDIT_ZONE][1:]
    tampered_home = create_home_from_logs(logs, home.founder, tmp_path / "planted")
    assert verify_ledger(tampered_home).ok
    assert [
        (kind, zone)
        for kind, zone, _ in get_problem_locations(verify_ledger(tampered_home, checkpoints=[checkpoint_note]))
    ] == [("rewritten", ZONE)]


def test_checkpoint_requires_gatekeeper_and_witness_signatures(home, tmp_path):
    note, witness, file = build_checkpoint_note(home), PrivateKey(), tmp_path / "note"
    verifier = notes.Verifier("witness.example", witness.public_key, notes.COSIGNATURE)

    def get_problem_kinds(checkpoint_note, *options):
        file.write_bytes(b"\xef\xbb\xbf" + bytes(checkpoint_note).replace(b"\n", b"\r\n"))
        result = run_cli(home.path, "verify", "--json", "--checkpoint", file, *options)
        return [problem["kind"] for problem in json.loads(result.stdout)["problems"]]

    origin = notes.parse_checkpoint(note.text).origin
    assert get_problem_kinds(note) == []
    assert get_problem_kinds(notes.sign_note(notes.Note(note.text), origin, home.keyring.load_key(A1))) == [
        "untrusted_checkpoint"
    ]
    assert get_problem_kinds(build_checkpoint_note(create_populated_home(tmp_path / "other"))) == [
        "untrusted_checkpoint"
    ]
    assert get_problem_kinds(note, "--witness", verifier) == ["untrusted_checkpoint"]
    assert get_problem_kinds(notes.cosign_note(note, verifier.name, witness, 1), "--witness", verifier) == []
    file.write_text("not a note")
    assert run_cli(home.path, "verify", "--checkpoint", file).exit_code == 2


def test_wrong_root_key_fails(home):
    result = run_cli(home.path, "verify", "--json", "--root", format_key(PrivateKey().public_key))
    assert result.exit_code == 1
    assert [problem["kind"] for problem in json.loads(result.stdout)["problems"]] == ["wrong_root"]


def test_verify_does_not_use_index_or_write_log(home):
    before = read_logs(home)
    shutil.rmtree(home.path / "index")
    assert verify_ledger(home).ok
    assert not (home.path / "index").exists()
    assert read_logs(home) == before


def test_read_only_home_verifies(home):
    shutil.rmtree(home.path / "index")
    for path in (*home.path.rglob("*"), home.path):
        path.chmod(0o500 if path.is_dir() else 0o400)
    command_prefix = (
        ["setpriv", "--bounding-set=-dac_override", "--"] if os.geteuid() == 0 else []
    )  # root ignores modes
    command = [*command_prefix, sys.executable, "-m", "ledger", "--home", home.path, "verify"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert read_last_audit_results(home) == {}


def test_writes_between_zone_reads_cause_no_problems(any_store_ledger):
    """After the audit reads a zone, the test adds a zone with events and with facts in both directions."""
    agents = [any_store_ledger.first_agent]

    def add_zone_with_facts():
        zone = f"G1.U1.P1.Z{len(agents) + 1}"
        any_store_ledger.admin.add_zone(zone)
        agents.append(any_store_ledger.add_agent(f"{zone}.A1"))
        note = agents[-1].record("Agreed", depends_on=[any_store_ledger.first_agent.record("Seen")])
        any_store_ledger.first_agent.record("So it is", depends_on=[note])

    with open_audit(any_store_ledger.client.home) as audit:
        read = audit.log.read

        def read_then_add_zone(zone, start=0):
            yield from list(read(zone, start))
            if len(agents) < 3 and zone in ("G1.U0.P0.Z0", AUDIT_ZONE):
                add_zone_with_facts()

        audit.log.read = read_then_add_zone
        report = audit.verify_log()
    assert report.problems == []
    assert {SECOND_ZONE, "G1.U1.P1.Z3"} <= report.zones.keys()


def test_concurrent_writes_cause_no_problems(any_store_ledger):
    any_store_ledger.admin.add_zone(SECOND_ZONE)
    other_agent = any_store_ledger.add_agent(f"{SECOND_ZONE}.A1")

    def write_events():
        for number in range(15):
            note = other_agent.record("Seen", depends_on=[any_store_ledger.first_agent.record("Seen")])
            with any_store_ledger.first_agent.propose(
                "ship", rationale="Ready", task=f"ship/{number}", depends_on=[note]
            ).execute():
                pass

    with ThreadPoolExecutor(1) as pool:
        write_future = pool.submit(write_events)
        while not write_future.done():
            assert verify_ledger(any_store_ledger.client.home).problems == []
        write_future.result()
    assert verify_ledger(any_store_ledger.client.home).ok


def test_resume_reads_only_new_records_and_matches_full_report(home):
    old = record_evidence(home)
    before = verify_ledger(home, resume=True)
    with ledger.connect(home.path) as client:
        client.agent(A1).propose("ship", rationale="Ready", depends_on=[old])
    counts = []
    after = verify_ledger(home, resume=True, progress=counts.append)
    assert sum(counts) == after.events - before.events > 0
    assert after.ok
    assert after == verify_ledger(home)

    truncate_zone(home, ZONE, read_logs(home)[ZONE][:-3])
    assert [problem.kind for problem in verify_ledger(home, resume=True).problems] == ["cut_tail"]


def test_follow_reports_growth_and_forged_verdict(any_store_ledger):
    home = any_store_ledger.client.home
    with closing(follow(home, threading.Event(), interval=0.02)) as reports:
        before = next(reports)
        run_refund_workflow(any_store_ledger)
        after = next(reports)
        assert before.ok
        assert after.ok
        assert after.verdicts == before.verdicts + 4
        verdict = find_first_event(read_logs(home)[ZONE], Verdict)[2]
        append_records(home, ZONE, sign_record(home, ZONE, "gatekeeper", verdict.model_copy(update={"allowed": False})))
        assert [problem.kind for problem in next(reports).problems] == ["wrong_verdict"]


def test_worker_processes_match_single_process_report(tmp_path, monkeypatch):
    def record_many_notes(harness):
        notes = [harness.first_agent.record(f"Note {number}", wait=False) for number in range(5000)]
        harness.first_agent.flush()
        harness.first_agent.propose("ship", rationale="Ready", depends_on=[notes[0], notes[-1]])

    home = create_populated_home(tmp_path / "home", record_many_notes)
    append_records(home, ZONE, flip_bits(read_logs(home)[ZONE][-1], 100))
    expected = verify_ledger(home)
    monkeypatch.setattr(verification_pool, "CHUNK_RECORDS", 3)
    monkeypatch.setattr(verification_pool, "CHUNKS_BEFORE_WORKERS", 0)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    start, submit_chunk, submitted_chunks = (
        verification_pool._Worker.__init__,
        verification_pool._Worker.submit_chunk,
        [],
    )

    def start_and_wait(worker):
        start(worker)
        worker.collect_results(wait=True)

    monkeypatch.setattr(verification_pool._Worker, "__init__", start_and_wait)
    monkeypatch.setattr(
        verification_pool._Worker,
        "submit_chunk",
        lambda worker, rows: submitted_chunks.append(rows) or submit_chunk(worker, rows),
    )
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(verify_ledger, home).result() == expected
    assert submitted_chunks
    assert (expected.ok, expected.discarded) == (True, 1)
    assert expected.events > 5000

    def kill_and_submit(worker, rows):
        worker._process.kill()
        return submit_chunk(worker, rows)

    monkeypatch.setattr(verification_pool._Worker, "submit_chunk", kill_and_submit)
    with pytest.raises(Unavailable, match="exited before it had finished"):
        verify_ledger(home)


def test_verify_command_accepts_proof(home, tmp_path):
    event = open_record(read_logs(home)[ZONE][find_first_event(read_logs(home)[ZONE], Evidence)[0]]).ids[0]
    proof = tmp_path / "proof"
    proof.write_text(run_cli(home.path, "prove", event.hex()).stdout)
    missing_home, root = tmp_path / "nowhere", format_key(home.founder)
    assert json.loads(run_cli(missing_home, "verify", proof, "--root", root, "--json").stdout)["ok"]
    assert run_cli(missing_home, "verify", proof, "--root", format_key(PrivateKey().public_key)).exit_code == 1
