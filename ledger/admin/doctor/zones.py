"""Health checks of each zone. Unlike other commands, they do not stop at a lost tail."""

from collections.abc import Iterator
from contextlib import closing
from hashlib import sha256
from itertools import takewhile

from ledger.admin.grants import get_grant_directory
from ledger.admin.zones import iterate_missing_key_events
from ledger.backends.diagnosis import REBUILD_REMEDY, REPAIR_REMEDY, Diagnosis, make_failure, make_warning
from ledger.core import coordinates
from ledger.core.format.events import KINDS, Checkpoint, Grant
from ledger.core.format.fields import SECOND
from ledger.core.rules import RULES_VERSION
from ledger.core.state import ZoneState
from ledger.errors import LostTail, NotFound
from ledger.gatekeeper.pending_events import MAX_CLOCK_ERROR
from ledger.storage import clock, erasure
from ledger.storage.index import Index, IndexedZone
from ledger.storage.replica import Replica


def list_known_zones(replica: Replica) -> list[str]:
    """Return the zones that a directory lists or that have a high-water mark, each directory before its zones."""
    names, unvisited = set(), list(replica.home.directories)
    stored_names = set(replica.log.list_zones())
    while unvisited:
        names.add(name := unvisited.pop())
        if coordinates.is_directory(name) and name in stored_names:
            with replica.index.open_transaction():
                unvisited += {each for each, _ in replica.fold_new_records(name).listings.items()} - names
    return sorted(names | replica.home.high_water_marks.list_zones(), key=coordinates.get_level_numbers)


def check_tails(replica: Replica, names: list[str]) -> Iterator[Diagnosis]:
    for name in names:
        marks = replica.home.high_water_marks.get_marks(name)
        try:
            with replica.index.open_transaction():
                zone = replica.fold_new_records(name)
                size, lost_sizes = zone.size, [mark.size for mark in marks if not mark.is_extended_by(zone)]
        except NotFound:
            size, lost_sizes = 0, []
        if not size:
            yield make_failure(
                "tails", f"the log of {name} is gone", "Restore it from a backup, then run `ledger verify`."
            )
        elif lost_sizes:
            detail = f"{name} has {size} events, and they do not extend the {max(lost_sizes)} that this machine saw"
            yield make_failure("tails", detail, f"Restore the complete log, or run `ledger zone record-loss {name}`.")


def check_grants(replica: Replica, names: list[str]) -> Iterator[Diagnosis]:
    for name in names:
        if name in replica.home.directories:
            continue
        with replica.index.open_transaction():
            zone, directory = (
                replica.fold_new_records(name),
                replica.fold_new_records(coordinates.get_directory_zone(name)),
            )
            if not (zone.size and directory.size):
                continue
            missing_kinds = sorted(
                {KINDS[type(each)].replace("_", " ") for each in iterate_missing_key_events(directory, zone)}
            )
            partial_grants = find_partial_grants(directory, zone)
        if missing_kinds:
            yield make_failure(
                "grants", f"{name} lacks a {' and a '.join(missing_kinds)} that its directory has", REPAIR_REMEDY
            )
        for grant in partial_grants:
            yield make_failure(
                "grants", f"{name} has a key for {grant.principal} that its directory lacks", REPAIR_REMEDY
            )


def find_partial_grants(directory: ZoneState, zone: ZoneState) -> list[Grant]:
    """Return the grants that `zone` has and `directory`, which is written last, lacks.

    A galaxy's own grants are never copied to the root directory, so they do not count.
    """
    if coordinates.is_directory(zone.name):
        grants = [grant for _, grant in zone.grants.items() if get_grant_directory(grant.scope) == directory.name]
    else:
        grants = [grant for _, grant in zone.grants.items()]
    active = [grant for grant in grants if grant.role != "root" and zone.get_active_grant(grant.key)]
    return [grant for grant in active if directory.grants.get(grant.key) is None]


def check_versions(replica: Replica, names: list[str]) -> Iterator[Diagnosis]:
    outdated = []
    for name in names:
        with replica.index.open_transaction():
            if 0 < replica.fold_new_records(name).head.rules_version < RULES_VERSION:
                outdated.append(name)
    if outdated:
        detail = f"{len(outdated)} of {len(names)} zones use rules older than version {RULES_VERSION}"
        remedy = "They keep working. Install this release on every host, then run `ledger upgrade`."
        yield make_warning("versions", f"{detail}, such as {outdated[-1]}", remedy)


def check_handovers(replica: Replica, names: list[str]) -> Iterator[Diagnosis]:
    for name in filter(coordinates.is_directory, names):
        with replica.index.open_transaction():
            moving_planets = [
                planet for planet, each in replica.fold_new_records(name).territories.items() if each.moving_from
            ]
        for planet in moving_planets:
            yield make_failure(
                "handovers", f"{planet} is in a hand-over, and the names that move are refused", REPAIR_REMEDY
            )


def check_clock(replica: Replica, names: list[str]) -> Iterator[Diagnosis]:
    for name in names:
        with replica.index.open_transaction():
            clock_skew = replica.fold_new_records(name).head.now - clock.now()
        if clock_skew > MAX_CLOCK_ERROR:
            remedy = f"Correct this machine's clock. If the zone's time is wrong, run `ledger zone reset-clock {name}`."
            yield make_failure("clock", f"this machine is {clock_skew // SECOND:,} s behind the time of {name}", remedy)


def check_erasures(replica: Replica, names: list[str]) -> Iterator[Diagnosis]:
    for name in filter(coordinates.is_working_zone, names):
        try:
            pending = erasure.count_pending_erasures(replica, name)
        except LostTail:
            yield make_warning("erasures", f"{name} was not checked, because it has lost its tail", "Fix that first.")
            continue
        if not pending.is_complete:
            yield make_warning(
                "erasures", f"erased payloads of {name} are not all gone yet", "Run `ledger erase --wait`."
            )


def check_index(replica: Replica, names: list[str], deep: bool) -> Iterator[Diagnosis]:
    for name in names:
        with replica.index.open_transaction():
            zone = replica.fold_new_records(name)
            is_consistent, offset = _has_signed_root(replica, zone), zone.offset
            digest = _compute_digest(zone) if deep else None
        if not is_consistent or (deep and digest != _compute_replay_digest(replica, name, offset)):
            yield make_failure(
                "index", f"the index of {name} disagrees with its log", f"{REBUILD_REMEDY} Then run `ledger verify`."
            )


def _has_signed_root(replica: Replica, zone: IndexedZone) -> bool:
    if zone.get_root_at(zone.size) != zone.head.tree.compute_root():
        return False
    if (position := zone.head.checkpoint_position) is None:
        return True
    checkpoint = replica.get_event_at(zone, position).event if zone.storage.find_span(position) else None
    return isinstance(checkpoint, Checkpoint) and zone.get_root_at(checkpoint.size) == checkpoint.root


def _compute_replay_digest(replica: Replica, name: str, last_offset: int) -> bytes:
    with (
        closing(Index(replica.home.ledger_id, None, projections=replica.index.projections)) as index,
        index.open_transaction(),
    ):
        zone = index.get_zone(name)
        for offset, record in takewhile(lambda each: each[0] <= last_offset, replica.log.read(name)):
            zone.fold_record(offset, record)
        return _compute_digest(zone)


def _compute_digest(zone: IndexedZone) -> bytes:
    digest = sha256()
    for row in zone.storage.iterate_rows():
        digest.update(repr(row).encode())
    return digest.digest()
