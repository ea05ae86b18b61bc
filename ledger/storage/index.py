"""The index: each zone's folded state and projections, cached in memory and saved to an `IndexFile`.

The file may lag the log, because every reader first folds the missing records. A sole writer therefore saves rarely.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ledger.core.fold import fold_record
from ledger.core.fold_result import AcceptedBatch, FoldResult
from ledger.core.format.records import Batch
from ledger.core.state import ZoneState
from ledger.errors import Unavailable
from ledger.storage import tables
from ledger.storage.database import BUSY_TIMEOUT_SECONDS
from ledger.storage.index_file import IndexFile
from ledger.storage.log import Cursor
from ledger.storage.projection import Projection
from ledger.storage.tables import SqlStorage

_MAX_CACHED_EVENTS = 5000  # after which the row cache is cleared; a batch of plain notes counts as one
_MAX_UNSAVED_EVENTS = 2000  # bounds what another process must fold again; each record counts as ten more
_EAGER_SAVE_TRANSACTIONS = 20


class _SavedCursor(NamedTuple):
    cursor: Cursor
    projection_keys: tuple[str, ...]  # of the projections that have processed every record up to `cursor`


class IndexedZone(ZoneState):
    """A zone's state and its cursor in the log. It is valid only inside the transaction that returned it."""

    storage: SqlStorage

    def __init__(self, index: Index, name: str, storage: SqlStorage) -> None:
        super().__init__(index.ledger_id, name, storage)
        self._index = index
        self._cursor_table = storage.get_table("cursor", str, _SavedCursor)
        saved = self._cursor_table.get("")
        self.cursor = saved.cursor if saved else None
        self._saved_projection_keys = saved.projection_keys if saved else index.projection_keys

    @property
    def offset(self) -> int:
        """The offset of the last folded record, or -1 before the first."""
        return self.cursor.offset if self.cursor else -1

    def has_stale_projection(self) -> bool:
        """Return whether one of the index's projections has missed a record, or was built by another version."""
        return not set(self._index.projection_keys).issubset(self._saved_projection_keys)

    def fold_record(self, offset: int, record: bytes | Batch) -> FoldResult:
        """Fold the record at `offset`, advance the cursor, and pass the result to each projection."""
        index, data = self._index, record.record if isinstance(record, Batch) else record
        self.storage.offset, self.storage.length = offset, len(data)
        step = fold_record(self, record)
        self.cursor = Cursor.from_record(offset, data)
        self._cursor_table.put("", _SavedCursor(self.cursor, index.projection_keys))
        for projection in self._projections:
            projection.process_step(step)
        if isinstance(step, AcceptedBatch):
            index.unsaved_event_count += 10 + len(step.batch.ids)
            index.count_cached_events(1 if step.batch.has_only_notes else len(step.batch.ids))
        else:
            index.count_cached_events(1)
        return step

    @cached_property
    def _projections(self) -> list[Projection]:
        return [projection_type(self, self.storage) for projection_type in self._index.projections]


