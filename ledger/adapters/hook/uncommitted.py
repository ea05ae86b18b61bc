"""Which session made each uncommitted edit, so that another's `git reset --hard` or `rm` cannot discard it."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ledger.adapters.hook.checkout import ABSENT, Checkout, find_worktree_roots, resolve_real_path
from ledger.adapters.hook.sessions import Sessions
from ledger.adapters.hook.shell.git import Discard


class RecordedEdit(NamedTuple):
    path: str
    version: str  # after the edit
    session: str
    agent: str


class UncommittedEdits:
    def __init__(self, sessions: Sessions, checkout: Checkout, agent: str) -> None:
        self._sessions, self._store, self._checkout, self._agent = sessions, sessions.store, checkout, agent
        self._prefix = sessions.make_key("edited")

    def record_edit(self, path: Path, version: str) -> None:
        if find_worktree_roots(path):
            edit = RecordedEdit(str(path), version, self._sessions.session, self._agent)
            self._store.put(self._get_path_prefix(path) + self._sessions.make_key(edit.session), json.dumps(edit))

    def clear_if_unmodified(self, path: Path) -> None:
        """Call before a write. If `path` equals HEAD, other sessions' edits of it were committed or reverted."""
        edits = dict(self._list_other_edits(self._get_path_prefix(path)))
        if edits and self._get_committed_version(path) == self._checkout.read_version(path):
            for key in edits:
                self._store.delete(key)

    def find_discarded(self, discards: Iterable[Discard | Path]) -> RecordedEdit | None:
        """An uncommitted edit by another live session that `discards` would lose. A Path stands for all under it."""
        edits = [edit for _, edit in self._list_other_edits(self._prefix)]
        live_sessions = set(filter(self._sessions.is_live, {edit.session for edit in edits}))
        if not (edits := [edit for edit in edits if edit.session in live_sessions]):
            return None
        changed: set[Path] = set()
        for discard in dict.fromkeys(discards):
            if isinstance(discard, Discard):
                changed.update(_list_changed_files(discard))
                continue
            removed = resolve_real_path(discard)
            for path in {path for edit in edits if (path := Path(edit.path)).is_relative_to(removed)}:
                changed.update(_list_changed_files(Discard(path.parent, (f":(literal){path.name}",), True, True)))
        at_risk = (edit for edit in edits if Path(edit.path) in changed)
        return next((edit for edit in at_risk if edit.version != self._get_committed_version(Path(edit.path))), None)

    def _list_other_edits(self, prefix: bytes) -> Iterator[tuple[bytes, RecordedEdit]]:
        for key, value in self._store.list_by_prefix(prefix):
            if (edit := RecordedEdit(*json.loads(value))).session != self._sessions.session:
                yield key, edit

    def _get_path_prefix(self, path: Path) -> bytes:
        return self._prefix + self._sessions.make_key(self._checkout.get_resource_name(path))

    def _get_committed_version(self, path: Path) -> str:
        directory = next(parent for parent in path.parents if parent.is_dir())
        content = _run_git(directory, "cat-file", "--filters", f"HEAD:./{path.relative_to(directory)}")
        return ABSENT if content is None else self._checkout.compute_version(path, [content])


def is_directory_discarded(discard: Discard | Path, directory: Path) -> bool:
    """Whether `discard` deletes files under `directory`, which git does not track."""
    if isinstance(discard, Path):
        return resolve_real_path(discard).is_relative_to(directory) or directory.is_relative_to(
            resolve_real_path(discard)
        )
    if not discard.has_untracked and not discard.has_ignored:
        return False
    return any(path.is_relative_to(directory) for path in _list_changed_files(discard))


def _list_changed_files(discard: Discard) -> Iterator[Path]:
    if not (output := _run_git(discard.cwd, "rev-parse", "--show-toplevel")):
        return
    root = resolve_real_path(Path(os.fsdecode(output.removesuffix(b"\n"))))
    options = ["--porcelain", "-z", "--no-renames", "--untracked-files=all", *["--ignored"] * discard.has_ignored]
    is_discarded = {b"??": discard.has_untracked, b"!!": discard.has_ignored}
    for entry in (_run_git(discard.cwd, "status", *options, "--", *discard.pathspecs) or b"").split(b"\0")[:-1]:
        if is_discarded.get(entry[:2], discard.has_tracked):
            yield root / os.fsdecode(entry[3:])


def _run_git(directory: Path, *arguments: str) -> bytes | None:
    """The output of a read-only git command, or None if it fails, as it does outside a repository."""
    import subprocess  # slow to import, and most calls do not need it

    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", "-C", str(directory), *arguments]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    return None if process.returncode else process.stdout
