"""The results of `ledger doctor`, and the checks that it shares with the backends."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ledger.storage.database import BUSY_TIMEOUT_SECONDS

MAX_CHECKED_BYTES = 2**26  # of a database file without --deep, because SQLite's check reads every page
REBUILD_REMEDY = "Run `ledger doctor --rebuild-index`. The log is not touched."
REPAIR_REMEDY = "Run `ledger doctor --repair` where the root key is."


class Diagnosis(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


class Check(NamedTuple):
    """A check that runs when `diagnoses` is iterated."""

    name: str
    success_detail: str  # reported if there is no diagnosis
    diagnoses: Iterator[Diagnosis]
    is_prerequisite: bool = False  # if it fails, no later check runs


def make_failure(check: str, detail: str, remedy: str) -> Diagnosis:
    return Diagnosis(check, "failed", detail, remedy)


def make_warning(check: str, detail: str, remedy: str) -> Diagnosis:
    return Diagnosis(check, "warning", detail, remedy)


def check_database_file(check: str, path: Path, label: str, remedy: str, *, deep: bool) -> Iterator[Diagnosis]:
    """Run SQLite's integrity check on `path`. A missing file fails it."""
    if not deep and path.exists() and path.stat().st_size > MAX_CHECKED_BYTES:
        yield Diagnosis(
            check, "ok", f"{label} is large, so only `ledger doctor --deep` runs SQLite's integrity check on it"
        )
    elif corruption := find_corruption(path):
        yield make_failure(check, f"{path}: {corruption}", remedy)


def find_corruption(path: Path) -> str | None:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=BUSY_TIMEOUT_SECONDS, uri=True)) as sql:
            (result,) = sql.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        return str(error)
    except UnicodeDecodeError:  # SQLite's message quoted the damaged bytes
        return "its schema is malformed"
    return None if result == "ok" else str(result)
