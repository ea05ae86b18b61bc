"""Re-evaluates recorded requests with the real fold on a temporary index, under other policies or another map.

Each request is evaluated against the recorded history. When a decision's verdict differs from the recorded one, the
decision is withdrawn and its recorded writes are applied directly, so that one difference does not cascade.
Dependencies keep their recorded validity.
"""

from collections.abc import Mapping
from contextlib import closing
from hashlib import sha256
from typing import NamedTuple

from ledger.core import coordinates
from ledger.core.decision_states import has_ended
from ledger.core.entries import Entry
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format import events
from ledger.core.format.events import Event, Grant, Home, Proposal, Verdict
from ledger.core.format.ids import parse_id
from ledger.core.format.records import EncodedEvent, Writer, encode_event
from ledger.core.ownership import find_home_zone
from ledger.core.policy import Policy
from ledger.core.rules import RULES_VERSION, locks
from ledger.core.state import ActivePolicy, LockOwner, ResourceVersion
from ledger.gatekeeper.batching import sign_batches
from ledger.planning.history import History, get_name_usage
from ledger.storage import clock
from ledger.storage.index import Index, IndexedZone

_NO_ID = bytes(16)
_GATEKEEPER = Grant(id=_NO_ID, key=bytes(32), role="gatekeeper", principal="gatekeeper", scope=["G*"])


class ReplayedRequest(NamedTuple):
    entry: Entry
    proposal: Proposal | None
    zone: str
    verdict: Verdict


class _NullSigner(NamedTuple):
    """A signer with empty signatures. The fold does not verify decoded batches, and these never leave the process."""

    public_key: bytes

    def sign(self, message: bytes) -> bytes:
        return bytes(64)


def replay_history(
    history: History, homes: list[Home], policies: Mapping[str, Policy], grants: Mapping[str, Grant]
) -> dict[bytes, ReplayedRequest]:
    """Return the replayed requests with their new verdicts, by request id."""
    with closing(Index(_NO_ID, None)) as index, index.open_transaction():
        replayer = _Replayer(history, homes, grants, {home.zone: index.get_zone(home.zone) for home in homes})
        for name, zone in replayer.zones.items():
            zone.head.rules_version = RULES_VERSION
            zone.policies.put("", ActivePolicy(policies[name], bytes(32)))
            zone.territories.put(history.planet, events.Territory(id=_NO_ID, version=1, homes=homes, moving_from=[]))
        for entry in history.entries:
            replayer.replay_entry(entry)
        return replayer.results


