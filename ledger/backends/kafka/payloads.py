"""Bundles on a compacted topic, in chunks that fit a message, with a local index of where each chunk is.

A chunk's key is the bundle's key and the chunk's number. Its value starts with the number of chunks.
Agents write to the topic, so any message may be malformed.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from confluent_kafka import Message

from ledger.backends.kafka.reader import TopicReader
from ledger.errors import Unavailable
from ledger.storage.database import Database
from ledger.storage.index_file import is_corruption_error
from ledger.storage.log import KEY_BYTES, LAST_KEY, Bundle

# A message's offset and the broker's time for it. A truncated topic reuses its offsets, but with later times.
_Cursor = tuple[int, int]

CHUNK_BYTES = 900_000
_CHUNK_KEY_BYTES = KEY_BYTES + 4
_ONE_CHUNK = (1).to_bytes(4)
_SEARCH_RADII = (4, 32, 256, 2048)  # messages on either side

# `chunks` has the newest message of each key. `replaced` has older ones, until compaction is seen to have removed them.
_SETUP = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS chunks (topic, key, offset, PRIMARY KEY (topic, key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS replaced (topic, offset, key, PRIMARY KEY (topic, offset)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS cursors (topic PRIMARY KEY, offset, time) WITHOUT ROWID;
CREATE TRIGGER IF NOT EXISTS replacing AFTER DELETE ON chunks BEGIN
    INSERT OR IGNORE INTO replaced VALUES (old.topic, old.offset, old.key);
END;
"""


def split_into_chunks(bundle: Bundle) -> Iterator[tuple[bytes, bytes]]:
    starts = range(0, len(bundle.data), CHUNK_BYTES)
    for number, start in enumerate(starts):
        yield bundle.key + number.to_bytes(4), len(starts).to_bytes(4) + bundle.data[start : start + CHUNK_BYTES]


def find_bundles_near(reader: TopicReader, topic: str, key: bytes, offset: int) -> Iterator[bytes]:
    """Yield copies of bundle `key` in widening ranges around `offset`, without an index. They may be outdated."""
    for radius in _SEARCH_RADII:
        chunks: dict[int, bytes] = {}
        for message in reader.read(topic, max(offset - radius, 0)):
            if (chunk_key := message.key() or b"")[:KEY_BYTES] == key:
                chunks[int.from_bytes(chunk_key[KEY_BYTES:])] = message.value() or b""
                numbers = range(int.from_bytes(chunks.get(0, b"")[:4]))
                if numbers and all(number in chunks for number in numbers):
                    yield b"".join(chunks[number][4:] for number in numbers)
            if (message.offset() or 0) >= offset + radius:
                break


