"""Recommends the next strength of each gate from its zone's metrics."""

from dataclasses import asdict, dataclass
from typing import Any

from ledger.analytics.game_model import RESIDUAL_DEFECTION
from ledger.analytics.metrics import Metrics
from ledger.client.client import Book
from ledger.core.policy import Policy
from ledger.planning.model import GateNeed, classify_gate_need, compute_starting_strength

MIN_STRENGTH_MARGIN = 1.35  # the lowest recommended strength, as a multiple of g_min
STRENGTH_STEP = 0.10
MAX_FALSE_REJECTIONS = 0.05
MIN_ATTEMPTS = 20  # the minimum sample for comparing conflict rates


@dataclass(frozen=True, slots=True)
class Calibration:
    zone: str
    policy: Policy
    recommended: float
    min_strength: float
    gate: GateNeed
    reason: str
    warnings: list[str]

    @property
    def strength(self) -> float:
        return self.policy.strength

    @property
    def proposed_policy(self) -> Policy:
        return self.policy.model_copy(update={"strength": self.recommended})

    def row(self) -> dict[str, Any]:
        fields = {name: value for name, value in asdict(self).items() if name != "policy"}
        return {"basis": "predicted", "strength": self.strength} | fields


def calibrate_zones(
    client: Book, pattern: str = "*", *, window: float = 3600.0, reset: bool = False
) -> list[Calibration]:
    """Recommend strengths from each zone's last `window` seconds. With `reset`, restart from 1.5 g_min."""
    working_zones, calibrations = set(client.zones(pattern)), []
    for metrics in client.metrics(pattern, window=window):
        if metrics.zone in working_zones:
            with client.connection.replica.open_view(metrics.zone) as zone:
                calibrations.append(recommend_strength(metrics, zone.policy, reset=reset))
    return calibrations


def recommend_strength(metrics: Metrics, policy: Policy, *, reset: bool = False) -> Calibration:
    minimum = metrics.gate.predicted_min_strength
    strength, reason = _select_next_strength(metrics, policy.strength, reset)
    strength = strength if strength == policy.strength else round(strength, 4)
    warnings = []
    cooperator_evidence_rates = [agent.evidence_rate for agent in metrics.agents if agent.cooperating]
    if strength > (attainable := min([1 - RESIDUAL_DEFECTION, *cooperator_evidence_rates])):
        warnings.append(f"This is stricter than honest agents can meet: expect an evidence rate of {attainable:.0%}.")
    if any(stage.strength is not None for _, stage in policy.stages):
        warnings.append("A stage has a strength of its own, which this does not change.")
    return Calibration(metrics.zone, policy, strength, minimum, classify_gate_need(minimum), reason, warnings)


def _select_next_strength(metrics: Metrics, strength: float, reset: bool) -> tuple[float, str]:
    minimum, measured = metrics.gate.predicted_min_strength, metrics.measured
    if classify_gate_need(minimum) == "infeasible":
        return strength, "Infeasible: the model predicts that no strength makes cooperating pay."
    floor, start = round(min(MIN_STRENGTH_MARGIN * minimum, 1.0), 4), compute_starting_strength(minimum)
    if start and (reset or strength < floor):
        return start, "Start at 1.5 times the predicted minimum."

    has_excess_rejections = (measured.false_rejection_rate or 0) > MAX_FALSE_REJECTIONS
    has_excess_conflicts = measured.attempts >= MIN_ATTEMPTS and (measured.landed_rate or 0) > (
        metrics.predicted.conflict_rate or 0
    )
    rejections_text = f"{measured.false_rejection_rate or 0:.1%} of good outputs were refused (measured)"
    conflicts_text = (
        f"conflicts landed in {measured.landed_rate or 0:.1%} of attempts (measured),"
        f" against {metrics.predicted.conflict_rate or 0:.1%} (predicted)"
    )
    if has_excess_rejections and has_excess_conflicts:
        return strength, f"The zone needs a better verifier or partition: {rejections_text}, and {conflicts_text}."
    if has_excess_rejections:
        return max(
            strength * (1 - STRENGTH_STEP), floor
        ), f"Lower it, down to 1.35 times the minimum: {rejections_text}."
    if has_excess_conflicts:
        return min(max(strength * (1 + STRENGTH_STEP), 0.01), 1.0), f"Raise it, up to 1: {conflicts_text}."
    if start is None:
        return strength, "No gate needed: the model predicts that cooperating pays at any strength."
    return strength, "Keep it: the measured rates are within their limits."
