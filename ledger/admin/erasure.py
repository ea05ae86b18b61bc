"""Erasing payloads. The erasure is logged first, and then the payload bytes are overwritten."""

import logging
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import batched
from typing import NamedTuple

from ledger.admin.event_writer import AdminEventWriter
from ledger.core import coordinates
from ledger.core.format.events import Erasure, Evidence, Outcome, Proposal
from ledger.core.format.fields import MAX_ITEMS
from ledger.core.format.ids import format_id
from ledger.errors import InvalidInput
from ledger.storage import clock, erasure, payloads, retention
from ledger.storage.erasure import PendingErasures
from ledger.storage.replica import Replica
from ledger.storage.search import get_decision_id

logger = logging.getLogger("ledger")


class ErasureResult(NamedTuple):
    """The payloads that one erasure covers in one zone.

    Attributes:
        zone: The zone's coordinate.
        events: The ids of the events whose payloads are erased.
        before: For retention, the position below which every payload is erased; otherwise None.
    """

    zone: str
    events: list[str]
    before: int | None = None


@dataclass
class ZonePlan:
    """What one erasure covers in one zone."""

    event_ids: set[bytes] = field(default_factory=set)
    decision_ids: set[bytes] = field(default_factory=set)  # of the whole galaxy, since a step may arrive here later
    bundle_keys: set[bytes] = field(default_factory=set)


type ErasurePlan = dict[str, ZonePlan]


def plan_event_erasure(replica: Replica, event_id: bytes) -> ErasurePlan:
    """Return the plan that erases one event. The event's own zone comes first."""
    reference = replica.find_event(event_id)
    if not isinstance(replica.get_event(reference).event, Evidence | Proposal | Outcome):
        raise InvalidInput(f"{format_id(event_id)} has no input or output; only evidence, decisions and outcomes do")
    return _add_steps(replica, {reference.zone: ZonePlan({event_id})})


def plan_subject_erasure(replica: Replica, subject: str, within: str, rationale: str) -> ErasurePlan:
    """Return the plan that erases `subject`. Scans every payload, since a subject index would also need erasing."""
    expected = _normalize_text(subject)
    if not expected.strip("\0"):
        raise InvalidInput("subject is empty; expected the value that was passed to `record` or `propose`")
    if expected.casefold() in _normalize_text(rationale).casefold():
        raise InvalidInput("the rationale is permanent, so it must not name the subject; cite a ticket instead")
    plan: ErasurePlan = defaultdict(ZonePlan)
    for name in _list_working_zones(replica, within):
        for bundle in replica.log.read_bundles(name):
            for payload in payloads.parse_bundle(bundle.data):
                if _normalize_text(payload["subject"]) == expected:
                    plan[name].event_ids.add(payload["event"])
                    plan[name].bundle_keys.add(bundle.key)
    for name, zone_plan in plan.items():
        zone_plan.event_ids |= _find_decisions_of_outcomes(replica, name, zone_plan.event_ids)
    return _add_steps(replica, dict(plan))


def summarize_plan(plan: ErasurePlan) -> list[ErasureResult]:
    return [
        ErasureResult(name, list(map(format_id, sorted(each.event_ids))))
        for name, each in plan.items()
        if each.event_ids
    ]


def apply_plan(writer: AdminEventWriter, plan: ErasurePlan, rationale: str) -> None:
    """Log the erasure in every zone before destroying anything, so that a retry can still find the subject."""
    replica = writer.replica
    for name, zone_plan in plan.items():
        with replica.open_view(name) as zone:
            new_ids = [each for each in zone_plan.event_ids | zone_plan.decision_ids if zone.erased.get(each) is None]
        writer.write(name, make_erasures(new_ids, rationale))
    for name, zone_plan in plan.items():
        keys = zone_plan.bundle_keys | erasure.find_bundle_keys(
            replica, name, zone_plan.event_ids | zone_plan.decision_ids
        )
        if keys or zone_plan.event_ids:
            erasure.destroy_erased_payloads(replica, name, keys)


def make_erasures(event_ids: Iterable[bytes], rationale: str) -> list[Erasure]:
    chunks = batched(sorted(event_ids), MAX_ITEMS, strict=False)
    return [Erasure(id=clock.generate_id(), events=list(chunk), before=None, rationale=rationale) for chunk in chunks]


