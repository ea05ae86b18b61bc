"""Detects hot spots from an audit zone's anchors, which record the size of every zone in its universe."""

from collections import defaultdict

from ledger.analytics.reducer_state import ReducerState
from ledger.core.coordinates import get_planet
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format.events import Anchor
from ledger.core.format.fields import SECOND

LOAD_PERIOD = 300 * SECOND  # long enough for several anchors of each busy zone
MIN_EVENTS_PER_SECOND = 1.0  # a zone below this load is never reported as a hot spot


def track_zone_loads(state: ReducerState, step: AcceptedBatch) -> None:
    if not isinstance(step.batch.events[0], Anchor):
        return
    summary, now = state.summary, state.zone.head.now
    if summary.load_period_start is None or now < summary.load_period_start:
        _start_load_period(state)
    elif now - summary.load_period_start >= LOAD_PERIOD:
        _compare_zone_loads(state, (now - summary.load_period_start) / SECOND)
        _start_load_period(state)


def _start_load_period(state: ReducerState) -> None:
    state.summary.load_period_start = state.zone.head.now
    for name, latest in list(state.zone.anchors.items()):
        state.zone_sizes.put(name, latest.anchor.size)


def _compare_zone_loads(state: ReducerState, seconds: float) -> None:
    planets: dict[str, list[tuple[Anchor, int]]] = defaultdict(list)
    for name, latest in list(state.zone.anchors.items()):
        planets[get_planet(name)].append(
            (latest.anchor, max(latest.anchor.size - (state.zone_sizes.get(name) or 0), 0))
        )
    for zones in planets.values():
        total, other_zone_count = sum(growth for _, growth in zones), len(zones) - 1
        for anchor, growth in zones:
            if growth * other_zone_count > 2 * (total - growth) and growth >= MIN_EVENTS_PER_SECOND * seconds:
                message = (
                    f"{anchor.zone} took {growth / seconds:.1f} events a second, and the other zones of its planet"
                    f" {(total - growth) / other_zone_count / seconds:.1f} on average."
                )
                state.alerts.open_alert("hot_spot", anchor.zone, message, [anchor.id])
            else:
                state.alerts.close_alert("hot_spot", anchor.zone)