class ChunkIndex:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database = Database(path, _SETUP, rank=1)

    def read_bundle(self, reader: TopicReader, topic: str, key: bytes) -> bytes | None:
        previous_offsets = None
        while True:  # retry if a chunk was replaced and compacted during the read
            self.catch_up(reader, topic)
            offsets = self.get_chunk_offsets(topic, key)
            if not offsets or offsets == previous_offsets:
                return None
            if (data := _assemble_bundle(reader, topic, key, offsets)) is not None:
                return data
            previous_offsets = offsets

    def scan_bundles(self, reader: TopicReader, topic: str) -> Iterator[Bundle]:
        for message in reader.read(topic):
            key, value = message.key() or b"", message.value()
            if value and key[KEY_BYTES:] == bytes(4):
                data = value[4:] if value.startswith(_ONE_CHUNK) else self.read_bundle(reader, topic, key[:KEY_BYTES])
                if data:
                    yield Bundle(key[:KEY_BYTES], data)

    def get_chunk_offsets(self, topic: str, key: bytes) -> dict[bytes, int]:
        """Return the offset of each chunk of bundle `key`, as of the last catch-up."""
        query = "SELECT key, offset FROM chunks WHERE topic = ? AND key >= ? AND key < ?"
        with self._open_database() as sql:
            return dict(sql.execute(query, (topic, key, key + LAST_KEY)))

    def list_keys(self, reader: TopicReader, topic: str, start: bytes, stop: bytes) -> Iterator[bytes]:
        self.catch_up(reader, topic)
        query = "SELECT key FROM chunks WHERE topic = ? AND key >= ? AND key < ? ORDER BY key LIMIT 1"
        while True:
            with self._open_database() as sql:
                row = sql.execute(query, (topic, start, stop)).fetchone()
            if not row:
                return
            yield (key := row[0][:KEY_BYTES])
            start = key + LAST_KEY

    def list_uncompacted_keys(self, reader: TopicReader, topic: str) -> Iterator[bytes]:
        """Yield the keys of the replaced messages that the broker still serves, and therefore still stores."""
        self.catch_up(reader, topic)
        query = "SELECT offset, key FROM replaced WHERE topic = ? AND offset >= ? ORDER BY offset LIMIT 1"
        start = 0
        while True:
            with self._open_database() as sql:
                row = sql.execute(query, (topic, start)).fetchone()
            if not row:
                return
            offset, key = row
            message = next(reader.read(topic, offset), None)
            next_offset = offset + 1 if message is None else message.offset() or 0
            if next_offset == offset:
                yield key[:KEY_BYTES]
            else:
                with self._open_database() as sql:
                    delete = "DELETE FROM replaced WHERE topic = ? AND offset >= ? AND offset < ?"
                    sql.execute(delete, (topic, offset, next_offset))
            start = offset + 1

    def catch_up(self, reader: TopicReader, topic: str) -> None:
        self._path.parent.mkdir(exist_ok=True)
        while not self._index_new_messages(reader, topic):
            pass

    def close(self) -> None:
        self._database.close()

    def _index_new_messages(self, reader: TopicReader, topic: str) -> bool:
        """Return False to request a retry: the last indexed message is gone, or another process moved the cursor."""
        with self._open_database() as sql:
            cursor = _load_cursor(sql, topic)
        messages = reader.read(topic, cursor[0] if cursor else 0)
        if cursor and ((message := next(messages, None)) is None or _get_cursor(message) != cursor):
            with self._open_database() as sql, sql:
                sql.execute("BEGIN IMMEDIATE")
                _delete_topic_rows(sql, topic)
            return False
        rows = ((each.key() or b"", _get_cursor(each), each.value() is not None) for each in messages)
        while page := list(islice(rows, 10_000)):
            if not self._store_page(topic, cursor, page):
                return False
            cursor = page[-1][1]
        return True

    def _store_page(self, topic: str, expected_cursor: _Cursor | None, page: list[tuple[bytes, _Cursor, bool]]) -> bool:
        with self._open_database() as sql, sql:
            sql.execute("BEGIN IMMEDIATE")
            if _load_cursor(sql, topic) != expected_cursor:
                return False
            if expected_cursor is None:
                _delete_topic_rows(sql, topic)
            for key, (offset, _), has_value in page:
                if len(key) == _CHUNK_KEY_BYTES:
                    sql.execute("DELETE FROM chunks WHERE topic = ? AND key = ?", (topic, key))
                    if has_value:
                        sql.execute("INSERT INTO chunks VALUES (?, ?, ?)", (topic, key, offset))
            sql.execute("INSERT OR REPLACE INTO cursors VALUES (?, ?, ?)", (topic, *page[-1][1]))
        return True

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database as sql:
                yield sql
        except Unavailable as error:
            if not is_corruption_error(error.__cause__):
                raise
            self._database.close()
            self._path.unlink(missing_ok=True)
            raise Unavailable(f"the index {self._path} was damaged and will be rebuilt; try again") from error


def _get_cursor(message: Message) -> _Cursor:
    return message.offset() or 0, message.timestamp()[1]


def _load_cursor(sql: sqlite3.Connection, topic: str) -> _Cursor | None:
    row = sql.execute("SELECT offset, time FROM cursors WHERE topic = ?", (topic,)).fetchone()
    return (row[0], row[1]) if row else None


def _delete_topic_rows(sql: sqlite3.Connection, topic: str) -> None:
    for table in ("chunks", "replaced", "cursors"):
        sql.execute(f"DELETE FROM {table} WHERE topic = ?", (topic,))


def _assemble_bundle(reader: TopicReader, topic: str, key: bytes, offsets: dict[bytes, int]) -> bytes | None:
    chunks: list[bytes] = []
    chunk_count = 1
    while len(chunks) < chunk_count:
        chunk_key = key + len(chunks).to_bytes(4)
        message = next(reader.read(topic, offsets[chunk_key]), None) if chunk_key in offsets else None
        if message is None or message.key() != chunk_key:
            return None
        value = message.value() or b""
        chunk_count = chunk_count if chunks else int.from_bytes(value[:4])
        chunks.append(value[4:])
    return b"".join(chunks)
