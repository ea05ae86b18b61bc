"""An agent's look-ups in a zone. Each is a function of the zone's state, and runs in the process that has it."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, takewhile
from typing import Any, NamedTuple

from ledger.core import coordinates
from ledger.core.decision_states import DecisionState
from ledger.core.format.events import Event, Grant, PolicyChange, Territory
from ledger.core.format.records import dump_event, encode_event, load_event
from ledger.core.policy import Policy
from ledger.core.rules.locks import CALL_PREFIX
from ledger.storage.erasure import is_erased
from ledger.storage.index import IndexedZone

UNORDERED_MARKER = "\0"  # in a task name, marks the start of a set whose members may be stored in any order
MAX_SUBJECT_BYTES = 4200
_NAME_SEPARATOR = b"\xff"  # never part of UTF-8
_HASH_BYTES = 32


def _return_unchanged(result: Any) -> Any:
    return result


@dataclass(frozen=True)
class Lookup[T]:
    kind: str  # as in question.v2
    read: Callable[[IndexedZone, bytes], T | None]
    dump: Callable[[T], Any] = _return_unchanged  # to and from `found` in answer.v1
    load: Callable[[Any], T] = _return_unchanged


class DecisionProgress(NamedTuple):
    """A decision's state, and the location of its proposal. The field names are those of answer.v1."""

    state: DecisionState
    running: bytes | None  # the execution that has no outcome yet
    unsettled: bool
    repeatable: bool
    erased: bool
    offset: int
    place: int


class EventLocation(NamedTuple):
    """A record's offset, and an event's index within it. The field names are those of answer.v1."""

    offset: int
    place: int


class KeyAuthorization(NamedTuple):
    """The grant and the policy that apply to a key."""

    grant: Grant | None  # None if the key is revoked, or has no grant
    policy: Policy


def _get_progress(zone: IndexedZone, decision_id: bytes) -> DecisionProgress | None:
    if (row := zone.decisions.get(decision_id)) is None:
        return None
    running = row.execution if row.outcome is None else None
    erased = is_erased(zone, row.proposal, row.position)
    return DecisionProgress(
        row.state, running, row.unsettled, row.repeatable, erased, *_locate_event(zone, row.position)
    )


def _locate_outcome(zone: IndexedZone, decision_id: bytes) -> EventLocation | None:
    """Return None unless the decision completed and its output is not erased."""
    row = zone.decisions.get(decision_id)
    if row is None or row.state != "completed" or row.outcome is None:
        return None
    position = zone.storage.find_position(row.outcome)
    if position is None or is_erased(zone, row.proposal, position) or zone.erased.get(row.outcome) is not None:
        return None
    return _locate_event(zone, position)


def _locate_ending_event(zone: IndexedZone, decision_id: bytes) -> EventLocation | None:
    row = zone.decisions.get(decision_id)
    event_id = row and (row.rejection or row.outcome)
    position = zone.storage.find_position(event_id) if event_id else None
    return None if position is None else _locate_event(zone, position)


def encode_task_names(names: Iterable[str]) -> bytes:
    """Return the subject of a TASK look-up. It holds as many of the first `names` as fit in a query."""
    encoded = b"".join(name.encode() + _NAME_SEPARATOR for name in names)
    return encoded[:MAX_SUBJECT_BYTES].rpartition(_NAME_SEPARATOR)[0]


def _find_task(zone: IndexedZone, encoded_names: bytes) -> str | None:
    for name in map(bytes.decode, encoded_names.split(_NAME_SEPARATOR)):
        before, marker, after = name.partition(UNORDERED_MARKER)
        if not marker and zone.tasks.get(name):
            return name
        if marker:
            expected = sorted(re.findall(r"\w+", before + after))
            for stored in _list_tasks(zone, before + after[:1]):
                if sorted(re.findall(r"\w+", stored)) == expected:
                    return stored
    return None


def _find_retry_key(zone: IndexedZone, subject: bytes) -> bytes | None:
    """`subject` is an agent's name, a zero byte, and retry keys. The call may have moved here with its names."""
    agent, _, keys = subject.partition(b"\0")
    for key in map(bytes, batched(keys, _HASH_BYTES, strict=False)):
        if zone.retries.get(key + agent) or any(_list_tasks(zone, CALL_PREFIX + key.hex())):
            return key
    return None


def _list_tasks(zone: IndexedZone, prefix: str) -> Iterator[str]:
    return takewhile(lambda name: name.startswith(prefix), (name for name, _ in zone.tasks.items(prefix)))


def _locate_event(zone: IndexedZone, position: int) -> EventLocation:
    ((span, offset),) = zone.storage.get_spans_from(position, limit=1)
    return EventLocation(offset, position - span.position)


def _get_version(zone: IndexedZone, resource: bytes) -> str | None:
    row = zone.versions.get(resource.decode())
    return row.version if row else None


def _get_terms(zone: IndexedZone, key: bytes) -> KeyAuthorization:
    return KeyAuthorization(zone.get_active_grant(key), zone.policy)


def _get_territory(zone: IndexedZone, _: bytes) -> Territory | None:
    return zone.territories.get(coordinates.get_planet(zone.name))


def _get_last_digest(zone: IndexedZone, key_and_writer: bytes) -> bytes | None:
    chain = zone.writers.get(key_and_writer)
    return chain.previous if chain else None


def _dump_event(event: Event) -> bytes:
    return dump_event(encode_event(event))


def _load_event(data: bytes) -> Any:
    return load_event(data)


def _dump_terms(terms: KeyAuthorization) -> dict[str, bytes | None]:
    policy = _dump_event(PolicyChange(id=bytes(16), policy=terms.policy))
    return {"grant": _dump_event(terms.grant) if terms.grant else None, "policy": policy}


def _load_terms(result: dict[str, Any]) -> KeyAuthorization:
    return KeyAuthorization(result["grant"] and _load_event(result["grant"]), _load_event(result["policy"]).policy)


DECISION: Lookup[DecisionProgress] = Lookup(
    "decision", _get_progress, DecisionProgress._asdict, lambda result: DecisionProgress(**result)
)
OUTCOME: Lookup[EventLocation] = Lookup(
    "outcome", _locate_outcome, EventLocation._asdict, lambda result: EventLocation(**result)
)
POSITION: Lookup[int] = Lookup("position", lambda zone, event_id: zone.storage.find_position(event_id))
VERSION: Lookup[str] = Lookup("version", _get_version)
AUTHORIZATION: Lookup[KeyAuthorization] = Lookup("standing", _get_terms, _dump_terms, _load_terms)
PRINCIPAL: Lookup[bytes] = Lookup("principal", lambda zone, name: zone.principals.get(name.decode()))
TERRITORY: Lookup[Territory] = Lookup("territory", _get_territory, _dump_event, _load_event)
CHAIN: Lookup[bytes] = Lookup("chain", _get_last_digest)
ENDING: Lookup[EventLocation] = Lookup(
    "ending", _locate_ending_event, EventLocation._asdict, lambda result: EventLocation(**result)
)
TASK: Lookup[str] = Lookup("task", _find_task)
RETRY_KEY: Lookup[bytes] = Lookup("retry_key", _find_retry_key)
RULES: Lookup[int] = Lookup("rules", lambda zone, _: zone.head.rules_version)

LOOKUPS_BY_KIND = {each.kind: each for each in list(globals().values()) if isinstance(each, Lookup)}
