"""Atomic, durable writes of files with mode 600."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def write_private_file(path: Path, data: bytes, *, replace: bool = False) -> None:
    with create_private_file(path, replace=replace) as file:
        file.write(data)


@contextmanager
def create_private_file(path: Path, *, replace: bool = False) -> Iterator[BinaryIO]:
    """Yield a file that becomes `path` on exit. Raises FileExistsError if `path` exists and `replace` is false."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".new-") as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        temporary_path.touch(mode=0o600)
        with temporary_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if replace:
            temporary_path.replace(path)
        else:
            path.hardlink_to(temporary_path)
    directory_descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory_descriptor)
    finally:
        os.close(directory_descriptor)
