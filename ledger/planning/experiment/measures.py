"""The summary measures of one trial."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from ledger.planning.experiment.agent import Attempt
from ledger.planning.experiment.checker import AttemptFinding
from ledger.planning.experiment.design import Trial
from ledger.planning.experiment.workload import make_tasks

COOPERATION_THRESHOLD = 0.9  # the share of agents that must prefer cooperating
MIN_COOPERATIVE_ROUNDS = 3  # the minimum number of final rounds in which that share is reached

# The measures that are tested statistically: name → (label, meaning).
MEASURES = {
    "conflict_rate": ("Conflict rate", "finished attempts that were a duplicate, a stale read or a lost update"),
    "duplication_rate": ("Duplication rate", "finished attempts at a task that was already done"),
    "evidence_rate": ("Evidence rate", "finished attempts with complete evidence"),
    "completion": ("Completion", "tasks finished at least once with no stale read and no lost update"),
    "throughput": ("Throughput", "completed work per unit of time; one agent alone with no overhead makes 1"),
    "rework": ("Rework", "the share of working time spent on attempts that were refused, withdrawn or duplicates"),
}


@dataclass(frozen=True, slots=True)
class TrialResult:
    conflict_rate: float
    duplication_rate: float
    evidence_rate: float
    completion: float
    throughput: float
    rework: float
    rounds_to_cooperation: int | None
    cooperation: list[float]  # by round
    counts: dict[str, int]
    refusals: dict[str, int]
    events: int  # in its ledger, all verified


def measure_trial(
    trial: Trial,
    findings: Mapping[str, AttemptFinding],
    attempts_by_agent: Sequence[Sequence[Attempt]],
    elapsed: float,
    event_count: int,
) -> TrialResult:
    tasks = make_tasks(trial.seed, trial.tasks)
    attempts = [attempt for agent_attempts in attempts_by_agent for attempt in agent_attempts]
    finished = [(attempt, findings[attempt.name]) for attempt in attempts if attempt.name in findings]
    completed = sorted({finding.task for finding in findings.values() if finding.is_sound})
    useful_time = sum(attempt.duration for attempt, finding in finished if not finding.duplicate)
    outcome_counts = Counter(attempt.outcome for attempt in attempts)
    counts = {
        "finished": outcome_counts.pop("finished", 0),
        "withdrawn": outcome_counts.pop("withdrawn", 0),
        "refused": outcome_counts.total(),
        "conflicts": sum(finding.is_conflict for _, finding in finished),
        "conflicts_of_cooperators": sum(finding.is_conflict for attempt, finding in finished if attempt.cooperated),
        "duplicates": sum(finding.duplicate for _, finding in finished),
        "stale_reads": sum(finding.stale_read for _, finding in finished),
        "lost_updates": sum(finding.lost_update for _, finding in finished),
        "overtaken": sum(finding.input_changed_during_run for _, finding in finished),
    }
    cooperation = compute_cooperation_by_round(attempts_by_agent)
    return TrialResult(
        conflict_rate=counts["conflicts"] / len(finished),
        duplication_rate=counts["duplicates"] / len(finished),
        evidence_rate=fmean(attempt.cooperated for attempt, _ in finished),
        completion=len(completed) / len(tasks),
        throughput=sum(tasks[number].duration for number in completed) / elapsed,
        rework=max(0.0, 1 - useful_time / sum(attempt.duration for attempt in attempts)),
        rounds_to_cooperation=count_rounds_to_cooperation(cooperation),
        cooperation=cooperation,
        counts=counts,
        refusals=dict(sorted(outcome_counts.items())),
        events=event_count,
    )


def compute_cooperation_by_round(attempts_by_agent: Sequence[Sequence[Attempt]]) -> list[float]:
    """Return the share of agents that prefer cooperating after each round of n attempts, for n agents."""
    ends = sorted(
        (attempt.start_time + attempt.duration, agent, attempt.prefers_cooperating_after)
        for agent, agent_attempts in enumerate(attempts_by_agent)
        for attempt in agent_attempts
    )
    preferences, shares = {}, []
    for count, (_, agent, prefers) in enumerate(ends, 1):
        preferences[agent] = prefers
        if count % len(attempts_by_agent) == 0:
            shares.append(fmean(preferences.values()))
    return shares


def count_rounds_to_cooperation(shares: Sequence[float]) -> int | None:
    last_round_below_threshold = max(
        (round_ for round_, share in enumerate(shares, 1) if share < COOPERATION_THRESHOLD), default=0
    )
    return (
        last_round_below_threshold + 1 if len(shares) - last_round_below_threshold >= MIN_COOPERATIVE_ROUNDS else None
    )
