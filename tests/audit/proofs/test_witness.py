import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import ledger
from ledger.core.crypto import notes
from tests.audit.proofs.support import get_cli_output
from tests.support.harness import A1, ZONE, Harness, run_cli


class WitnessRunner:
    def __init__(self, directory):
        self.directory = directory
        self.key = notes.parse_verifier(self.run_command("nowhere", "--name", "example.com/audit", "--key").stdout)
        self.cosigned = directory / "cosigned" / f"{ZONE}.checkpoint"

    def run_command(self, home, *arguments):
        return run_cli(home, "witness", "--state", self.directory, *arguments)

    def check_zone(self, home, *arguments):
        result = self.run_command(home, "--json", *arguments)
        rows = {row["zone"]: row for row in map(json.loads, result.stdout.splitlines())}
        assert result.exit_code == (0 if all(row["ok"] for row in rows.values()) else 1), result.output
        return rows[ZONE]


@pytest.fixture
def witness(tmp_path):
    return WitnessRunner(tmp_path / "witness")


def append_and_checkpoint(home, text, count=1):
    with ledger.connect(home) as client:
        for _ in range(count):
            client.agent(A1).propose("ship", rationale=text)
    return run_cli(home, "checkpoint", ZONE).stdout_bytes


@pytest.fixture
def home_copies(tmp_path):
    """Two copies of one home, with which an operator can present two histories."""
    with Harness(tmp_path / "home"):
        pass
    return tmp_path / "home", Path(shutil.copytree(tmp_path / "home", tmp_path / "twin"))


def test_growing_log_is_cosigned(any_store_ledger, witness):
    get_cli_output(any_store_ledger, "checkpoint", ZONE)
    assert witness.check_zone(any_store_ledger.home)["status"] == "cosigned"
    assert witness.check_zone(any_store_ledger.home)["status"] == "unchanged"
    newest = notes.parse_note(append_and_checkpoint(any_store_ledger.home, "Ready"))
    assert "grew from" in witness.check_zone(any_store_ledger.home)["detail"]

    cosigned = notes.parse_note(witness.cosigned.read_bytes())
    log_key = notes.parse_verifier(get_cli_output(any_store_ledger, "checkpoint", ZONE, "--key").decode())
    assert cosigned.text == newest.text
    assert len(notes.open_note(cosigned, [log_key, witness.key])) == 2


@pytest.mark.parametrize(("event_count", "status"), [(0, "cut"), (2, "fork"), (5, "fork")])
def test_conflicting_history_is_refused_and_both_checkpoints_are_stored(home_copies, witness, event_count, status):
    append_and_checkpoint(home_copies[0], "Ours", 2)
    witness.check_zone(home_copies[0])
    before, offered = witness.cosigned.read_bytes(), append_and_checkpoint(home_copies[1], "Theirs", event_count)

    row = witness.check_zone(home_copies[1], "--accept-loss", ZONE)
    assert (row["ok"], row["status"]) == (False, status)
    assert Path(row["path"], "offered.checkpoint").read_bytes() == offered
    assert Path(row["path"], "cosigned.checkpoint").read_bytes() == witness.cosigned.read_bytes() == before


def test_deleted_zone_is_refused(home_copies, witness):
    witness.check_zone(home_copies[0])
    with closing(sqlite3.connect(home_copies[0] / "log.db")) as sql, sql:
        for table in ("records", "zones"):
            sql.execute(f"DELETE FROM {table} WHERE zone = ?", (ZONE,))
    assert witness.check_zone(home_copies[0])["status"] == "cut"


def test_recorded_loss_requires_acceptance_and_is_irreversible(home_copies, witness):
    append_and_checkpoint(home_copies[0], "Lost", 3)
    witness.check_zone(home_copies[0])
    with ledger.connect(home_copies[1]) as client:
        client.admin().record_loss(ZONE, "The disk failed")

    for _ in range(2):
        row = witness.check_zone(home_copies[1])
        assert (row["status"], "The disk failed" in row["detail"]) == ("new_epoch", True)
    assert witness.check_zone(home_copies[1], "--accept-loss", ZONE)["status"] == "cosigned"
    assert Path(row["path"], "cosigned.checkpoint").exists()
    assert "back in epoch 0" in witness.check_zone(home_copies[0])["detail"]


def test_recreated_ledger_is_refused(home_copies, witness, tmp_path):
    witness.check_zone(home_copies[0])
    ledger.create(tmp_path / "new", passphrases=False).close()
    result = witness.run_command(tmp_path / "new")
    assert (result.exit_code, "follows ledger" in result.stderr) == (1, True)


def test_witness_works_from_files_without_home(home_copies, witness, tmp_path):
    original_home, forked_home = home_copies
    file, start = tmp_path / "offer", tmp_path / "start"
    log_key = ("--log-key", run_cli(original_home, "checkpoint", ZONE, "--key").stdout)
    start.write_bytes(run_cli(original_home, "checkpoint", ZONE).stdout_bytes)
    assert "no key was given" in witness.run_command("nowhere", start).stderr
    assert (
        "not signed by a trusted key"
        in witness.run_command("nowhere", start, "--log-key", _replace_public_key(log_key[1])).stderr
    )
    assert witness.check_zone("nowhere", start, *log_key)["status"] == "cosigned"

    file.write_bytes(append_and_checkpoint(original_home, "Ours"))
    assert "needs a proof from there" in witness.run_command("nowhere", file, *log_key).stderr
    file.write_bytes(run_cli(original_home, "prove", "--since", witness.cosigned).stdout_bytes)
    assert witness.check_zone("nowhere", file, *log_key)["status"] == "cosigned"

    start.write_bytes(append_and_checkpoint(forked_home, "Theirs"))
    append_and_checkpoint(forked_home, "More")
    file.write_bytes(run_cli(forked_home, "prove", "--since", start).stdout_bytes)
    assert witness.check_zone("nowhere", file, *log_key)["status"] == "fork"


def test_follow_prints_each_change_once(home_copies, witness, monkeypatch):
    def delete_last_record():
        with closing(sqlite3.connect(home_copies[0] / "log.db")) as sql, sql:
            last = "SELECT max(number) FROM records WHERE zone = ?1"
            sql.execute(f"DELETE FROM records WHERE zone = ?1 AND number = ({last})", (ZONE,))

    def propose_action():
        with ledger.connect(home_copies[0]) as client:
            client.agent(A1).propose("ship", rationale="Ready")

    steps = [lambda: None, propose_action, delete_last_record, lambda: None]

    class ScriptedClock:
        def sleep(self, _):
            if not steps:
                raise KeyboardInterrupt
            steps.pop(0)()

    monkeypatch.setattr("ledger.cli.witness.time", ScriptedClock())
    result = witness.run_command(home_copies[0], "--follow", "--json", "--zones", ZONE)
    assert [json.loads(line)["status"] for line in result.stdout.splitlines()] == ["cosigned", "cosigned", "cut"]
    assert result.exit_code == 1


def test_corrupt_cosigned_checkpoint_stops_witness(home_copies, witness):
    witness.check_zone(home_copies[0])
    witness.cosigned.write_bytes(run_cli(home_copies[0], "checkpoint", ZONE).stdout_bytes)
    result = witness.run_command(home_copies[0])
    assert (result.exit_code, "not what this witness cosigned" in result.stderr) == (1, True)


def _replace_public_key(text):
    return str(notes.parse_verifier(text)._replace(public_key=bytes(range(32))))
