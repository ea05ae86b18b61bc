"""A home's state about gated calls: versions read, calls that are held or running, and the secrets that key them."""

import random
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ledger.core.crypto.keys import Signer
from ledger.core.format.fields import MAX_TIME, SECOND
from ledger.storage import clock
from ledger.storage.database import Database

FORMAT = 1
# A note is deleted only when both limits have passed, so that a wrong clock alone deletes nothing.
RETENTION_PERIOD = 30 * 86_400 * SECOND
RETAINED_NOTE_COUNT = 100_000
_PURGE_PROBABILITY = 0.001

_NOTES_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS notes (key BLOB PRIMARY KEY, value TEXT, time INTEGER) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS notes_by_time ON notes (time);
"""
_SECRETS_SCHEMA = "CREATE TABLE IF NOT EXISTS secrets (name TEXT, secret BLOB, UNIQUE (name, secret));"
_PURGE_STATEMENT = """
DELETE FROM notes WHERE time < min(?, (SELECT time FROM notes ORDER BY time DESC LIMIT 1 OFFSET ?))
"""


class CallStore:
    """A key-value store that the processes of one home share. Its keys are keyed hashes, which reveal no arguments."""

    def __init__(self, home_path: Path) -> None:
        self._notes = Database(home_path / f"calls.{FORMAT}.db", _NOTES_SCHEMA, rank=1)
        self._secrets = Database(home_path / "calls.secrets.db", _SECRETS_SCHEMA, rank=1)
        self._cached_secrets: dict[tuple[str, bytes | None], list[bytes]] = {}

    def get(self, key: bytes) -> str | None:
        with self._notes as sql:
            row = sql.execute("SELECT value FROM notes WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def get_first(self, keys: Iterable[bytes]) -> str | None:
        return next(filter(None, map(self.get, keys)), None)

    def list_by_prefix(self, prefix: bytes) -> list[tuple[bytes, str]]:
        with self._notes as sql:
            query = "SELECT key, value FROM notes WHERE key BETWEEN ? AND ?"
            return sql.execute(query, (prefix, prefix + b"\xff" * len(prefix))).fetchall()

    def put(self, key: bytes, value: str) -> None:
        self.put_all({key: value})

    def put_all(self, notes: Mapping[bytes, str], *, replace: bool = True, expires: bool = True) -> None:
        """Store `notes` in one transaction. Without `replace`, a key that has a value keeps it."""
        now = clock.now()
        rows = [(key, value, now if expires else MAX_TIME) for key, value in notes.items()]
        with self._notes as sql, sql:
            sql.execute("BEGIN IMMEDIATE")
            sql.executemany(f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO notes VALUES (?, ?, ?)", rows)
            if random.random() < _PURGE_PROBABILITY:
                sql.execute(_PURGE_STATEMENT, (now - RETENTION_PERIOD, RETAINED_NOTE_COUNT))

    def delete(self, *keys: bytes, if_value: str | None = None) -> None:
        statement = f"DELETE FROM notes WHERE key IN ({','.join('?' * len(keys))}) AND value = coalesce(?, value)"
        with self._notes as sql:
            sql.execute(statement, (*keys, if_value))

    def get_secret(self, name: str, create_secret: Callable[[], bytes]) -> bytes:
        """Return the first secret that was stored under `name`. If there is none, store the result of `create`."""
        return (self._load_secrets(name) or self.add_secret(name, create_secret()))[0]

    def get_note_secret(self, agent: str, signer: Signer) -> bytes:
        """Return the HMAC key of `agent`'s notes. The first `signer` derives it; it survives rotation."""
        return self.get_secret(f"notes/{agent}", lambda: signer.sign(b"evidence-ledger tool memory v1\n"))

    def add_secret(self, name: str, secret: bytes) -> list[bytes]:
        """Store `secret` under `name` unless it is there, and return all secrets of that name, oldest first."""
        if secret not in self._load_secrets(name, secret):
            with self._secrets as sql:
                sql.execute("INSERT OR IGNORE INTO secrets VALUES (?, ?)", (name, secret))
            self._cached_secrets.clear()
        return self._load_secrets(name, secret)

    def close(self) -> None:
        self._notes.close()
        self._secrets.close()

    def _load_secrets(self, name: str, current: bytes | None = None) -> list[bytes]:
        if not (secrets := self._cached_secrets.get((name, current))):
            with self._secrets as sql:
                rows = sql.execute("SELECT secret FROM secrets WHERE name = ? ORDER BY rowid", (name,)).fetchall()
            secrets = self._cached_secrets[name, current] = [secret for (secret,) in rows]
        return secrets
