"""A zone's metrics. Those under `measured` come from its log, and those under `predicted` from the game model.

A rate is None when its denominator is 0. The class and field names match schemas/metrics.v2.avsc.
"""

from collections import defaultdict
from dataclasses import asdict, dataclass
from math import sqrt  # IEEE 754 fixes its result, unlike that of `pow`
from typing import Any

from ledger.analytics.defection import compute_expected_defection_rate, count_active_agents, describe_weak_gate
from ledger.analytics.game_model import TOLERABLE_DEFECTION, compute_zone_min_strength
from ledger.analytics.reducer_state import Counters, ReducerState
from ledger.analytics.series import BUCKET_DURATION, get_window_buckets, sum_counters
from ledger.core import coordinates
from ledger.core.entries import format_timestamp
from ledger.core.format.fields import SECOND
from ledger.core.state import AgentStatistics, ZoneState

DEFAULT_WINDOW = 3600 * SECOND
MIN_WINDOW = SECOND  # the shortest duration over which a rate is computed


@dataclass(frozen=True, slots=True)
class Measured:
    events: int
    attempts: int
    conflicts_prevented: int
    conflicts_landed: int
    rejected_records: int
    conflict_rate: float | None
    prevented_rate: float | None
    landed_rate: float | None
    duplication_rate: float | None
    evidence_rate: float | None
    defection_rate: float | None
    completion_rate: float | None
    false_rejection_rate: float | None
    approval_wait_seconds: float | None
    events_per_second: float
    decisions_per_second: float
    completed_per_second: float  # throughput × completion


@dataclass(frozen=True, slots=True)
class Predicted:
    conflict_rate: float | None
    conflict_rate_low: float | None  # mean ± 2σ; used for charts, not for alerts
    conflict_rate_high: float | None


@dataclass(frozen=True, slots=True)
class MetricsPoint:
    """The metrics of the ten-second bucket that starts at `time`, in microseconds on the zone's clock."""

    time: int
    measured: Measured
    predicted: Predicted


@dataclass(frozen=True, slots=True)
class Gate:
    strength: float
    predicted_min_strength: float
    predicted_defection_rate: float
    advice: str | None


@dataclass(frozen=True, slots=True)
class AgentFigures:
    """Measured over the agent's latest outputs in the zone."""

    agent: str
    outputs: int
    evidence_rate: float
    defection_rate: float
    cooperating: bool


@dataclass(frozen=True, slots=True)
class BatchFigures:
    batch: str
    tasks: int
    completed: int
    completion_rate: float


@dataclass(frozen=True, slots=True)
class Metrics:
    """One zone's metrics over the last `window_seconds`. docs/monitoring.md defines each field."""

    zone: str
    position: int  # the zone's size
    time: int  # the end of the window, in microseconds on the zone's clock
    window_seconds: int
    measured: Measured
    predicted: Predicted
    gate: Gate
    cooperating_share: float | None
    awaiting_approval: int
    open_alerts: int
    agents: list[AgentFigures]
    batches: list[BatchFigures]

    def row(self) -> dict[str, Any]:
        """Return the metrics as a JSON-serializable dict."""
        return asdict(self) | {"time": format_timestamp(self.time)}


def compute_metrics(zone: ZoneState, window: int = DEFAULT_WINDOW) -> Metrics:
    state, now = ReducerState(zone), zone.head.now
    buckets = get_window_buckets(state, window)
    total, agents = sum_counters(*buckets.values()), _compute_agent_metrics(state, now - window)
    minimum = compute_zone_min_strength(zone.policy, count_active_agents(state))
    batches = ((name, state.batches.get(name)) for name in state.summary.recent_batches)
    return Metrics(
        zone=zone.name,
        position=zone.size,
        time=now,
        window_seconds=window // SECOND,
        measured=_compute_measured_metrics(total, now - _find_window_start(zone, window)),
        predicted=_compute_predicted_metrics(total),
        gate=Gate(
            zone.policy.get_strength("validation"),
            minimum,
            compute_expected_defection_rate(state),
            describe_weak_gate(state),
        ),
        cooperating_share=_compute_ratio(sum(agent.cooperating for agent in agents), len(agents)),
        awaiting_approval=state.summary.pending_approval_count,
        open_alerts=state.alerts.open_count,
        agents=agents,
        batches=[
            BatchFigures(
                name, progress.task_count, progress.completed_count, progress.completed_count / progress.task_count
            )
            for name, progress in batches
            if progress
        ],
    )


