"""A universe's tools, as a projection of its zones' logs.

The gate decides in each zone what may enter that zone's journal. This merges the journals, reading only what is new.
The result does not depend on the order in which zones are read, so one that is rebuilt is the same.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from ledger.client.client import Book
from ledger.core import coordinates
from ledger.core.entries import format_timestamp
from ledger.core.format import values
from ledger.core.format.events import Reference
from ledger.core.format.events.tool_events import Dossier
from ledger.core.format.ids import format_id
from ledger.core.tool_state import (
    RegisteredTool,
    RegistryChange,
    RegistryChangeKind,
    ToolTables,
    Usage,
    compute_tool_risk,
    get_tool_key,
)
from ledger.errors import InvalidInput, NotFound
from ledger.extension.search import FullTextSearch, SearchBackend, find_nearest

if TYPE_CHECKING:
    from ledger.extension.spec import ToolSpec

Status = Literal["active", "deprecated", "rolled_back", "disabled"]


@dataclass(frozen=True)
class Tool:
    """One registered version of a tool, with its current status and holders."""

    reference: Reference
    version: int
    agent: str
    decision: str
    time: int
    dossier: Dossier
    status: Status
    cause: str  # why it was withdrawn; empty while it is active
    holders: tuple[str, ...]
    anomalies: tuple[Reference, ...]  # the calls that violated the spec

    @property
    def id(self) -> str:
        return format_id(self.reference.id)

    @property
    def zone(self) -> str:
        return self.reference.zone

    @property
    def name(self) -> str:
        return self.dossier.name

    @property
    def risk(self) -> float:
        return compute_tool_risk(self.dossier)

    @cached_property
    def interface(self) -> dict[str, Any]:
        """The spec as its author wrote it, which need not be a valid one."""
        fields = values.decode_canonical(self.dossier.spec.encode())
        return fields if isinstance(fields, dict) else {}

    @cached_property
    def spec(self) -> ToolSpec:
        from ledger.extension.spec import ToolSpec

        return ToolSpec.parse(self.interface)

    @property
    def description(self) -> str:
        return str(self.interface.get("description", ""))

    @property
    def type(self) -> str:
        """The JSON type of its output."""
        schema = self.interface.get("output_schema")
        return str(schema.get("type", "any")) if isinstance(schema, dict) else "any"

    def matches_filters(
        self, *, type: str | None = None, domain: str | None = None, dependency: str | None = None
    ) -> bool:
        dossier = self.dossier
        return (
            type in (None, self.type) and domain in (None, dossier.domain) and dependency in (None, *dossier.requires)
        )

    def row(self) -> dict[str, Any]:
        field_names = (
            "id",
            "name",
            "version",
            "status",
            "cause",
            "description",
            "type",
            "risk",
            "agent",
            "zone",
            "decision",
        )
        return {name: getattr(self, name) for name in field_names} | {
            "domain": self.dossier.domain,
            "requires": self.dossier.requires,
            "holders": list(self.holders),
            "time": format_timestamp(self.time),
        }


class Registry:
    def __init__(self, client: Book, universe: str, *, finder: SearchBackend | None = None) -> None:
        """Open the registry of one universe.

        Args:
            client: The open ledger.
            universe: Any coordinate in the universe.
            finder: The search backend. The default is full-text search.

        Raises:
            InvalidInput: `universe` does not identify one universe.
        """
        self.universe = ".".join(coordinates.parse_pattern(universe).split(".")[:2])
        if "*" in self.universe or "." not in self.universe:
            raise InvalidInput(f"{universe!r} is not a universe; write it like G1.U1")
        self.name = coordinates.get_audit_zone(self.universe)
        self.client = client
        self.finder = finder or FullTextSearch()
        self._lock = threading.RLock()
        self._journals: dict[str, list[RegistryChange]] = defaultdict(list)
        self._registered: dict[Reference, RegisteredTool] = {}
        self._tools: dict[Reference, Tool] = {}
        self._is_stale = False

    def load_tools(self) -> Mapping[Reference, Tool]:
        """Return every tool, oldest first. The same mapping object is returned until the registry changes."""
        with self._lock:
            for zone in self.client.zones(self.universe):
                self._read_journal(zone)
            if self._is_stale:
                self._tools, self._is_stale = _merge_journals(self._journals, self._registered), False
            return self._tools

    def list_tools(self, *, withdrawn: bool = False, **filters: str | None) -> list[Tool]:
        """Return the active tools, or all if `withdrawn`, filtered by `type`, `domain` and `dependency`."""
        return [
            each
            for each in self.load_tools().values()
            if (withdrawn or each.status == "active") and each.matches_filters(**filters)
        ]

    def get_tool(self, name_or_id: str) -> Tool:
        """Return the newest active tool that matches, or else the newest. Raises NotFound if none matches."""
        matches = [each for each in self.load_tools().values() if name_or_id in (each.id, each.name)]
        if not matches:
            raise NotFound(f"{self.universe} has no tool {name_or_id!r}; see `ledger tools list --all`")
        return max(reversed(matches), key=lambda each: each.status == "active")

    def search_tools(self, text: str, *, limit: int = 10, **filters: str | None) -> list[Tool]:
        """Return up to `limit` active tools whose descriptions match `text`, best first."""
        return find_nearest(self.finder, text, self.list_tools(withdrawn=False, **filters), limit)

    def get_usage(self, tool: Tool) -> dict[str, int]:
        """Return the tool's call, error and anomaly counts, summed over all zones."""
        total = asdict(Usage())
        for tables in self.iterate_tables():
            for name, amount in asdict(tables.usage.get(get_tool_key(tool.reference)) or Usage()).items():
                total[name] += amount
        return total

    def iterate_tables(self) -> Iterator[ToolTables]:
        """Yield each zone's tool tables. Each is valid only until the iterator advances."""
        for name in self.client.zones(self.universe):
            with self.client.connection.replica.open_view(name) as zone:
                yield ToolTables(zone)

    def _read_journal(self, name: str) -> None:
        journal = self._journals[name]
        with self.client.connection.replica.open_view(name) as zone:
            tables = ToolTables(zone)
            if journal and tables.journal.get(len(journal) - 1) != journal[-1]:  # the log was truncated
                journal.clear()
                self._is_stale = True
            for _, note in list(tables.journal.items(len(journal))) if tables.journal_length > len(journal) else ():
                if note.kind == "registered" and (row := tables.tools.get(note.tool)):
                    self._registered[Reference(id=note.tool, zone=name)] = row
                journal.append(note)
                self._is_stale = True


