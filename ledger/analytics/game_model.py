"""Game model predictions. Results must be bit-identical on every platform, so C's `exp` and `pow` are not used."""

from decimal import Context, Decimal
from functools import lru_cache

from ledger.core.policy import Policy

RESIDUAL_DEFECTION = 0.02  # the defection rate that remains at any strength
TOLERABLE_DEFECTION = 0.10  # a gate with a higher expected defection rate is too weak

_DECIMAL_CONTEXT = Context(prec=28, traps=[])


def compute_min_strength(exposure: float, cooperation_cost: float, base_throughput: float) -> float:
    """Return g_min = (δB − 0.1 − 0.1c) / (1.5 + 2c), where c = αn/Z is `exposure`.

    A result of at most 0 means that no gate is needed, and one over 1 that no strength is sufficient.
    """
    return (cooperation_cost * base_throughput - 0.1 - 0.1 * exposure) / (1.5 + 2 * exposure)


@lru_cache(maxsize=1024)
def compute_expected_defection(strength: float, minimum: float) -> float:
    """Return 0.02 + 0.98 / (1 + exp(7 (g / g_min − 1))). The constants are design choices, not measurements."""
    if minimum <= 0:
        return RESIDUAL_DEFECTION
    growth = float(_DECIMAL_CONTEXT.exp(Decimal.from_float(7 * (strength / minimum - 1))))
    return RESIDUAL_DEFECTION + (1 - RESIDUAL_DEFECTION) / (1 + growth)


@lru_cache(maxsize=1024)
def compute_conflict_probability(conflict_coefficient: float, other_agent_count: int) -> float:
    """Return 1 − (1 − α)^other_agent_count, the probability that one decision conflicts."""
    no_conflict, power = 1.0, 1 - conflict_coefficient
    while other_agent_count > 0:  # exponentiation by squaring
        if other_agent_count % 2:
            no_conflict *= power
        power, other_agent_count = power * power, other_agent_count // 2
    return 1 - no_conflict


def compute_zone_min_strength(policy: Policy, agent_count: int) -> float:
    """Return g_min for one zone with `agent_count` active agents."""
    model = policy.model
    return compute_min_strength(model.conflict_coefficient * agent_count, model.cooperation_cost, model.base_throughput)


def compute_zone_defection(policy: Policy, agent_count: int) -> float:
    return compute_expected_defection(policy.get_strength("validation"), compute_zone_min_strength(policy, agent_count))
