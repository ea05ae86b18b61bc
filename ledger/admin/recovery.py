"""The events that a restore writes after the exported records, so that the older state weakens no guard.

A Loss voids the grants that were open in the export. Revocations, rotations, erasures and policies that are found in
the old home are written again. A zone with agents' events after the export stays stopped.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from typing import Literal

from ledger.admin import old_home, zones
from ledger.admin.erasure import make_erasures
from ledger.admin.event_writer import AdminEventWriter
from ledger.audit.audit_index import iterate_spans
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer
from ledger.core.format.events import Erasure, Event, Loss, PolicyChange, Revocation, RootRotation
from ledger.signing.keyring import Keyring
from ledger.storage import clock, erasure
from ledger.storage.high_water_marks import HighWaterMark, HighWaterMarkStore
from ledger.storage.home import Home, get_state_directory
from ledger.storage.index import IndexedZone
from ledger.storage.replica import Replica, StepObserver

_RATIONALE = "Restored from an export"
_OPERATOR_ROLES = {"root", "enroller", "tuner"}

type _TailKind = Literal["gatekeeper", "operator", "work"]  # the most significant events in a lost tail


@dataclass
class RecoveryPlan:
    root_key: bytes = b""  # the key that must sign `events`
    is_final: bool = False  # `final` was passed, and no zone has events after the export
    events: dict[str, list[Event]] = field(default_factory=lambda: defaultdict(list))  # by zone
    actions: list[str] = field(default_factory=list)  # what `events` do, each as an imperative
    manual_steps: list[str] = field(default_factory=list)
    open_grant_zones: list[str] = field(default_factory=list)  # whose open decisions may have run since
    tail_marks: dict[str, HighWaterMark] = field(default_factory=dict)  # of zones with events after the export
    work_tail_zones: set[str] = field(default_factory=set)  # of those, the ones that must stay stopped


def plan_recovery(
    exported: Mapping[str, IndexedZone], old: Home | None, keyring: Keyring | None, *, final: bool
) -> RecoveryPlan:
    """Compare the `exported` zones with `old`, with this machine's marks and with `keyring`, the keys to restore."""
    root_directory = exported[coordinates.ROOT_DIRECTORY]
    plan = RecoveryPlan(zones.get_roots(root_directory).keys[-1])
    mark_directories = [*(get_state_directory() / root_directory.ledger_id.hex()).glob("*/")] if keyring else []
    marks = HighWaterMarkStore([*mark_directories, *([old.path / "seen"] if old else [])])
    with old_home.read_zones(old, exported) if old else nullcontext(dict[str, IndexedZone]()) as old_zones:
        last_marks = {}
        for name, zone in exported.items():
            later = old_zones.get(name)
            later = later if later and _is_extension_of(later, zone) else None
            if later:
                _plan_operator_changes(plan, zone, later)
            mark = max([*marks.get_marks(name), *([_get_mark(later)] if later else [])], default=None)
            if mark and mark[:2] > (zone.head.epoch, zone.size):
                last_marks[name] = mark
                if (tail_kind := _classify_tail(zone, later, mark)) != "gatekeeper":
                    plan.tail_marks[name] = mark
                if tail_kind == "work":
                    plan.work_tail_zones.add(name)
        if keyring:
            plan.manual_steps += _find_missed_rotations(keyring, exported, old_zones)

    plan.is_final = final and not plan.tail_marks
    for name, zone in exported.items():
        open_count = 0 if plan.is_final else _count_open_decisions(zone)
        if open_count:
            plan.open_grant_zones.append(name)
            plan.actions.append(f"void the open decisions of {name} ({open_count:,}), which may have run since")
        if open_count or (name in plan.tail_marks and name not in plan.work_tail_zones):
            epoch, size, root, _ = last_marks.get(name) or _get_mark(zone)
            loss = Loss(id=clock.generate_id(), epoch=epoch + 1, lost_size=size, lost_root=root, rationale=_RATIONALE)
            plan.events[name].append(loss)
    return plan


def apply_recovery(plan: RecoveryPlan, home: Home, signer: Signer) -> None:
    """Write the events of `plan` to the store of `home`, and destroy the payloads that they erase."""
    with closing(_UnmarkedReplica(home)) as replica:
        writer = AdminEventWriter(replica, signer)
        writer.write(coordinates.ROOT_DIRECTORY, plan.events.get(coordinates.ROOT_DIRECTORY, []))
        names = (name for name in replica.list_zones() if name != coordinates.ROOT_DIRECTORY)
        for name in sorted(names, key=lambda name: not coordinates.is_directory(name)):
            zones.copy_keys(writer, name)
            writer.write(name, events := plan.events.get(name, []))
            if any(isinstance(event, Erasure) for event in events):
                erasure.complete_erasures(replica, name)


def get_stop_marks(plan: RecoveryPlan, *, is_applied: bool) -> dict[str, HighWaterMark]:
    """Return, for each zone that must stay stopped, a mark that its log does not extend."""
    if not is_applied:
        return plan.tail_marks
    # A Loss that voids open grants starts an epoch, which would count as accepting a mark of an earlier one.
    marks = {name: plan.tail_marks[name] for name in plan.work_tail_zones}
    return {name: mark._replace(epoch=mark.epoch + (name in plan.open_grant_zones)) for name, mark in marks.items()}


