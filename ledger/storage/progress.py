"""The progress of a task that reads zones, such as publishing or sampling. Deleting the file only repeats work."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ledger.core.state import Table
from ledger.storage.index_file import IndexFile
from ledger.storage.tables import STATE_SCHEMA, CachedTable


class ProgressStore:
    """Named key-value tables that processes share."""

    def __init__(self, path: Path) -> None:
        self._file = IndexFile(path, STATE_SCHEMA)

    @contextmanager
    def open_table[V](self, name: str, row_type: type[V]) -> Iterator[Table[str, V]]:
        """Yield the table `name` in an exclusive transaction, which commits on exit."""
        with self._file.open_transaction() as connection:
            table = CachedTable[str, V](connection, 0, name, row_type, defaultdict(set))
            yield table
            table.flush()

    def close(self) -> None:
        self._file.close()
