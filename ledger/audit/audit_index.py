"""The auditor's private index. Most events are never looked up by id, so ids are indexed only at the first lookup."""

from collections.abc import Iterator

from ledger.core.state import Span
from ledger.storage.index import Index, IndexedZone
from ledger.storage.tables import SqlStorage


class _LazyIdStorage(SqlStorage):
    _has_unindexed_ids = True  # an earlier run may have left some

    def find_position(self, event_id: bytes) -> int | None:
        if self._has_unindexed_ids:
            where = "FROM state WHERE zone = ? AND name = 'audit.ids'"
            for start, ids in self._sql.execute(f"SELECT key, row {where} ORDER BY key", (self.zone_number,)):
                super()._store_ids(start, ids)
            self._sql.execute(f"DELETE {where}", (self.zone_number,))
            self._has_unindexed_ids = False
        return super().find_position(event_id)

    def _store_ids(self, position: int, ids: bytes) -> None:
        self._sql.execute("INSERT INTO state VALUES (?, 'audit.ids', ?, ?)", (self.zone_number, position, ids))
        self._has_unindexed_ids = True


class AuditIndex(Index):
    storage_type = _LazyIdStorage


def iterate_spans(zone: IndexedZone, position: int = 0) -> Iterator[tuple[Span, int]]:
    """Yield the span and the record offset of each accepted batch from `position` on."""
    while spans := zone.storage.get_spans_from(position, limit=1000):
        yield from spans
        position = spans[-1][0].size
