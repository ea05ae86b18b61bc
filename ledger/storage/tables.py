"""One zone's state in the index: the core's `Storage`, on SQLite.

Writes are buffered until a query needs them or the index saves, and are then inserted in bulk.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from ledger.core.state import Span, Table

Row = tuple[Any, ...]

STATE_SCHEMA = "CREATE TABLE IF NOT EXISTS state (zone, name, key, row, PRIMARY KEY (zone, name, key)) WITHOUT ROWID;"
SCHEMA = f"""
{STATE_SCHEMA}
CREATE TABLE IF NOT EXISTS zones (number INTEGER PRIMARY KEY, zone TEXT UNIQUE);
CREATE TABLE IF NOT EXISTS spans (
    zone, position, size, root, lamport, time, principal, offset, length, kinds DEFAULT 1, PRIMARY KEY (zone, size)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS events (id, zone, position, PRIMARY KEY (id, zone)) WITHOUT ROWID;
"""

_SELECT_SPANS = """
SELECT position, size, root, lamport, time, principal, offset FROM spans
WHERE zone = ? AND size > ? ORDER BY size LIMIT ?
"""
_INSERT_IDS = """
WITH RECURSIVE numbers(n) AS (VALUES (0) UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :count)
INSERT OR IGNORE INTO events SELECT substr(:ids, n * 16 + 1, 16), :zone, :position + n FROM numbers
"""
_MAX_BUFFERED_IDS = 8192
_ROWS_PER_STATEMENT = 64
_MIN_KEY = -(2**63)  # SQLite sorts numbers before text and blobs


class CorruptRowError(sqlite3.DatabaseError):
    """SQLite read a row, but its content is invalid."""


@cache
def get_codec(row_type: Any) -> TypeAdapter[Any]:
    # Wrapped in a tuple, because only then does the config reach a dataclass's fields.
    return TypeAdapter(tuple[row_type], config=ConfigDict(ser_json_bytes="hex", val_json_bytes="hex"))


class CachedTable[K: (str, bytes, int), V]:
    def __init__(self, sql: sqlite3.Connection, zone: int, name: str, row_type: type[V], dirty_keys: DirtyKeys) -> None:
        self._sql = sql
        self._zone = zone
        self._name = name
        self._row_type: Any = row_type
        self._dirty_keys = dirty_keys
        self.cache: dict[K, V | None] = {}

    def get(self, key: K) -> V | None:
        if key in self.cache:
            return self.cache[key]
        query = "SELECT row FROM state WHERE zone = ? AND name = ? AND key = ?"
        result = self._sql.execute(query, (self._zone, self._name, key)).fetchone()
        row = self.cache[key] = self._decode_row(result[0]) if result else None
        return row

    def put(self, key: K, row: V | None) -> None:
        self.cache[key] = row
        self._dirty_keys[self].add(key)

    def delete(self, key: K) -> None:
        self.put(key, None)

    def items(self, start: K | None = None) -> Iterator[tuple[K, V]]:
        if self in self._dirty_keys:
            self.flush()
        query = "SELECT key, row FROM state WHERE zone = ? AND name = ? AND key >= ? ORDER BY key"
        for key, data in self._sql.execute(query, (self._zone, self._name, _MIN_KEY if start is None else start)):
            yield key, self.cache.get(key) or self._decode_row(data)

    def flush(self) -> None:
        zone, name, encode = self._zone, self._name, get_codec(self._row_type).serializer.to_json
        rows = [(key, self.cache[key]) for key in self._dirty_keys[self]]
        _insert_rows(self._sql, "state", [(zone, name, key, encode((row,))) for key, row in rows if row is not None])
        if deleted := [(zone, name, key) for key, row in rows if row is None]:
            self._sql.executemany("DELETE FROM state WHERE zone = ? AND name = ? AND key = ?", deleted)
        del self._dirty_keys[self]

    def _decode_row(self, data: bytes) -> V:
        try:
            row: V = get_codec(self._row_type).validate_json(data)[0]
        except ValidationError as error:
            raise CorruptRowError(f"a row of {self._name} does not decode") from error
        return row


DirtyKeys = defaultdict[CachedTable[Any, Any], set[Any]]  # the keys whose rows are not yet written


class SqlStorage:
    def __init__(self, sql: sqlite3.Connection, number: int) -> None:
        self.zone_number = number
        self.offset, self.length = -1, 0  # of the record being folded
        self._sql = sql
        self._tables: dict[str, CachedTable[Any, Any]] = {}
        self._dirty_keys: DirtyKeys = defaultdict(set)
        self._spans: dict[int, Row] = {}  # by size
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._ids: list[bytes] = []  # of the latest events, the first of which is at `_ids_start_position`
        self._ids_start_position = 0
        self._positions: dict[bytes, int] = {}  # of the first `_mapped_id_count` of those
        self._mapped_id_count = 0

    @property
    def sql(self) -> sqlite3.Connection:
        """The connection, after a flush, so that queries see all folded records."""
        self.flush()
        return self._sql

    def get_table[K: (str, bytes, int), V](self, name: str, key: type[K], row: type[V]) -> Table[K, V]:
        if name not in self._tables:
            self._tables[name] = CachedTable(self._sql, self.zone_number, name, row, self._dirty_keys)
        return self._tables[name]

    def add_span(self, span: Span, ids: list[bytes]) -> None:
        self.put_span(span)
        if not self._ids:
            self._ids_start_position = span.position
        self._ids += ids
        if len(self._ids) >= _MAX_BUFFERED_IDS:
            self._write_ids()

    def put_span(self, span: Span, kinds: int = 1) -> None:
        self._spans[span.size] = (self.zone_number, *span, self.offset, self.length, kinds)

    def add_rows(self, table: str, rows: Iterable[Row]) -> None:
        """Buffer `rows` for `table`. They omit its first column, the zone."""
        self._rows[table] += [(self.zone_number, *row) for row in rows]

    def find_span(self, position: int) -> Span | None:
        result = self.get_spans_from(position, limit=1)
        return result[0][0] if result and position >= 0 else None

    def get_spans_from(self, position: int, *, limit: int) -> list[tuple[Span, int]]:
        """Return up to `limit` spans from the one that contains `position`, each with its record's offset."""
        self._write_spans()
        return [
            (Span(*row[:-1]), row[-1]) for row in self._sql.execute(_SELECT_SPANS, (self.zone_number, position, limit))
        ]

    def find_position(self, event_id: bytes) -> int | None:
        query = "SELECT position FROM events WHERE id = ? AND zone = ?"
        if result := self._sql.execute(query, (event_id, self.zone_number)).fetchone():
            return int(result[0])
        for index in range(self._mapped_id_count, len(self._ids)):
            self._positions.setdefault(self._ids[index], self._ids_start_position + index)
        self._mapped_id_count = len(self._ids)
        return self._positions.get(event_id)

    def get_merkle_node(self, height: int, number: int) -> bytes | None:
        query = "SELECT hash FROM nodes WHERE zone = ? AND height = ? AND number = ?"
        result = self.sql.execute(query, (self.zone_number, height, number)).fetchone()
        return result[0] if result else None

    def iterate_rows(self) -> Iterator[Row]:
        """Yield all of the zone's rows, in a form and order that depend only on the records and the projections."""
        for table in self._list_tables():
            columns = self._sql.execute("SELECT name FROM pragma_table_info(?)", (table,))
            names = [name for (name,) in columns if name != "zone"]
            key = self._sql.execute("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", (table,))
            order = ", ".join(name for (name,) in key)
            condition = " AND name != 'swept'" if table == "state" else ""  # this host's own erasure progress
            query = f"SELECT {', '.join(names)} FROM {table} WHERE zone = ?{condition} ORDER BY {order}"
            yield from ((table, *row) for row in self.sql.execute(query, (self.zone_number,)))

    def delete_rows(self) -> None:
        """Delete the zone's saved rows, including those of every projection. Do not use this object afterwards."""
        for table in self._list_tables():
            self._sql.execute(f"DELETE FROM {table} WHERE zone = ?", (self.zone_number,))

    def flush(self) -> None:
        for table in list(self._dirty_keys):
            table.flush()
        self._write_spans()
        for name, rows in self._rows.items():
            _insert_rows(self._sql, name, rows)
        self._rows.clear()
        self._write_ids()

    def clear_cache(self) -> None:
        self.flush()
        for table in self._tables.values():
            table.cache.clear()

    def _list_tables(self) -> list[str]:
        query = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'zones' AND name NOT LIKE 'sqlite%'"
        return sorted(name for (name,) in self._sql.execute(query))

    def _write_spans(self) -> None:
        if self._spans:
            _insert_rows(self._sql, "spans", list(self._spans.values()))
            self._spans.clear()

    def _write_ids(self) -> None:
        if self._ids:
            self._store_ids(self._ids_start_position, b"".join(self._ids))
            self._ids, self._positions, self._mapped_id_count = [], {}, 0

    def _store_ids(self, position: int, ids: bytes) -> None:
        self._sql.execute(
            _INSERT_IDS, {"ids": ids, "count": len(ids) // 16, "zone": self.zone_number, "position": position}
        )


def get_zone_number(sql: sqlite3.Connection, zone: str) -> int:
    """Return the number that stands for `zone` in every table, assigning one on first use."""
    row = sql.execute("SELECT number FROM zones WHERE zone = ?", (zone,)).fetchone()
    return row[0] if row else sql.execute("INSERT INTO zones (zone) VALUES (?)", (zone,)).lastrowid or 0


def select_event_positions(sql: sqlite3.Connection, event_id: bytes) -> list[tuple[str, int]]:
    query = "SELECT zones.zone, position FROM events JOIN zones ON number = events.zone WHERE id = ?"
    return sql.execute(query, (event_id,)).fetchall()


def select_key_suffixes(sql: sqlite3.Connection, table: str, prefix: bytes, limit: int) -> list[tuple[str, bytes]]:
    query = (  # the + drops the column's integer affinity, which would keep SQLite from using the primary key
        "SELECT zones.zone, key FROM zones CROSS JOIN state"
        " WHERE state.zone = +number AND name = ? AND key BETWEEN ? AND ? LIMIT ?"
    )
    rows = sql.execute(query, (table, prefix, prefix + b"\xff" * 16, limit))
    return [(zone, key[len(prefix) :]) for zone, key in rows]


def _insert_rows(sql: sqlite3.Connection, table: str, rows: Sequence[Row]) -> None:
    """Insert many rows per statement, because `executemany` releases and reacquires the GIL for each row."""
    if not sql.in_transaction:  # these rows would commit without the earlier ones
        raise sqlite3.OperationalError("an earlier error rolled back the transaction")
    bulk_count = len(rows) - len(rows) % _ROWS_PER_STATEMENT
    for start in range(0, bulk_count, _ROWS_PER_STATEMENT):
        values = list(chain.from_iterable(rows[start : start + _ROWS_PER_STATEMENT]))
        sql.execute(_build_insert_statement(table, len(rows[0]), _ROWS_PER_STATEMENT), values)
    if bulk_count < len(rows):
        sql.executemany(_build_insert_statement(table, len(rows[0]), 1), rows[bulk_count:])


@cache
def _build_insert_statement(table: str, column_count: int, row_count: int) -> str:
    row = f"({', '.join('?' * column_count)})"
    return f"INSERT OR REPLACE INTO {table} VALUES {', '.join([row] * row_count)}"
