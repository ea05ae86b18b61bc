"""Verifies a ledger in its store, without reading the shared index or writing to the log.

The log may grow during the audit, so one zone can assert a size of another zone that has not been read yet. The
asserted events were written before the assertion. Reading the other zone up to that size therefore terminates, and
gives a consistent cut in which every assertion can be checked.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from hashlib import sha256
from itertools import chain
from pathlib import Path

from ledger.audit import audit_history
from ledger.audit.checkpoints import ExternalCheckpoint, validate_checkpoints
from ledger.audit.cross_zone_checks import build_report
from ledger.audit.replay import ProgressCallback, Replay
from ledger.audit.report import Report
from ledger.audit.verification_pool import Row, decode_rows
from ledger.core import coordinates
from ledger.core.crypto.notes import Verifier
from ledger.errors import Unavailable
from ledger.storage.high_water_marks import HighWaterMark
from ledger.storage.home import Home, get_state_directory
from ledger.storage.log import Cursor, Log


def verify_ledger(
    home: Home,
    *,
    root: bytes | None = None,
    checkpoints: Iterable[bytes] = (),
    witnesses: Sequence[Verifier] = (),
    resume: bool = False,
    progress: ProgressCallback | None = None,
) -> Report:
    """Verify every record of a ledger, and derive every verdict again.

    Args:
        home: The ledger's home.
        root: The trusted root public key. The default is the home's.
        checkpoints: Signed checkpoint notes that the log must extend.
        witnesses: The witnesses that must have cosigned each of `checkpoints`.
        resume: Whether to read only the records after the last audit that also used `resume`.
        progress: Called with the event count of each verified batch.

    Returns:
        The verification report.

    Raises:
        InvalidInput: An item of `checkpoints` is not a checkpoint.
        Unavailable: The store cannot be read, or another audit of this home is using `resume`.
    """
    external_checkpoints = list(map(ExternalCheckpoint, checkpoints))
    with open_audit(home, resume=resume, progress=progress) as audit:
        return audit.verify_log(root, external_checkpoints, witnesses)


def follow(
    home: Home,
    stop: threading.Event,
    *,
    root: bytes | None = None,
    checkpoints: Iterable[bytes] = (),
    witnesses: Sequence[Verifier] = (),
    resume: bool = False,
    interval: float = 1.0,
) -> Iterator[Report]:
    """Verify a ledger continuously as it grows.

    Args:
        home: The ledger's home.
        stop: Ends the iteration when it is set.
        root: The trusted root public key. The default is the home's.
        checkpoints: Signed checkpoint notes that the log must extend.
        witnesses: The witnesses that must have cosigned each of `checkpoints`.
        resume: Whether to start after the last audit that also used `resume`.
        interval: The number of seconds between reads of the log.

    Yields:
        The current report, and then each report that differs from the previous one.

    Raises:
        InvalidInput: An item of `checkpoints` is not a checkpoint.
        Unavailable: The store cannot be read, or another audit of this home is using `resume`.
    """
    external_checkpoints, previous_report = list(map(ExternalCheckpoint, checkpoints)), None
    with open_audit(home, resume=resume) as audit:
        while previous_report is None or not stop.wait(interval):
            if (report := audit.verify_log(root, external_checkpoints, witnesses)) != previous_report:
                yield report
            previous_report = report


@contextmanager
def open_audit(home: Home, *, resume: bool = False, progress: ProgressCallback | None = None) -> Iterator[Audit]:
    replay = Replay(home.ledger_id, _create_resume_index_path(home) if resume else None, progress)
    with ExitStack() as stack:
        log = stack.enter_context(closing(home.open_log()))
        stack.callback(replay.index.close)
        try:
            stack.enter_context(replay.index.open_transaction(wait=False))
        except BlockingIOError:
            raise Unavailable(
                "another audit of this home is using --resume; wait for it to finish, or omit --resume"
            ) from None
        yield Audit(home, log, replay)


class Audit:
    def __init__(self, home: Home, log: Log, replay: Replay) -> None:
        self.home = home
        self.log = log
        self.replay = replay

    def verify_log(
        self,
        root: bytes | None = None,
        checkpoints: Sequence[ExternalCheckpoint] = (),
        witnesses: Sequence[Verifier] = (),
    ) -> Report:
        """Replay the log up to its current end, and return the report."""
        # Read the marks before the log, or a mark that is raised in between would look like data loss.
        stored_heads = audit_history.read_high_water_marks(self.home)
        self._replay_consistent_cut(
            {assertion.zone for assertion in (*stored_heads, *(checkpoint.assertion for checkpoint in checkpoints))}
        )
        checkpoint_heads, checkpoint_problems = validate_checkpoints(checkpoints, self.replay, witnesses)
        report = build_report(self.replay, root or self.home.founder, [*checkpoint_heads, *stored_heads])
        report.problems += checkpoint_problems
        self.replay.index.commit_changes()
        if report.zones or report.root == self.home.founder:  # a mistyped key says nothing about the ledger
            self._save_results(report)
        return report

    def _replay_consistent_cut(self, expected_zones: set[str]) -> None:
        replay = self.replay
        read_zones: set[str] = set()
        rechecked: set[str] = set()
        expected_zones = {coordinates.ROOT_DIRECTORY, *self.log.list_zones(), *expected_zones}
        while True:
            listed = replay.get_listings()
            unlisted = {name for name in replay.get_unlisted_zones() if replay.get_zone(name).summary.has_agent_events}
            if unread := {*expected_zones, *listed, *replay.required_sizes} - read_zones:
                self._replay_to_end(unread)
                read_zones |= unread
            elif replay.required_sizes:
                required_sizes, replay.required_sizes = replay.required_sizes, {}
                for name, size in required_sizes.items():
                    self._replay_to_size(name, size)
            elif unopened := {name for name in listed if not replay.get_zone(name).state.size} - rechecked:
                self._replay_to_end(unopened)  # they may have been opened and listed since they were read
                rechecked |= unopened
            elif unlisted := unlisted - rechecked:
                self._replay_to_end({coordinates.ROOT_DIRECTORY, *map(coordinates.get_directory_zone, unlisted)})
                rechecked |= unlisted
            else:
                return

    def _replay_to_end(self, names: Iterable[str]) -> None:
        # Read the directories and audit zones first: they assert sizes of others, so few zones need a second read.
        ordered = sorted(
            names, key=lambda name: (coordinates.is_working_zone(name), coordinates.get_level_numbers(name))
        )
        with closing(decode_rows(chain.from_iterable(map(self._read_new_rows, ordered)))) as rows:
            self.replay.fold_rows(rows)

    def _replay_to_size(self, name: str, size: int) -> None:
        if self.replay.get_zone(name).state.size < size:
            for row in self._read_new_rows(name):
                self.replay.fold_rows([(row, row.record)])
                if self.replay.get_zone(name).state.size >= size:
                    return

    def _read_new_rows(self, name: str) -> Iterator[Row]:
        """Return the rows after the last folded record. If that record has changed, reset the zone and return all."""
        zone = self.replay.get_zone(name).state
        records = self.log.read(name, max(zone.offset, 0))
        if zone.cursor and zone.cursor != Cursor.from_record(*next(records, (-1, b""))):
            self.replay.reset_zone(name)
            records = self.log.read(name)
        return (Row(name, offset, record) for offset, record in records)

    def _save_results(self, report: Report) -> None:
        failed_zones = {problem.zone for problem in report.problems}
        for name in report.zones.keys() - failed_zones:
            zone = self.replay.get_zone(name).state
            if zone.cursor and zone.size:
                self.home.high_water_marks.save_mark(
                    name, HighWaterMark(zone.head.epoch, zone.size, zone.head.root, zone.cursor)
                )
        audit_history.save_audit_results(self.home, report)


def _create_resume_index_path(home: Home) -> Path:
    """Return a path in the auditor's state directory, because the ledger's writers can also write to the home."""
    directory = get_state_directory() / home.ledger_id.hex() / f"audit-{sha256(bytes(home.path)).hexdigest()[:16]}"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory / home.get_index_path("audit").name
