"""Codex's apply_patch format."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from ledger.adapters.hook.access import FileAccess

_HEADER = re.compile(r"^[ \t]*\*\*\* (Add File|Update File|Delete File|Move to): (.+)$", re.MULTILINE)


def find_patch_accesses(patch: str, cwd: Path) -> Iterator[FileAccess]:
    for header, following in pairwise([*_HEADER.finditer(patch), None]):
        if header and "\0" not in header[2]:
            section = patch[header.start() : following.start() if following else None]
            yield FileAccess(cwd / header[2].strip(), "edit" if header[1] == "Update File" else "replace", section)


def apply_section(section: str, content: bytes) -> bytes | None:
    """Predict a file's content after its `section` of a patch. Returns None unless every hunk matches exactly."""
    header, _, body = section.encode(errors="replace").partition(b"\n")
    if b"*** Add File" in header:
        return b"".join(line[1:] + b"\n" for line in body.split(b"\n") if line.startswith(b"+"))
    if b"*** Update File" not in header:
        return None
    content, index = b"\n" + content.removesuffix(b"\n") + b"\n", 0
    for hunk in re.split(rb"(?m)^@@.*\n", body):
        lines = [line for line in hunk.splitlines() if not line.startswith(b"***")]
        old, new = (b"\n" + b"".join(line[1:] + b"\n" for line in lines if line[:1] != sign) for sign in (b"+", b"-"))
        if lines:
            if (index := content.find(old, index) if old != b"\n" else len(content) - 1) < 0:
                return None
            content = content[:index] + new + content[index + len(old) :]
            index += len(new) - 1
    return content[1:]
