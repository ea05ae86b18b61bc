"""Updates metrics and alerts from each fold step. To add a detector, write a function and list it in REDUCERS."""

from collections.abc import Callable

from ledger.analytics import (
    approvals,
    breaker_alerts,
    completion,
    conflicts,
    defection,
    goals,
    immediate_alerts,
    load,
    series,
    tools,
)
from ledger.analytics.reducer_state import ReducerState
from ledger.core.fold_result import AcceptedBatch, Discard, FoldResult

VERSION = 4  # of the reducers' tables and results; a monitor rebuilds its index when this changes

REDUCERS: tuple[Callable[[ReducerState, AcceptedBatch], None], ...] = (
    conflicts.track_conflicts,  # first, because it updates the set of active agents
    defection.track_defections,
    defection.track_policy_changes,
    completion.track_completions,
    approvals.track_pending_approvals,
    immediate_alerts.track_unknown_outcomes,
    immediate_alerts.track_log_integrity,
    breaker_alerts.track_guard_events,
    goals.track_value_drift,
    load.track_zone_loads,
    tools.track_tool_anomalies,
    series.timestamp_observations,
)


def apply_reducers(state: ReducerState, step: FoldResult) -> None:
    """Apply all reducers to `step`. Call this for every step of the zone, immediately after the fold."""
    if isinstance(step, Discard):
        immediate_alerts.report_discarded_record(state, step)
    else:
        state.increment_counter("events", len(step.batch.ids))
        if not step.batch.has_only_notes:
            for reducer in REDUCERS:
                reducer(state, step)
    state.summaries.put("", state.summary)
