"""Traces a tool, or any call of it, to its gap, spec, code, report and approval."""

import json
from hashlib import sha256
from typing import Any

from ledger.client.client import Book
from ledger.core.format import values
from ledger.core.format.events import Approval, Reference
from ledger.core.format.events.tool_events import ToolCall, ToolImport, ToolRegistration
from ledger.core.format.ids import format_id, parse_id
from ledger.errors import InvalidInput, NotFound
from ledger.extension.registry import Registry, Tool, list_registries


def find_tool(client: Book, name_or_id: str) -> tuple[Registry, Tool]:
    """By name, or by the id of a tool, of its decision, or of an import or a call of it."""
    try:
        event_id = parse_id(name_or_id)
    except InvalidInput:
        return _find_tool_by_name(client, name_or_id)
    replica = client.current()
    reference = replica.find_event(event_id)
    event, registry = replica.get_event(reference).event, Registry(client, reference.zone)
    if isinstance(event, ToolCall | ToolImport | ToolRegistration):
        tool = registry.load_tools().get(reference if isinstance(event, ToolRegistration) else event.tool)
    else:
        zone_tools = (each for each in registry.load_tools().values() if each.zone == reference.zone)
        tool = next((each for each in zone_tools if each.decision == format_id(event_id)), None)
    if tool is None:
        raise NotFound(f"event {name_or_id} does not refer to a registered tool; inspect it with `ledger show`")
    return registry, tool


def get_provenance(client: Book, name_or_id: str) -> dict[str, Any]:
    """Collect a tool's provenance. Only a call's input and output are erasable; the rest is in the log.

    Args:
        client: The open ledger.
        name_or_id: A tool's name, or the id of a tool, its decision, an import or a call.

    Returns:
        A JSON object with the gap, spec, code, report, approvals and usage.

    Raises:
        NotFound: No tool matches.
        InvalidInput: Several agents have a tool of that name.
    """
    registry, tool = find_tool(client, name_or_id)
    dossier, details = tool.dossier, client.show(tool.decision)
    history = details.decision.history if details.decision else []
    approvers = details.decision.approved_by if details.decision else []
    return tool.row() | {
        "registry": registry.name,
        "gap": dossier.gap,
        "spec": _parse_canonical_json(dossier.spec),
        "code": dossier.code,
        "code_hash": sha256(dossier.code.encode()).hexdigest(),
        "report": _parse_canonical_json(dossier.report),
        "exposure": dossier.exposure.model_dump(),
        "hosts": dossier.hosts,
        "built_on": [format_id(each.id) for each in dossier.built_on],
        "held_because": details.decision.held_because if details.decision else [],
        "approvals": [each.row() for each in history if isinstance(each.event, Approval) and each.agent in approvers],
        "evidence": [each.row() for each in details.dependencies],
        "usage": registry.get_usage(tool),
        "anomalies": [format_id(each.id) for each in tool.anomalies],
        "call": None if name_or_id in (tool.name, tool.id) else _describe_call(client, name_or_id, tool.reference),
    }


def _parse_canonical_json(text: str) -> Any:
    """In the form that was hashed and approved."""
    return json.loads(values.encode_canonical(values.decode_canonical(text.encode())))


def _describe_call(client: Book, name_or_id: str, tool: Reference) -> dict[str, Any] | None:
    details = client.show(name_or_id)
    if not (isinstance(details.entry.event, ToolCall) and details.entry.event.tool == tool):
        return None
    return details.entry.row() | {"input": details.input.row(), "output": details.output.row()}


def _find_tool_by_name(client: Book, name: str) -> tuple[Registry, Tool]:
    matching_registries = [
        each for each in list_registries(client) if any(tool.name == name for tool in each.load_tools().values())
    ]
    if not matching_registries:
        raise NotFound(f"no tool is named {name!r}; see `ledger tools list --all`")
    if (
        len({each.agent for each in matching_registries[0].list_tools() if each.name == name}) > 1
        or len(matching_registries) > 1
    ):
        raise InvalidInput(f"several agents have a tool named {name}; give its id, from `ledger tools list`")
    return matching_registries[0], matching_registries[0].get_tool(name)
