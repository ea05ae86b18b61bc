"""Filters for the timeline."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

from ledger.core import coordinates
from ledger.core.entries import Entry
from ledger.core.format import events
from ledger.core.format.events import KINDS, Event
from ledger.core.format.fields import MAX_TIME
from ledger.core.format.ids import parse_id
from ledger.core.state import ZoneState
from ledger.errors import InvalidInput
from ledger.storage.replica import Replica
from ledger.storage.search import SearchCriteria, build_term, get_event_terms

BOOKKEEPING_KINDS = frozenset({events.Tick, events.Checkpoint, events.Anchor})

_KINDS_BY_NAME = {name: kind for kind, name in KINDS.items()}
_EPOCH = datetime.fromtimestamp(0, UTC)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


@dataclass(frozen=True)
class Query:
    """Filters for `timeline`. An event must match every filter that is set.

    Args:
        zone: A coordinate pattern.
        agent: The signer: a coordinate pattern, a key's name, or an agent's display name.
        decision: The id of a decision.
        resource: Matches the events that name this resource, and all events of a decision that names it.
        task: Matches a task key in the same way.
        kinds: Event kinds, such as "proposal". Empty matches every kind.
        since: The earliest time, inclusive. A naive time is in UTC.
        until: The latest time, exclusive.
        bookkeeping: Whether an empty `kinds` includes ticks, checkpoints and anchors.

    Raises:
        InvalidInput: A pattern, id, name or kind is invalid.
    """

    zone: str = "*"
    agent: str | None = None
    decision: str | None = None
    resource: str | None = None
    task: str | None = None
    kinds: Collection[str] = ()
    since: datetime | None = None
    until: datetime | None = None
    bookkeeping: bool = True

    def __post_init__(self) -> None:
        _ = self.zone_pattern, self._kinds, self._terms, self._signer_pattern  # validate now, not during iteration

    @cached_property
    def zone_pattern(self) -> str:
        return coordinates.parse_pattern(self.zone)

    def build_criteria(self, zone: ZoneState) -> SearchCriteria:
        return self._build_criteria(grant for _, grant in zone.grants.items())

    def _build_criteria(self, grants: Iterable[events.Grant]) -> SearchCriteria:
        principals = (
            None if self.agent is None else {grant.principal for grant in grants if self._matches_signer(grant)}
        )
        since = -MAX_TIME if self.since is None else _to_microseconds(self.since)
        until = MAX_TIME if self.until is None else _to_microseconds(self.until)
        return SearchCriteria(self._kinds, principals, self._terms, since, until)

    def matches_entry(self, replica: Replica, entry: Entry) -> bool:
        """Return whether `entry` matches. For entries that the index did not select, such as live ones."""
        if type(entry.event) not in self._kinds or not coordinates.matches_coordinate(self.zone_pattern, entry.zone):
            return False
        if self.agent is None and not (self._terms or self.since or self.until):
            return True
        with replica.open_view(entry.zone) as zone:
            criteria = self._build_criteria(
                filter(None, map(zone.grants.get, zone.principal_keys.get(entry.agent) or ()))
            )
            return (
                criteria.since <= entry.time < criteria.until
                and (criteria.principals is None or entry.agent in criteria.principals)
                and get_event_terms(zone, entry.event).issuperset(criteria.terms)
            )

    def _matches_signer(self, grant: events.Grant) -> bool:
        if self.agent in (grant.principal, grant.display_name):
            return True
        is_agent = coordinates.is_agent(grant.principal)
        return bool(
            self._signer_pattern and is_agent and coordinates.matches_coordinate(self._signer_pattern, grant.principal)
        )

    @cached_property
    def _signer_pattern(self) -> str | None:
        with suppress(InvalidInput):  # `agent` is a name, not a pattern
            return coordinates.parse_pattern(self.agent or "")
        return None

    @cached_property
    def _kinds(self) -> frozenset[type[Event]]:
        names = [self.kinds] if isinstance(self.kinds, str) else self.kinds
        if unknown := [name for name in names if name not in _KINDS_BY_NAME]:
            raise InvalidInput(
                f"{unknown[0]!r} is not a kind of event; the kinds are {', '.join(sorted(_KINDS_BY_NAME))}"
            )
        named_kinds = frozenset(_KINDS_BY_NAME[name] for name in names)
        return named_kinds or frozenset(KINDS) - (frozenset() if self.bookkeeping else BOOKKEEPING_KINDS)

    @cached_property
    def _terms(self) -> list[bytes]:
        """The search terms, most selective first, because the first term drives the search."""
        terms = [] if self.decision is None else [build_term("decision", parse_id(self.decision))]
        try:
            terms += [] if self.task is None else [build_term("task", self.task)]
            return terms + ([] if self.resource is None else [build_term("resource", self.resource)])
        except UnicodeEncodeError:
            raise InvalidInput("the name of the task or resource is not valid Unicode") from None


def parse_time(text: str) -> datetime:
    """Parse an ISO 8601 date or time, which is in UTC unless it has an offset, or an age such as 90m or 7d."""
    try:
        if age := re.fullmatch(r"(\d+)([smhd])", text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
        return datetime.fromisoformat(text.strip())
    except ValueError, OverflowError:
        raise InvalidInput(f"{text!r} is not a time; write it like 2026-03-01, 2026-03-01T09:30Z or 90m") from None


def _to_microseconds(timestamp: datetime) -> int:
    aware = timestamp.replace(tzinfo=UTC) if timestamp.utcoffset() is None else timestamp
    return (aware - _EPOCH) // timedelta(microseconds=1)
