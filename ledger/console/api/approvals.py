"""The approval queue, and approvers' answers."""

from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from ledger.console.api.events import indent_json
from ledger.console.api.request_context import ApprovalAnswer, Rationale, RequestContext, SignedActionBody
from ledger.console.api.timeline import TimelineRow, build_timeline_row
from ledger.core.decision_states import DecisionState
from ledger.core.entries import convert_to_json, format_timestamp
from ledger.core.format import values
from ledger.core.format.ids import format_id, parse_id
from ledger.errors import Refused
from ledger.extension.review import ToolReview, parse_tool_review

router = APIRouter(tags=["Approvals"])

_MAX_EVIDENCE_ROWS = 20


class PendingApproval(BaseModel):
    id: str
    agent: str
    action: str
    task: str | None
    risk: float
    since: str


class ApprovalQueue(BaseModel):
    waiting: list[PendingApproval] = Field(description="Oldest first.")
    total: int
    more: bool


class ApprovalDetails(BaseModel):
    """The proposal and its input are never truncated."""

    id: str
    zone: str
    agent: str
    state: DecisionState
    proposal: dict[str, Any]
    input: str | None = Field(description="JSON text, verified against the signed hash. Null if it was erased.")
    evidence: list[TimelineRow] = Field(description=f"Its first {_MAX_EVIDENCE_ROWS} dependencies in your scope.")
    tool: ToolReview | None = Field(description="Set if the decision registers a synthesized tool.")
    risk: float
    held_because: list[str]
    objections: list[str] = Field(description="The checks that passed on proposal, and would fail now.")
    approved_by: list[str]
    approvals_needed: int
    expires: str | None
    binding: str = Field(description="The hash of the proposal and the policy. An answer must repeat it.")


class ApprovalRequestBody(SignedActionBody):
    answer: ApprovalAnswer = Field(description="`request_changes` returns a synthesized tool to its agent.")
    binding: str
    rationale: Rationale = ""


class ApprovalResponse(BaseModel):
    state: DecisionState


@router.get("/approvals")
def list_approvals(
    context: RequestContext, after: str | None = None, limit: Annotated[int, Query(ge=1, le=200)] = 50
) -> ApprovalQueue:
    pending = context.reader.list_pending_decisions(parse_id(after) + b"\0" if after else b"", limit + 1)
    rows = [
        PendingApproval(
            id=format_id(decision.id),
            agent=decision.agent,
            action=decision.proposal.action,
            task=decision.proposal.task,
            risk=decision.risk,
            since=format_timestamp(held_since),
        )
        for decision, held_since in pending[:limit]
    ]
    total = sum(head.pending_count for head in context.reader.heads.values())
    return ApprovalQueue(waiting=rows, total=total, more=len(pending) > limit)


@router.get("/approvals/{id}")
def get_approval(context: RequestContext, id: str) -> ApprovalDetails:
    """Return what the decision will run, why it needs approval, and what has changed since it was proposed."""
    reader = context.reader
    request = reader.get_approval_request(id)
    dependencies = filter(None, map(reader.find_entry, request.proposal.dependencies))
    return ApprovalDetails(
        id=request.id,
        zone=request.zone,
        agent=request.agent,
        state=request.state,
        proposal=convert_to_json(request.proposal.model_dump()),
        input=indent_json(values.encode_canonical(request.input)) if request.input_available else None,
        evidence=[build_timeline_row(reader, entry) for entry in islice(dependencies, _MAX_EVIDENCE_ROWS)],
        tool=parse_tool_review(request),
        risk=request.risk,
        held_because=request.held_because,
        objections=request.objections,
        approved_by=request.approved_by,
        approvals_needed=request.approvals_needed,
        expires=None if request.deadline is None else format_timestamp(request.deadline),
        binding=request.binding.hex(),
    )


@router.post("/approvals/{id}")
def answer_approval(context: RequestContext, id: str, body: ApprovalRequestBody) -> ApprovalResponse:
    """Sign an answer with the key of the signed-in approver."""
    request = context.reader.get_approval_request(id)
    if body.binding != request.binding.hex():
        raise Refused("not_as_shown", f"binding does not match decision {request.id}; load the decision again")
    return ApprovalResponse(state=context.answer_request(request, body.answer, body.rationale, body.passphrase))