class Index:
    """The zones of one ledger.

    Args:
        ledger_id: The ledger whose records are folded.
        path: The file, or None for a temporary index that only this object can access.
        projections: What to derive besides the folded state.
        lock_timeout_seconds: How long to wait for a process that holds the lock and writes nothing.
    """

    storage_type: type[SqlStorage] = SqlStorage

    def __init__(
        self,
        ledger_id: bytes,
        path: Path | None,
        *,
        projections: Sequence[type[Projection]] = (),
        lock_timeout_seconds: float = BUSY_TIMEOUT_SECONDS,
    ) -> None:
        self.ledger_id = ledger_id
        self.path = path
        self.projections = projections
        self.projection_keys = tuple(f"{projection.name}.{projection.version}" for projection in projections)
        self.unsaved_event_count = 0
        schema = tables.SCHEMA + "".join(projection.schema for projection in projections)
        self._file = IndexFile(path, schema, lock_timeout_seconds)
        self._connection: sqlite3.Connection | None = None
        self._zones: dict[str, IndexedZone] = {}
        self._data_version = (0, 0)
        self._cached_event_count = 0
        self._eager_save_count = 0

    @property
    def sql(self) -> sqlite3.Connection:
        assert self._connection, "the index is used only inside a transaction"
        return self._connection

    @contextmanager
    def open_transaction(self, *, wait: bool = True, save: bool = True) -> Iterator[None]:
        """Run a reentrant transaction that excludes other threads and processes.

        Args:
            wait: If false, raise BlockingIOError when another process holds the lock.
            save: If false, changes may stay in memory until a later transaction.
        """
        with self._file.database.lock:
            if self._connection:
                yield
                return
            try:
                with self._file.open_transaction(wait=wait) as connection:
                    self._connection = connection
                    self._validate_cache(connection)
                    change_count = connection.total_changes
                    yield
                    is_save_due = save or self._eager_save_count or self.unsaved_event_count > _MAX_UNSAVED_EVENTS
                    if is_save_due or connection.total_changes != change_count:
                        self._flush_zones()
            except BaseException:
                if self._connection:  # the transaction began, and was rolled back
                    self._clear_cache()
                raise
            finally:
                self._connection = None

    def commit_changes(self) -> None:
        """Commit the changes of a long transaction so far, and keep its lock."""
        self._flush_zones()
        self.sql.execute("COMMIT")
        self.sql.execute("BEGIN IMMEDIATE")

    def enable_eager_save(self) -> None:
        """Save in each of the next few transactions, because a concurrent writer would fold unsaved records again."""
        self._eager_save_count = _EAGER_SAVE_TRANSACTIONS

    def get_zone(self, name: str) -> IndexedZone:
        """Return the zone as far as it has been folded. It is empty if a projection must be rebuilt."""
        if (zone := self._zones.get(name)) is None:
            zone = IndexedZone(self, name, self.storage_type(self.sql, tables.get_zone_number(self.sql, name)))
            if zone.has_stale_projection():
                zone.storage.delete_rows()
                return self.get_zone(name)
            self._zones[name] = zone
        return zone

    def delete_zone(self, name: str) -> None:
        """Delete the zone's state and projections."""
        self.get_zone(name).storage.delete_rows()
        del self._zones[name]

    def locate_event(self, event_id: bytes) -> list[tuple[str, int]]:
        """Return the zone and position of each event with the id `event_id`."""
        self._flush_zones()
        return tables.select_event_positions(self.sql, event_id)

    def find_key_suffixes(self, table: str, prefix: bytes, limit: int = -1) -> list[tuple[str, bytes]]:
        """Return the zone and the 16-byte suffix of each key of `table` that starts with `prefix`, in all zones."""
        self._flush_zones()
        return tables.select_key_suffixes(self.sql, table, prefix, limit)

    def delete_files(self, *, wait: bool = True) -> None:
        """Delete the file, even if it is corrupt. Other processes detect this at their next transaction."""
        self._file.delete_files(wait=wait)

    def count_cached_events(self, event_count: int) -> None:
        """Account for rows that entered the row cache, and clear the cache when it is full."""
        self._cached_event_count += event_count
        if self._cached_event_count > _MAX_CACHED_EVENTS:
            self._cached_event_count = 0
            for zone in self._zones.values():
                zone.storage.clear_cache()

    def close(self) -> None:
        if self.unsaved_event_count and self.path:
            with suppress(Unavailable, BlockingIOError), self.open_transaction(wait=False):
                pass
        self._file.close()

    def _validate_cache(self, connection: sqlite3.Connection) -> None:
        """Clear the cache if another process has written to the file, or the connection is new."""
        data_version = (self._file.database.open_count, connection.execute("PRAGMA data_version").fetchone()[0])
        self._eager_save_count = max(self._eager_save_count - 1, 0)
        if data_version != self._data_version:
            self._data_version = data_version
            self.enable_eager_save()
            self._clear_cache()

    def _flush_zones(self) -> None:
        for zone in self._zones.values():
            zone.storage.flush()
        self.unsaved_event_count = 0

    def _clear_cache(self) -> None:
        self._zones.clear()
        self._cached_event_count = self.unsaved_event_count = 0
