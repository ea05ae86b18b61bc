"""Self-extension: an agent detects missing capabilities and synthesizes tools, recording each step on the ledger."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ledger.core.format.events.tool_events import Exposure
    from ledger.extension.calls import Call, ToolAnomaly
    from ledger.extension.capabilities import Capability, CapabilityGraph, Gap, Role
    from ledger.extension.goals import GoalResult, Plan, Subtask
    from ledger.extension.models import OpenAIModel
    from ledger.extension.provenance import get_provenance
    from ledger.extension.registry import Registry, Tool, list_registries
    from ledger.extension.review import deprecate_tool, parse_tool_review, request_changes, roll_back_tool
    from ledger.extension.statistics import compute_statistics
    from ledger.extension.toolbox import Toolbox

# Imported on first use, so that reading the registry needs no extra.
_EXPORTS_BY_MODULE = {
    "ledger.core.format.events.tool_events": ["Exposure"],
    "ledger.extension.calls": ["Call", "ToolAnomaly"],
    "ledger.extension.capabilities": ["Capability", "CapabilityGraph", "Gap", "Role"],
    "ledger.extension.goals": ["Plan", "GoalResult", "Subtask"],
    "ledger.extension.models": ["OpenAIModel"],
    "ledger.extension.review": ["deprecate_tool", "request_changes", "parse_tool_review", "roll_back_tool"],
    "ledger.extension.provenance": ["get_provenance"],
    "ledger.extension.registry": ["Registry", "Tool", "list_registries"],
    "ledger.extension.statistics": ["compute_statistics"],
    "ledger.extension.toolbox": ["Toolbox"],
}

__all__ = [
    "Call",
    "Capability",
    "CapabilityGraph",
    "Exposure",
    "Gap",
    "GoalResult",
    "OpenAIModel",
    "Plan",
    "Registry",
    "Role",
    "Subtask",
    "Tool",
    "ToolAnomaly",
    "Toolbox",
    "compute_statistics",
    "deprecate_tool",
    "get_provenance",
    "list_registries",
    "parse_tool_review",
    "request_changes",
    "roll_back_tool",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS_BY_MODULE.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
