"""Read-only access to the zone states of the home that an export came from."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from ledger.errors import BadEvidence, LedgerError, NotFound, Unavailable
from ledger.storage.database import copy_database
from ledger.storage.home import Home
from ledger.storage.index import Index, IndexedZone
from ledger.storage.log import Cursor, Log
from ledger.storage.replica import SHARED_INDEX

_STORE_TIMEOUT_SECONDS = 5  # the store may be gone, which is a reason to restore


@contextmanager
def read_zones(home: Home, names: Iterable[str]) -> Iterator[dict[str, IndexedZone]]:
    """Yield the latest state of each zone that the index or the store of `home` has; an empty state if neither."""
    with TemporaryDirectory() as directory:
        index_path = Path(directory, "index.db")
        if home.get_index_path(SHARED_INDEX).exists():
            with suppress(Unavailable):  # the index is damaged, so only the store is read
                copy_database(home.get_index_path(SHARED_INDEX), index_path)
        with closing(Index(home.ledger_id, index_path)) as index, index.open_transaction():
            zones = {name: index.get_zone(name) for name in names}
            with (
                suppress(LedgerError),
                closing(home.override_settings(timeout=_STORE_TIMEOUT_SECONDS).open_log()) as log,
            ):
                for zone in zones.values():
                    with suppress(NotFound, BadEvidence):
                        _fold_later_records(log, zone)
            yield zones


def _fold_later_records(log: Log, zone: IndexedZone) -> None:
    """Leave `zone` unchanged if `log` has lost its last record, since the index then knows more than the store."""
    records = log.read(zone.name, max(zone.offset, 0))
    if zone.cursor is None or zone.cursor == Cursor.from_record(*next(records, (-1, b""))):
        for offset, record in records:
            zone.fold_record(offset, record)
