"""Lists the events that audits have invalidated, directly or through dependencies."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from ledger.core import coordinates
from ledger.core.entries import Entry
from ledger.core.format.events import Fact, Finding
from ledger.core.format.ids import format_id
from ledger.storage.replica import Replica


class InvalidatedEvent(NamedTuple):
    entry: Entry
    cause: Entry  # a finding, a cross-zone fact, or `entry` itself if it cited an invalidated event

    @property
    def reason(self) -> str:
        match self.cause.event:
            case Finding(target=target, rationale=rationale) if target == self.entry.event.id:
                return f"{self.cause.agent} judged it invalid: {rationale}"
            case Finding(target=target):
                return f"it depends on {format_id(target)}"
            case Fact(about=about):
                return f"it depends on {format_id(about.id)} in {about.zone}"
        return f"it was invalidated by event {format_id(self.cause.event.id)}"

    def row(self) -> dict[str, Any]:
        return self.entry.row() | {"cause": format_id(self.cause.event.id), "why": self.reason}


def list_invalidated_events(replica: Replica, pattern: str = "*") -> Iterator[InvalidatedEvent]:
    """Yield the invalidated events of the zones that match `pattern`.

    Args:
        replica: The result of `client.current()`.
        pattern: A coordinate pattern.

    Yields:
        Each event with its cause, zone by zone, in order of invalidation.

    Raises:
        InvalidInput: `pattern` is invalid.
    """
    for name in replica.list_zones(coordinates.parse_pattern(pattern)):
        with replica.open_view(name) as zone:
            event_ids = [event_id for _, event_id in zone.invalidations.items()]
        for event_id in event_ids:
            with replica.open_view(name) as zone:
                positions = zone.storage.find_position(event_id), zone.invalidated_at.get(event_id)
                entry, cause = (replica.get_event_at(zone, position or 0).entry for position in positions)
            yield InvalidatedEvent(entry, cause)
