"""Selects one rebalancing step: merge an idle zone, split a hot spot, or move the zone count toward the optimum."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from ledger.planning.boundaries import Boundaries, plan_merge, plan_split
from ledger.planning.estimates import estimate_from_history
from ledger.planning.history import History

MIN_REQUESTS = 50  # the minimum sample for comparing loads
TOLERANCE = 0.25  # ε: the allowed relative deviation of the zone count from the optimum


class RebalancingStep(NamedTuple):
    kind: Literal["split", "merge"]
    zone: str
    boundaries: Boundaries


def select_next_step(history: History, tolerance: float = TOLERANCE) -> RebalancingStep | None:
    if len(history.usages) < MIN_REQUESTS:
        return None
    for kind, zone, reason in _iter_candidate_steps(history, tolerance):
        boundaries = (
            plan_split(history, zone, reason)
            if kind == "split"
            else _plan_merge_into_least_loaded(history, zone, reason)
        )
        if boundaries:
            return RebalancingStep(kind, zone, boundaries)
    return None


def find_hot_spots(loads: Mapping[str, int]) -> list[str]:
    """Return the zones whose load is over twice the mean of the others."""
    total = sum(loads.values())
    return [zone for zone, load in loads.items() if load * (len(loads) - 1) > 2 * (total - load)]


def _iter_candidate_steps(history: History, tolerance: float) -> Iterator[tuple[Literal["split", "merge"], str, str]]:
    loads = history.loads
    zones_by_load = sorted(loads, key=loads.__getitem__)
    yield from (("merge", zone, f"{zone} is idle.") for zone in zones_by_load if not loads[zone])
    for zone in find_hot_spots(loads):
        yield "split", zone, f"{zone} takes over twice the mean load of the other zones."
    estimates = estimate_from_history(history)
    if estimates.alpha.value is None:
        return
    optimal_count = estimates.compute_practical_zones()
    reason = f"The model predicts that {optimal_count} zones are best, and there are {len(loads)}."
    if len(loads) < optimal_count * (1 - tolerance):
        yield from (("split", zone, reason) for zone in reversed(zones_by_load))
    elif len(loads) > optimal_count * (1 + tolerance):
        yield from (("merge", zone, reason) for zone in zones_by_load)


def _plan_merge_into_least_loaded(history: History, zone: str, reason: str) -> Boundaries | None:
    """Merge `zone` into the least loaded compatible zone, unless that creates a hot spot to be split again."""
    loads = dict(history.loads)
    candidate_zones = [name for name in history.list_compatible_zones(zone) if name != zone and name in loads]
    if zone == history.homes[0].zone or not candidate_zones:  # the first zone owns all unmatched names
        return None
    target_zone, load = min(candidate_zones, key=loads.__getitem__), loads.pop(zone)
    loads[target_zone] += load
    return None if load and target_zone in find_hot_spots(loads) else plan_merge(history, zone, target_zone, reason)
