"""Reads a zone's Merkle tree on demand: upper nodes from the index, and lower nodes from a few records."""

from collections.abc import Iterator

from ledger.core.crypto.merkle import STORED_HEIGHT, compute_merkle_root
from ledger.core.crypto.merkle_proofs import prove_consistency
from ledger.core.crypto.notes import Note, build_checkpoint_note
from ledger.core.format.events import Checkpoint
from ledger.core.format.records import Batch, open_record
from ledger.core.state import Span
from ledger.errors import BadEvidence
from ledger.storage.index import IndexedZone
from ledger.storage.log import Log

TILE_SIZE = 1 << STORED_HEIGHT


class ZoneTree:
    """Valid only inside the index transaction that returned `zone`."""

    def __init__(self, log: Log, zone: IndexedZone) -> None:
        self.zone = zone
        self._log = log
        self._tiles: dict[int, list[bytes]] = {}

    def get_node(self, height: int, number: int) -> bytes:
        """Implement `NodeReader`. A path reads at most two tiles: the leaf's tile and the last tile."""
        if height < STORED_HEIGHT:
            tile, start = divmod(number << height, TILE_SIZE)
            return compute_merkle_root(self._get_tile(tile)[start : start + (1 << height)])
        if stored := self.zone.storage.get_merkle_node(height, number):
            return stored
        raise self._make_incomplete_index_error()

    def build_consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        """Return the consistency proof from `old_size` to `size`, which is empty if `old_size` is 0."""
        return prove_consistency(self.get_node, old_size, size) if old_size else []

    def read_checkpoint(self) -> tuple[Note, bytes] | None:
        """Return the newest checkpoint and the key that signed it, or None if the zone has no checkpoint."""
        position = self.zone.head.checkpoint_position
        if position is None:
            return None
        span, batch = self.read_batch(position)
        event, key = batch.events[position - span.position], batch.header.key
        if not isinstance(event, Checkpoint):
            raise self._make_changed_record_error(position)
        return build_checkpoint_note(self.zone.ledger_id, self.zone.name, event, key), key

    def read_batch(self, position: int) -> tuple[Span, Batch]:
        return next(self.read_batches(position, position + 1))

    def read_batches(self, start: int, end: int) -> Iterator[tuple[Span, Batch]]:
        """Yield the batches that contain the events [start, end), in one pass over the log."""
        records = None
        while start < end:
            if not (spans := self.zone.storage.get_spans_from(start, limit=min(end - start, TILE_SIZE))):
                raise self._make_incomplete_index_error()
            for span, offset in spans:
                if span.position >= end:
                    return
                records = records or self._log.read(self.zone.name, offset)
                record_offset, record = next((row for row in records if row[0] >= offset), (-1, b""))
                if record_offset != offset or len((batch := open_record(record)).ids) != span.size - span.position:
                    raise self._make_changed_record_error(span.position)
                yield span, batch
                start = span.size

    def _get_tile(self, number: int) -> list[bytes]:
        if number not in self._tiles:
            start = number * TILE_SIZE
            self._tiles[number] = [
                leaf
                for span, batch in self.read_batches(start, min(start + TILE_SIZE, self.zone.size))
                for leaf in batch.leaves[max(start - span.position, 0) : start + TILE_SIZE - span.position]
            ]
        return self._tiles[number]

    def _make_incomplete_index_error(self) -> BadEvidence:
        return BadEvidence(f"the index lacks part of the tree of {self.zone.name}; run `ledger doctor`")

    def _make_changed_record_error(self, position: int) -> BadEvidence:
        return BadEvidence(f"the record at position {position} of {self.zone.name} has changed; run `ledger verify`")
