"""The rules for registering, importing, calling and withdrawing a synthesized tool.

A registration or an import depends on its decision and on the tools that it uses. A rollback invalidates it as a
finding would, so its dependents are invalidated too, and the invalidation propagates to other zones as a fact.
"""

from collections.abc import Sequence

from ledger.core.format import values
from ledger.core.format.events import Check, DecisionRequest, Reference
from ledger.core.format.events.gatekeeper_events import GRANTED
from ledger.core.format.events.tool_events import (
    IMPORT,
    SYNTHESIZE,
    Experience,
    ToolCall,
    ToolImport,
    ToolRegistration,
    ToolWithdrawal,
)
from ledger.core.format.ids import format_id
from ledger.core.rule_context import RuleContext
from ledger.core.rules.checks import (
    check_dependencies,
    get_dependency_standing,
    list_active_approvers,
    make_failed_check,
)
from ledger.core.rules.evidence import invalidate_event, record_dependencies
from ledger.core.state import Decision
from ledger.core.tool_state import (
    RegisteredTool,
    RegistryChange,
    RegistryChangeKind,
    SynthesisHistory,
    SynthesisHistoryEntry,
    ToolTables,
    Usage,
    build_synthesis_input,
    compute_tool_risk,
    get_tool_key,
)
from ledger.errors import InvalidInput

MAX_HISTORY_ENTRIES = 5  # for each agent and subject
_DUPLICATE_ID = make_failed_check("authority", "duplicate_id")


def apply_registration(context: RuleContext, registration: ToolRegistration) -> None:
    if not context.has_new_id():
        return context.refuse_request(_DUPLICATE_ID)
    tables, dossier, agent = ToolTables(context.zone), registration.dossier, context.author.principal
    decision = _find_authorizing_decision(
        context, registration, SYNTHESIZE, compute_tool_risk(dossier), dossier.built_on
    )
    if isinstance(decision, Decision) and not _matches_decision_input(registration, decision):
        decision = make_failed_check("authority", "input_changed")
    if isinstance(decision, Check):
        invalidate_event(context, registration.id)  # otherwise an inquiry would report it as valid
        return context.refuse_request(decision)
    version = (tables.versions.get(f"{agent} {dossier.name}") or 0) + 1
    tables.versions.put(f"{agent} {dossier.name}", version)
    tables.tools.put(registration.id, RegisteredTool(dossier, agent, decision.id, version))
    return _acquire_tool(
        context, "registered", _make_local_reference(context, registration.id), decision, dossier.built_on
    )


def apply_import(context: RuleContext, request: ToolImport) -> None:
    """The risk of another zone's tool is unknown here, so the registry ignores an import that understates it."""
    if not context.has_new_id():
        return context.refuse_request(_DUPLICATE_ID)
    local_tool = _find_local_tool(context, request.tool)
    decision = _find_authorizing_decision(
        context, request, IMPORT, compute_tool_risk(local_tool.dossier) if local_tool else 0.0, [request.tool]
    )
    if isinstance(decision, Check):
        return context.refuse_request(decision)
    if decision.proposal.attributes.get("tool") != format_id(request.tool.id):
        return context.refuse_request(make_failed_check("authority", "input_changed"))
    return _acquire_tool(context, "imported", request.tool, decision, [request.tool])


def apply_call(context: RuleContext, call_event: ToolCall) -> None:
    """An anomaly invalidates the caller's registration or import. Only the author's report rolls back the tool."""
    zone, tables, tool = context.zone, ToolTables(context.zone), call_event.tool
    if not context.has_new_id():
        return context.refuse_request(_DUPLICATE_ID)
    acquisition_id = tables.acquisitions.get(get_tool_key(tool) + context.author.principal.encode())
    if acquisition_id is None:
        return context.refuse_request(make_failed_check("authority", "tool_not_held", subject=format_id(tool.id)))
    if zone.invalidated_at.get(acquisition_id) is not None:
        return context.refuse_request(make_failed_check("authority", "tool_withdrawn", subject=format_id(tool.id)))
    if failure := _check_tool_usable(context, tool):
        return context.refuse_request(failure)

    usage = tables.usage.get(get_tool_key(tool)) or Usage()
    usage.calls += 1
    usage.errors += call_event.ending == "error"
    usage.anomalies += call_event.ending == "anomaly"
    usage.microseconds += call_event.microseconds
    tables.usage.put(get_tool_key(tool), usage)
    if call_event.ending == "anomaly":
        _record_change(context, "anomaly", tool, call_event.cause or "")
        if _make_local_reference(context, acquisition_id) == tool:
            _record_change(context, "rolled_back", tool, call_event.cause or "")
        invalidate_event(context, acquisition_id)
    context.derive_verdict([GRANTED], allowed=True)
    return None


