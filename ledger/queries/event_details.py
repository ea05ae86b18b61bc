"""The details of one event: its signer, input, output and dependencies, and the history of its decision."""

import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ledger.audit.query import Query
from ledger.audit.summaries import summary
from ledger.audit.timeline import timeline
from ledger.core.crypto.keys import format_key
from ledger.core.decision_states import DecisionState
from ledger.core.dependencies import get_dependencies
from ledger.core.entries import Entry
from ledger.core.explain import explain_check
from ledger.core.format import values
from ledger.core.format.events import Approval, Reference, Standing, Verdict
from ledger.core.format.ids import format_id, parse_id
from ledger.core.format.records import Batch, read_envelope
from ledger.core.state import Decision, ZoneState
from ledger.errors import InvalidInput, NotFound
from ledger.queries.holds import explain_decision_holds
from ledger.storage import payloads
from ledger.storage.erasure import is_erased
from ledger.storage.replica import LocatedEvent, Replica
from ledger.storage.search import get_decision_id, get_flagged_positions


class Value(NamedTuple):
    """An input or output. Its status is `verified` only if the stored bytes match the logged hash."""

    status: Literal["verified", "none", "erased", "missing", "altered"]
    encoded: bytes = b"null"  # canonical JSON

    @property
    def value(self) -> Any:
        return values.decode_canonical(self.encoded)

    def row(self) -> dict[str, Any]:
        return {"status": self.status, "value": json.loads(self.encoded)}


class Signature(NamedTuple):
    """The signature of the event's batch, which was verified when the record was read."""

    key: str
    role: str
    signature: bytes
    revoked_since: bool

    def row(self) -> dict[str, Any]:
        return self._asdict() | {"signature": self.signature.hex()}


class Dependency(NamedTuple):
    reference: Reference
    standing: Standing  # the current standing, which may have changed since the citation
    entry: Entry | None

    def row(self) -> dict[str, Any]:
        place = {"id": format_id(self.reference.id), "zone": self.reference.zone, "standing": self.standing}
        return place | {"summary": summary(self.entry.event) if self.entry else None}


@dataclass(frozen=True)
class DecisionHistory:
    id: str
    agent: str
    action: str
    state: DecisionState
    unsettled: bool  # whether the action took effect is unknown
    risk: float
    held_because: list[str]
    approved_by: list[str]  # the approvers whose approval the gate accepted
    ended_because: str | None
    input: Value
    output: Value
    history: list[Entry]
    disputed: list[Entry]  # logged verdicts that differ from the derived ones

    @property
    def transitions(self) -> list[DecisionState]:
        verdicts = (each.event for each in self.history if isinstance(each.event, Verdict))
        return ["proposed", *(state for verdict in verdicts for state in verdict.transitions)]

    def row(self) -> dict[str, Any]:
        return vars(self) | {
            "transitions": self.transitions,
            "input": self.input.row(),
            "output": self.output.row(),
            "history": [_build_explained_row(each) for each in self.history],
            "disputed": [each.row() for each in self.disputed],
        }


@dataclass(frozen=True)
class EventDetails:
    entry: Entry
    signature: Signature
    standing: Standing
    input: Value
    output: Value
    dependencies: list[Dependency]
    decision: DecisionHistory | None  # the decision that this event proposes or belongs to

    def row(self) -> dict[str, Any]:
        """Return the timeline row, extended with the signer, values, dependencies and decision."""
        return _build_explained_row(self.entry) | {
            "signer": self.signature.row(),
            "standing_now": self.standing,
            "input": self.input.row(),
            "output": self.output.row(),
            "depends_on": [each.row() for each in self.dependencies],
            "story": self.decision.row() if self.decision else None,
        }


