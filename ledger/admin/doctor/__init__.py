"""Health checks, and the repairs that need no decision by an operator."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress

from ledger.admin.admin import Admin
from ledger.admin.doctor import host, zones
from ledger.admin.event_writer import AdminEventWriter
from ledger.admin.grants import grant_key
from ledger.admin.handover import finish_move
from ledger.admin.zones import copy_keys
from ledger.backends import get_backend
from ledger.backends.diagnosis import Check, Diagnosis, find_corruption, make_failure
from ledger.core import coordinates
from ledger.errors import LedgerError, Unavailable
from ledger.storage.home import Home
from ledger.storage.index import Index
from ledger.storage.replica import Replica

_SUCCESS_DETAILS = {
    "disk": "the disk is local, and has free space",
    "index_files": "the index files pass SQLite's integrity check",
    "tails": "every zone extends what this machine has seen of it",
    "keys": "the keys in this home are private and granted",
    "grants": "every zone has its directory's grants and revocations",
    "versions": "every zone has the newest format and rules",
    "handovers": "no hand-over is in progress",
    "clock": "no zone's time is ahead of this machine's",
    "erasures": "no erased payload is still stored",
    "index": "the index agrees with the log",
}


def run_checks(home: Home, *, deep: bool = False) -> Iterator[Diagnosis]:
    """Yield at least one diagnosis for each check, stopping if a prerequisite fails. `deep` replays the whole log."""
    yield from _run_named_check("disk", host.check_disk(home))
    if not (yield from _run_named_check("index_files", host.check_index_files(home, deep))):
        return
    backend = get_backend(home)
    with closing(backend.check_store(home, deep=deep)) as checks:
        for check in checks:
            if not (yield from _run_check(check)) and check.is_prerequisite:
                return
    with closing(Replica(home)) as replica:
        try:
            known_names, stored_names = zones.list_known_zones(replica), set(replica.log.list_zones())
        except LedgerError as error:
            yield _make_aborted_diagnosis("tails", error)
            return
        names = [name for name in known_names if name in stored_names]
        yield from _run_named_check("tails", zones.check_tails(replica, known_names))
        for check in backend.check_services(replica, known_names, names):
            yield from _run_check(check)
        yield from _run_named_check("keys", host.check_keys(replica, names))
        yield from _run_named_check("grants", zones.check_grants(replica, names))
        yield from _run_named_check("versions", zones.check_versions(replica, names))
        yield from _run_named_check("handovers", zones.check_handovers(replica, names))
        yield from _run_named_check("clock", zones.check_clock(replica, names))
        yield from _run_named_check("erasures", zones.check_erasures(replica, names))
        yield from _run_named_check("index", zones.check_index(replica, names, deep))


def rebuild_index(home: Home, report_progress: Callable[[int], None] = lambda _: None) -> None:
    """Discard the indexes and fold the log again. Other processes on this host wait, then use the new index."""
    with closing(Replica(home)) as replica:
        replica.index.delete_files()
        for path in host.list_index_files(home):
            # An index without a lock file may be in use, so it is discarded only if it is corrupt.
            if path.with_name(f"{path.name}.lock").exists() or find_corruption(path):
                with suppress(BlockingIOError):  # a running server holds its lock
                    Index(home.ledger_id, path).delete_files(wait=False)
        stored_names = set(replica.log.list_zones())
        for name in filter(stored_names.__contains__, zones.list_known_zones(replica)):
            with replica.index.open_transaction():
                report_progress(replica.fold_new_records(name).size)


def repair_ledger(admin: Admin) -> list[str]:
    """Correct Kafka's topics, and finish interrupted grants, revocations and hand-overs.

    Returns:
        The topics that were created or changed, and the zones that were written to.
    """
    errors, topics = [], []
    with admin.open_writer() as writer:
        names = zones.list_known_zones(writer.replica)
        try:
            topics = get_backend(writer.replica.home).repair_store(writer.replica.log, names)
        except LedgerError as error:
            errors.append(str(error))
        for repair_zone in (
            _repair_keys,
            _repair_ownership_map,
        ):  # a hand-over can wait on an agent, and a revocation must not
            for name in names[1:]:
                try:
                    repair_zone(writer, name)
                except LedgerError as error:
                    errors.append(f"{name}: {error}")
    if errors:
        raise Unavailable(f"{len(errors)} repairs could not be made. The first error: {errors[0]}")
    return topics + sorted(writer.written_zones, key=coordinates.get_level_numbers)


def _repair_keys(writer: AdminEventWriter, name: str) -> None:
    replica = writer.replica
    copy_keys(writer, name)
    with replica.open_view(name) as zone:
        interrupted = zones.find_partial_grants(replica.sync_zone(coordinates.get_directory_zone(name)), zone)
    for grant in interrupted:
        grant_key(writer, grant)


def _repair_ownership_map(writer: AdminEventWriter, name: str) -> None:
    if coordinates.is_directory(name):
        with writer.replica.open_view(name) as directory:
            moving_zones = [each.homes[0].zone for _, each in directory.territories.items() if each.moving_from]
        for zone in moving_zones:
            finish_move(writer, zone)


def _run_named_check(check: str, diagnoses: Iterator[Diagnosis]) -> Generator[Diagnosis, None, bool]:
    return _run_check(Check(check, _SUCCESS_DETAILS[check], diagnoses))


def _run_check(check: Check) -> Generator[Diagnosis, None, bool]:
    """Yield the diagnoses of `check`, and return whether it passed."""
    diagnoses: list[Diagnosis] = []
    try:
        diagnoses.extend(check.diagnoses)
    except (LedgerError, OSError) as error:
        diagnoses.append(_make_aborted_diagnosis(check.name, error))
    yield from diagnoses or [Diagnosis(check.name, "ok", check.success_detail)]
    return all(each.status != "failed" for each in diagnoses)


def _make_aborted_diagnosis(check: str, error: Exception) -> Diagnosis:
    return make_failure(check, f"the check could not finish: {error}", "Fix that, then run `ledger doctor` again.")
