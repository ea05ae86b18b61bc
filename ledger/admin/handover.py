"""Moving names between zones, so that no name ever has two owners and no finished task is forgotten.

1. The directory, then each zone, records the move. From then on every zone refuses the names that move.
2. Once no decision is running on those names, their tasks and versions are copied to their new zones.
3. Each zone, then the directory, records the new ownership map.

The directory shows the move until step 3 ends, so after a crash the next change finishes it first.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

from ledger.admin.event_writer import AdminEventWriter
from ledger.core import coordinates
from ledger.core.decision_states import has_run
from ledger.core.format.events import Carried, Handover, Home, Territory
from ledger.core.format.ids import format_id
from ledger.core.ownership import find_home_zone
from ledger.core.rules.checks import list_names
from ledger.core.rules.locks import CALL_PREFIX, get_call_task_key
from ledger.core.state import Decision, Table, ZoneState
from ledger.errors import Unavailable
from ledger.storage import clock

_MAX_ROWS_PER_EVENT = 30  # the longest names and versions still fit one event


def set_ownership(writer: AdminEventWriter, owns: Mapping[str, list[str] | None]) -> None:
    """Set the patterns of zones of one planet, in one move. A zone whose entry is None keeps its patterns."""
    zone = next(iter(owns))
    current = finish_move(writer, zone)
    new_homes = replace_patterns(current.homes if current else [], owns)
    if current is None:
        _publish_map(writer, Territory(id=clock.generate_id(), version=1, homes=new_homes, moving_from=[]))
    elif new_homes != current.homes:
        move = Territory(
            id=clock.generate_id(), version=current.version + 1, homes=new_homes, moving_from=current.homes
        )
        if blocking := next((each for each in _iterate_blocking_decisions(writer, move) if each.unsettled), None):
            raise Unavailable(
                f"decision {format_id(blocking.id)} is unsettled and uses a name that would move; settle it first"
            )
        _write_map(writer, coordinates.get_directory_zone(zone), move)
        if read_ownership_map(writer, zone) != move:
            raise Unavailable(
                f"another operator changed the zones of {coordinates.get_planet(zone)} concurrently; try again"
            )
        finish_move(writer, zone)


def replace_patterns(homes: list[Home], owns: Mapping[str, list[str] | None]) -> list[Home]:
    changed = {home.zone: home for home in homes}
    for zone, patterns in owns.items():
        if patterns is not None or zone not in changed:
            changed[zone] = Home(zone=zone, owns=patterns or [])
    return list(changed.values())


def finish_move(writer: AdminEventWriter, zone: str) -> Territory | None:
    """Complete any move in progress on the planet of `zone`, and return the planet's ownership map."""
    move = read_ownership_map(writer, zone)
    if move is None or not move.moving_from:
        return move
    for home in move.homes:
        _write_map(writer, home.zone, move)
    if _filter_homes_with_patterns(move.homes) != _filter_homes_with_patterns(move.moving_from):
        _wait_for_running_decisions(writer, move)
        for home in move.moving_from:
            _copy_moved_rows(writer, home.zone, move)
    final_map = Territory(id=clock.generate_id(), version=move.version + 1, homes=move.homes, moving_from=[])
    _publish_map(writer, final_map)
    return final_map


def read_ownership_map(writer: AdminEventWriter, zone: str) -> Territory | None:
    with writer.replica.open_view(coordinates.get_directory_zone(zone)) as directory:
        return directory.territories.get(coordinates.get_planet(zone))


def _publish_map(writer: AdminEventWriter, ownership_map: Territory) -> None:
    for name in (
        *(home.zone for home in ownership_map.homes),
        coordinates.get_directory_zone(ownership_map.homes[0].zone),
    ):
        _write_map(writer, name, ownership_map)


def _write_map(writer: AdminEventWriter, name: str, ownership_map: Territory) -> None:
    with writer.replica.open_view(name) as zone:
        current = zone.territories.get(coordinates.get_planet(ownership_map.homes[0].zone))
        if current is None or current.version < ownership_map.version:
            event_id = ownership_map.id if coordinates.is_directory(name) else clock.generate_id()
            writer.write(name, [ownership_map.model_copy(update={"id": event_id})])


