"""The index that a host's processes share: lag, lock timeouts, projections and stale files."""

import fcntl
import os
import sqlite3
from contextlib import closing

import pytest

import ledger
from ledger.storage.file_locks import acquire_lock
from ledger.storage.index import Index
from ledger.storage.progress import ProgressStore
from ledger.storage.projection import Projection
from ledger.storage.replica import Replica
from tests.support.harness import A1, A2, ZONE
from tests.support.sdk import assert_refused, assert_verifies


def get_saved_size(harness):
    with closing(sqlite3.connect(harness.client.home.get_index_path("zones"))) as sql:
        query = "SELECT max(size) FROM spans JOIN zones ON number = spans.zone WHERE zones.zone = ?"
        return sql.execute(query, (ZONE,)).fetchone()[0]


def propose_tasks(agent, start, count):
    return [agent.propose("work", rationale="Due", task=f"t{number}") for number in range(start, start + count)]


def test_second_client_folds_unsaved_records(embedded):
    propose_tasks(embedded.first_agent, 0, 30)
    before = get_saved_size(embedded)
    (last,) = propose_tasks(embedded.first_agent, 30, 1)
    assert get_saved_size(embedded) == before

    with ledger.connect(embedded.client.home.path) as other:
        with assert_refused("duplicate_task"):
            propose_tasks(other.agent(A2), 30, 1)
        propose_tasks(other.agent(A2), 31, 1)
        with other.agent(A1).decision(last.id).execute():
            pass
    with assert_refused("duplicate_task"):
        propose_tasks(embedded.first_agent, 31, 1)
    with assert_refused("already_executed"), last.execute():
        pass
    assert_verifies(embedded)


def test_index_lag_is_bounded_and_close_saves(embedded):
    start = get_saved_size(embedded)
    with ledger.connect(embedded.client.home.path) as client:
        for number in range(500):
            client.agent(A1).record("Seen")
            assert get_saved_size(embedded) > start + number - 200
    assert get_saved_size(embedded) >= start + 500


def test_alternating_writers_save_every_transaction(embedded):
    with ledger.connect(embedded.client.home.path) as other:
        for number in range(60):
            before = get_saved_size(embedded)
            (other.agent(A2) if number % 6 < 3 else embedded.first_agent).record("Seen")
            assert get_saved_size(embedded) > before


def test_stalled_lock_holder_causes_timeout_error(embedded):
    with ledger.connect(embedded.client.home.path, timeout=0.2) as other:
        propose_tasks(other.agent(A2), 0, 1)
        with (
            embedded.client.connection.replica.index.open_transaction(),
            pytest.raises(ledger.NoVerdict, match="suspended"),
        ):
            propose_tasks(other.agent(A2), 1, 1)
    propose_tasks(embedded.first_agent, 1, 1)


def test_lock_wait_continues_while_holder_makes_progress(tmp_path):
    steps = iter(range(5))
    with (tmp_path / "lock").open("w") as holder, (tmp_path / "lock").open("w") as waiter:
        fcntl.flock(holder, fcntl.LOCK_EX)

        def get_progress():
            if (step := next(steps, None)) is None:
                fcntl.flock(holder, fcntl.LOCK_UN)
            return object() if step is None else step

        acquire_lock(waiter.fileno(), 0.01, get_progress)
        with pytest.raises(BlockingIOError):
            fcntl.flock(holder, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_rows_are_not_saved_after_implicit_rollback(embedded):
    index = embedded.client.connection.replica.index
    with pytest.raises(ledger.Unavailable, match="rolled back"), index.open_transaction():  # noqa: PT012
        index.sql.rollback()  # as SQLite does on a full disk
        index.get_zone(ZONE).unfinished.put(b"stray", True)
    with embedded.client.connection.replica.open_view(ZONE) as zone:
        assert zone.unfinished.get(b"stray") is None


def count_records(home, projection_version):
    """Catch up an index, with a projection unless `projection_version` is None. Return (stored, processed) counts."""
    processed_steps = []

    class RecordCounter(Projection):
        name, version = "counter", projection_version

        def process_step(self, step):
            table = self.storage.get_table("counter", str, int)
            table.put("", (table.get("") or 0) + 1)
            processed_steps.append(step)

    projections = [RecordCounter] if projection_version else []
    with closing(Replica(home, None, "counted", projections)) as replica, replica.open_view(ZONE) as zone:
        return zone.storage.get_table("counter", str, int).get(""), len(processed_steps)


def test_projection_resumes_from_cursor_and_is_rebuilt_after_version_change_or_lag(embedded):
    def append_record():
        embedded.first_agent.record("Seen")
        return sum(1 for _ in embedded.client.connection.replica.log.read(ZONE))

    home, initial_count = embedded.client.home, append_record()
    assert count_records(home, 1) == (initial_count, initial_count)
    record_count = append_record()
    assert count_records(home, 1) == (record_count, record_count - initial_count)
    assert count_records(home, 2) == (record_count, record_count)
    assert count_records(home, None) == (record_count, 0)
    assert count_records(home, 2) == (record_count, 0)
    final_count = append_record()
    assert count_records(home, None) == (record_count, 0)
    assert count_records(home, 2) == (final_count, final_count)


def test_files_of_other_formats_are_deleted_unless_recent_or_locked(embedded):
    home = embedded.client.home
    current_path = home.get_index_path("monitor")
    stale_names = {"zones.5.db", "zones.5.db-wal", "zones.5.db.lock", "monitor.r3.6v2.db", "processor-0.5.slot"}
    retained_names = {"gatekeeper-0.5.db", "gatekeeper-0.5.db.lock", "monitor.5.db", "notes.txt", current_path.name}
    for name in stale_names | retained_names:
        current_path.with_name(name).touch()
        os.utime(current_path.with_name(name), (0, 0))
    current_path.with_name("monitor.5.db-wal").touch()
    with current_path.with_name("gatekeeper-0.5.db.lock").open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        with closing(Index(home.ledger_id, home.get_index_path("new"))) as index, index.open_transaction():
            names = {path.name for path in current_path.parent.iterdir()}
    assert names & (stale_names | retained_names) == retained_names


def test_progress_is_shared_and_restarts_empty_after_corruption(tmp_path):
    path = tmp_path / "progress.db"

    def increment_counter():
        with closing(ProgressStore(path)) as store, store.open_table("counters", int) as table:
            table.put(ZONE, (table.get(ZONE) or 0) + 1)
            return table.get(ZONE)

    assert [increment_counter(), increment_counter()] == [1, 2]
    path.write_bytes(b"junk" * 1000)
    assert increment_counter() == 1