class _Replayer:
    def __init__(
        self, history: History, homes: list[Home], grants: Mapping[str, Grant], zones: dict[str, IndexedZone]
    ) -> None:
        self.history, self.homes, self.grants, self.zones = history, homes, grants, zones
        self.results: dict[bytes, ReplayedRequest] = {}
        self._proposals: dict[bytes, Proposal] = {}
        self._matching_decisions: dict[
            bytes, IndexedZone
        ] = {}  # decisions whose verdicts match the recorded ones so far
        self._writers: dict[tuple[str, str], Writer] = {}

    def replay_entry(self, entry: Entry) -> None:
        event = entry.event
        if entry.agent not in self.grants or entry.zone not in self.zones:
            return
        if isinstance(event, Proposal):
            self._proposals[event.id] = event
            zone = self._matching_decisions[event.id] = self._select_zone(entry)
            self._evaluate_request(entry, zone, self._strip_external_references(event, zone), event.id)
        elif isinstance(event, events.DecisionRequest):
            self._replay_decision_request(entry, event)
        elif isinstance(event, events.Change):
            self._evaluate_request(entry, self._select_zone(entry), event, None)
        elif isinstance(event, events.Evidence) and event.context:
            report = event.model_copy(update={"context": event.context.model_copy(update={"dependencies": []})})
            self._submit_event(self._select_zone(entry), self.grants[entry.agent], report, entry.time, entry.time)

    def _replay_decision_request(self, entry: Entry, request: events.DecisionRequest) -> None:
        if (zone := self._matching_decisions.get(request.decision)) is None:
            if isinstance(request, events.Outcome) and request.result == "completed":
                self._apply_recorded_writes(entry.agent, request)
            return
        if isinstance(request, events.Approval) and (decision := zone.decisions.get(request.decision)):
            request = request.model_copy(update={"binding": decision.binding})
        self._evaluate_request(entry, zone, request, request.decision)

    def _evaluate_request(self, entry: Entry, zone: IndexedZone, request: Event, decision: bytes | None) -> None:
        if (recorded := self.history.recorded_verdicts.get(request.id)) is None:
            return
        self._restore_prior_state(zone, recorded.verdict)
        verdict = self._submit_event(zone, self.grants[entry.agent], request, entry.time, recorded.time)
        if verdict is None:
            return
        self.results[request.id] = ReplayedRequest(entry, self._proposals.get(decision or b""), zone.name, verdict)
        if decision and (verdict.allowed, verdict.state) != (recorded.verdict.allowed, recorded.verdict.state):
            self._withdraw_decision(self._matching_decisions.pop(decision), decision, recorded.time)

    def _select_zone(self, entry: Entry) -> IndexedZone:
        """Select the zone as the SDK does: the owner of the first name, if the agent's grant covers it."""
        usage = get_name_usage(entry)
        name = entry.event.resource if isinstance(entry.event, events.Change) else usage and usage.names[0]
        home = find_home_zone(self.homes, name) if name else entry.zone
        return self.zones[home if coordinates.covers_zone(self.grants[entry.agent].scope, home) else entry.zone]

    def _strip_external_references(self, proposal: Proposal, zone: IndexedZone) -> Proposal:
        """Return `proposal` without references to events before the window or in other zones."""
        recorded = self.history.recorded_verdicts.get(proposal.id)
        lacks_evidence = recorded and any(check.reason == "missing_evidence" for check in recorded.verdict.checks)
        reworks = proposal.reworks if proposal.reworks and zone.decisions.get(proposal.reworks) else None
        dependencies = [events.Reference(id=_NO_ID, zone=zone.name)] if lacks_evidence else []
        return proposal.model_copy(update={"dependencies": dependencies, "reworks": reworks})

    def _restore_prior_state(self, zone: IndexedZone, recorded: Verdict) -> None:
        """Restore the versions and tasks that the failed checks of `recorded` show; they may predate the window."""
        for check in recorded.checks:
            if check.reason == "stale_read" and check.decision:
                zone.versions.put(check.subject, ResourceVersion(check.value, check.party, parse_id(check.decision)))
            elif check.reason == "duplicate_task" and parse_id(check.decision) not in self._proposals:
                zone.tasks.put(check.subject, LockOwner(check.party, parse_id(check.decision)))

    def _withdraw_decision(self, zone: IndexedZone, decision_id: bytes, time: int) -> None:
        decision = zone.decisions.get(decision_id)
        if decision is None or has_ended(decision.state):
            return
        final_event: Event = events.Cancellation(id=clock.generate_id(), decision=decision_id, rationale="")
        if decision.execution:
            final_event = events.Outcome(
                id=final_event.id,
                decision=decision_id,
                execution=decision.execution,
                result="not_done",
                output_hash=bytes(32),
            )
        self._submit_event(zone, self.grants[decision.agent], final_event, time, time)

    def _apply_recorded_writes(self, agent: str, outcome: events.Outcome) -> None:
        proposal = self._proposals.get(outcome.decision)
        for name in [*(proposal.writes if proposal else []), *outcome.versions]:
            version = outcome.versions.get(name)
            zone = self.zones[find_home_zone(self.homes, name)]
            zone.versions.delete(name)
            locks.write_versions(zone, agent, outcome.decision, {name: version})
        if proposal and proposal.task:
            locks.mark_task_completed(
                self.zones[find_home_zone(self.homes, proposal.task)], proposal.task, LockOwner(agent, proposal.id)
            )

    def _submit_event(
        self, zone: IndexedZone, grant: Grant, event: Event, time: int, verdict_time: int
    ) -> Verdict | None:
        if zone.head.next_deadline is not None and zone.head.next_deadline <= time:
            self._fold_gatekeeper_events(zone, [encode_event(events.Tick(id=clock.generate_id()))], time)
        verdicts = self._fold_events(zone, grant, [encode_event(event)], time)
        self._fold_gatekeeper_events(zone, verdicts, verdict_time)
        derived = (each.event for each in verdicts if isinstance(each.event, Verdict))
        return next((verdict for verdict in derived if verdict.request == event.id), None)

    def _fold_gatekeeper_events(self, zone: IndexedZone, pending_events: list[EncodedEvent], time: int) -> None:
        """Fold `pending_events` as gatekeeper batches, which start leases and advance the zone's clock."""
        while pending_events:
            pending_events = self._fold_events(zone, _GATEKEEPER, pending_events, time)

    def _fold_events(
        self, zone: IndexedZone, grant: Grant, encoded: list[EncodedEvent], time: int
    ) -> list[EncodedEvent]:
        if (writer := self._writers.get((zone.name, grant.principal))) is None:
            key = sha256(grant.role.encode() + grant.principal.encode()).digest()
            zone.grants.put(key, grant.model_copy(update={"key": key, "scope": [zone.name]}))
            writer = self._writers[zone.name, grant.principal] = Writer(_NO_ID, zone.name, _NullSigner(key), _NO_ID)
        steps = [zone.fold_record(zone.offset + 1, batch) for batch in sign_batches(writer, encoded, time)]
        return [verdict for step in steps if isinstance(step, AcceptedBatch) for verdict in step.verdicts]
