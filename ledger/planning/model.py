"""The game model. All of its results are predictions, not measurements. It needs no optional dependency."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Literal

from ledger.analytics import game_model
from ledger.errors import InvalidInput

MAX_AGENTS = 100_000
STARTING_MARGIN = 1.5  # calibration starts at this many times g_min

GateNeed = Literal["no gate needed", "feasible", "infeasible"]


def compute_conflict_penalty(strength: float) -> float:
    return 0.1 + 2 * strength


def compute_evidence_penalty(strength: float) -> float:
    return 0.1 + 1.5 * strength


def classify_gate_need(min_strength: float) -> GateNeed:
    return "no gate needed" if min_strength <= 0 else "infeasible" if min_strength > 1 else "feasible"


def compute_starting_strength(min_strength: float) -> float | None:
    """Return 1.5 g_min, capped at 1, or None if no gate is needed or no strength is sufficient."""
    return min(STARTING_MARGIN * min_strength, 1.0) if classify_gate_need(min_strength) == "feasible" else None


def predict_rounds_to_cooperation(gain: float) -> float | None:
    """Return the rounds from 50% to 99% cooperation at a constant `gain`, or None if `gain` is not positive."""
    return math.log(99) / gain if gain > 0 else None


@dataclass(frozen=True, slots=True)
class Model:
    """The parameters of the game. docs/planning.md gives the formulas.

    Args:
        agents: n, the number of agents that work concurrently.
        alpha: α, the conflict coefficient.
        kappa: κ, the coordination cost of a zone.
        beta: β, the drop coefficient.
        delta: δ, the cost of cooperating, as a share of B.
        base: B, the base throughput.
        impact: I, the cost of a conflict.

    Raises:
        InvalidInput: A parameter is out of range.
    """

    agents: int
    alpha: float = 0.05
    kappa: float = 0.02
    beta: float = 0.02
    delta: float = 0.15
    base: float = 4.0
    impact: float = 0.5

    def __post_init__(self) -> None:
        limits = {"agents": (1, MAX_AGENTS), "alpha": (0, 1), "beta": (0, 1), "delta": (0, 1), "impact": (0, 1e9)}
        for name, (low, high) in (limits | {"kappa": (1e-9, 1e9), "base": (1e-9, 1e9)}).items():
            if not low <= getattr(self, name) <= high:
                raise InvalidInput(f"{name} must be from {low:g} to {high:g}, not {getattr(self, name)}")

    def compute_conflicts(self, zones: float = 1) -> float:
        return self.alpha * self.agents**2 / zones

    def compute_defecting_throughput(self) -> float:
        """Return Bn − αn²I, the throughput when all agents defect."""
        return self.base * self.agents - self.compute_conflicts() * self.impact

    def compute_peak_agents(self) -> float | None:
        """Return the agent count that maximizes the defecting throughput, or None if αI is 0."""
        return self.base / (2 * self.alpha * self.impact) if self.alpha * self.impact else None

    def compute_cost(self, zones: float) -> float:
        return self.compute_conflicts(zones) + self.kappa * zones

    def compute_efficiency(self, zones: float) -> float:
        """Return B − αn²/Z − κZ, where B is the throughput of the whole team."""
        return self.base - self.compute_cost(zones)

    def compute_efficient_share(self, zones: float) -> float:
        """Return the share of throughput that remains, where B is the throughput of each agent."""
        return 1 - self.compute_cost(zones) / (self.base * self.agents)

    def compute_exact_optimal_zones(self) -> float:
        return self.agents * math.sqrt(self.alpha / self.kappa)

    def optimal_zones(self) -> int:
        """Compute the zone count that minimizes αn²/Z + κZ.

        Returns:
            An integer of at least 1. It can exceed `agents` when α > κ.
        """
        rounded_down = max(math.floor(self.compute_exact_optimal_zones()), 1)
        return min(rounded_down, rounded_down + 1, key=self.compute_cost)

    def compute_practical_zones(self, group_count: int | None = None) -> int:
        """Return the optimal zone count, capped at `group_count` or, if that is unknown, at `agents`."""
        return min(self.optimal_zones(), group_count or self.agents)

    def compute_exposure(self, zones: float = 1) -> float:
        return self.alpha * self.agents / zones

    def compute_payoffs(self, cooperator_count: float, strength: float, zones: float = 1) -> tuple[float, float]:
        """Return the payoff of one of `cooperator_count` cooperating agents, and its payoff if it defected."""
        defector_count, penalty = (
            self.agents - cooperator_count,
            compute_conflict_penalty(strength) * self.alpha / zones,
        )
        cooperator_payoff = self.base * (1 - self.delta) - penalty * defector_count**2 / self.agents
        return cooperator_payoff, self.base - penalty * (defector_count + 1) - compute_evidence_penalty(strength)

    def compute_gain(self, strength: float, zones: float = 1) -> float:
        """Return Δu = pc + q − δB, the gain from cooperating."""
        return (
            compute_conflict_penalty(strength) * self.compute_exposure(zones)
            + compute_evidence_penalty(strength)
            - self.delta * self.base
        )

    def compute_min_strength(self, zones: float = 1) -> float:
        """Return g_min, not clamped to [0, 1]; see `classify_gate_need`."""
        return game_model.compute_min_strength(self.compute_exposure(zones), self.delta, self.base)

    def compute_stable_strength(self, zones: float = 1) -> float:
        """Return the strength above which cooperation is evolutionarily stable."""
        return game_model.compute_min_strength(self.alpha * (self.agents - 1) / zones, self.delta, self.base)

    def compute_dominant_strength(self, zones: float = 1) -> float:
        """Return the strength above which cooperating is the better strategy for any number of defectors."""
        exposures = (self.alpha * (others + 1 - others**2 / self.agents) / zones for others in range(self.agents))
        return max(game_model.compute_min_strength(exposure, self.delta, self.base) for exposure in exposures)

    def compute_completion(self, strength: float, zones: float = 1) -> float:
        return max(1 - (self.alpha + self.beta) * self.agents / zones * (1 - strength), 0.0)

    def compute_expected_defection(self, strength: float, zones: float = 1) -> float:
        return game_model.compute_expected_defection(strength, self.compute_min_strength(zones))

    def compute_throughput(self, strength: float, zones: float = 1) -> float:
        """Return the team's throughput after conflicts, coordination and a gate overhead of 5% + 5% × `strength`."""
        gross = max(self.base * self.agents - self.compute_cost(zones), 0.0)
        return gross * (1 - 0.05 - 0.05 * strength)


