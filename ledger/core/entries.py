"""Timeline entries, and their conversion to JSON."""

from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from ledger.core import coordinates
from ledger.core.format.events import KINDS, Event
from ledger.core.format.ids import format_id

_EPOCH = datetime.fromtimestamp(0, UTC)


class Entry(NamedTuple):
    """An event with its position in the timeline.

    Attributes:
        zone: The zone whose log contains the event.
        position: The event's index in that log.
        lamport: The event's Lamport time.
        time: The writer's timestamp in microseconds, or the zone's time if that timestamp was out of range.
        agent: The signer: an agent's coordinate, or a name such as "gatekeeper".
        event: The event.
    """

    zone: str
    position: int
    lamport: int
    time: int
    agent: str
    event: Event

    @property
    def kind(self) -> str:
        return KINDS[type(self.event)]

    @property
    def sort_key(self) -> tuple[int, tuple[int, ...]]:
        """The timeline's total order. Lamport time never repeats within a zone."""
        return self.lamport, coordinates.get_level_numbers(self.zone)

    def row(self) -> dict[str, Any]:
        """Convert the entry to JSON types.

        Returns:
            The entry's fields, then the event's. An event field whose name is already used gets the prefix `event_`.
        """
        row = {
            "id": format_id(self.event.id),
            "lamport": self.lamport,
            "time": format_timestamp(self.time),
            "zone": self.zone,
            "position": self.position,
            "agent": self.agent,
            "kind": self.kind,
        }
        fields = convert_to_json(self.event.model_dump(exclude={"id"}))
        return row | {f"event_{name}" if name in row else name: value for name, value in fields.items()}


def convert_to_json(value: Any) -> Any:
    """Convert the bytes in `value` to text: ids to UUID form, and hashes and keys to hex."""
    if isinstance(value, bytes):
        return format_id(value) if len(value) == 16 else value.hex()
    if isinstance(value, dict):
        return {name: convert_to_json(item) for name, item in value.items()}
    return [convert_to_json(item) for item in value] if isinstance(value, list) else value


def format_timestamp(microseconds: int) -> str:
    """Format a timestamp as RFC 3339 in UTC, or as a number if it is outside the range of `datetime`."""
    try:
        return (_EPOCH + timedelta(microseconds=microseconds)).isoformat(timespec="microseconds").replace("+00:00", "Z")
    except OverflowError:
        return f"{microseconds} µs"
