"""How a tool call uses a file."""

from pathlib import Path
from typing import Literal, NamedTuple

type AccessMode = Literal[
    "read",
    "partial_read",
    "append",  # loses nothing, so it needs no current read
    "edit",  # keeps the rest of the file, so the file may be unread, but not stale
    "overwrite",  # with a program's output, or by deleting: as `edit`, but not over another session's unread edit
    "replace",  # with text that the model wrote, so the model must have read all of this version
]
READ_MODES = ("read", "partial_read")


class FileAccess(NamedTuple):
    path: Path
    mode: AccessMode
    patch: str | None = None  # this file's section of an apply_patch patch
