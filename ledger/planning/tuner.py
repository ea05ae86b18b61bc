"""Automatic mode: applies advice that is stable over several windows, with a key restricted to tuning."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ledger.client.client import Book
from ledger.core import coordinates
from ledger.core.format.events import Bounds
from ledger.errors import NotFound
from ledger.planning.balance import TOLERANCE, select_next_step
from ledger.planning.calibration import MIN_ATTEMPTS, calibrate_zones
from ledger.planning.changes import PlanetChange, apply_change
from ledger.planning.history import History, list_planets, read_history
from ledger.planning.whatif import REPLAY_WINDOW, WhatIf, compare_replays

REQUIRED_WINDOW_COUNT = 3  # T: consecutive windows that must give the same advice


class TuningAction(NamedTuple):
    """A recommended change to the zone or planet `place`. The field names are the JSON keys of `ledger tune run`."""

    place: str
    advice: str
    held_back: str | None  # why it was not applied
    what_if: WhatIf | None


class Tuner:
    def __init__(
        self,
        client: Book,
        name: str,
        *,
        window: float = 600.0,
        required_window_count: int = REQUIRED_WINDOW_COUNT,
        tolerance: float = TOLERANCE,
    ) -> None:
        self._client, self._name, self._admin = client, name, client.admin(key=name)
        self._window, self._required_window_count, self._tolerance = window, required_window_count, tolerance
        self._verdict_counts: Counter[str] = Counter()
        self._streaks: dict[str, tuple[object, int]] = {}

    def evaluate_window(self) -> Iterator[TuningAction]:
        """Call once per window. A window counts only if it has new verdicts, and an applied change resets the count."""
        key = self._client.home.keyring.get_public_key(self._name)
        grant = next((each for each in self._admin.list_grants() if each.key == key), None)
        if grant is None or grant.role != "tuner" or grant.bounds is None:
            raise NotFound(f"{self._name} is not a tuner, or was revoked; see `ledger tune grant`")
        for planet in dict.fromkeys(each for pattern in grant.scope for each in list_planets(self._client, pattern)):
            zones = self._client.zones(planet)
            for zone in zones:
                if coordinates.covers_zone(grant.scope, zone) and self._has_new_work(zone, [zone]):
                    yield from self._tune_strength(zone, grant.bounds)
            if grant.bounds.boundaries and all(coordinates.covers_zone(grant.scope, zone) for zone in zones):
                yield from self._tune_boundaries(planet, zones, grant.bounds)

    def _tune_strength(self, zone: str, bounds: Bounds) -> Iterator[TuningAction]:
        (calibration,) = calibrate_zones(self._client, zone, window=self._window)
        strength = min(max(calibration.recommended, bounds.min_strength), bounds.max_strength)
        follows_advice = (strength - calibration.strength) * (calibration.recommended - calibration.strength) > 0
        if self._is_advice_stable(zone, strength > calibration.strength if follows_advice else None):
            advice = f"Strength {calibration.strength:g} to {strength:g}. {calibration.reason}"
            yield self._apply_if_allowed(
                zone, advice, PlanetChange({zone: replace(calibration, recommended=strength).proposed_policy}), bounds
            )

    def _tune_boundaries(self, planet: str, zones: list[str], bounds: Bounds) -> Iterator[TuningAction]:
        history = read_history(self._client, planet)
        if history.has_pending_handover:
            self._admin.set_zone(zones[0])  # any change first completes a pending hand-over
            yield TuningAction(planet, "Finish the interrupted hand-over.", None, None)
        elif self._has_new_work(planet, zones):
            step = select_next_step(history, self._tolerance)
            if self._is_advice_stable(planet, step and (step.kind, step.zone)) and step:
                advice = f"{step.kind.capitalize()} {step.zone}. {step.boundaries.reason}"
                yield self._apply_if_allowed(planet, advice, step.boundaries.change, bounds)

    def _apply_if_allowed(self, coordinate: str, advice: str, change: PlanetChange, bounds: Bounds) -> TuningAction:
        history = read_history(self._client, coordinate, REPLAY_WINDOW)
        what_if = compare_replays(history, change)
        if (blocking_reason := self._find_blocking_reason(history, change, what_if, bounds)) is None:
            apply_change(self._admin, change, history.homes)
            del self._streaks[coordinate]
        return TuningAction(coordinate, advice, blocking_reason, what_if)

    def _find_blocking_reason(
        self, history: History, change: PlanetChange, what_if: WhatIf, bounds: Bounds
    ) -> str | None:
        if change.policies.keys() - history.policies.keys():
            return "it needs a new zone, which only an operator can open"
        if weakening := change.find_weakening(history.homes, history.policies):
            return weakening
        for zone, policy in change.policies.items():
            if not bounds.min_strength <= policy.strength <= bounds.max_strength:
                return f"{zone} needs strength {policy.strength:g} for the names that it gains, which is out of bounds"
        if any(map(change.list_gained_zones, self._admin.list_grants(coordinates.get_galaxy(history.planet)))):
            return "some keys could not follow the names that move, and only an operator can grant them"
        if what_if.approvals_at_risk:
            return f"it could void a pending or unused approval in {what_if.approvals_at_risk[0]}"
        return None

    def _has_new_work(self, coordinate: str, zones: list[str]) -> bool:
        verdict_count = 0
        for name in zones:
            with self._client.connection.replica.open_view(name) as zone:
                verdict_count += zone.head.verdicts_derived
        if verdict_count < self._verdict_counts[coordinate] + MIN_ATTEMPTS:
            return False
        self._verdict_counts[coordinate] = verdict_count
        return True

    def _is_advice_stable(self, coordinate: str, advice: object) -> bool:
        previous_advice, window_count = self._streaks.get(coordinate, (None, 0))
        self._streaks[coordinate] = (advice, window_count + 1 if advice == previous_advice else 1)
        return advice is not None and self._streaks[coordinate][1] >= self._required_window_count