def compute_series(zone: ZoneState, window: int = DEFAULT_WINDOW) -> list[MetricsPoint]:
    start, now = _find_window_start(zone, window), zone.head.now
    return [
        MetricsPoint(
            time,
            _compute_measured_metrics(counters, min(time + BUCKET_DURATION, now) - max(time, start)),
            _compute_predicted_metrics(counters),
        )
        for time, counters in get_window_buckets(ReducerState(zone), window).items()
    ]


def _find_window_start(zone: ZoneState, window: int) -> int:
    """A zone that is younger than `window` is measured from its opening, unless its clock was reset to before that."""
    first_span, now = zone.storage.find_span(0), zone.head.now
    return first_span.time if first_span and now - window < first_span.time <= now else now - window


def _compute_measured_metrics(counters: Counters, duration: int) -> Measured:
    counts, seconds = defaultdict(float, counters), max(duration, MIN_WINDOW) / SECOND
    attempts, valid_count = counts["attempts"], max(counts["completed"] - counts["invalidated"], 0)
    return Measured(
        events=int(counts["events"]),
        attempts=int(attempts),
        conflicts_prevented=int(counts["prevented"]),
        conflicts_landed=int(counts["landed"]),
        rejected_records=int(counts["rejected_records"]),
        conflict_rate=_compute_ratio(counts["prevented"] + counts["landed"], attempts),
        prevented_rate=_compute_ratio(counts["prevented"], attempts),
        landed_rate=_compute_ratio(counts["landed"], attempts),
        duplication_rate=_compute_ratio(counts["duplicates"], attempts),
        evidence_rate=_compute_ratio(counts["complete"], counts["outputs"]),
        defection_rate=_compute_ratio(counts["defects"], counts["outputs"]),
        completion_rate=_compute_ratio(valid_count, counts["ended"]),
        false_rejection_rate=_compute_ratio(counts["sound_refused"], counts["sound"]),
        approval_wait_seconds=counts["waited"] / counts["answered"] if counts["answered"] else None,
        events_per_second=counts["events"] / seconds,
        decisions_per_second=counts["ended"] / seconds,
        completed_per_second=valid_count / seconds,
    )


def _compute_predicted_metrics(counters: Counters) -> Predicted:
    if not (attempts := counters.get("attempts")):
        return Predicted(None, None, None)
    mean, margin = counters["predicted"] / attempts, 2 * sqrt(counters["variance"]) / attempts
    return Predicted(mean, max(mean - margin, 0.0), min(mean + margin, 1.0))


def _compute_agent_metrics(state: ReducerState, since: int) -> list[AgentFigures]:
    allowed_rate, agent_metrics = min(compute_expected_defection_rate(state), TOLERABLE_DEFECTION), []
    for agent, agent_state in list(state.agent_detectors.items()):
        if agent_state.last_output_time >= since:
            complete = (state.zone.agent_statistics.get(agent) or AgentStatistics()).complete
            defection = sum(agent_state.recent_defections) / len(agent_state.recent_defections)
            evidence = sum(complete) / len(complete)
            agent_metrics.append(
                AgentFigures(agent, agent_state.output_count, evidence, defection, defection <= allowed_rate)
            )
    return sorted(
        agent_metrics,
        key=lambda each: coordinates.get_level_numbers(each.agent) if coordinates.is_agent(each.agent) else (),
    )


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    """Return the ratio, capped at 1: a conflict or finding can be counted in a later window than its event."""
    return min(numerator / denominator, 1.0) if denominator else None
