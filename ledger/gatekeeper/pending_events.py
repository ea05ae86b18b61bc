"""Computes the events that a gatekeeper must sign in a zone. They are the same on every store."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from io import BytesIO

from ledger.core import coordinates
from ledger.core.crypto.checkpoints import format_checkpoint, format_origin
from ledger.core.crypto.keys import Signer
from ledger.core.format.events import Anchor, Checkpoint, DiscardNote, Event, Fact, Inquiry, Tick
from ledger.core.format.events.gatekeeper_events import MAX_SAMPLES
from ledger.core.format.fields import SECOND
from ledger.core.format.records import EncodedEvent, encode_event, read_event
from ledger.core.state import ZoneState
from ledger.errors import Misconfigured
from ledger.storage import clock

MAX_CLOCK_ERROR = 300 * SECOND
ANCHOR_INTERVAL = 60 * SECOND

type ZoneReader = Callable[[str], ZoneState | None]  # returns the named zone folded to its end, or None if unreadable


@dataclass(slots=True)
class InFlightEvents:
    """What has been signed and may not be folded yet, so that it is not signed twice."""

    verdict_count: int = 0
    discard_count: int = 0
    checkpoint_size: int = 0
    deadline: int | None = None
    inquiry_ids: set[bytes] = field(default_factory=set)


class PendingEventBuilder:
    def __init__(self, signer: Signer, read_zone: ZoneReader) -> None:
        self.signer = signer
        self._read_zone = read_zone

    def build_pending_events(
        self, zone: ZoneState, in_flight: InFlightEvents, now: int, new_verdicts: list[EncodedEvent] | None = None
    ) -> list[EncodedEvent]:
        """Return the unsigned verdicts and facts, or a Tick if a deadline has passed, and add them to `in_flight`.

        If `new_verdicts` holds all the unsigned verdicts, they are not decoded from the state again.
        """
        head = zone.head
        if (
            head.verdicts_recorded == head.verdicts_derived
            and not head.open_inquiry_count
            and not is_overdue(zone, now)
        ):
            return []
        first_number = max(in_flight.verdict_count, head.verdicts_recorded)
        if new_verdicts and len(new_verdicts) == head.verdicts_derived - first_number:
            events = list(new_verdicts)
        else:
            rows = (zone.verdicts.get(number) for number in range(first_number, head.verdicts_derived))
            events = [
                EncodedEvent(read_event(BytesIO(row.data), row.version), row.data, row.version)
                for row in rows
                if row and row.data
            ]
        in_flight.verdict_count = head.verdicts_derived
        events += map(encode_event, self._build_facts(zone, in_flight))
        if is_overdue(zone, now) and in_flight.deadline != head.next_deadline:
            in_flight.deadline = head.next_deadline
            return events or [build_tick()]
        return events

    def build_checkpoint_events(self, zone: ZoneState, in_flight: InFlightEvents) -> list[EncodedEvent]:
        """Return a note of any discarded records, and a checkpoint. Sign the pending events first."""
        head = zone.head
        events: list[Event] = []
        noted_count = max(in_flight.discard_count, head.noted_discard_count)
        if head.discard_count > noted_count:
            numbers = range(max(noted_count, head.discard_count - MAX_SAMPLES) + 1, head.discard_count + 1)
            rows = [row for number in numbers if (row := zone.discards.get(number))]
            samples = [row.sample for row in rows]
            events.append(
                DiscardNote(id=clock.generate_id(), count=head.discard_count, chain=rows[-1].chain, samples=samples)
            )
            in_flight.discard_count = head.discard_count
        if head.checkpoint_target_size > max(in_flight.checkpoint_size, head.checkpointed_size):
            text = format_checkpoint(format_origin(zone.ledger_id, zone.name, head.epoch), zone.size, head.root)
            signature = self.signer.sign(text)
            events.append(
                Checkpoint(
                    id=clock.generate_id(), epoch=head.epoch, size=zone.size, root=head.root, signature=signature
                )
            )
            in_flight.checkpoint_size = zone.size
        return [encode_event(event) for event in events]

    def is_granted(self, zone: ZoneState) -> bool:
        grant = zone.get_active_grant(self.signer.public_key)
        return grant is not None and grant.role == "gatekeeper"

    def _build_facts(self, zone: ZoneState, in_flight: InFlightEvents) -> Iterator[Fact]:
        if not zone.head.open_inquiry_count:
            in_flight.inquiry_ids.clear()
            return
        open_inquiries = [row.inquiry for _, row in zone.inquiries.items()]
        in_flight.inquiry_ids &= {inquiry.id for inquiry in open_inquiries}
        unanswered = [inquiry for inquiry in open_inquiries if inquiry.id not in in_flight.inquiry_ids]
        sources = {name: self._read_zone(name) for name in {inquiry.about.zone for inquiry in unanswered}}
        for inquiry in unanswered:
            if source := sources[inquiry.about.zone]:
                in_flight.inquiry_ids.add(inquiry.id)
                yield _build_fact(inquiry, source)


def check_zone_clock(zone: ZoneState, now: int) -> None:
    """Raise Misconfigured if `now` is more than MAX_CLOCK_ERROR behind the time of `zone`."""
    if now < zone.head.now - MAX_CLOCK_ERROR:
        raise Misconfigured(
            f"this machine's clock is {(zone.head.now - now) // SECOND:,} s behind the time of zone {zone.name}."
            f" Set the clock; or, if the zone's time is the wrong one, run `ledger zone reset-clock {zone.name}`."
        )


def build_tick() -> EncodedEvent:
    return encode_event(Tick(id=clock.generate_id()))


def is_overdue(zone: ZoneState, now: int) -> bool:
    return zone.head.next_deadline is not None and zone.head.next_deadline <= now


def get_reminder_time(zone: ZoneState) -> float:
    """Return when the next request for approval is half expired. A Tick then lets an idle zone raise its alert."""
    half_timeout = round(zone.policy.approval_seconds * SECOND) // 2
    row = next(zone.deadlines.items((zone.head.now + half_timeout + 1).to_bytes(8)), None)
    return int.from_bytes(row[0][:8]) - half_timeout if row else math.inf


def get_next_tick_time(zone: ZoneState) -> float:
    """Return when `zone` next needs a Tick, if nothing is written until then."""
    return min(zone.head.next_deadline or math.inf, get_reminder_time(zone))


def needs_checkpoint(zone: ZoneState) -> bool:
    return (
        zone.head.checkpoint_target_size > zone.head.checkpointed_size
        or zone.head.discard_count > zone.head.noted_discard_count
    )


def build_anchor_events(zone: ZoneState, audit_zone: ZoneState, now: int, *, force: bool) -> list[EncodedEvent]:
    """Return an Anchor for the latest checkpoint of `zone`, if `audit_zone` lacks it. `force` ignores the interval."""
    size, previous = zone.head.checkpointed_size, audit_zone.anchors.get(zone.name)
    root = zone.get_root_at(size)
    if not coordinates.is_working_zone(zone.name) or root is None:
        return []
    if previous and (previous.anchor.epoch, previous.anchor.size) >= (zone.head.epoch, size):
        return []
    if previous and not force and abs(now - previous.time) < ANCHOR_INTERVAL:  # it is ahead after a clock reset
        return []
    return [encode_event(Anchor(id=clock.generate_id(), zone=zone.name, epoch=zone.head.epoch, size=size, root=root))]


def _build_fact(inquiry: Inquiry, source: ZoneState) -> Fact:
    return Fact(
        id=clock.generate_id(),
        inquiry=inquiry.id,
        about=inquiry.about,
        standing=source.get_standing(inquiry.about.id, source.size),
        size=source.size,
        root=source.head.root,
        lamport=source.head.lamport,
    )