def _wait_for_running_decisions(writer: AdminEventWriter, move: Territory) -> None:
    deadline = time.monotonic() + writer.replica.home.timeout
    while running := next(_iterate_blocking_decisions(writer, move), None):
        if time.monotonic() > deadline:
            raise Unavailable(
                f"the hand-over waits for decision {format_id(running.id)} of {running.agent}, and the names that move"
                " are refused until then; repeat this command once it has ended or is settled"
            )
        time.sleep(0.05)


def _iterate_blocking_decisions(writer: AdminEventWriter, move: Territory) -> Iterator[Decision]:
    """Yield the running and unsettled decisions that use a name that moves."""
    for home in move.moving_from:
        with writer.replica.open_view(home.zone) as zone:
            unfinished = [each for key, _ in list(zone.unfinished.items()) if (each := zone.decisions.get(key))]
        for decision in unfinished:
            names = list_names(decision.proposal.task, (), decision.proposal.writes)
            if (decision.state == "executed" or decision.unsettled) and any(
                _get_move_target(move, home.zone, n) for n in names
            ):
                yield decision


def _copy_moved_rows(writer: AdminEventWriter, source: str, move: Territory) -> None:
    rows_by_target: dict[str, list[Carried]] = defaultdict(list)
    with writer.replica.open_view(source) as zone:
        size, root = zone.size, zone.head.root
        for carried in _iterate_movable_rows(zone, _get_changed_prefixes(move)):
            writer.replica.index.count_cached_events(1)
            if target := _get_move_target(move, source, _get_routing_name(carried.name)):
                rows_by_target[target].append(carried)
    for target, rows in rows_by_target.items():
        chunks = (rows[start : start + _MAX_ROWS_PER_EVENT] for start in range(0, len(rows), _MAX_ROWS_PER_EVENT))
        writer.write(
            target,
            [Handover(id=clock.generate_id(), source=source, size=size, root=root, carried=chunk) for chunk in chunks],
        )


def _iterate_movable_rows(zone: ZoneState, prefixes: list[str]) -> Iterator[Carried]:
    """Yield the tasks, retry keys and versions that may move. Open decisions are refused as `wrong_zone` instead."""
    open_decision_ids = {key for key, _ in zone.unfinished.items()}
    for task, claim in _iterate_rows_with_prefixes(zone.tasks, [*prefixes, CALL_PREFIX]):
        if claim.event not in open_decision_ids:
            yield Carried(name=task, version=None, agent=claim.agent, event=claim.event)
    for _, decision_id in zone.retries.items():
        decision = zone.decisions.get(decision_id)
        if decision and has_run(decision.state) and (call := get_call_task_key(decision.proposal)):
            yield Carried(name=call, version=None, agent=decision.agent, event=decision.id)
    for resource, version in _iterate_rows_with_prefixes(zone.versions, prefixes):
        yield Carried(name=resource, version=version.version, agent=version.agent, event=version.event)


def _get_changed_prefixes(move: Territory) -> list[str]:
    """Zones keep their order in the map, so a name moves only if it matches an added or removed pattern."""
    before, after = (
        {(home.zone, each) for home in homes for each in home.owns} for homes in (move.moving_from, move.homes)
    )
    return [pattern.partition("*")[0] for _, pattern in before ^ after]


def _iterate_rows_with_prefixes[V](table: Table[str, V], prefixes: list[str]) -> Iterator[tuple[str, V]]:
    last_prefix = None
    for prefix in sorted(prefixes):
        if last_prefix is None or not prefix.startswith(last_prefix):
            last_prefix = prefix
            for name, row in table.items(prefix):
                if not name.startswith(prefix):
                    break
                yield name, row


def _get_routing_name(name: str) -> str:
    """Return the name whose owner also owns the row `name`. A retry key follows its task or resource."""
    return name.split("\0", 2)[-1] if name.startswith(CALL_PREFIX) else name


def _get_move_target(move: Territory, source: str, name: str) -> str | None:
    """Return the zone to which `name` moves, or None if it does not leave `source`."""
    target = find_home_zone(move.homes, name)
    return target if target != source and find_home_zone(move.moving_from, name) == source else None


def _filter_homes_with_patterns(homes: list[Home]) -> list[Home]:
    return [home for home in homes if home.owns]
