"""Human review of tools: reading a request, requesting changes, and withdrawing a tool."""

from dataclasses import dataclass
from typing import Any, Literal

from ledger.client.approver import Request
from ledger.client.blocking import Agent, Approver
from ledger.client.principal_client import build_event, build_model
from ledger.client.wait_strategy import run_sync
from ledger.core.explain import require_allowed
from ledger.core.format import values
from ledger.core.format.events import Reference
from ledger.core.format.events.tool_events import SYNTHESIZE, Dossier, Exposure, ToolWithdrawal
from ledger.core.format.ids import parse_id
from ledger.core.tool_state import compute_tool_risk
from ledger.errors import InvalidInput
from ledger.extension.registry import Tool

CHANGES_REQUESTED_PREFIX = "Changes requested: "  # a rejection that starts like this invites another attempt


@dataclass(frozen=True)
class ToolReview:
    """The tool that an approval would register. The agent supplied every field, so display them as plain text."""

    name: str
    gap: Any
    spec: Any
    code: str
    report: Any
    risk: float
    hosts: list[str]


def parse_dossier(decision_input: Any) -> Dossier:
    """The inverse of `build_synthesis_input`."""
    try:
        fields = decision_input | {
            "spec": values.encode_canonical(decision_input["spec"]).decode(),
            "report": values.encode_canonical(decision_input["report"]).decode(),
            "code": "\n".join(decision_input["code"]),
            "exposure": build_model(Exposure, **decision_input["exposure"]),
            "built_on": [
                build_model(Reference, id=parse_id(each["id"]), zone=each["zone"])
                for each in decision_input["built_on"]
            ],
        }
        return build_model(Dossier, **fields)
    except TypeError, KeyError:
        raise InvalidInput("the decision's input is not a tool's dossier") from None


def parse_tool_review(request: Request) -> ToolReview | None:
    """Read the tool from an approval request.

    Args:
        request: A request that awaits approval.

    Returns:
        The tool's details, or None unless the request is for a tool and its input is a dossier.
    """
    try:
        dossier = parse_dossier(request.input) if request.proposal.action == SYNTHESIZE else None
    except InvalidInput:
        return None
    if dossier is None:
        return None
    spec, report = request.input["spec"], request.input["report"]
    return ToolReview(dossier.name, dossier.gap, spec, dossier.code, report, compute_tool_risk(dossier), dossier.hosts)


def request_changes(approver: Approver, decision: Request | str, changes: str) -> None:
    """Reject a tool's code, so that the agent implements it again.

    Args:
        approver: The approver who signs the rejection.
        decision: The request or its id.
        changes: The requested changes, which go into the model's prompt.

    Raises:
        InvalidInput: `changes` is blank.
    """
    if not changes.strip():
        raise InvalidInput("changes: expected a description of the changes, got blank text")
    approver.reject(decision, CHANGES_REQUESTED_PREFIX + changes)


def roll_back_tool(principal: Agent | Approver, tool: Tool, rationale: str) -> None:
    """Withdraw a tool, and disable every tool that is built on it.

    Args:
        principal: An approver, an auditor or the tool's author.
        tool: The tool to withdraw.
        rationale: The reason, which is permanent.

    Raises:
        InvalidInput: `rationale` is blank.
        Refused: `principal` may not withdraw the tool.
    """
    _withdraw_tool(principal, tool, "rollback", rationale)


def deprecate_tool(principal: Agent | Approver, tool: Tool, rationale: str) -> None:
    """Withdraw a tool. Tools that are built on it contain its code, and stay active.

    Args:
        principal: An approver, an auditor or the tool's author.
        tool: The tool to withdraw.
        rationale: The reason, which is permanent.

    Raises:
        InvalidInput: `rationale` is blank.
        Refused: `principal` may not withdraw the tool.
    """
    _withdraw_tool(principal, tool, "deprecation", rationale)


def _withdraw_tool(
    principal: Agent | Approver, tool: Tool, withdrawal: Literal["rollback", "deprecation"], rationale: str
) -> None:
    if not rationale.strip():
        raise InvalidInput(f"rationale: expected the reason for the {withdrawal}, got blank text")
    request = build_event(ToolWithdrawal, tool=tool.reference.id, withdrawal=withdrawal, rationale=rationale)
    run_sync(principal.inner.sync_dependencies(tool.zone))
    require_allowed(run_sync(principal.inner.request_verdict(tool.zone, request)))
