"""Estimates the model's coefficients from recorded verdicts, with 95% confidence intervals."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from ledger.analytics.conflicts import AGENT_IDLE_TIMEOUT
from ledger.client.client import Book
from ledger.core.decision_states import has_ended
from ledger.core.format.events import Inquiry, Proposal, Verdict
from ledger.core.policy import GameModel
from ledger.errors import InvalidInput
from ledger.extras import require_extra
from ledger.planning.graph import count_separable_groups
from ledger.planning.history import DEFAULT_WINDOW, History, read_history
from ledger.planning.model import Model

with require_extra("planning"):
    from scipy import optimize, stats

_EPSILON = 1e-12


@dataclass(frozen=True, slots=True)
class Estimate:
    """`value`, `low` and `high` are None if the log cannot identify the coefficient; `note` then gives the reason."""

    value: float | None
    low: float | None
    high: float | None
    note: str


@dataclass(frozen=True, slots=True)
class Estimates:
    planet: str
    agents: int
    zones: int
    groups: int  # the number of groups of requests that share no name
    attempts: int
    alpha: Estimate
    beta: Estimate
    kappa: Estimate
    assumed: GameModel  # the parameters that cannot be estimated, from the first zone's policy

    def build_model(self) -> Model:
        """Use the default for an unidentified coefficient, and for κ = 0, which has no optimal zone count."""
        if not self.agents:
            raise InvalidInput(f"no agent has proposed anything in {self.planet}; pass --agents to `ledger plan`")
        default = Model(self.agents)
        return Model(
            self.agents,
            alpha=self.assumed.conflict_coefficient if self.alpha.value is None else self.alpha.value,
            kappa=self.kappa.value or default.kappa,
            beta=default.beta if self.beta.value is None else min(self.beta.value, 1.0),
            delta=self.assumed.cooperation_cost,
            base=self.assumed.base_throughput,
        )

    def compute_practical_zones(self) -> int:
        return self.build_model().compute_practical_zones(min(self.groups, self.agents))

    def row(self) -> dict[str, Any]:
        return {"basis": "measured"} | {name: value for name, value in asdict(self).items() if name != "assumed"}


class _Attempt(NamedTuple):
    other_agent_count: int  # other agents active in its zone
    strength: float
    conflicted: bool
    dropped: bool | None  # None unless it was allowed, had no conflict and has ended


def estimate_from_ledger(client: Book, planet: str | None = None, *, window: int = DEFAULT_WINDOW) -> Estimates:
    return estimate_from_history(read_history(client, planet, window))


def estimate_from_history(history: History) -> Estimates:
    attempts = list(_iter_attempts(history))
    proposals = [entry for entry in history.entries if isinstance(entry.event, Proposal)]
    agents, zones = len({entry.agent for entry in proposals}), len(history.loads)
    return Estimates(
        planet=history.planet,
        agents=agents,
        zones=zones,
        groups=count_separable_groups(history.usages),
        attempts=len(attempts),
        alpha=_estimate_alpha(attempts),
        beta=_estimate_beta(attempts),
        kappa=_estimate_kappa(history, len(proposals) / max(agents, 1), zones),
        assumed=history.policies[history.homes[0].zone].model,
    )


def _iter_attempts(history: History) -> Iterator[_Attempt]:
    verdicts = [entry.event for entry in history.entries if isinstance(entry.event, Verdict)]
    states = {verdict.decision: verdict.state for verdict in verdicts}
    conflicted = {verdict.decision for verdict in verdicts if _has_conflict(verdict)}
    active: dict[str, dict[str, int]] = {}  # zone → agent → time of its last attempt, oldest first
    for entry in history.entries:
        decision = entry.event.id
        if not isinstance(entry.event, Proposal) or not (recorded := history.recorded_verdicts.get(decision)):
            continue
        if recorded.verdict.decision != decision or not recorded.verdict.checks[0].passed:
            continue  # a repeated or unauthorized proposal cannot conflict
        last_attempt_times = active.setdefault(entry.zone, {})
        idle = takewhile(lambda last: entry.time - last[1] > AGENT_IDLE_TIMEOUT, last_attempt_times.items())  # noqa: B023
        for agent in [entry.agent, *dict(idle)]:
            last_attempt_times.pop(agent, None)
        state = states[decision]
        ended = recorded.verdict.allowed and decision not in conflicted and state and has_ended(state)
        strength = history.policies[entry.zone].get_strength("validation")
        yield _Attempt(
            len(last_attempt_times), strength, decision in conflicted, state != "completed" if ended else None
        )
        last_attempt_times[entry.agent] = entry.time


def _has_conflict(verdict: Verdict) -> bool:
    failed = [check for check in verdict.checks if not check.passed]
    return any(check.name == "conflict" or check.reason == "missing_evidence" for check in failed)


def _estimate_alpha(attempts: list[_Attempt]) -> Estimate:
    """Estimate α by maximum likelihood under P(conflict) = 1 − (1 − α)^others, with a likelihood-ratio interval."""
    conflict_counts = Counter(
        attempt.other_agent_count for attempt in attempts if attempt.other_agent_count and attempt.conflicted
    )
    conflict_free_exposure = sum(attempt.other_agent_count for attempt in attempts if not attempt.conflicted)
    if not conflict_counts and not conflict_free_exposure:
        return _make_unidentified_estimate("no two agents were active in one zone at the same time")

    def compute_log_likelihood(alpha: float) -> float:
        log_no_conflict = math.log1p(-alpha)
        return conflict_free_exposure * log_no_conflict + sum(
            count * math.log(-math.expm1(other_count * log_no_conflict))
            for other_count, count in conflict_counts.items()
        )

    def compute_gradient(alpha: float) -> float:
        log_no_conflict = math.log1p(-alpha)
        terms = (
            (count * other_count, math.exp(other_count * log_no_conflict), -math.expm1(other_count * log_no_conflict))
            for other_count, count in conflict_counts.items()
        )
        return (
            sum(weight * p_no_conflict / p_conflict for weight, p_no_conflict, p_conflict in terms)
            - conflict_free_exposure
        )

    lower_limit, upper_limit = _EPSILON, 1 - _EPSILON
    alpha_estimate = (
        lower_limit
        if not conflict_counts
        else upper_limit
        if not conflict_free_exposure
        else float(optimize.brentq(compute_gradient, lower_limit, upper_limit))
    )
    floor = compute_log_likelihood(alpha_estimate) - float(stats.chi2.ppf(0.95, 1)) / 2

    def find_interval_bound(limit: float) -> float:
        if compute_log_likelihood(limit) >= floor:
            return float(round(limit))
        return float(optimize.brentq(lambda alpha: compute_log_likelihood(alpha) - floor, alpha_estimate, limit))

    exposed_count = sum(bool(attempt.other_agent_count) for attempt in attempts)
    return Estimate(
        round(alpha_estimate, 10),
        find_interval_bound(lower_limit),
        find_interval_bound(upper_limit),
        f"{conflict_counts.total():,} conflicts in {exposed_count:,} attempts",
    )


def _estimate_beta(attempts: list[_Attempt]) -> Estimate:
    """Estimate β. The model drops a decision with probability β × agents in the zone × (1 − g)."""
    ended = [attempt for attempt in attempts if attempt.dropped is not None]
    if not (exposure := sum((attempt.other_agent_count + 1) * (1 - attempt.strength) for attempt in ended)):
        return _make_unidentified_estimate(
            "at strength 1 the model drops nothing" if ended else "no decision has ended"
        )
    drop_count = sum(bool(attempt.dropped) for attempt in ended)
    return _estimate_poisson_rate(
        drop_count, exposure, f"{drop_count:,} of {len(ended):,} decisions ended unfinished, with no conflict"
    )


def _estimate_kappa(history: History, rounds: float, zones: int) -> Estimate:
    """Estimate κ, the cost per zone and round. Each cross-zone request is assumed to cost as much as one conflict."""
    if zones < 2 or not rounds:
        return _make_unidentified_estimate(
            "there are no proposals" if zones > 1 else "with one zone there is nothing to coordinate"
        )
    failed_checks = (recorded.verdict.failed_check for recorded in history.recorded_verdicts.values())
    cross_zone_count = sum(check is not None and check.reason == "wrong_zone" for check in failed_checks)
    cross_zone_count += sum(isinstance(entry.event, Inquiry) for entry in history.entries)
    return _estimate_poisson_rate(
        cross_zone_count, rounds * zones, f"{cross_zone_count:,} requests or dependencies crossed zones"
    )


def _estimate_poisson_rate(count: int, exposure: float, note: str) -> Estimate:
    """Estimate `count` / `exposure`, with Garwood's exact Poisson interval."""
    low = float(stats.gamma.ppf(0.025, count)) if count else 0.0
    return Estimate(count / exposure, low / exposure, float(stats.gamma.ppf(0.975, count + 1)) / exposure, note)


def _make_unidentified_estimate(reason: str) -> Estimate:
    return Estimate(None, None, None, f"the log cannot identify it: {reason}")
