"""High-water marks: the latest size and root of each zone that this host observed, stored outside the log and index.

There are two copies. One is in the home, and is copied with it. The other is in the user's state directory, and
survives a restore of the home from an old backup.
"""

import fcntl
import logging
import os
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ledger.core.state import ZoneState
from ledger.storage.file_locks import release_lock
from ledger.storage.log import Cursor

_LAYOUT = struct.Struct(">8sQQ32sq16s")  # one sector, so a power failure leaves the old mark or the new
_MAGIC = b"ELmark1\n"
_EPOCH_AND_SIZE = slice(8, 24)  # big-endian, so the bytes compare as the numbers do
_TREE_HEAD = slice(8, 56)  # epoch, size and root

logger = logging.getLogger("ledger")


class HighWaterMark(NamedTuple):
    epoch: int
    size: int
    root: bytes
    cursor: Cursor  # a record that lies at or after `size`

    def is_extended_by(self, zone: ZoneState) -> bool:
        """Return whether `zone` has this root at this size, or a later epoch, which means a recorded loss."""
        return zone.head.epoch > self.epoch or zone.get_root_at(self.size) == self.root


class HighWaterMarkStore:
    def __init__(self, directories: Sequence[Path]) -> None:
        self._directories = [str(directory) for directory in directories]
        self._warned_directories: set[str] = set()
        self._last_saved: tuple[bytes, HighWaterMark | None] = (
            b"",
            None,
        )  # the last mark saved, to skip locking and decoding it

    def get_marks(self, zone: str) -> list[HighWaterMark]:
        marks, (last_data, last_mark) = [], self._last_saved
        for directory in self._directories:
            try:
                descriptor = os.open(f"{directory}/{zone}", os.O_RDONLY)
            except FileNotFoundError, NotADirectoryError, PermissionError:
                continue
            try:
                mark = (
                    last_mark
                    if last_mark and os.pread(descriptor, _LAYOUT.size, 0) == last_data
                    else _read_locked_mark(descriptor)
                )
            finally:
                os.close(descriptor)
            if mark and mark not in marks:
                marks.append(mark)
        return marks

    def list_zones(self) -> set[str]:
        return {path.name for directory in self._directories for path in Path(directory).glob("G*.U*.P*.Z*")}

    def save_mark(self, zone: str, mark: HighWaterMark) -> None:
        """Save `mark` unless a later one is stored. An OSError is only logged, since the write is already durable."""
        data = _LAYOUT.pack(_MAGIC, mark.epoch, mark.size, mark.root, *mark.cursor)
        self._last_saved = data, mark
        for directory in self._directories:
            try:
                _advance_mark(directory, zone, data)
            except OSError as error:
                if directory not in self._warned_directories:
                    self._warned_directories.add(directory)
                    logger.warning("cannot save high-water marks in %s: %s", directory, error.strerror)


def _advance_mark(directory: str, zone: str, data: bytes) -> None:
    try:
        descriptor = os.open(f"{directory}/{zone}", os.O_RDWR)
    except FileNotFoundError:
        Path(directory).mkdir(parents=True, exist_ok=True)
        descriptor = os.open(f"{directory}/{zone}", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        stored = os.pread(descriptor, _LAYOUT.size, 0)
        if (
            not _is_mark(stored)
            or stored[_EPOCH_AND_SIZE] < data[_EPOCH_AND_SIZE]
            or stored[_TREE_HEAD] == data[_TREE_HEAD]
        ):
            os.pwrite(descriptor, data, 0)
    finally:
        release_lock(descriptor)


def _read_locked_mark(descriptor: int) -> HighWaterMark | None:
    """Read under a shared lock, to avoid a torn read."""
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    try:
        data = os.pread(descriptor, _LAYOUT.size, 0)
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    if not _is_mark(data):
        return None
    _, epoch, size, root, offset, fingerprint = _LAYOUT.unpack(data)
    return HighWaterMark(epoch, size, root, Cursor(offset, fingerprint))


def _is_mark(data: bytes) -> bool:
    """Return False for a file that was created but not written before a power failure."""
    return len(data) == _LAYOUT.size and data.startswith(_MAGIC)
