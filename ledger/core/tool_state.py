"""A zone's state for synthesized tools. A universe's registry is the merge of its zones' journals."""

from dataclasses import dataclass
from typing import Any, Literal

from ledger.core.format import values
from ledger.core.format.events import Reference
from ledger.core.format.events.tool_events import Dossier, Milestone
from ledger.core.format.ids import format_id
from ledger.core.state import ZoneState

RegistryChangeKind = Literal["registered", "imported", "anomaly", "rolled_back", "deprecated", "fell"]


@dataclass(slots=True)
class RegisteredTool:
    dossier: Dossier
    agent: str
    decision: bytes
    version: int  # among this agent's tools of this name
    deprecated: bool = False


@dataclass(slots=True)
class RegistryChange:
    """One change to the registry, caused by `event`.

    `tool` is the id of a registration. For the kind `fell` (invalidated), it may also be the id of an import.
    """

    kind: RegistryChangeKind
    tool: bytes
    event: bytes
    agent: str
    time: int
    cause: str = ""
    risk: float = 0.0  # the risk at which the gate evaluated an import
    home: str | None = None  # the tool's zone, which may differ from the journal's


@dataclass(slots=True)
class Usage:
    calls: int = 0
    errors: int = 0
    anomalies: int = 0
    microseconds: int = 0


@dataclass(slots=True)
class SynthesisHistoryEntry:
    milestone: Milestone
    lesson: str
    dependency_id: bytes | None  # the first event that it depends on


@dataclass(slots=True)
class SynthesisHistory:
    entries: list[SynthesisHistoryEntry]


class ToolTables:
    def __init__(self, zone: ZoneState) -> None:
        table = zone.storage.get_table
        self.tools = table("tools", bytes, RegisteredTool)
        self.decision_ids = table("tool_decision_ids", bytes, bytes)  # registration or import → its decision
        self.used_decisions = table("tool_used_decisions", bytes, bytes)  # decision → registration or import
        self.acquisitions = table("tool_acquisitions", bytes, bytes)  # tool key ‖ agent → registration or import
        self.versions = table("tool_versions", str, int)  # by agent and name
        self.usage = table("tool_usage", bytes, Usage)  # by tool key
        self.histories = table("tool_histories", str, SynthesisHistory)  # by agent and subject
        self.counters = table("tool_counters", str, int)
        self.journal = table("tool_journal", int, RegistryChange)

    @property
    def journal_length(self) -> int:
        return self.counters.get("notes") or 0

    def increment_counter(self, name: str, amount: int = 1) -> None:
        self.counters.put(name, (self.counters.get(name) or 0) + amount)

    def append_change(self, change: RegistryChange) -> None:
        self.journal.put(self.journal_length, change)
        self.increment_counter("notes")


def get_tool_key(tool: Reference) -> bytes:
    """Return the table key of `tool`. Writers choose their ids, so an id is unique only together with its zone."""
    return tool.id + tool.zone.encode() + b" "


def compute_tool_risk(dossier: Dossier) -> float:
    """Return the weighted mean of scope (4), irreversibility (3) and sensitivity (3). Any host makes the scope 1."""
    exposure = dossier.exposure
    factors = (None if dossier.hosts else exposure.scope, exposure.irreversibility, exposure.sensitivity)
    scope, irreversibility, sensitivity = (1.0 if factor is None else factor for factor in factors)
    return (4 * scope + 3 * irreversibility + 3 * sensitivity) / 10


def build_synthesis_input(dossier: Dossier) -> dict[str, Any]:
    """Return the input of a synthesis decision: the complete dossier, in the form that approvers read."""
    return dossier.model_dump() | {
        "spec": values.decode_canonical(dossier.spec.encode()),
        "report": values.decode_canonical(dossier.report.encode()),
        "code": dossier.code.split("\n"),
        "built_on": [{"id": format_id(each.id), "zone": each.zone} for each in dossier.built_on],
    }
