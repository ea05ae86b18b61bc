"""Propagating invalidation across zones: the gatekeeper repeats the inquiry in each zone that depends on the event.

The responses are ordinary facts, which `verify` checks at their source. The source's log records the progress, so any
gatekeeper can finish what another started, and a repetition has no effect.
"""

from collections.abc import Callable

from ledger.core import coordinates
from ledger.core.format.events import Inquiry, Reference, Relay
from ledger.core.format.records import EncodedEvent, encode_event
from ledger.core.rules.evidence import iterate_dependents
from ledger.core.state import RemoteEventStatus, ZoneState
from ledger.gatekeeper.pending_events import ZoneReader
from ledger.storage import clock


def has_unpropagated_invalidations(zone: ZoneState) -> bool:
    return zone.head.invalidation_count > zone.head.relayed_invalidation_count


def propagate_invalidations(
    zone: ZoneState, read_zone: ZoneReader, append_inquiries: Callable[[str, list[EncodedEvent]], None]
) -> list[EncodedEvent]:
    """Notify the other zones, and return the Relay to sign in `zone`; none if one of them is unreadable.

    `append_inquiries` must return only once the inquiries are in the named zone's log.
    """
    invalidation_count = zone.head.invalidation_count
    invalidated = [
        Reference(id=event_id, zone=zone.name)
        for _, event_id in zone.invalidations.items(zone.head.relayed_invalidation_count)
    ]
    if (directory := read_zone(coordinates.get_directory_zone(zone.name))) is None:
        return []
    is_complete = True
    for name in [name for name, _ in directory.listings.items() if name != zone.name]:
        if (other_zone := read_zone(name)) is None:
            is_complete = False
        elif stale := _find_stale_dependencies(other_zone, invalidated):
            append_inquiries(name, [encode_event(Inquiry(id=clock.generate_id(), about=event)) for event in stale])
    return [encode_event(Relay(id=clock.generate_id(), falls=invalidation_count))] if is_complete else []


def _find_stale_dependencies(zone: ZoneState, invalidated: list[Reference]) -> list[Reference]:
    """An open inquiry counts as a dependency, because its fact may have been signed before the invalidation."""
    inquired = {row.inquiry.about for _, row in zone.inquiries.items()}

    def is_stale(event: Reference) -> bool:
        if fact := zone.facts.get(event.id + event.zone.encode()):
            return fact != RemoteEventStatus("invalidated")
        return event in inquired or any(iterate_dependents(zone, event.id, event.zone))

    return list(filter(is_stale, invalidated))
