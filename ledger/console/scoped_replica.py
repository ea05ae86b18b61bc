"""A replica that can read only the zones in a scope.

The restriction is in the replica's log and index, which list their permitted methods and check the zone of each call.
A method that is added to `Replica` therefore reads through the check, and one that is added to `Log` or `Index` does
not exist here.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from typing import cast, override

from ledger.core import coordinates
from ledger.core.format.events import Reference
from ledger.core.format.ids import format_id
from ledger.errors import NotFound
from ledger.storage.index import Index, IndexedZone
from ledger.storage.log import Log
from ledger.storage.replica import Replica, StepObserver


def require_zone(zone: str, scope: Collection[str]) -> None:
    """Raise NotFound unless `zone` is in `scope`. A hidden zone is indistinguishable from a nonexistent one."""
    if zone not in scope:
        raise NotFound(f"there is no zone {zone} in your scope")


class ScopedLog:
    """The methods of `Log` that read the records and payloads of a zone in `scope`."""

    def __init__(self, log: Log, scope: Collection[str]) -> None:
        self._log, self._scope = log, scope
        self.seek_cost = log.seek_cost

    def read(self, zone: str, start: int = 0) -> Iterator[tuple[int, bytes]]:
        require_zone(zone, self._scope)
        return self._log.read(zone, start)

    def read_bundle(self, zone: str, key: bytes) -> bytes | None:
        require_zone(zone, self._scope)
        return self._log.read_bundle(zone, key)


class ScopedIndex:
    """The methods of `Index` that queries use. Lookups across zones omit the zones outside `scope`."""

    def __init__(self, index: Index, scope: Collection[str]) -> None:
        self._index, self._scope = index, scope
        self.projections = index.projections

    def open_transaction(self) -> AbstractContextManager[None]:
        return self._index.open_transaction()

    def get_zone(self, name: str) -> IndexedZone:
        require_zone(name, self._scope)
        return self._index.get_zone(name)

    def locate_event(self, event_id: bytes) -> list[tuple[str, int]]:
        return self._filter_rows(self._index.locate_event(event_id))

    def find_key_suffixes(self, table: str, prefix: bytes, limit: int = -1) -> list[tuple[str, bytes]]:
        return self._filter_rows(self._index.find_key_suffixes(table, prefix, limit))

    def _filter_rows[T](self, rows: list[tuple[str, T]]) -> list[tuple[str, T]]:
        return [(zone, value) for zone, value in rows if zone in self._scope]


class ScopedReplica(Replica):
    """A read-only view of `replica`. It has no `home`, from which an unscoped log could be opened.

    The overrides answer from the index as `CacheRefresher` left it, so a query over 200 zones does not poll the store
    200 times, and needs no access to the directory zones.
    """

    def __init__(self, replica: Replica, scope: Collection[str]) -> None:
        self.log = cast("Log", ScopedLog(replica.log, scope))
        self.index = cast("Index", ScopedIndex(replica.index, scope))
        self._rebuild_zone, self._scope = replica.sync_zone, scope

    @override
    def sync_zone(self, name: str, observe: StepObserver | None = None) -> IndexedZone:
        zone = self.index.get_zone(name)
        return zone if zone.size else self._rebuild_zone(name, observe)  # the index file was deleted

    @override
    def list_zones(self, pattern: str = coordinates.GLOBAL_SCOPE) -> list[str]:
        return [
            name
            for name in sorted(self._scope, key=coordinates.get_level_numbers)
            if coordinates.matches_coordinate(pattern, name)
        ]

    @override
    def is_listed(self, name: str) -> bool:
        return name in self._scope

    @override
    def find_event(self, event_id: bytes, *, near: str | None = None) -> Reference:
        with self.index.open_transaction():
            zones = [zone for zone, _ in self.index.locate_event(event_id)]
        if not zones:
            raise NotFound(f"no event in your scope has the id {format_id(event_id)}")
        return Reference(id=event_id, zone=near if near in zones else min(zones, key=coordinates.get_level_numbers))
