"""Counters in ten-second buckets on the zone's clock, retained for a day.

A window can start inside a bucket. So each signed time also stores its bucket's counters up to that time, which are
subtracted from the window's first bucket.
"""

from itertools import takewhile

from ledger.analytics.reducer_state import Counters, ReducerState
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format.fields import SECOND

BUCKET_DURATION = 10 * SECOND
RETENTION_PERIOD = 86_400 * SECOND


def timestamp_observations(state: ReducerState, step: AcceptedBatch) -> None:
    """Assign the next gatekeeper-signed time to counters and incidents, so that no agent's clock affects them."""
    author, now = state.zone.grants.get(step.batch.header.key), state.zone.head.now
    if author is None or author.role != "gatekeeper":
        return
    state.alerts.timestamp_incidents()
    start = _get_bucket_start(now)
    bucket = state.buckets.get(start)
    if bucket is None:
        for table in (state.buckets, state.bucket_prefixes):
            for expired in list(
                takewhile(lambda time: time < start - RETENTION_PERIOD, (time for time, _ in table.items()))
            ):
                table.delete(expired)
    if now != state.summary.last_signed_time:
        state.bucket_prefixes.put(now, bucket or {})
    state.buckets.put(start, sum_counters(bucket or {}, state.summary.pending_counters))
    state.summary.pending_counters, state.summary.last_signed_time = {}, now


def get_window_buckets(state: ReducerState, window: int) -> dict[int, Counters]:
    """Return the counters in (now − `window`, now] by bucket start, oldest first. Empty buckets are omitted."""
    now, buckets = state.zone.head.now, {}
    if first := next(state.bucket_prefixes.items(now - window + 1), None):
        first_time, prefix = first
        buckets = dict(takewhile(lambda item: item[0] <= now, state.buckets.items(_get_bucket_start(first_time))))
        if oldest := buckets.get(_get_bucket_start(first_time)):
            buckets[_get_bucket_start(first_time)] = {
                name: amount - prefix.get(name, 0.0) for name, amount in oldest.items()
            }
    buckets[_get_bucket_start(now)] = sum_counters(
        buckets.get(_get_bucket_start(now), {}), state.summary.pending_counters
    )
    return buckets


def sum_counters(*counter_sets: Counters) -> Counters:
    total: Counters = {}
    for counters in counter_sets:
        for name, amount in counters.items():
            total[name] = total.get(name, 0.0) + amount
    return total


def _get_bucket_start(time: int) -> int:
    return time - time % BUCKET_DURATION