def list_registries(client: Book, pattern: str = "*", *, finder: SearchBackend | None = None) -> list[Registry]:
    """Open several registries.

    Args:
        client: The open ledger.
        pattern: A coordinate pattern.
        finder: The search backend.

    Returns:
        One registry for each universe that matches `pattern`.
    """
    universes = dict.fromkeys(map(coordinates.get_audit_zone, client.zones(pattern)))
    return [Registry(client, each, finder=finder) for each in universes]


def _merge_journals(
    journals: Mapping[str, list[RegistryChange]], registered: Mapping[Reference, RegisteredTool]
) -> dict[Reference, Tool]:
    changes_by_tool: dict[Reference, list[tuple[str, RegistryChange]]] = defaultdict(list)
    for zone in sorted(journals):
        for note in journals[zone]:
            changes_by_tool[Reference(id=note.tool, zone=note.home or zone)].append((zone, note))
    first_changes = {(tool, note.kind): note for tool, notes in changes_by_tool.items() for _, note in reversed(notes)}
    times = {tool: note.time for (tool, kind), note in first_changes.items() if kind == "registered"}
    stopped = _find_stopped_tools({tool: registered[tool] for tool in times}, first_changes)

    tools = {}
    for tool in sorted(times, key=lambda each: (times[each], each.id, each.zone)):
        row, deprecation = registered[tool], first_changes.get((tool, "deprecated"))
        default_status: tuple[Status, str] = ("deprecated", deprecation.cause) if deprecation else ("active", "")
        status, cause = stopped.get(tool, default_status)
        importers = (
            note.agent
            for zone, note in changes_by_tool[tool]
            if note.kind == "imported"
            and note.risk >= compute_tool_risk(row.dossier)
            and (Reference(id=note.event, zone=zone), "fell") not in first_changes
        )
        holders = tuple(dict.fromkeys([row.agent, *importers])) if status == "active" else ()
        anomalies = tuple(
            Reference(id=note.event, zone=zone) for zone, note in changes_by_tool[tool] if note.kind == "anomaly"
        )
        registration_fields = row.version, row.agent, format_id(row.decision), times[tool], row.dossier
        tools[tool] = Tool(tool, *registration_fields, status, cause, holders, anomalies)
    return tools


def _find_stopped_tools(
    tools: Mapping[Reference, RegisteredTool], notes: Mapping[tuple[Reference, RegistryChangeKind], RegistryChange]
) -> dict[Reference, tuple[Status, str]]:
    """Propagate rollbacks to dependent tools, because a zone learns of another zone's rollback only on request."""
    stopped: dict[Reference, tuple[Status, str]] = {}
    dependents: dict[Reference, list[Reference]] = defaultdict(list)
    for tool, row in tools.items():
        for base in row.dossier.built_on:
            dependents[base].append(tool)
        if rollback := notes.get((tool, "rolled_back")):
            stopped[tool] = "rolled_back", rollback.cause
        elif (tool, "fell") in notes or not all(base in tools for base in row.dossier.built_on):
            stopped[tool] = "disabled", "evidence that it rests on does not stand"
    pending, visited = list(stopped), set()
    while pending:
        base = pending.pop()
        for tool in dependents[base]:
            if tool not in visited and (tool, "rolled_back") not in notes:
                visited.add(tool)
                stopped[tool] = "disabled", f"it is built on {tools[base].dossier.name}, which was stopped"
                pending.append(tool)
    return stopped
