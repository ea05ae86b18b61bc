"""The embedded log: one SQLite file, synced on every commit."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from ledger.core.coordinates import get_level_numbers
from ledger.errors import Misconfigured, Unavailable, Unconfirmed
from ledger.storage.database import BUSY_TIMEOUT_SECONDS, Database
from ledger.storage.log import LAST_KEY, Bundle

FORMAT = 1
_PAGE_BYTES = 2**20
_BY_KEY = "zone = ? AND key = ? AND kept"

_PRAGMAS = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE zones (zone TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE records (zone TEXT NOT NULL, number INTEGER NOT NULL, record BLOB NOT NULL, PRIMARY KEY (zone, number));
CREATE TABLE payloads (
    zone TEXT NOT NULL, key BLOB NOT NULL, kept INTEGER NOT NULL DEFAULT 1, bundle BLOB NOT NULL
);
CREATE UNIQUE INDEX kept_payloads ON payloads (zone, key) WHERE kept;
PRAGMA user_version = {FORMAT};
"""
# Created on first use, because earlier releases wrote this format without it.
_CREATE_ORIGINS = "CREATE TABLE IF NOT EXISTS origins (zone TEXT PRIMARY KEY, home_identity, copied_size) WITHOUT ROWID"


class SqliteLog:
    seek_cost = 2

    def __init__(self, path: Path, *, new: bool = False) -> None:
        if not new and not path.exists():
            raise Misconfigured(f"the ledger's log, {path}, is missing; put it back from a backup")
        self._database = Database(path, _PRAGMAS, rank=1)
        with self._database as sql:
            if new:
                sql.executescript(_SCHEMA)
            if (file_format := sql.execute("PRAGMA user_version").fetchone()[0]) != FORMAT:
                raise Misconfigured(f"{path} has format {file_format}, and this release reads format {FORMAT}")

    def create_zone(self, zone: str) -> None:
        with self._database as sql:
            sql.execute("INSERT OR IGNORE INTO zones VALUES (?)", (zone,))

    def list_zones(self) -> list[str]:
        with self._database as sql:
            return sorted((zone for (zone,) in sql.execute("SELECT zone FROM zones")), key=get_level_numbers)

    def append(
        self, zone: str, records: Sequence[bytes], bundles: Sequence[Bundle] = (), *, after: int | None = None
    ) -> int:
        """With `after`, append only if that offset is the last: verdicts are valid only for the log they came from."""
        with self._database as sql:
            sql.execute("BEGIN IMMEDIATE")
            try:
                if after is None:
                    query = "SELECT coalesce(max(number), -1) FROM records WHERE zone = ?"
                    after = int(sql.execute(query, (zone,)).fetchone()[0])
                rows = [(zone, number, record) for number, record in enumerate(records, after + 1)]
                sql.executemany("INSERT INTO records VALUES (?, ?, ?)", rows)
                insert = "INSERT OR IGNORE INTO payloads (zone, key, bundle) VALUES (?, ?, ?)"
                sql.executemany(insert, [(zone, *each) for each in bundles])
                self._commit_transaction(sql)
            except sqlite3.IntegrityError:
                raise Unavailable(f"another process wrote to {zone} without the ledger's lock; try again") from None
            finally:
                sql.rollback()
            return after + len(records)

    def read(self, zone: str, start: int = 0) -> Iterator[tuple[int, bytes]]:
        # In pages, so that a slow reader holds neither the connection nor a snapshot. They start small for look-ups.
        remaining_bytes = _PAGE_BYTES // 256
        while True:
            page, has_more = self._read_page(zone, start, remaining_bytes)
            yield from page
            if not has_more:
                return
            start, remaining_bytes = page[-1][0] + 1, min(remaining_bytes * 4, _PAGE_BYTES)

    def read_bundle(self, zone: str, key: bytes) -> bytes | None:
        with self._database as sql:
            row = sql.execute(f"SELECT CAST(bundle AS BLOB) FROM payloads WHERE {_BY_KEY}", (zone, key)).fetchone()
        return row[0] if row else None

    def read_bundles(self, zone: str) -> Iterator[Bundle]:
        for key in self.list_bundle_keys(zone, b"", LAST_KEY):
            if data := self.read_bundle(zone, key):
                yield Bundle(key, data)

    def list_bundle_keys(self, zone: str, start: bytes, stop: bytes) -> Iterator[bytes]:
        query = "SELECT key FROM payloads WHERE zone = ? AND key >= ? AND key < ? AND kept ORDER BY key LIMIT 1000"
        while True:
            with self._database as sql:
                keys = [key for (key,) in sql.execute(query, (zone, start, stop))]
            if not keys:
                return
            yield from keys
            start = keys[-1] + b"\0"

    def overwrite_bundles(self, zone: str, bundles: Mapping[bytes, bytes | None]) -> None:
        """Rows are never shrunk or deleted: SQLite would move their neighbours, and may leave copies behind."""
        update = f"UPDATE payloads SET bundle = coalesce(?, zeroblob(length(bundle))), kept = ? WHERE {_BY_KEY}"
        with self._database as sql:
            sql.execute("BEGIN IMMEDIATE")
            try:
                sql.executemany(update, [(data, data is not None, zone, key) for key, data in bundles.items()])
                self._commit_transaction(sql)
            finally:
                sql.rollback()

    def purge_overwritten(self, zone: str) -> None:
        with self._database as sql:
            deadline = time.monotonic() + sql.execute("PRAGMA busy_timeout").fetchone()[0] / 1000
            # SQLite waits for readers, but not for another process's checkpoint.
            while sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if time.monotonic() > deadline:
                    raise Unavailable(
                        f"a program that is reading {self._database.path} keeps erased bytes in its files;"
                        " close it, then run `ledger erase --wait`"
                    )
                time.sleep(0.01)

    @contextmanager
    def use_short_busy_timeout(self) -> Iterator[None]:
        """For maintenance during a client's write, which must not wait for a long-running reader such as a backup."""
        with self._database as sql:
            sql.execute("PRAGMA busy_timeout = 50")
            try:
                yield
            finally:
                sql.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_SECONDS * 1000}")

    def list_unpurged_keys(self, zone: str) -> Iterator[bytes]:
        self.purge_overwritten(zone)  # the write-ahead log cannot be inspected, so it is emptied
        return iter(())

    def use_expedited_purge(self, zone: str) -> AbstractContextManager[None]:
        return nullcontext()

    def get_origin(self, zone: str) -> tuple[str | None, int]:
        """Return what `set_origin` last stored for `zone`, or (None, 0). See `copies.py`."""
        with self._database as sql:
            sql.execute(_CREATE_ORIGINS)
            query = "SELECT home_identity, copied_size FROM origins WHERE zone = ?"
            return sql.execute(query, (zone,)).fetchone() or (None, 0)

    def set_origin(self, zone: str, home_identity: str, copied_size: int) -> None:
        with self._database as sql:
            sql.execute(_CREATE_ORIGINS)
            sql.execute("INSERT OR REPLACE INTO origins VALUES (?, ?, ?)", (zone, home_identity, copied_size))

    def close(self) -> None:
        self._database.close()

    def _read_page(self, zone: str, start: int, remaining_bytes: int) -> tuple[list[tuple[int, bytes]], bool]:
        page = []
        with self._database as sql:
            query = "SELECT number, CAST(record AS BLOB) FROM records WHERE zone = ? AND number >= ? ORDER BY number"
            rows = sql.execute(query, (zone, start))
            for row in rows:
                page.append(row)
                remaining_bytes -= len(row[1]) + 64
                if remaining_bytes <= 0:
                    rows.close()
                    return page, True
        return page, False

    def _commit_transaction(self, sql: sqlite3.Connection) -> None:
        try:
            sql.execute("COMMIT")
        except sqlite3.Error as error:
            if error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
                raise  # the commit never reached the file
            raise Unconfirmed(f"the write to {self._database.path} may or may not be on disk: {error}") from error
