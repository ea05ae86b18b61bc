"""An approver's side of the SDK: lists the decisions that need a person, and signs the answers."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ledger.client.principal_client import PrincipalClient, build_event
from ledger.core import coordinates
from ledger.core.decision_states import DecisionState
from ledger.core.explain import explain_check, require_allowed
from ledger.core.format.events import Acknowledgement, Approval, Finding, Judgement, Proposal, Reference, Settlement
from ledger.core.format.ids import format_id, parse_id
from ledger.core.format.records import EncodedEvent
from ledger.core.rules.checks import list_active_approvers, run_gate
from ledger.core.state import Decision, ZoneState
from ledger.errors import NotFound, Refused
from ledger.storage import payloads
from ledger.storage.index import IndexedZone
from ledger.storage.replica import Replica

if TYPE_CHECKING:
    from ledger.monitor import Alert


@dataclass(frozen=True)
class Request:
    """A decision as an approver sees it.

    It has `id`, `zone`, `agent`, `state`, `proposal`, `risk`, `held_because`, `approved_by`, `approvals_needed` and
    `deadline`. Its `input` has been checked against the hash that an approval signs. Its `objections` are the
    checks that would now refuse it.
    """

    id: str
    zone: str
    agent: str
    state: DecisionState
    proposal: Proposal
    input: Any
    input_available: bool
    risk: float
    held_because: list[str]
    objections: list[str]  # what has changed since, and would now refuse it
    approved_by: list[str]
    approvals_needed: int
    deadline: int | None  # microseconds
    unsettled: bool
    binding: bytes


def list_requests(replica: Replica, pattern: str, *, unsettled: bool = False) -> list[Request]:
    """Return the decisions that wait for approval or, with `unsettled`, those whose outcome is unknown."""
    pending = []
    for name in filter(coordinates.is_working_zone, replica.list_zones(pattern)):
        ids_by_batch = defaultdict(list)
        with replica.open_view(name) as zone:
            for row in map(zone.decisions.get, [key for key, _ in zone.unfinished.items()]):
                if row and (row.unsettled if unsettled else row.state == "approval_required"):
                    ids_by_batch[zone.storage.find_span(row.position)].append(row.id)
        for decision_ids in ids_by_batch.values():
            with replica.open_view(name) as zone:  # one view for each batch, because a view blocks writers
                pending += [_build_request(replica, zone, decision_id) for decision_id in decision_ids]
    return sorted(pending, key=lambda each: each.id)


def load_request(replica: Replica, reference: Reference) -> Request:
    with replica.open_view(reference.zone) as zone:
        return _build_request(replica, zone, reference.id)


def _build_request(replica: Replica, zone: IndexedZone, decision_id: bytes) -> Request:
    from ledger.queries.holds import explain_decision_holds  # imported here to keep an agent's start-up quick

    if (row := zone.decisions.get(decision_id)) is None:
        raise NotFound(f"{format_id(decision_id)} is not a decision")
    salted = replica.read_salted_value(zone, replica.get_event_at(zone, row.position), "input")
    return Request(
        id=format_id(row.id),
        zone=zone.name,
        agent=row.agent,
        state=row.state,
        proposal=row.proposal,
        input=None if salted is None else payloads.parse_salted_value(salted),
        input_available=salted is not None,
        risk=row.risk,
        held_because=explain_decision_holds(replica, zone, row),
        objections=_list_objections(zone, row),
        approved_by=list_active_approvers(zone, row),
        approvals_needed=row.approvals_needed,
        deadline=row.deadline,
        unsettled=row.unsettled,
        binding=row.binding,
    )


def _list_objections(zone: ZoneState, row: Decision) -> list[str]:
    checks = run_gate(zone, row, "approval") if row.state in ("approval_required", "approved") else []
    return [explain_check(check) for check in checks if not check.passed]


class AsyncApprover(PrincipalClient):
    """`Approver`, with methods that are awaited."""

    async def approve(self, decision: Request | str, rationale: str = "") -> DecisionState:
        """Approve one run of exactly this proposal, under the policy that it was made under.

        Args:
            decision: A request from `Book.approvals`, or its id.
            rationale: The reason. It is permanent.

        Returns:
            The decision's state. It stays `approval_required` if it needs more approvals.

        Raises:
            Refused: The decision does not wait for approval, its input is erased, or a check now fails.
        """
        current = await self._load_request(decision)
        if not current.input_available:
            message = (
                f"input_unavailable: the input of {current.id} is erased or lost, so nobody can see what would run."
            )
            raise Refused("input_unavailable", message, current.id)
        return await self._send_approval(current, "approve", rationale)

    async def reject(self, decision: Request | str, rationale: str = "") -> DecisionState:
        """Reject a decision that has not run. This also takes back an unused approval.

        Args:
            decision: A request from `Book.approvals`, or its id.
            rationale: The reason, which the agent is told. It is permanent.

        Returns:
            The decision's state.

        Raises:
            Refused: The decision has run or ended.
        """
        return await self._send_approval(await self._load_request(decision), "reject", rationale)

    async def settle(self, decision: Request | str, *, happened: bool, rationale: str = "") -> DecisionState:
        """Record whether the effect of a decision with an unknown outcome happened.

        Args:
            decision: A request from `Book.unsettled`, or its id.
            happened: If false, the task is free again.
            rationale: How that was established.

        Returns:
            The decision's state.

        Raises:
            Refused: The outcome is not unknown.
        """
        current = await self._load_request(decision)
        settlement = build_event(Settlement, decision=parse_id(current.id), happened=happened, rationale=rationale)
        return await self._send_event(current.zone, settlement) or current.state

    async def judge(self, id: str, judgement: Judgement, rationale: str) -> None:
        """Record an audit finding about an event.

        Args:
            id: The event's id.
            judgement: `sound`, `empty`, `flagged`, or `invalid`, which also invalidates what depends on the event.
            rationale: The reason. It is permanent.

        Raises:
            NotFound: No event has this `id`.
        """
        target = await self.wait_strategy.run_blocking(self._find_event, id)
        await self._send_event(
            target.zone, build_event(Finding, target=target.id, judgement=judgement, rationale=rationale)
        )

    async def acknowledge(self, alert: Alert | str, rationale: str = "") -> Alert:
        """Record having seen an open alert. Only the first acknowledgement counts.

        Args:
            alert: The alert, or its id.
            rationale: A note. It is permanent.

        Returns:
            The alert after the acknowledgement.

        Raises:
            NotFound: No alert has this id.
        """
        from ledger import monitor

        home, zone = self.connection.home, getattr(alert, "zone", "*")
        alert_id = parse_id(getattr(alert, "id", alert))
        current = await self.wait_strategy.run_blocking(monitor.find_alert, home, alert_id, zone)
        if current.state == "closed" or current.acknowledged_by:
            return current
        await self._send_event(current.zone, build_event(Acknowledgement, alert=alert_id, rationale=rationale))
        return await self.wait_strategy.run_blocking(monitor.find_alert, home, alert_id, current.zone)

    async def _send_approval(self, current: Request, answer: str, rationale: str) -> DecisionState:
        fields = {
            "decision": parse_id(current.id),
            "binding": current.binding,
            "answer": answer,
            "rationale": rationale,
        }
        return await self._send_event(current.zone, build_event(Approval, **fields)) or current.state

    async def _send_event(self, zone: str, event: EncodedEvent) -> DecisionState | None:
        await self.sync_dependencies(zone)
        return require_allowed(await self.request_verdict(zone, event)).state

    async def _load_request(self, decision: Request | str) -> Request:
        if isinstance(decision, Request):
            return decision
        return await self.wait_strategy.run_blocking(
            lambda: load_request(self.connection.replica, self._find_event(decision))
        )

    def _find_event(self, event: object) -> Reference:
        return self.connection.replica.find_event(parse_id(getattr(event, "id", event)))
