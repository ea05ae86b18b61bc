"""Maps the files of the shared checkout to resource names and versions."""

import hashlib
import hmac
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ledger.core.format.fields import MAX_NAME_LENGTH
from ledger.errors import Misconfigured
from ledger.storage.calls import CallStore
from ledger.storage.files import write_private_file
from ledger.storage.home import Home

SETTINGS_FORMAT = 1
SETTINGS_FILE_NAME = "hook.json"
ENROLLER_NAME = "coding-agents"
RESOURCE_PREFIX = "file/"
ABSENT = "absent"


def resolve_real_path(path: Path) -> Path:
    """Resolve symlinks in `path`, and use each name's stored case if the file system is case-insensitive."""
    root, *names = path.resolve().parts
    resolved = Path(root)
    for name in names:
        with suppress(OSError):
            if name != name.swapcase() and (resolved / name.swapcase()).samefile(resolved / name):
                stored_names = (entry.name for entry in resolved.iterdir() if entry.name.casefold() == name.casefold())
                name = min(stored_names, default=name)
        resolved /= name
    return resolved


def save_settings(home: Home, root: Path, zone: str, *, has_default_tools: bool) -> None:
    settings = {"format": SETTINGS_FORMAT, "checkout": str(root), "zone": zone, "default_tools": has_default_tools}
    write_private_file(home.path / SETTINGS_FILE_NAME, f"{json.dumps(settings, indent=2)}\n".encode(), replace=True)


def find_worktree_roots(path: Path) -> list[Path]:
    """The worktrees that contain `path`, innermost first. Claude Code's worktrees may have no `.git`."""
    return [
        parent
        for parent in path.parents
        if parent.parts[-3:-1] == (".claude", "worktrees") or (parent / ".git").exists()
    ]


@dataclass(frozen=True)
class Checkout:
    root: Path
    zone: str
    secret: bytes
    has_default_tools: bool

    @classmethod
    def load(cls, home: Home, store: CallStore) -> Checkout:
        try:
            settings = json.loads((home.path / SETTINGS_FILE_NAME).read_bytes())
        except FileNotFoundError:
            raise Misconfigured("this ledger is not set up for coding agents; run `ledger hook setup`") from None
        if settings["format"] != SETTINGS_FORMAT:
            raise Misconfigured(
                f"{SETTINGS_FILE_NAME} has format {settings['format']}, and this release reads format {SETTINGS_FORMAT}"
            )
        root, has_default_tools = resolve_real_path(Path(settings["checkout"])), settings.get("default_tools", False)
        return cls(root, settings["zone"], store.get_secret("hook", partial(os.urandom, 32)), has_default_tools)

    def format_relative_path(self, path: Path) -> str:
        """Format the resolved `path` relative to `root`, or as an absolute path if it is outside."""
        return _format_path(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def list_path_forms(self, path: Path) -> list[str]:
        """List the forms of `path` that policy may match: absolute, and relative to the checkout in each worktree."""
        repository_root = next(iter(find_worktree_roots(self.root / "_")), self.root)
        worktrees = find_worktree_roots(path)
        roots = [self.root, *worktrees, *(root / self.root.relative_to(repository_root) for root in worktrees)]
        forms = [path, *(path.relative_to(root) for root in roots if path.is_relative_to(root))]
        return list(dict.fromkeys(map(_format_path, forms)))

    def find_hard_links(self, paths: Iterable[Path]) -> set[Path]:
        """Find every path, in the checkout and in their own worktrees, of those `paths` that have several links."""
        linked = {path.stat().st_ino: path for path in paths if path.is_file() and path.stat().st_nlink > 1}
        roots = {root for path in linked.values() for root in (self.root, *find_worktree_roots(path)[:1])}
        entries = (entry for root in roots for entry in _scan_files(root) if entry.inode() in linked)
        return {resolve_real_path(Path(entry)) for entry in entries if linked[entry.inode()].samefile(entry)}

    def get_resource_name(self, path: Path) -> str:
        name = RESOURCE_PREFIX + self.format_relative_path(path)
        if len(name) <= MAX_NAME_LENGTH:
            return name
        return f"{name[: MAX_NAME_LENGTH - 65]}~{hashlib.sha256(name.encode()).hexdigest()}"

    def read_version(self, path: Path) -> str:
        """Hash the file at `path`. Without a key, the log would allow guessing a short file or comparing two."""
        if not path.is_file():  # opening a pipe would block
            return ABSENT
        with path.open("rb") as file:
            return self.compute_version(path, iter(partial(file.read, 2**20), b""))

    def compute_version(self, path: Path, chunks: Iterable[bytes]) -> str:
        digest = hmac.new(self.secret, b"evidence-ledger file v1\n" + os.fsencode(path) + b"\0", "sha256")
        for chunk in chunks:
            digest.update(chunk)
        return digest.hexdigest()[:32]


def _format_path(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _scan_files(root: Path) -> Iterator[os.DirEntry[str]]:
    directories = [str(root)]
    while directories:
        with suppress(OSError), os.scandir(directories.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    yield entry
                elif entry.name != ".git":
                    directories.append(entry.path)
