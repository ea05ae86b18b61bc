"""A zone's alerts. A fault is identified by its kind and subject, and has at most one open alert."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import takewhile
from typing import Any, Literal

from ledger.core import coordinates
from ledger.core.crypto.keys import format_key
from ledger.core.entries import format_timestamp
from ledger.core.format.fields import SECOND
from ledger.core.format.ids import derive_id, format_id
from ledger.core.state import ZoneState

MAX_CITED_EVENTS = 20  # cited by one alert
QUIET_PERIOD = 3600 * SECOND  # an incident this long after the previous one opens a new alert
_ID_TIMESTAMP_LENGTH = 13  # characters of a UUIDv7

_SUGGESTED_ACTIONS = {
    "defection": "Read the cited events. Route this agent's writes through `propose` with a rationale, or revoke it.",
    "conflict_rate": "Give agents separate tasks and resources, or split the zone.",
    "gate_too_weak": "Raise the zone's strength with `ledger zone set --strength`.",
    "unknown_outcome": "Check whether the action took effect, and record the result with `ledger settle`.",
    "overdue_approval": "Answer the requests in `ledger approvals`, or add an approver.",
    "rejected_records": "Find out who writes to the zone's log. `ledger verify` lists the records.",
    "wrong_verdict": "Revoke this gatekeeper's key, and run `ledger verify`.",
    "bad_attestation": "Run `ledger verify`: the log was changed, or this gatekeeper's key was misused.",
    "recorded_loss": "Settle the decisions that were open, and reconcile the lost events with the affected systems.",
    "breaker": "Read the cited events, and route those agents' writes through `propose`. The zone recovers by itself.",
    "invalidated": "List the events with `ledger audit invalidated`, and repeat the work that depends on them.",
    "failed_audit": "Read the findings with `ledger timeline --kind finding`. Have the agent record what it does.",
    "value_drift": "Compare the cited events. Have the agent declare its new goals, or limit it with a profile.",
    "hot_spot": "Split the zone, or move some of its names to another.",
    "tool_anomaly": "Read the call with `ledger tools show`. If the tool is still active, `ledger tools rollback` it.",
}
_KINDS_CLOSED_BY_ACKNOWLEDGEMENT = ("recorded_loss", "invalidated", "failed_audit", "value_drift")


@dataclass(frozen=True, slots=True)
class Alert:
    """One alert in its latest state. `summary` describes the fault, and `action` suggests a remedy."""

    id: str
    kind: str
    zone: str
    agent: str | None
    state: Literal["open", "closed"]
    summary: str
    action: str
    events: tuple[str, ...]  # the ids of the events that caused it
    time: int  # when it opened, in microseconds on the zone's clock
    position: int  # the zone's size when it opened
    closed_time: int | None = None
    acknowledged_by: str | None = None
    acknowledgement: str | None = None  # the rationale given by `acknowledged_by`
    key: bytes | None = None  # the processor's public key; None if this host has no processor key
    signature: bytes | None = None

    def matches_pattern(self, pattern: str) -> bool:
        """Return whether the alert is within a coordinate pattern.

        Args:
            pattern: A coordinate pattern. One that has an agent segment matches only the alerts of matching agents.

        Returns:
            True if `pattern` matches the alert's zone or, with an agent segment, its agent.
        """
        if pattern.count(".") < 4:
            return coordinates.matches_coordinate(pattern, self.zone)
        return (
            self.agent is not None
            and coordinates.is_agent(self.agent)
            and coordinates.matches_coordinate(pattern, self.agent)
        )

    def row(self) -> dict[str, Any]:
        """Return the alert as a JSON-serializable dict."""
        return asdict(self) | {
            "events": list(self.events),
            "time": format_timestamp(self.time),
            "closed_time": self.closed_time and format_timestamp(self.closed_time),
            "key": self.key and format_key(self.key),
            "signature": self.signature and self.signature.hex(),
        }


@dataclass(frozen=True, slots=True)
class _Incident:
    kind: str
    subject: str
    summary: str
    events: list[bytes]
    agent: str | None


class AlertStore:
    """Stores each opening, acknowledgement and closing as a numbered change, so that a reader can resume by number."""

    def __init__(self, zone: ZoneState) -> None:
        self._zone = zone
        self._changes = zone.storage.get_table("alert_changes", int, Alert)
        self._counters = zone.storage.get_table("alert_count", str, int)
        self._latest_change_numbers = zone.storage.get_table("latest_changes", str, int)  # by alert id
        self._open_alerts = zone.storage.get_table("open_alerts", str, Alert)
        self._subjects = zone.storage.get_table("open_alert_ids", str, tuple[str, str])  # id → kind and subject
        self._undated_incidents = zone.storage.get_table("undated_incidents", str, _Incident)  # the latest per fault
        self._incident_times = zone.storage.get_table("incident_times", str, int)  # the latest per open fault

    @property
    def change_count(self) -> int:
        return self._counters.get("") or 0

    @property
    def open_count(self) -> int:
        return self._counters.get("open") or 0

    def find_alert(self, alert_id: str) -> Alert | None:
        change_number = self._latest_change_numbers.get(alert_id)
        return None if change_number is None else self._changes.get(change_number)

    def iter_changes(self, start: int = 0) -> Iterator[Alert]:
        return (alert for _, alert in self._changes.items(start)) if start < self.change_count else iter(())

    def list_open_alerts(self) -> list[Alert]:
        return [alert for _, alert in self._open_alerts.items()]

    def open_alert(
        self, kind: str, subject: str, summary: str, events: Iterable[bytes] = (), *, agent: str | None = None
    ) -> None:
        """Open an alert, unless one is already open for `kind` and `subject`."""
        zone, fault_key = self._zone, f"{kind} {subject}"
        if self._open_alerts.get(fault_key):
            return
        # Stored acknowledgements refer to this id. `summary` is not an input, so its wording can change.
        alert_id = derive_id(zone.head.lamport, zone.head.root + f"{self.change_count} {fault_key}".encode())
        event_ids = tuple(map(format_id, events))[-MAX_CITED_EVENTS:]
        alert = Alert(
            format_id(alert_id),
            kind,
            zone.name,
            agent,
            "open",
            summary,
            _SUGGESTED_ACTIONS[kind],
            event_ids,
            zone.head.now,
            zone.size,
        )
        self._open_alerts.put(fault_key, alert)
        self._subjects.put(alert.id, (kind, subject))
        self._counters.put("open", self.open_count + 1)
        self._append_change(alert)

    def report_incident(
        self, kind: str, subject: str, summary: str, events: Iterable[bytes] = (), *, agent: str | None = None
    ) -> None:
        """Like `open_alert`, for a fault that may have no end event. `timestamp_incidents` detects recurrences."""
        incident = _Incident(kind, subject, summary, list(events), agent)
        self.open_alert(kind, subject, summary, incident.events, agent=agent)
        self._undated_incidents.put(f"{kind} {subject}", incident)
        self._counters.put("undated", 1)

    def timestamp_incidents(self) -> None:
        """Assign the time that a gatekeeper has just signed to pending incidents. An idle zone's clock lags until then.

        An incident that occurs QUIET_PERIOD or more after the previous one replaces the open alert with a new one.
        """
        if not self._counters.get("undated"):
            return
        now = self._zone.head.now
        for fault_key, incident in list(self._undated_incidents.items()):
            previous_time = self._incident_times.get(fault_key)
            if previous_time is not None and now - previous_time >= QUIET_PERIOD:
                self.close_alert(incident.kind, incident.subject)
                self.open_alert(
                    incident.kind, incident.subject, incident.summary, incident.events, agent=incident.agent
                )
            self._incident_times.put(fault_key, now)
            self._undated_incidents.delete(fault_key)
        self._counters.delete("undated")

    def acknowledge_alert(self, alert_id: bytes, principal: str, rationale: str) -> None:
        """Record the first acknowledgement of an open alert, and ignore later ones."""
        for kind, subject in filter(None, map(self._subjects.get, self._resolve_id(format_id(alert_id)))):
            alert = self._open_alerts.get(fault_key := f"{kind} {subject}")
            if alert and alert.acknowledged_by is None:
                self._open_alerts.put(
                    fault_key, alert := replace(alert, acknowledged_by=principal, acknowledgement=rationale)
                )
                if kind in _KINDS_CLOSED_BY_ACKNOWLEDGEMENT:
                    self.close_alert(kind, subject)
                else:
                    self._append_change(alert)

    def close_alert(self, kind: str, subject: str) -> None:
        if alert := self._open_alerts.get(fault_key := f"{kind} {subject}"):
            self._open_alerts.delete(fault_key)
            self._subjects.delete(alert.id)
            self._undated_incidents.delete(fault_key)
            self._incident_times.delete(fault_key)
            self._counters.put("open", self.open_count - 1)
            self._append_change(replace(alert, state="closed", closed_time=self._zone.head.now))

    def _resolve_id(self, alert_id: str) -> list[str]:
        """Map an acknowledged id to the ids of open alerts.

        The log may hold an id that another version of the reducers derived. Only its timestamp is the same in all
        versions, so an unknown id maps to the alerts that opened in that millisecond.
        """
        if self._latest_change_numbers.get(alert_id) is not None:
            return [alert_id]
        timestamp = alert_id[:_ID_TIMESTAMP_LENGTH]
        return list(takewhile(lambda id: id.startswith(timestamp), (id for id, _ in self._subjects.items(timestamp))))

    def _append_change(self, alert: Alert) -> None:
        self._changes.put(self.change_count, alert)
        self._latest_change_numbers.put(alert.id, self.change_count)
        self._counters.put("", self.change_count + 1)