@dataclass(frozen=True, slots=True)
class Forecast:
    """The model's predictions for one zone count and strength."""

    zones: int
    strength: float
    min_strength: float
    gate: GateNeed
    conflicts: float  # per round, in which each agent decides once
    efficiency: float
    efficient_share: float
    throughput: float
    completion: float
    defection: float
    gain: float
    rounds_to_cooperation: float | None

    def row(self) -> dict[str, object]:
        return asdict(self) | {"basis": "predicted"}


def forecast(model: Model, strength: float, zones: int = 1) -> Forecast:
    """Predict conflicts, throughput, completion and defection for one configuration.

    Args:
        model: The parameters of the game.
        strength: The gate strength g, from 0 to 1.
        zones: The zone count Z, from 1 to 10,000,000,000.

    Returns:
        The predictions.

    Raises:
        InvalidInput: `strength` or `zones` is out of range.
    """
    if not 0 <= strength <= 1:
        raise InvalidInput(f"strength must be from 0 to 1, not {strength}")
    if not 1 <= zones <= 10**10:
        raise InvalidInput(f"zones must be from 1 to 10,000,000,000, not {zones}")
    minimum, gain = model.compute_min_strength(zones), model.compute_gain(strength, zones)
    return Forecast(
        zones=zones,
        strength=strength,
        min_strength=minimum,
        gate=classify_gate_need(minimum),
        conflicts=model.compute_conflicts(zones),
        efficiency=model.compute_efficiency(zones),
        efficient_share=model.compute_efficient_share(zones),
        throughput=model.compute_throughput(strength, zones),
        completion=model.compute_completion(strength, zones),
        defection=model.compute_expected_defection(strength, zones),
        gain=gain,
        rounds_to_cooperation=predict_rounds_to_cooperation(gain),
    )


def sample_zone_counts(model: Model, max_zones: int | None = None) -> list[int]:
    """Return up to 60 evenly spaced counts from 1 to `max_zones`, which defaults to twice the optimum."""
    max_zones = max_zones or 2 * model.optimal_zones()
    return sorted({1 + round(step * (max_zones - 1) / 59) for step in range(60)})


def iter_grid_forecasts(model: Model, max_zones: int | None = None) -> Iterator[Forecast]:
    """Return the forecasts on the (g, Z) grid, with g in steps of 0.05."""
    return (forecast(model, step / 20, zones) for zones in sample_zone_counts(model, max_zones) for step in range(21))


def compute_frontier(model: Model, max_zones: int | None = None) -> list[Forecast]:
    """Return the Pareto frontier of throughput and completion, among the grid's forecasts with a positive gain."""
    candidates = (point for point in iter_grid_forecasts(model, max_zones) if point.gain > 0)
    pareto_points: list[Forecast] = []
    for point in sorted(candidates, key=lambda point: (-point.throughput, -point.completion)):
        if not pareto_points or point.completion > pareto_points[-1].completion:
            pareto_points.append(point)
    return pareto_points


def compute_sensitivities(model: Model, strength: float, zones: int) -> dict[str, dict[str, float]]:
    """Return, by parameter, the first-order change of each result when the parameter rises by 1%."""

    def compute_results(varied_model: Model) -> dict[str, float]:
        return {
            "optimal_zones": varied_model.compute_exact_optimal_zones(),
            "min_strength": varied_model.compute_min_strength(zones),
            "completion": varied_model.compute_completion(strength, zones),
        }

    step, baseline, changes = 1e-6, compute_results(model), {}
    for name in ("alpha", "kappa", "beta", "delta", "base"):
        value = getattr(model, name)
        sign = 1 if value < 0.5 else -1  # toward the middle of its range
        perturbed = compute_results(replace(model, **{name: value * (1 + sign * step)}))
        changes[name] = {
            result: (perturbed[result] - baseline[result]) / (sign * step) / 100 + 0.0 for result in baseline
        }
    return changes


def find_equilibria(payoffs: Mapping[str, tuple[float, float]]) -> list[str]:
    """Return the pure Nash equilibria of a two-player game, given `payoffs` for "CC", "CD", "DC" and "DD"."""
    other = {"C": "D", "D": "C"}
    return [
        row + column
        for row, column in product("CD", repeat=2)
        if payoffs[row + column][0] >= payoffs[other[row] + column][0]
        and payoffs[row + column][1] >= payoffs[row + other[column]][1]
    ]
