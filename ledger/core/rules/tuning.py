"""The limits of a tuner's key: a strength within its bounds and, if its grant allows, zone boundaries."""

from ledger.core.coordinates import covers_zone, get_planet, is_working_zone
from ledger.core.decision_states import has_run
from ledger.core.format.events import Event, Grant, PolicyChange, Territory
from ledger.core.state import ZoneState


def find_tuning_violation(zone: ZoneState, tuner: Grant, event: Event) -> str | None:
    """Return how `event` exceeds the bounds of `tuner`, or None if it is within them."""
    if (bounds := tuner.bounds) is None:
        return "was granted no bounds to tune within"
    if isinstance(event, PolicyChange):
        strength = event.policy.strength
        if not is_working_zone(zone.name) or event.policy != zone.policy.model_copy(update={"strength": strength}):
            return "may change nothing in a policy but its strength"
        if not bounds.min_strength <= strength <= bounds.max_strength:
            return f"may set a strength only from {bounds.min_strength!r} to {bounds.max_strength!r}"
        return "may not change the strength while that would void an approval" if has_open_approvals(zone) else None
    if not bounds.boundaries:
        return "may not move boundaries"
    return _find_territory_violation(zone, tuner, event) if isinstance(event, Territory) else None


def has_open_approvals(zone: ZoneState) -> bool:
    """Return whether any decision awaits approval, or has been approved by a person and has not run."""
    decisions = map(zone.decisions.get, [key for key, _ in zone.unfinished.items()])
    return any(each and each.approvals_needed and not each.unsettled and not has_run(each.state) for each in decisions)


def _find_territory_violation(zone: ZoneState, tuner: Grant, territory: Territory) -> str | None:
    current = zone.territories.get(get_planet(territory.homes[0].zone))
    if current is None or [home.zone for home in territory.homes] != [home.zone for home in current.homes]:
        return "may move boundaries only among the zones that exist"
    if not all(covers_zone(tuner.scope, home.zone) for home in territory.homes):
        return "is not granted every zone of this planet"
    if current.moving_from:
        is_next_phase = not territory.moving_from and territory.homes == current.homes
    else:
        is_next_phase = territory.moving_from == current.homes
    return None if is_next_phase and territory.version == current.version + 1 else "may move names only by a hand-over"
