"""A SQLite connection that threads can share and that is never carried across `fork`."""

import os
import sqlite3
import threading
from contextlib import closing
from operator import attrgetter
from pathlib import Path
from types import TracebackType
from weakref import WeakSet

from ledger.errors import Unavailable

BUSY_TIMEOUT_SECONDS = 60


class Database:
    """`with database as sql:` gives one thread at a time the connection.

    A thread that holds one database may lock another only if that one has a higher `rank`.
    """

    def __init__(self, path: Path | None, setup_script: str, *, rank: int) -> None:
        self.path = path  # None for a private temporary database
        self.rank = rank
        self.open_count = 0
        self._setup_script = setup_script
        self.lock = threading.RLock()
        self._lock_depth = 0
        self._connection: sqlite3.Connection | None = None
        with _registry_lock:
            _databases.add(self)

    def __enter__(self) -> sqlite3.Connection:
        self.lock.acquire()
        self._lock_depth += 1
        try:
            return self._connection or self._open_connection()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __exit__(self, error_type: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._lock_depth -= 1
        self.lock.release()
        if isinstance(error, sqlite3.Error):
            raise Unavailable(f"cannot use {self.path or 'a temporary database'}: {error}") from error

    def close(self) -> None:
        with self.lock:
            if self._connection and not self._lock_depth:
                self._connection.close()
                self._connection = None

    def _open_connection(self) -> sqlite3.Connection:
        uri = self.path.absolute().as_uri() if self.path else ""
        if self.path and not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists():
            uri += "?immutable=1"  # a read-only copy, where SQLite cannot create its shared-memory file
        connection = sqlite3.connect(
            uri, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        connection.executescript(self._setup_script)
        self._connection = connection
        self.open_count += 1
        return connection


def copy_database(source_path: Path, target_path: Path) -> None:
    """Copy a consistent snapshot of a SQLite file that may be in use. Raises Unavailable if it is damaged."""
    source, target = Database(source_path, "", rank=1), Database(target_path, "", rank=2)
    with closing(source), closing(target), source as source_connection, target as target_connection:
        source_connection.backup(target_connection)


_databases: WeakSet[Database] = WeakSet()
_registry_lock = threading.RLock()
_locked_databases: list[Database] = []


def _lock_and_close_databases() -> None:
    """Close all connections: a child would inherit SQLite's in-memory lock table, but not the file locks."""
    with _registry_lock:
        databases = sorted((database for database in _databases if database.path), key=attrgetter("rank"))
    for database in databases:
        database.lock.acquire()
        _locked_databases.append(database)
        database.close()


def _unlock_databases() -> None:
    while _locked_databases:
        _locked_databases.pop().lock.release()


def _reset_locks_in_child() -> None:
    global _registry_lock
    _registry_lock = threading.RLock()
    _unlock_databases()


os.register_at_fork(
    before=_lock_and_close_databases, after_in_parent=_unlock_databases, after_in_child=_reset_locks_in_child
)
