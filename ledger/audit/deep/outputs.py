"""Loads an `Output` from the log and the payload store."""

from collections.abc import Callable

from ledger.audit.deep.checks import Output, Value
from ledger.core.dependencies import get_dependencies
from ledger.core.entries import Entry
from ledger.core.format.events import Evidence, Outcome, Proposal
from ledger.core.format.ids import format_id
from ledger.errors import InvalidInput
from ledger.storage import payloads
from ledger.storage.erasure import is_erased
from ledger.storage.replica import LocatedEvent, Replica


def get_audit_target(entry: Entry) -> bytes | None:
    """Return the id of the event to audit, if `entry` reports completed work. Notes and imported traces do not."""
    match entry.event:
        case Outcome(result="completed", decision=decision):
            return decision
        case Evidence(context=context) if context and context.imported_from is None:
            return entry.event.id if context.task is not None or context.writes else None
    return None


def load_output(replica: Replica, entry: Entry, find_duplicates: Callable[[object], list[str]]) -> Output | None:
    """Load the output that `entry` reports. Return None for a refused outcome or a duplicate event id."""
    event = entry.event
    with replica.open_view(entry.zone) as zone:
        if zone.storage.find_position(event.id) != entry.position:
            return None
        output_event = input_event = replica.get_event_at(zone, entry.position)
        if isinstance(event, Outcome):
            decision = zone.decisions.get(event.decision)
            if decision is None or decision.outcome != event.id:
                return None
            input_event, proposal = replica.get_event_at(zone, decision.position), decision.proposal
            audited_event: Proposal | Evidence = proposal
            action, task, writes, executed = proposal.action, proposal.task, list(proposal.writes), True
        elif isinstance(event, Evidence) and event.context:
            decision = zone.decisions.get(event.context.decision or b"")
            audited_event, action, task, writes = event, None, event.context.task, list(event.context.writes)
            executed = bool(decision and decision.agent == entry.agent and decision.execution)
        else:
            return None
    return Output(
        id=format_id(audited_event.id),
        zone=entry.zone,
        agent=entry.agent,
        event=audited_event,
        action=action,
        task=task,
        writes=sorted(writes),
        dependencies=get_dependencies(audited_event),
        executed=executed,
        input=_read_value(replica, input_event, "input"),
        output=_read_value(replica, output_event, "output"),
        find_duplicates=find_duplicates,
    )


def _read_value(replica: Replica, located: LocatedEvent, side: payloads.Side) -> Value:
    payload = replica.read_payload(located.batch, located.event, side)
    salted = payloads.get_verified_value(payload, side, getattr(located.event, f"{side}_hash"))
    with replica.open_view(located.zone) as zone:  # after the read: an erasure is logged before it zeroes any bytes
        if is_erased(zone, located.event, located.position):
            return Value("erased")
    if salted is None:
        return Value("mismatched" if payload and any(payload[side]) else "missing")
    try:
        return Value("stored", payloads.parse_salted_value(salted))
    except InvalidInput:
        return Value("mismatched")
