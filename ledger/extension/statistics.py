"""Statistics on tool synthesis in a universe."""

from collections import Counter
from typing import Any

from ledger.errors import InvalidInput
from ledger.extension.registry import Registry


def compute_statistics(registry: Registry) -> dict[str, Any]:
    """Count gaps, syntheses, retries, escalations and tools by status.

    Args:
        registry: The universe's registry.

    Returns:
        A JSON object. `first_pass_rate` (σ) is the fraction of syntheses whose first attempt passed, and `growing` is
        whether σ × gaps exceeds rollbacks.
    """
    counts: Counter[str] = Counter()
    for tables in registry.iterate_tables():
        counts.update(dict(tables.counters.items()))
    statuses = Counter(tool.status for tool in registry.load_tools().values())
    syntheses = counts["validated"] + counts["exhausted"]
    sigma = counts["first_passes"] / syntheses if syntheses else None
    return {
        "registry": registry.name,
        "gaps": counts["gap"],
        "syntheses": syntheses,
        "validated": counts["validated"],
        "first_pass_rate": sigma,
        "retries": counts["retries"],
        "escalations": counts["escalated"],
        "registered": statuses.total(),
        "rollbacks": statuses["rolled_back"],
        "disabled": statuses["disabled"],
        "deprecated": statuses["deprecated"],
        "active": statuses["active"],
        "growing": None if sigma is None else sigma * counts["gap"] > statuses["rolled_back"],
    }


def estimate_hours_to_cover(missing: int, first_pass_rate: float, gaps_per_hour: float) -> float:
    if not (missing >= 0 and 0 < first_pass_rate <= 1 and gaps_per_hour > 0):
        raise InvalidInput(
            "expected missing >= 0, 0 < first_pass_rate <= 1 and gaps_per_hour > 0; "
            f"got {missing}, {first_pass_rate} and {gaps_per_hour}"
        )
    return missing / (first_pass_rate * gaps_per_hour)
