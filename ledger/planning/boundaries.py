"""Recommends a planet's zone boundaries: a full partition, or one split or merge."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from ledger.admin.transfers import find_transfers
from ledger.core import coordinates
from ledger.core.format.events import Home
from ledger.core.format.fields import MAX_ITEMS
from ledger.core.ownership import find_home_zone
from ledger.core.policy import Policy
from ledger.errors import InvalidInput
from ledger.extras import require_extra
from ledger.planning.changes import PlanetChange
from ledger.planning.estimates import estimate_from_history
from ledger.planning.graph import NameGraph, PatternGroups, partition_graph
from ledger.planning.history import History, NameUsage
from ledger.planning.patterns import MAX_PATTERNS, build_ownership_patterns

with require_extra("planning"):
    import numpy as np
    from scipy.optimize import linear_sum_assignment

MAX_ZONES = 256


@dataclass(frozen=True)
class Boundaries:
    """A recommended ownership map. Its counts come from routing the recorded requests by that map."""

    reason: str
    change: PlanetChange
    homes: list[Home]
    loads: dict[str, int]
    names_moved: int
    spanning_before: int  # requests whose names are in more than one zone, which the gate refuses as `wrong_zone`
    spanning: int
    newly_spanning: int

    def row(self) -> dict[str, Any]:
        zones = [
            {"zone": home.zone, "owns": home.owns, "requests": self.loads.get(home.zone, 0)} for home in self.homes
        ]
        count_fields = ("names_moved", "spanning_before", "spanning", "newly_spanning")
        return {"basis": "simulated", "reason": self.reason, "zones": zones} | {
            name: getattr(self, name) for name in count_fields
        }


def plan_partition(
    history: History,
    zone_count: int | None = None,
    *,
    together: PatternGroups = (),
    apart: PatternGroups = (),
    allow_spanning: bool = False,
) -> Boundaries:
    """Partition the names of the busiest zone, and of the zones compatible with it, into at most `zone_count` zones.

    `zone_count` defaults to the model's practical optimum.
    """
    if zone_count is not None and not 1 <= zone_count <= MAX_ZONES:
        raise InvalidInput(f"the zone count must be from 1 to {MAX_ZONES}, not {zone_count}")
    if not history.usages:
        raise InvalidInput(
            f"no request in {history.planet} names a task or a resource, so there is nothing to partition"
        )
    zone_count = zone_count or min(estimate_from_history(history).compute_practical_zones(), MAX_ZONES)
    busiest_zone = max(history.loads, key=history.loads.__getitem__)
    pool = history.list_compatible_zones(busiest_zone)
    graph = NameGraph(_filter_usages(history, pool))
    parts = partition_graph(graph, zone_count, together=together, apart=apart, allow_spanning=allow_spanning)
    part_count = len(set(parts))
    pool += _generate_zone_names(history, part_count - len(pool))
    limit_note = (
        "" if part_count == zone_count else f"; {zone_count} were requested, but the work has no more separable groups"
    )
    boundaries = _assign_parts_to_zones(
        history,
        graph,
        parts,
        pool,
        busiest_zone,
        f"Partitioned {len(graph.names):,} names into {part_count} zones{limit_note}.",
    )
    _check_group_constraints(boundaries.homes, graph, together, apart)
    return boundaries


def plan_split(history: History, zone: str, reason: str) -> Boundaries | None:
    """Move half of the load of `zone` to an unused or new zone. Return None if its names cannot be separated."""
    if not (usages := _filter_usages(history, [zone])):
        return None
    graph = NameGraph(usages)
    if len(set(parts := partition_graph(graph, 2))) < 2:
        return None
    unused_zones = [
        name for name in history.list_compatible_zones(zone) if name not in history.loads
    ] or _generate_zone_names(history, 1)
    boundaries = _assign_parts_to_zones(history, graph, parts, [zone, unused_zones[0]], zone, reason)
    return boundaries if boundaries.names_moved and not boundaries.newly_spanning else None


def plan_merge(history: History, zone: str, target_zone: str, reason: str) -> Boundaries | None:
    """Move the patterns of `zone`, which keeps its log, to `target_zone`. Return None if they exceed MAX_ITEMS."""
    owns = {home.zone: home.owns for home in history.homes}
    if len(merged := list(dict.fromkeys([*owns[target_zone], *owns[zone]]))) > MAX_ITEMS:
        return None
    return _evaluate_boundaries(
        history, PlanetChange(owns={zone: [], target_zone: merged}).compute_homes(history.homes), zone, reason
    )


def _filter_usages(history: History, zones: list[str]) -> list[NameUsage]:
    owned_names = {
        name for name in {name for usage in history.usages for name in usage.names} if history.get_owner(name) in zones
    }
    usages = ((usage, [name for name in usage.names if name in owned_names]) for usage in history.usages)
    return [
        NameUsage(usage.agent, names, usage.task if usage.task in owned_names else None)
        for usage, names in usages
        if names
    ]


def _generate_zone_names(history: History, new_count: int) -> list[str]:
    last_number = max(coordinates.get_level_numbers(zone)[3] for zone in history.policies)
    return [f"{history.planet}.Z{last_number + number}" for number in range(1, new_count + 1)]


def _assign_parts_to_zones(
    history: History, graph: NameGraph, parts: list[int], pool: list[str], template_zone: str, reason: str
) -> Boundaries:
    """Assign parts to the zones in `pool` so that as little load as possible moves."""
    retained_load, column = np.zeros((max(parts) + 1, len(pool))), {zone: index for index, zone in enumerate(pool)}
    for name, part in zip(graph.names, parts, strict=True):
        retained_load[part, column[history.get_owner(name)]] += graph.loads[name]
    zone_by_part = {
        int(part): pool[index] for part, index in zip(*linear_sum_assignment(retained_load, maximize=True), strict=True)
    }
    target_zones = {name: zone_by_part[part] for name, part in zip(graph.names, parts, strict=True)}
    homes = [*history.homes, *(Home(zone=zone, owns=[]) for zone in pool if zone not in history.policies)]
    new_homes = build_ownership_patterns(homes, target_zones, graph.loads, pool)
    return _evaluate_boundaries(
        history, [home for home in new_homes if home.owns or home.zone in history.policies], template_zone, reason
    )


def _evaluate_boundaries(history: History, homes: list[Home], template_zone: str, reason: str) -> Boundaries:
    """Route the recorded requests by `homes`. New zones get the policy of `template_zone`."""
    new_owners = {
        name: find_home_zone(homes, name) for name in {name for usage in history.usages for name in usage.names}
    }
    spans = [
        (len(set(map(history.get_owner, usage.names))) > 1, len({new_owners[name] for name in usage.names}) > 1)
        for usage in history.usages
    ]
    # A pattern matches its own text, so it represents the matching names that are absent from the window.
    pattern_owners = {
        pattern: find_home_zone(homes, pattern) for home in [*history.homes, *homes] for pattern in home.owns
    }
    moves = {
        (history.get_owner(name), zone)
        for name, zone in (pattern_owners | new_owners).items()
        if history.get_owner(name) != zone
    }
    current_patterns = {home.zone: set(home.owns) for home in history.homes}
    change = PlanetChange(
        policies=_derive_policies(history, homes, template_zone),
        owns={home.zone: home.owns for home in homes if set(home.owns) != current_patterns.get(home.zone)},
        moves=frozenset(moves),
    )
    return Boundaries(
        reason=reason,
        change=change,
        homes=homes,
        loads=Counter(new_owners[usage.names[0]] for usage in history.usages),
        names_moved=sum(history.get_owner(name) != zone for name, zone in new_owners.items()),
        spanning_before=sum(spanned_before for spanned_before, _ in spans),
        spanning=sum(spans_after for _, spans_after in spans),
        newly_spanning=sum(spans_after and not spanned_before for spanned_before, spans_after in spans),
    )


def _derive_policies(history: History, homes: list[Home], template_zone: str) -> dict[str, Policy]:
    """Return the policy of each new zone, and of each zone whose strength must rise to that of the names it gains."""
    policies = {home.zone: history.policies.get(home.zone, history.policies[template_zone]) for home in homes}
    transfers = find_transfers(history.homes, homes)
    while weakening := next(
        (transfer for transfer in transfers if policies[transfer.target].strength < policies[transfer.source].strength),
        None,
    ):
        strength = policies[weakening.source].strength
        policies[weakening.target] = policies[weakening.target].model_copy(update={"strength": strength})
    return {zone: policy for zone, policy in policies.items() if policy != history.policies.get(zone)}


def _check_group_constraints(
    homes: list[Home], graph: NameGraph, together: PatternGroups, apart: PatternGroups
) -> None:
    def get_owner_zones(*patterns: str) -> set[str]:
        return {find_home_zone(homes, graph.names[index]) for index in graph.find_matching_indexes(patterns)}

    is_group_split = any(len(get_owner_zones(*group)) > 1 for group in together)
    if is_group_split or any(
        len(get_owner_zones(*group)) < sum(len(get_owner_zones(pattern)) for pattern in group) for group in apart
    ):
        raise InvalidInput(
            f"the --together and --apart groups exceed the ownership map's limits ({MAX_PATTERNS:,} patterns);"
            " give their names common prefixes"
        )
