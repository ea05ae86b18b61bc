"""The read interface of the request handlers."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

from ledger.analytics.metrics import MetricsPoint, compute_series
from ledger.analytics.reducer_state import ReducerState
from ledger.audit.audit_history import LastAuditResult, read_last_audit_results
from ledger.audit.proof_builder import prove_event
from ledger.audit.query import Query
from ledger.audit.timeline import timeline
from ledger.client import approver
from ledger.console.access import Viewer
from ledger.console.cache_refresher import STORE_ERROR_KEY, CacheRefresher, ZoneHead
from ledger.console.scoped_replica import ScopedIndex, ScopedReplica, require_zone
from ledger.core import coordinates
from ledger.core.decision_states import DecisionState
from ledger.core.entries import Entry
from ledger.core.format.events import Reference, Standing, Territory
from ledger.core.format.ids import format_id, parse_id
from ledger.core.policy import Policy
from ledger.core.state import Decision
from ledger.errors import NotFound
from ledger.extension.provenance import get_provenance
from ledger.queries import event_details


class ZoneConfiguration(NamedTuple):
    policy: Policy
    policy_hash: bytes
    ownership: Territory | None


class PendingDecision(NamedTuple):
    decision: Decision
    held_since: int


class ScopedReader:
    """The ledger as `viewer` may read it. A zone or event outside their scope raises NotFound, or is omitted.

    Methods return values, never a client, a replica or a zone's state, so a handler can do only what is listed here.
    """

    def __init__(self, refresher: CacheRefresher, heads: Mapping[str, ZoneHead], viewer: Viewer) -> None:
        self.heads = {name: head for name, head in heads.items() if viewer.can_view(name)}
        self.snapshots = {  # of the working zones, in coordinate order
            name: refresher.snapshots[name]
            for name in sorted(self.heads, key=coordinates.get_level_numbers)
            if name in refresher.snapshots
        }
        self._refresher, self._viewer = refresher, viewer
        self._replica = ScopedReplica(refresher.replica, self.heads)
        self._monitor_index = ScopedIndex(refresher.monitor.index, self.heads)

    def require_working_zone(self, zone: str) -> None:
        require_zone(zone, self.snapshots)

    def refresh_zone(self, zone: str) -> None:
        self.require_working_zone(zone)
        self._refresher.refresh_zones([zone])

    def get_read_errors(self) -> dict[str, str]:
        errors = self._refresher.errors.copy()
        return {name: error for name, error in errors.items() if name == STORE_ERROR_KEY or self._viewer.can_view(name)}

    def get_last_verifications(self) -> dict[str, LastAuditResult]:
        return {
            zone: result for zone, result in read_last_audit_results(self._refresher.home).items() if zone in self.heads
        }

    def get_zone_configuration(self, name: str) -> ZoneConfiguration:
        self.require_working_zone(name)
        with self._replica.open_view(name) as zone:
            return ZoneConfiguration(
                zone.policy, zone.active_policy.hash, zone.territories.get(coordinates.get_planet(name))
            )

    def get_series(self, zone: str, window: int) -> list[MetricsPoint]:
        self.require_working_zone(zone)
        with self._monitor_index.open_transaction():
            return compute_series(self._monitor_index.get_zone(zone), window)

    def list_entries(self, query: Query, *, changed_since: int, before: str | None, limit: int) -> list[Entry]:
        """Return the newest matching entries of the zones whose revision is above `changed_since`."""
        changed_zones = {name for name, head in self.heads.items() if head.revision > changed_since}
        replica = ScopedReplica(self._replica, changed_zones)
        return list(timeline(replica, query, before=before, last=limit, newest_first=True))

    def find_entry(self, reference: Reference) -> Entry | None:
        """Return None if the event does not exist, or is outside the scope."""
        if reference.zone not in self.heads:
            return None
        with self._replica.open_view(reference.zone) as zone:
            position = zone.storage.find_position(reference.id)
            return None if position is None else self._replica.get_event_at(zone, position).entry

    def get_event_details(self, event_id: str) -> event_details.EventDetails:
        return event_details.load_event_details(self._replica, event_id)

    def get_signature(self, reference: Reference) -> event_details.Signature:
        batch = self._replica.get_event(reference).batch
        with self._replica.open_view(reference.zone) as zone:
            return event_details.get_batch_signature(zone, batch)

    def get_standing(self, reference: Reference) -> Standing | None:
        """Return None if the event's zone is outside the scope."""
        if reference.zone not in self.heads:
            return None
        with self._replica.open_view(reference.zone) as zone:
            return zone.get_standing(reference.id, zone.size)

    def list_dependents(self, event_id: bytes, limit: int) -> list[Reference]:
        with self._replica.index.open_transaction():
            rows = self._replica.index.find_key_suffixes("dependents", event_id, limit)
        return [Reference(id=dependent_id, zone=zone) for zone, dependent_id in rows]

    def get_decision_state(self, zone_name: str, decision_id: bytes) -> DecisionState | None:
        with self._replica.open_view(zone_name) as zone:
            decision = zone.decisions.get(decision_id)
            return decision.state if decision else None

    def get_approval_request(self, decision_id: str) -> approver.Request:
        return approver.load_request(self._replica, self._replica.find_event(parse_id(decision_id)))

    def list_pending_decisions(self, start_id: bytes, limit: int) -> list[PendingDecision]:
        """Return the first `limit` decisions from `start_id` on that await approval, in id order."""
        index, candidates = self._monitor_index, []
        with index.open_transaction():
            for name in (name for name, head in self.heads.items() if head.pending_count):
                rows = islice(ReducerState(index.get_zone(name)).pending_approvals.items(start_id), limit)
                candidates += [(decision_id, name, row.start_time) for decision_id, row in rows]
            return [
                PendingDecision(decision, held_since)
                for decision_id, name, held_since in sorted(candidates)[:limit]
                if (decision := index.get_zone(name).decisions.get(decision_id))
            ]

    def list_tools(self, skip: int, limit: int) -> tuple[list[dict[str, Any]], int]:
        """Return one page of tools, newest first, and the total number of tools."""
        tools = [tool for tool in self._refresher.tools if tool.zone in self.heads]
        tools.sort(key=lambda tool: tool.time, reverse=True)
        return [self._filter_holders(tool.row()) for tool in tools[skip : skip + limit]], len(tools)

    # The next three cannot run on the scoped replica. Each checks its subject first, and filters its result.

    def get_tool_provenance(self, event_id: str) -> dict[str, Any]:
        """A tool's status depends on every zone of its universe."""
        reference = self._replica.find_event(parse_id(event_id))
        provenance = get_provenance(self._refresher.cached_client, format_id(reference.id))
        if provenance["zone"] not in self.heads:
            raise NotFound(f"the tool of event {format_id(reference.id)} was registered outside your scope")
        call = provenance["call"]
        return self._filter_holders(provenance) | {
            "evidence": self._filter_rows(provenance["evidence"]),
            "call": call if call and call["zone"] in self.heads else None,
        }

    def build_proof(self, event_id: bytes) -> bytes:
        """On SQLite, this may append the checkpoint that the proof needs."""
        reference, replica = self._replica.find_event(event_id), self._refresher.replica
        if replica.find_event(event_id) != reference:
            raise NotFound(f"event id {format_id(event_id)} is ambiguous: it occurs in more than one zone")
        return bytes(prove_event(replica, event_id))

    def simulate_change(self, zone: str, policy: Policy | None, owns: list[str] | None) -> dict[str, Any]:
        """The simulation replays every zone of the planet."""
        from ledger.planning.whatif import what_if

        self.require_working_zone(zone)
        result = what_if(self._refresher.client, zone, policy=policy, owns=owns).row()
        return result | {key: self._filter_rows(result[key]) for key in ("changes", "forecasts")}

    def _filter_rows(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [row for row in rows if row["zone"] in self.heads]

    def _filter_holders(self, tool: dict[str, Any]) -> dict[str, Any]:
        return tool | {"holders": list(filter(self._viewer.can_view, tool["holders"]))}