def load_event_details(replica: Replica, event_id: str) -> EventDetails:
    reference = replica.find_event(parse_id(event_id))
    located = replica.get_event(reference)
    decision_id = get_decision_id(located.event)
    with replica.open_view(located.zone) as zone:
        signature = get_batch_signature(zone, located.batch)
        standing = zone.get_standing(reference.id, zone.size)
        decision = zone.decisions.get(decision_id) if decision_id else None
    return EventDetails(
        entry=located.entry,
        signature=signature,
        standing=standing,
        input=_read_value(replica, located, "input"),
        output=_read_value(replica, located, "output"),
        dependencies=[_resolve_dependency(replica, cited, located.zone) for cited in get_dependencies(located.event)],
        decision=_build_decision_history(replica, located.zone, decision) if decision else None,
    )


def get_batch_signature(zone: ZoneState, batch: Batch) -> Signature:
    key = batch.header.key
    grant, revoked = zone.grants.get(key), zone.revoked.get(key) is not None
    return Signature(format_key(key), grant.role if grant else "root", read_envelope(batch.record).data[-64:], revoked)


def _build_explained_row(entry: Entry) -> dict[str, Any]:
    """Return the row of `entry` with its summary, and with an explanation of each check of a verdict."""
    row: dict[str, Any] = entry.row() | {"summary": summary(entry.event)}
    if isinstance(entry.event, Verdict):
        for check, fields in zip(entry.event.checks, row["checks"], strict=True):
            fields["words"] = explain_check(check)
    return row


def _read_value(replica: Replica, located: LocatedEvent, side: payloads.Side) -> Value:
    event = located.event
    logged_hash = getattr(event, f"{side}_hash", values.NULL_HASH)
    if logged_hash == values.NULL_HASH or located.entry.kind == "execution":  # an execution repeats its proposal's hash
        return Value("none")
    with replica.open_view(located.zone) as zone:
        if is_erased(zone, event, located.position):
            return Value("erased")
    payload = replica.read_payload(located.batch, event, side, refresh=True)
    if salted := payloads.get_verified_value(payload, side, logged_hash):
        try:
            payloads.parse_salted_value(salted)
        except InvalidInput:
            return Value("altered")  # the hash matches, but the bytes are not a valid value
        return Value("verified", salted[values.SALT_BYTES :])
    return Value("altered" if payload else "missing")


def _resolve_dependency(replica: Replica, reference: Reference, citing_zone: str) -> Dependency:
    try:
        if not replica.is_listed(reference.zone):
            raise NotFound(reference.zone)
        entry = replica.get_event(reference).entry
    except NotFound:
        return Dependency(reference, "missing", None)
    with replica.open_view(reference.zone) as zone:
        standing = zone.get_standing(reference.id, zone.size)
    return Dependency(reference, "stands" if standing == "isolated" and zone.name == citing_zone else standing, entry)


def _build_decision_history(replica: Replica, name: str, decision: Decision) -> DecisionHistory:
    entries = list(timeline(replica, Query(zone=name, decision=format_id(decision.id))))
    with replica.open_view(name) as zone:
        decision = zone.decisions.get(decision.id) or decision
        proposal = replica.get_event_at(zone, decision.position)
        held_because = explain_decision_holds(replica, zone, decision)
        disputed = get_flagged_positions(zone.storage, "wrong_verdict", decision.position, zone.size)
    history = [entry for entry in entries if entry.position not in disputed]
    approvers = (
        each.agent for each in history if isinstance(each.event, Approval) and each.agent in decision.approvals
    )
    outcome = replica.get_event(Reference(id=decision.outcome, zone=name)) if decision.outcome else None
    return DecisionHistory(
        id=format_id(decision.id),
        agent=decision.agent,
        action=decision.proposal.action,
        state=decision.state,
        unsettled=decision.unsettled,
        risk=decision.risk,
        held_because=held_because,
        approved_by=list(dict.fromkeys(approvers)),
        ended_because=explain_check(decision.end_cause) if decision.end_cause else None,
        input=_read_value(replica, proposal, "input"),
        output=_read_value(replica, outcome, "output") if outcome else Value("none"),
        history=history,
        disputed=[entry for entry in entries if entry.position in disputed],
    )