def apply_withdrawal(context: RuleContext, request: ToolWithdrawal) -> None:
    tables, subject = ToolTables(context.zone), format_id(request.tool)
    if (tool := tables.tools.get(request.tool)) is None:
        return context.refuse_request(make_failed_check("authority", "unknown_tool", subject=subject))
    if context.author.role == "agent" and context.author.principal != tool.agent:
        return context.refuse_request(make_failed_check("authority", "not_own_tool", subject=subject, party=tool.agent))
    if context.zone.invalidated_at.get(request.tool) is not None or (
        tool.deprecated and request.withdrawal == "deprecation"
    ):
        return context.refuse_request(make_failed_check("authority", "tool_withdrawn", subject=subject))
    if request.withdrawal == "rollback":
        _record_change(context, "rolled_back", _make_local_reference(context, request.tool), request.rationale)
        invalidate_event(context, request.tool)
    else:
        tool.deprecated = True
        tables.tools.put(request.tool, tool)
        _record_change(context, "deprecated", _make_local_reference(context, request.tool), request.rationale)
    context.derive_verdict([GRANTED], allowed=True)
    return None


def apply_experience(context: RuleContext, experience: Experience) -> None:
    if not context.has_new_id():
        return
    tables, key = ToolTables(context.zone), f"{context.author.principal} {experience.subject}"
    record_dependencies(context, experience.dependencies)
    history = tables.histories.get(key) or SynthesisHistory([])
    dependency_id = experience.dependencies[0].id if experience.dependencies else None
    entries = [*history.entries, SynthesisHistoryEntry(experience.milestone, experience.lesson, dependency_id)]
    tables.histories.put(key, SynthesisHistory(entries[-MAX_HISTORY_ENTRIES:]))
    tables.increment_counter(experience.milestone)
    tables.increment_counter("retries", max(experience.attempts - 1, 0))
    tables.increment_counter("first_passes", experience.milestone == "validated" and experience.attempts == 1)


def _find_authorizing_decision(
    context: RuleContext, request: DecisionRequest, action: str, risk: float, tools: Sequence[Reference]
) -> Decision | Check:
    """Return the agent's own running decision for `action`, evaluated at `risk` or more; or a failed check."""
    zone = context.zone
    decision = zone.decisions.get(request.decision)
    if decision is None or decision.agent != context.author.principal or decision.proposal.action != action:
        return make_failed_check("authority", "no_tool_decision", value=action)
    if decision.state != "executed" or decision.unsettled or ToolTables(zone).used_decisions.get(decision.id):
        return make_failed_check("authority", "no_tool_decision", value=action)
    if zone.invalidated_at.get(decision.id) is not None:
        return make_failed_check("evidence", "invalidated")
    if decision.risk < risk:
        return make_failed_check("authority", "risk_understated", value=repr(risk))
    if decision.holds and not list_active_approvers(zone, decision):  # observe mode skips approvals
        return make_failed_check("authority", "tool_not_approved")
    return next(filter(None, (_check_tool_usable(context, tool) for tool in tools)), decision)


def _matches_decision_input(registration: ToolRegistration, decision: Decision) -> bool:
    try:
        encoded_input = values.encode_canonical(build_synthesis_input(registration.dossier))
    except InvalidInput:
        return False
    return values.hash_salted_value(registration.salt + encoded_input) == decision.proposal.input_hash


def _check_tool_usable(context: RuleContext, tool: Reference) -> Check | None:
    local_tool = _find_local_tool(context, tool)
    standing = get_dependency_standing(context.zone, tool, context.position)
    if standing == "missing" or (tool.zone == context.zone.name and local_tool is None):
        return make_failed_check("authority", "unknown_tool", subject=format_id(tool.id))
    if standing == "invalidated" or (local_tool and local_tool.deprecated):
        return make_failed_check("authority", "tool_withdrawn", subject=format_id(tool.id))
    return check_dependencies(context.zone, [tool], context.position)  # its zone's breaker may be open


def _acquire_tool(
    context: RuleContext, kind: RegistryChangeKind, tool: Reference, decision: Decision, tools: Sequence[Reference]
) -> None:
    tables = ToolTables(context.zone)
    tables.used_decisions.put(decision.id, context.event_id)
    tables.decision_ids.put(context.event_id, decision.id)
    tables.acquisitions.put(get_tool_key(tool) + decision.agent.encode(), context.event_id)
    record_dependencies(context, [_make_local_reference(context, decision.id), *tools])
    _record_change(context, kind, tool, risk=decision.risk)
    context.derive_verdict([GRANTED], allowed=True)


def _record_change(
    context: RuleContext, kind: RegistryChangeKind, tool: Reference, cause: str = "", risk: float = 0.0
) -> None:
    agent, time = context.author.principal, context.result.span.time
    ToolTables(context.zone).append_change(
        RegistryChange(kind, tool.id, context.event_id, agent, time, cause, risk, tool.zone)
    )


def _make_local_reference(context: RuleContext, event_id: bytes) -> Reference:
    return Reference(id=event_id, zone=context.zone.name)


def _find_local_tool(context: RuleContext, tool: Reference) -> RegisteredTool | None:
    return ToolTables(context.zone).tools.get(tool.id) if tool.zone == context.zone.name else None
