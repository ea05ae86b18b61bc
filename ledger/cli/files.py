"""Files that are named on the command line."""

from pathlib import Path

import click

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def read_file_prefix(file: Path, limit: int) -> bytes:
    """Read up to `2 * limit` bytes of `file`, which is enough to detect that it exceeds `limit`."""
    with file.open("rb") as stream:
        return stream.read(2 * limit)
