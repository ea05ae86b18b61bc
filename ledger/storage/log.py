"""The interface of a store's log and payloads, which each backend implements."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from typing import NamedTuple, Protocol

KEY_BYTES = 32  # of a bundle
LAST_KEY = b"\xff" * (KEY_BYTES + 1)  # sorts after every key


class Bundle(NamedTuple):
    """The payloads of one batch."""

    key: bytes
    data: bytes


class Cursor(NamedTuple):
    """A record's offset in one store, and enough of its hash to detect that it was replaced.

    Offsets only say where to read. Nothing signed depends on them, so a log can move between stores.
    """

    offset: int
    fingerprint: bytes

    @classmethod
    def from_record(cls, offset: int, record: bytes) -> Cursor:
        return cls(offset, sha256(record[:512]).digest()[:16])  # includes the signature, which covers the rest


class Log(Protocol):
    seek_cost: int  # in records: over a longer gap, starting a new read is cheaper than reading on

    def create_zone(self, zone: str) -> None:
        """Create the storage for `zone`, unless it exists."""

    def list_zones(self) -> list[str]:
        """Return the zones that the store has, whether or not a directory lists them."""

    def append(self, zone: str, records: Sequence[bytes], bundles: Sequence[Bundle] = ()) -> int:
        """Return the last record's offset once all is durable. Raises Unconfirmed if the outcome is unknown."""

    def read(self, zone: str, start: int = 0) -> Iterator[tuple[int, bytes]]:
        """Yield offsets and records from `start`, at least up to those acknowledged before the call."""

    def read_bundle(self, zone: str, key: bytes) -> bytes | None: ...

    def read_bundles(self, zone: str) -> Iterator[Bundle]:
        """Yield every bundle of `zone`, possibly with overwritten copies that the store still has."""

    def list_bundle_keys(self, zone: str, start: bytes, stop: bytes) -> Iterator[bytes]:
        """Yield the stored keys in [start, stop), in order."""

    def overwrite_bundles(self, zone: str, bundles: Mapping[bytes, bytes | None]) -> None:
        """Replace bundles with data of the same length; with None, destroy them completely."""

    def purge_overwritten(self, zone: str) -> None:
        """Remove overwritten bytes from the store's files: at once if possible, else within its compaction lag."""

    def list_unpurged_keys(self, zone: str) -> Iterator[bytes]:
        """Yield the keys of bundles whose overwritten bytes are still in the store's files."""

    def use_expedited_purge(self, zone: str) -> AbstractContextManager[None]:
        """Within the block, `purge_overwritten` takes effect as fast as the store allows, at any cost in I/O."""

    def close(self) -> None: ...