class _UnmarkedReplica(Replica):
    """Neither checks nor raises marks: the home's path may still have those of the ledger that was lost."""

    def sync_zone(self, name: str, observe: StepObserver | None = None) -> IndexedZone:
        return self.fold_new_records(name, observe)


def _plan_operator_changes(plan: RecoveryPlan, zone: IndexedZone, later: IndexedZone) -> None:
    """Add to `plan` what operators did between `zone` and its `later` state."""
    if coordinates.is_directory(zone.name):
        _plan_key_changes(plan, zone, later)
        for name in [name for name, _ in later.listings.items() if coordinates.is_working_zone(name)]:
            if zone.listings.get(name) is None:
                plan.manual_steps.append(f"add the zone {name} again, with its policy")
        for name in [name for name, _ in later.listings.items() if coordinates.is_directory(name)]:
            if zone.listings.get(name) is None:
                plan.manual_steps.append(f"set up the galaxy {coordinates.get_galaxy(name)} again")
        for planet, ownership_map in list(later.territories.items()):
            if zone.territories.get(planet) not in (None, ownership_map):
                plan.manual_steps.append(f"repeat the changes of --owns in {planet}")
        return

    erased_ids = [event_id for event_id, position in later.erased.items() if position >= zone.size]
    if erased_ids := [event_id for event_id in erased_ids if zone.erased.get(event_id) is None]:
        plan.events[zone.name] += make_erasures(erased_ids, _RATIONALE)
        plan.actions.append(f"erase the payloads that were erased in {zone.name} after the export")
    if (before := min(later.head.erased_before or 0, zone.size)) > (zone.head.erased_before or 0):
        plan.events[zone.name].append(Erasure(id=clock.generate_id(), events=[], before=before, rationale=_RATIONALE))
        plan.actions.append(f"erase the expired payloads of {zone.name}")
    if later.policy != zone.policy:
        plan.events[zone.name].append(PolicyChange(id=clock.generate_id(), policy=later.policy))
        plan.actions.append(f"set the policy that {zone.name} was given after the export")


def _plan_key_changes(plan: RecoveryPlan, directory: IndexedZone, later: IndexedZone) -> None:
    """Only directories get these events. `apply_recovery` copies them to the other zones."""
    roots = zones.get_roots(later)
    successions = roots.successions[len(zones.get_roots(directory).successions) :]
    if successions and directory.name == coordinates.ROOT_DIRECTORY:
        plan.root_key = roots.keys[-1]
        plan.events[directory.name].append(RootRotation(id=clock.generate_id(), successions=successions))
        plan.actions.append("rotate the root key")
    for key, grant in list(later.grants.items()):
        if grant.role == "root" or directory.revoked.get(key) is not None:
            continue
        if later.revoked.get(key) is not None:
            plan.events[directory.name].append(Revocation(id=clock.generate_id(), key=key, rationale=_RATIONALE))
            plan.actions.append(f"revoke a key of {grant.principal}")
        elif not zones.is_same_grant(directory.grants.get(key), grant):
            plan.events[directory.name].append(grant.model_copy(update={"id": clock.generate_id()}))
            plan.actions.append(f"grant the current key of {grant.principal}")


def _find_missed_rotations(
    keyring: Keyring, exported: Mapping[str, IndexedZone], old_zones: Mapping[str, IndexedZone]
) -> Iterator[str]:
    """A key file that no log grants, for a principal that the export knows, is evidence of a later rotation."""
    directories = [zone for zone in (*exported.values(), *old_zones.values()) if coordinates.is_directory(zone.name)]
    for name in keyring.list_names():
        key = keyring.get_public_key(name)
        if any(each.principal_keys.get(name) for each in directories) and not any(
            each.grants.get(key) for each in directories
        ):
            yield f"rotate the key of {name} again: the export grants an older key than its key file holds"


def _classify_tail(zone: IndexedZone, later: IndexedZone | None, mark: HighWaterMark) -> _TailKind:
    """A tail that cannot be read counts as work. So does a change of ownership, which is not written again."""
    if later is None or later.head.epoch > zone.head.epoch or not mark.is_extended_by(later):
        return "work"
    planet = coordinates.get_planet(zone.name)
    roles = set()
    for principal in {span.principal for span, _ in iterate_spans(later, zone.size)}:
        keys = later.principal_keys.get(principal) or []
        roles |= {grant.role for grant in map(later.grants.get, keys) if grant}
    if roles - {"gatekeeper", *_OPERATOR_ROLES} or later.territories.get(planet) != zone.territories.get(planet):
        return "work"
    return "operator" if roles & _OPERATOR_ROLES else "gatekeeper"


def _is_extension_of(later: IndexedZone, zone: IndexedZone) -> bool:
    return later.size > zone.size > 0 and later.get_root_at(zone.size) == zone.head.root


def _get_mark(zone: IndexedZone) -> HighWaterMark:
    assert zone.cursor, "a zone with events has a cursor"
    return HighWaterMark(zone.head.epoch, zone.size, zone.head.root, zone.cursor)


def _count_open_decisions(zone: IndexedZone) -> int:
    decisions = map(zone.decisions.get, [key for key, _ in zone.unfinished.items()])
    return sum(bool(decision and not decision.unsettled) for decision in decisions)
