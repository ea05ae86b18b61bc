"""Other agents' tools: subscribing to new ones, finding a match, and checking it before an import."""

from collections.abc import Collection
from difflib import SequenceMatcher

from ledger.core import coordinates
from ledger.errors import InvalidInput, Refused
from ledger.extension.capabilities import Capability, CapabilitySource, Role
from ledger.extension.registry import Registry, Tool
from ledger.extension.spec import ToolSpec
from ledger.extension.validation import Report, validate

NEAR_MATCH_RATIO = 0.75  # the word-level similarity of two descriptions at which they are a near match


class Subscription:
    """The tools that others in the agent's planet register from now on."""

    def __init__(self, registry: Registry, agent: str, type: str | None, domain: str | None) -> None:
        self._registry, self._agent, self._type, self._domain = registry, agent, type, domain
        self._known_references = set(registry.load_tools())

    def poll(self) -> list[Tool]:
        """Return the matching active tools that were registered since the previous call."""
        new_tools = [
            tool for reference, tool in self._registry.load_tools().items() if reference not in self._known_references
        ]
        self._known_references.update(tool.reference for tool in new_tools)
        planet = coordinates.get_planet(self._agent)
        others = (
            tool for tool in new_tools if tool.agent != self._agent and coordinates.get_planet(tool.zone) == planet
        )
        return [
            tool
            for tool in others
            if tool.status == "active" and tool.matches_filters(type=self._type, domain=self._domain)
        ]


def build_capability(tool: Tool, source: CapabilitySource) -> Capability:
    dossier = tool.dossier
    interface = {name: value for name, value in tool.interface.items() if name not in ("name", "description")}
    return Capability(
        tool.name,
        tool.description,
        interface,
        tuple(dossier.requires),
        dossier.domain,
        "high" if tool.risk >= 0.7 else "medium" if tool.risk >= 0.3 else "low",
        dossier.exposure,
        source,
    )


def check_import(tool: Tool, role: Role, held: Collection[str]) -> Report:
    """Validate `tool` again, because its author's report is untrusted. Raises Refused if it cannot be imported."""
    if not (reason := _get_import_refusal_reason(tool, role, held)):
        report = validate(tool.spec, tool.dossier.code, allowed_hosts=tuple(role.hosts))
        if report.passed:
            return report
        reason = f"it fails validation here. {report.feedback()}"
    raise Refused("import_refused", f"import_refused: {tool.name} cannot be imported: {reason}", subject=tool.id)


def _get_import_refusal_reason(tool: Tool, role: Role, held: Collection[str]) -> str | None:
    if tool.status != "active":
        return f"it is {tool.status.replace('_', ' ')}"
    try:
        spec = tool.spec
    except InvalidInput as error:
        return f"its spec is not valid: {error}"
    if spec.name != tool.name or set(spec.hosts) != set(tool.dossier.hosts):
        return "its spec does not have the name and hosts that it was registered with"
    if missing := [name for name in tool.dossier.requires if name not in held]:
        return f"it needs {', '.join(missing)}"
    return role.get_escalation_reason(build_capability(tool, "shared"))


def find_exact_match(registry: Registry, capability: Capability, role: Role) -> Tool | None:
    """Return the newest tool that has the name of `capability` and passes validation against its interface."""
    for tool in reversed(registry.list_tools(domain=capability.domain)):
        if tool.name != capability.name:
            continue
        try:
            tool_spec, spec = tool.spec, ToolSpec.parse(tool.interface | dict(capability.interface))
        except InvalidInput:
            continue
        has_same_schemas = (spec.input_schema, spec.output_schema) == (tool_spec.input_schema, tool_spec.output_schema)
        if has_same_schemas and validate(spec, tool.dossier.code, allowed_hosts=tuple(role.hosts)).passed:
            return tool
    return None


def find_near_match(registry: Registry, capability: Capability) -> Tool | None:
    """Return a tool with another name and a similar description, for an adapter to call."""
    words = capability.description.lower().split()
    for tool in registry.search_tools(capability.description, limit=5, domain=capability.domain):
        if (
            tool.name != capability.name
            and SequenceMatcher(None, words, tool.description.lower().split()).ratio() >= NEAR_MATCH_RATIO
        ):
            return tool
    return None
