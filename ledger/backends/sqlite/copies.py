"""Detecting that an embedded log is a copy, whose open grants may have been used in the original.

`log.db` stores the identity of its home: the inode and change time of the file `instance`, which copying does not
preserve. In a home with another identity, the decisions that the log already holds cannot start.
"""

from pathlib import Path

from ledger.backends.sqlite.log import SqliteLog
from ledger.core.format.events import Cancellation, Execution, Proposal
from ledger.core.format.ids import format_id
from ledger.core.format.records import Batch
from ledger.core.state import ZoneState
from ledger.errors import Refused
from ledger.storage.files import write_private_file


def check_batch(log: SqliteLog, home_path: Path, zone: ZoneState, batch: Batch) -> None:
    """Raise Refused if `batch` would start or cancel a decision that was open when the log was copied.

    Cancelling would free a task that may be done. Call this under the index lock.
    """
    if {Proposal, Execution, Cancellation}.isdisjoint(batch.kinds):
        return
    home_identity = _get_home_identity(home_path)
    stored_identity, copied_size = log.get_origin(zone.name)
    if stored_identity != home_identity:
        copied_size = 0 if stored_identity is None else zone.size
        log.set_origin(zone.name, home_identity, copied_size)
    for event in batch.events if copied_size else ():
        decision = zone.decisions.get(event.decision) if isinstance(event, Execution | Cancellation) else None
        if decision and decision.position < copied_size and decision.state in ("approved", "approval_required"):
            raise Refused(
                "log_lost",
                f"log_lost: this home is a copy, and decision {format_id(decision.id)}"
                " may have run in the original. Run"
                " `ledger zone confirm-final` if nothing was written there after the copy was made; otherwise run"
                f" `ledger zone record-loss {zone.name}`, and repeat any later revocation or erasure.",
                format_id(decision.id),
            )


def set_copied_size(log: SqliteLog, home_path: Path, zone_name: str, copied_size: int) -> None:
    """Keep the decisions at positions below `copied_size` from starting in this home; with 0, allow all."""
    log.set_origin(zone_name, _get_home_identity(home_path), copied_size)


def _get_home_identity(home_path: Path) -> str:
    path = home_path / "instance"
    if not path.exists():
        write_private_file(path, b"")
    status = path.stat()
    return f"{status.st_ino}:{status.st_ctime_ns}"
