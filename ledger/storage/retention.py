"""A zone's `payload_days`: when payloads expire, and how a gatekeeper destroys them.

Destruction cannot be undone, so it never uses the current clock reading. It uses the confirmed time: the last
time that entered the log at least one interval before that reading. A clock that jumps ahead confirms nothing until it
has stayed there for the whole interval.
"""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice

from ledger.core import coordinates
from ledger.core.decision_states import has_run
from ledger.core.format.events import Erasure, Tick
from ledger.core.format.fields import SECOND
from ledger.core.state import Span
from ledger.storage import clock
from ledger.storage.erasure import get_progress_table, is_expired
from ledger.storage.index import IndexedZone
from ledger.storage.log import Log

HOUR = 3600 * SECOND
_MIN_TOLERANCE = 300 * SECOND
_MAX_BUNDLES_PER_CALL = 10_000  # bundles, so that a backlog does not delay verdicts


def get_due_events(zone: IndexedZone, now: int, *, on_request: bool = False) -> list[Erasure | Tick]:
    """Return the Erasure that retention requires, or else a Tick if a later Erasure needs `now` in the log.

    A gatekeeper expires payloads once per interval, which keeps Erasures few. `on_request` is for an operator's
    command: it does not round, and it accepts a `now` that is within a tenth of the period of the confirmed time.
    """
    if (days := zone.policy.payload_days) is None:
        return []
    period = round(days * 24 * HOUR)
    interval = max(min(HOUR, period // 24), 1)
    precision = 1 if on_request else interval
    if not any(iterate_expiry_positions(zone, now, precision)):
        return []
    confirmed_time = _get_last_time_before(zone, now - interval)
    if on_request and now - confirmed_time <= max(period // 10, _MIN_TOLERANCE):
        confirmed_time = now
    if before := max(iterate_expiry_positions(zone, confirmed_time, precision), default=0):
        return [
            Erasure(id=clock.generate_id(), events=[], before=before, rationale=f"Payloads are kept for {days:g} days")
        ]
    return [] if any(iterate_expiry_positions(zone, zone.head.now, precision)) else [Tick(id=clock.generate_id())]


def iterate_expiry_positions(zone: IndexedZone, time: int, precision: int = 1) -> Iterator[int]:
    """Yield ascending positions below which every payload has expired at `time`, rounded down to `precision`.

    An event's age counts from the first gatekeeper's time after it, since its own may be stale or false. No position
    passes a decision that still waits to run, because approving and running it need its input.
    """
    if (days := zone.policy.payload_days) is None:
        return
    cutoff = (time - round(days * 24 * HOUR)) // precision * precision
    has_payloads, limit = False, None
    for span in _iterate_spans(zone, zone.head.erased_before or 0):
        if coordinates.is_agent(span.principal):
            has_payloads = True
        elif _is_gatekeeper(zone, span.principal) and span.time <= zone.head.now:  # a later time was reset
            if span.time > cutoff:
                return
            if has_payloads:
                limit = _get_first_waiting_position(zone, time) if limit is None else limit
                if span.position > limit:
                    return
                has_payloads = False
                yield span.position


def destroy_expired_payloads(log: Log, zone: IndexedZone) -> None:
    """Destroy the bundles that the zone's log says have expired. Costs nothing if that has been done."""
    before, progress = zone.head.erased_before, get_progress_table(zone)
    if not before or progress.get("") == before:
        return
    # Keys start with a UUIDv7's milliseconds, so later keys are skipped. The hour allows for a writer's fast clock.
    span = zone.storage.find_span(before)
    stop = (((span.time if span else zone.head.now) + HOUR) // 1000).to_bytes(6)
    keys = (key for key in log.list_bundle_keys(zone.name, b"", stop) if is_expired(zone, key))
    expired = list(islice(keys, _MAX_BUNDLES_PER_CALL))
    log.overwrite_bundles(zone.name, dict.fromkeys(expired))
    log.purge_overwritten(zone.name)
    if len(expired) < _MAX_BUNDLES_PER_CALL:
        progress.put("", before)


def run_retention(log: Log, zone: IndexedZone) -> None:
    """A server calls this periodically. Otherwise Kafka would never compact the payloads of an idle zone."""
    destroy_expired_payloads(log, zone)
    if zone.head.erased_before or any(zone.erased.items()):
        log.purge_overwritten(zone.name)


def _get_last_time_before(zone: IndexedZone, limit: int) -> int:
    """Return the time of the last batch at or before `limit`, or 0 if there is none.

    The search is exponential from the end, because times are sorted only since the last clock reset.
    """

    def get_time(position: int) -> int:
        span = zone.storage.find_span(position)
        return span.time if span else 0

    distance = 1
    while get_time(zone.size - distance) > limit:
        distance *= 2
    return get_time(bisect_right(range(zone.size), limit, lo=max(zone.size - distance, 0), key=get_time) - 1)


def _get_first_waiting_position(zone: IndexedZone, time: int) -> int:
    """Return the position of the first decision that can still run at `time`, or the zone's size if there is none."""
    decisions = filter(None, map(zone.decisions.get, [key for key, _ in zone.unfinished.items()]))
    pending = (row for row in decisions if not has_run(row.state) and not row.unsettled)
    return min((row.position for row in pending if row.deadline is None or row.deadline > time), default=zone.size)


def _iterate_spans(zone: IndexedZone, position: int) -> Iterator[Span]:
    while page := zone.storage.get_spans_from(position, limit=64):
        yield from (span for span, _ in page)
        position = page[-1][0].size


def _is_gatekeeper(zone: IndexedZone, principal: str) -> bool:
    grant = zone.grants.get(zone.principals.get(principal) or b"")
    return grant is not None and grant.role == "gatekeeper"
