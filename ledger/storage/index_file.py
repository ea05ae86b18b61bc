"""A disposable SQLite file that processes share: its lock, transactions, and recovery from deletion or corruption."""

import fcntl
import os
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ledger.core.rules import RULES_VERSION
from ledger.errors import Unavailable
from ledger.storage.database import BUSY_TIMEOUT_SECONDS, Database
from ledger.storage.file_locks import acquire_lock, release_lock
from ledger.storage.tables import CorruptRowError

FORMAT = f"8v{RULES_VERSION}"  # part of each file name, so a release with another schema or other rules builds its own
STALE_FILE_SECONDS = 86_400  # another release may still be running, or be restored, for this long

_FILE_NAME = re.compile(r"(?P<stem>.+\.(?P<format>\d+(v\d+)?))\.(db|db-wal|db-shm|db-journal|db\.lock|slot)")
# Commits that a power failure loses are derived again from the log.
_PRAGMAS = """
PRAGMA journal_mode = WAL;
PRAGMA wal_autocheckpoint = 8000;
PRAGMA synchronous = NORMAL;
PRAGMA cache_size = -16000;
"""


class IndexFile:
    """A file that may be deleted at any time. If it is missing or corrupt, it is created again, empty.

    Args:
        path: The file, or None for a temporary database that only this object can access.
        schema: Idempotent SQL statements that create the tables.
        lock_timeout_seconds: How long to wait for a process that holds the lock and writes nothing.
    """

    def __init__(self, path: Path | None, schema: str, lock_timeout_seconds: float = BUSY_TIMEOUT_SECONDS) -> None:
        self.path = path
        self.database = Database(path, _PRAGMAS + schema, rank=0)
        self._path_text = str(path)
        self._lock_path = f"{path}.lock"
        self._lock_timeout_seconds = lock_timeout_seconds
        self._inode: int | None = None

    @contextmanager
    def open_transaction(self, *, wait: bool = True) -> Iterator[sqlite3.Connection]:
        """Run a transaction that excludes other threads and processes. It is not reentrant.

        Raises:
            BlockingIOError: `wait` is false and another process holds the lock.
            Unavailable: The wait timed out, or SQLite failed. A corrupt file is deleted, so a retry succeeds.
        """
        with self.database.lock:
            descriptor = self._acquire_lock(wait)
            try:
                self._reopen_if_replaced()
                with self.database as connection:
                    try:
                        connection.execute("BEGIN IMMEDIATE")
                        yield connection
                        connection.execute("COMMIT")
                    except BaseException as error:
                        connection.rollback()
                        if self.path and is_corruption_error(error):
                            self._unlink_files()
                            raise Unavailable(
                                f"the index {self.path} was damaged ({error}) and will be rebuilt from the log,"
                                " which is intact; try again"
                            ) from error
                        raise
            finally:
                if descriptor is not None:
                    release_lock(descriptor)

    def delete_files(self, *, wait: bool = True) -> None:
        """Delete the database without reading it. Other processes detect this at their next transaction."""
        with self.database.lock:
            if (descriptor := self._acquire_lock(wait)) is not None:
                try:
                    self._unlink_files()
                finally:
                    release_lock(descriptor)

    def close(self) -> None:
        self.database.close()

    def _acquire_lock(self, wait: bool) -> int | None:
        """Return the locked file descriptor, or None for a temporary database."""
        if self.path is None:
            return None
        try:
            try:
                descriptor = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o666)
            except FileNotFoundError:  # the directory was deleted
                self.database.close()
                self.path.parent.mkdir(exist_ok=True)
                descriptor = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise Unavailable(f"cannot open the index in {self.path.parent}: {error.strerror}") from error
        try:
            self._lock_descriptor(descriptor, wait)
        except BaseException:
            release_lock(descriptor)
            raise
        return descriptor

    def _lock_descriptor(self, descriptor: int, wait: bool) -> None:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise
        try:
            acquire_lock(descriptor, self._lock_timeout_seconds, self._get_last_write_time)
        except TimeoutError:
            raise Unavailable(
                f"another process has held {self._lock_path} for {self._lock_timeout_seconds:g} s without writing;"
                " it may have been suspended, so resume or terminate it"
            ) from None

    def _get_last_write_time(self) -> int:
        try:
            return Path(f"{self.path}-wal").stat().st_mtime_ns
        except FileNotFoundError:
            return 0

    def _reopen_if_replaced(self) -> None:
        """Open the file at `path` unless it is already open. Replace it if it is too corrupt to open."""
        if self.path is None:
            return
        try:
            if os.stat(self._path_text).st_ino == self._inode:  # noqa: PTH116 (pathlib is slower, on every write)
                return
        except FileNotFoundError:
            self._unlink_files()  # a leftover journal would corrupt the new database
        self.database.close()
        try:
            with self.database:
                pass
        except (Unavailable, UnicodeDecodeError) as error:  # SQLite's message can quote the corrupt bytes
            if isinstance(error, Unavailable) and not is_corruption_error(error.__cause__):
                raise
            self._unlink_files()
            self.path.touch()
        self._inode = self.path.stat().st_ino
        if self.path.name.endswith(f".{FORMAT}.db"):
            _delete_stale_files(self.path.parent)

    def _unlink_files(self) -> None:
        self._inode = None
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)


def is_corruption_error(error: BaseException | None) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, CorruptRowError) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _delete_stale_files(directory: Path) -> None:
    """Delete each index of another FORMAT that is not locked and was not written for STALE_FILE_SECONDS."""
    paths_by_index: dict[str, list[Path]] = defaultdict(list)
    for name in os.listdir(directory):  # noqa: PTH208 (pathlib is slower, on every connection)
        if (match := _FILE_NAME.fullmatch(name)) and match["format"] != FORMAT:
            paths_by_index[match["stem"]].append(directory / name)
    for paths in paths_by_index.values():
        with suppress(OSError), ExitStack() as stack:  # it is locked, or another process is deleting it
            if time.time() - max(path.stat().st_mtime for path in paths) < STALE_FILE_SECONDS:
                continue
            for path in paths:
                if path.suffix in (".lock", ".slot"):
                    fcntl.flock(stack.enter_context(path.open()), fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in paths:
                path.unlink()