def find_expired_payloads(replica: Replica, within: str) -> list[ErasureResult]:
    """Return what `erase_expired` would erase now."""
    expired = []
    for name in _list_working_zones(replica, within):
        with replica.open_view(name) as zone:
            due_events = retention.get_due_events(zone, clock.now(), on_request=True)
        expired += [ErasureResult(name, [], each.before) for each in due_events if isinstance(each, Erasure)]
    return expired


def erase_expired(writer: AdminEventWriter, within: str) -> list[ErasureResult]:
    replica, erased = writer.replica, []
    for name in _list_working_zones(replica, within):
        now = clock.now()
        with replica.open_view(name) as zone:
            due_events = retention.get_due_events(zone, now, on_request=True)
        writer.write(name, due_events)
        erasure.complete_erasures(replica, name)
        erased += [ErasureResult(name, [], each.before) for each in due_events if isinstance(each, Erasure)]
        with replica.open_view(name) as zone:
            if any(retention.iterate_expiry_positions(zone, now)):
                logger.warning(
                    "%s: more payloads have expired by this machine's clock, which no earlier time in the log confirms."
                    " If the clock is right, repeat this command in an hour; otherwise run `ledger zone reset-clock`.",
                    name,
                )
    return erased


def list_pending_erasures(replica: Replica, within: str = coordinates.GLOBAL_SCOPE) -> list[PendingErasures]:
    """Return the status of each zone whose erased payloads are still stored."""
    statuses = (erasure.count_pending_erasures(replica, name) for name in _list_working_zones(replica, within))
    return [each for each in statuses if not each.is_complete]


def wait_for_erasures(replica: Replica, within: str, timeout: float) -> list[PendingErasures]:
    """Finish erasures and speed up compaction. Return the zones that are still pending after `timeout` seconds."""
    deadline, remaining = time.monotonic() + timeout, list_pending_erasures(replica, within)
    with ExitStack() as stack:
        for each in remaining:
            stack.enter_context(replica.log.use_expedited_purge(each.zone))
        while remaining:
            for each in remaining:
                erasure.complete_erasures(replica, each.zone)
            remaining = [
                status
                for each in remaining
                if not (status := erasure.count_pending_erasures(replica, each.zone)).is_complete
            ]
            if not remaining or time.monotonic() > deadline:
                break
            time.sleep(1)
    return remaining


def _find_decisions_of_outcomes(replica: Replica, name: str, event_ids: set[bytes]) -> set[bytes]:
    """An outcome can be the last payload with its decision's subject, if retention has erased the proposal's."""
    decision_ids = set()
    for event_id in event_ids:
        with replica.open_view(name) as zone:
            position = zone.storage.find_position(event_id)
            if position is not None and isinstance(event := replica.get_event_at(zone, position).event, Outcome):
                decision_ids.add(event.decision)
    return decision_ids


def _add_steps(replica: Replica, plan: ErasurePlan) -> ErasurePlan:
    """Extend `plan` to the steps of its decisions. A step may be in any zone of its decision's galaxy."""
    decision_ids_by_galaxy: dict[str, set[bytes]] = defaultdict(set)
    for name, zone_plan in plan.items():
        with replica.open_view(name) as zone:
            if decision_ids := set(filter(zone.decisions.get, zone_plan.event_ids)):
                decision_ids_by_galaxy[coordinates.get_galaxy(name)] |= decision_ids
    for galaxy, decision_ids in decision_ids_by_galaxy.items():
        for name in _list_working_zones(replica, galaxy):
            zone_plan = plan.setdefault(name, ZonePlan())
            zone_plan.decision_ids = decision_ids
            with replica.open_view(name) as zone:
                positions = set(erasure.find_step_positions(zone, decision_ids))
            for position in positions:
                with replica.open_view(name) as zone:  # one at a time, because writers wait while a view is open
                    events = replica.get_event_at(zone, position).batch.events
                steps = (event for event in events if isinstance(event, Evidence))
                zone_plan.event_ids.update(step.id for step in steps if get_decision_id(step) in decision_ids)
    return plan


def _list_working_zones(replica: Replica, within: str) -> Iterable[str]:
    return filter(coordinates.is_working_zone, replica.list_zones(coordinates.parse_pattern(within)))


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text)
