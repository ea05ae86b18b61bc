"""Predicts how the share of cooperating agents evolves under the model's payoffs."""

import math

from ledger.planning.model import Model, compute_conflict_penalty

_STEPS_PER_ROUND = 20
_GRID_INTERVALS = 1000


def compute_mean_gain(model: Model, share: float, strength: float, zones: int = 1) -> float:
    """Return the expected gain from cooperating when each other agent cooperates with probability `share`."""
    defector_count = (model.agents - 1) * (1 - share)
    cooperator_payoff, defector_payoff = model.compute_payoffs(model.agents - defector_count, strength, zones)
    variance = defector_count * share  # a cooperator's loss is quadratic in the number of defectors
    return (
        cooperator_payoff
        - defector_payoff
        - compute_conflict_penalty(strength) * model.alpha / zones * variance / model.agents
    )


def simulate_replicator(
    model: Model, strength: float, zones: int = 1, *, start: float = 0.5, rounds: int = 40
) -> list[float]:
    """Return the cooperating share at the start and after each round, under x′ = x (1 − x) Δu(x)."""
    shares, share = [start], start
    for _ in range(rounds):
        for _ in range(_STEPS_PER_ROUND):  # exact for a constant Δu, so the share stays in [0, 1]
            growth = math.exp(min(max(compute_mean_gain(model, share, strength, zones) / _STEPS_PER_ROUND, -30), 30))
            share = share * growth / (share * growth + 1 - share)
        shares.append(share)
    return shares


def simulate_best_response(
    model: Model, strength: float, zones: int = 1, *, start: float = 0.5, rounds: int = 40
) -> list[float]:
    """Return the cooperating share at the start and after each round. Per round, one agent switches if it gains."""

    def is_cooperating_better(cooperator_count: int) -> bool:
        cooperator_payoff, defector_payoff = model.compute_payoffs(cooperator_count, strength, zones)
        return cooperator_payoff > defector_payoff

    counts = [round(start * model.agents)]
    for _ in range(rounds):
        count = counts[-1]
        if count < model.agents and is_cooperating_better(count + 1):
            count += 1
        elif count and not is_cooperating_better(count):
            count -= 1
        counts.append(count)
    return [count / model.agents for count in counts]


def find_basin_threshold(model: Model, strength: float, zones: int = 1) -> float | None:
    """Return the share above which the replicator converges to full cooperation, or None if there is no such share."""
    for step in range(_GRID_INTERVALS, -1, -1):
        if compute_mean_gain(model, step / _GRID_INTERVALS, strength, zones) <= 0:
            return None if step == _GRID_INTERVALS else step / _GRID_INTERVALS
    return 0.0
