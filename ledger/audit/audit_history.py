"""The tree heads and results that an auditor stores between audits."""

import json
import logging
from contextlib import suppress
from typing import NamedTuple

from ledger.audit.audit_index import iterate_spans
from ledger.audit.report import Report
from ledger.audit.tree_head_assertions import TreeHeadAssertion
from ledger.errors import Unavailable
from ledger.storage import clock
from ledger.storage.database import Database
from ledger.storage.files import write_private_file
from ledger.storage.home import Home, get_state_directory
from ledger.storage.index import IndexedZone

_RESULTS_FILE = "verified.1.json"
_ROOTS_FILE = "exports.1.db"
_SCHEMA = "CREATE TABLE IF NOT EXISTS roots (zone, epoch, size, root, PRIMARY KEY (zone, epoch, size)) WITHOUT ROWID;"

logger = logging.getLogger("ledger")


class LastAuditResult(NamedTuple):
    """The result of a zone's last audit. For display only: anyone who can write to the home can change it."""

    time: int  # microseconds
    size: int
    ok: bool


def read_last_audit_results(home: Home) -> dict[str, LastAuditResult]:
    try:
        return {
            zone: LastAuditResult(**row) for zone, row in json.loads((home.path / _RESULTS_FILE).read_bytes()).items()
        }
    except OSError, ValueError, TypeError, AttributeError:
        return {}


def save_audit_results(home: Home, report: Report) -> None:
    failed_zones, now = {problem.zone for problem in report.problems if problem.zone}, clock.now()
    sizes = dict.fromkeys(failed_zones, 0) | {name: zone.size for name, zone in report.zones.items()}
    rows = {name: LastAuditResult(now, size, name not in failed_zones)._asdict() for name, size in sizes.items()}
    with suppress(OSError):  # a read-only home can be audited
        write_private_file(home.path / _RESULTS_FILE, json.dumps(rows).encode(), replace=True)


def read_high_water_marks(home: Home) -> list[TreeHeadAssertion]:
    """Return the tree heads that this home's clients, gatekeepers and earlier audits have observed."""
    marks = (
        (zone, mark)
        for zone in sorted(home.high_water_marks.list_zones())
        for mark in home.high_water_marks.get_marks(zone)
    )
    return [TreeHeadAssertion("memory", zone, mark.size, mark.root, mark.epoch) for zone, mark in marks]


class VerifiedRootStore:
    """Stores the Merkle root after every record of the exports verified so far.

    The newest root alone cannot distinguish an older export from a shorter one that was rewritten.
    """

    def __init__(self, ledger_id: bytes) -> None:
        self._path = get_state_directory() / ledger_id.hex() / _ROOTS_FILE
        self._database = Database(self._path, _SCHEMA, rank=1)

    def get_newest(self, zone: str) -> TreeHeadAssertion | None:
        return self._fetch_first(
            zone, "SELECT size, root, epoch FROM roots WHERE zone = ? ORDER BY epoch DESC, size DESC"
        )

    def find_head_at_or_before(self, zone: IndexedZone) -> TreeHeadAssertion | None:
        """Return the stored head of the zone's epoch with the largest size that is at most `zone.size`."""
        query = "SELECT size, root, epoch FROM roots WHERE zone = ? AND epoch = ? AND size <= ? ORDER BY size DESC"
        return self._fetch_first(zone.name, query, zone.head.epoch, zone.size)

    def save_roots(self, zones: list[IndexedZone]) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._database as sql, sql:
                sql.execute("BEGIN IMMEDIATE")
                for zone in zones:
                    stored_head = self.find_head_at_or_before(zone)
                    spans = iterate_spans(zone, stored_head.size if stored_head else 0)
                    rows = ((zone.name, zone.head.epoch, span.size, span.root) for span, _ in spans)
                    sql.executemany("INSERT OR IGNORE INTO roots VALUES (?, ?, ?, ?)", rows)
        except (OSError, Unavailable) as error:
            logger.warning("cannot store the roots of this export in %s: %s", self._path.parent, error)

    def close(self) -> None:
        self._database.close()

    def _fetch_first(self, zone: str, query: str, *bounds: int) -> TreeHeadAssertion | None:
        if not self._path.exists():
            return None
        with self._database as sql:
            row = sql.execute(f"{query} LIMIT 1", (zone, *bounds)).fetchone()
        return TreeHeadAssertion("memory", zone, *row) if row else None
