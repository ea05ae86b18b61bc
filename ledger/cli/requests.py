"""Prints an approval request. Nothing is truncated, so the approver sees all of the input."""

import json
from typing import Any

import click

from ledger.client.approver import Request
from ledger.core.entries import format_timestamp
from ledger.core.format import values
from ledger.core.format.ids import format_id
from ledger.text import escape_unprintable

_LONG_TEXT_CHARACTERS = 2000


def request_to_dict(request: Request) -> dict[str, Any]:
    proposal = request.proposal
    return {
        "id": request.id,
        "zone": request.zone,
        "agent": request.agent,
        "state": request.state,
        "action": proposal.action,
        "rationale": proposal.rationale,
        "input": _to_canonical_json(request.input),
        "input_available": request.input_available,
        "task": proposal.task,
        "reads": proposal.reads,
        "writes": proposal.writes,
        "attributes": proposal.attributes,
        "depends_on": [format_id(each.id) for each in proposal.dependencies],
        "risk": request.risk,
        "confidence": proposal.confidence,
        "held_because": request.held_because,
        "objections": request.objections,
        "approved_by": request.approved_by,
        "approvals_needed": request.approvals_needed,
        "expires": None if request.deadline is None else format_timestamp(request.deadline),
        "unsettled": request.unsettled,
    }


def print_request(request: Request) -> None:
    """Print the agent's fields as JSON strings, so that they cannot imitate the ledger's own fields, which follow."""
    proposal, row = request.proposal, request_to_dict(request)
    input_text = json.dumps(row["input"], indent=2, ensure_ascii=False)
    _print_line("Decision", request.id)
    _print_line("Agent", f"{request.agent}, in {request.zone}")
    agent_fields = ("action", "rationale", "task", "reads", "writes", "attributes", "confidence", "depends_on")
    for name in agent_fields:
        if row[name] not in (None, [], {}):
            _print_line(name.replace("_", " ").capitalize(), json.dumps(row[name], ensure_ascii=False))
    if request.input_available:
        for index, line in enumerate(input_text.split("\n")):
            _print_line("" if index else "Input", line)
    else:
        _print_line("Input", "erased or lost, so this cannot be approved")
    if (
        len(input_text) > _LONG_TEXT_CHARACTERS
        or input_text.count("\n") > 12
        or len(proposal.rationale) > _LONG_TEXT_CHARACTERS
    ):
        _print_line("Note", f"this is long; read it from the top ({len(input_text):,} characters of input)")
    _print_line("Risk", f"{request.risk:g}")
    for reason in request.held_because:
        _print_line("Held as", reason)
    _print_line("State", _describe_state(request))
    if request.deadline is not None and not request.unsettled:
        _print_line("Expires", f"{format_timestamp(request.deadline)[:19].replace('T', ' ')} UTC")
    for objection in request.objections:
        _print_line("Changed", objection, colour="red")
    if request.state == "approval_required" and not request.objections:
        _print_line("Changed", "nothing that the gate checks, since it was proposed")


def _describe_state(request: Request) -> str:
    if request.unsettled:
        return f"{request.state}; its effect may or may not have happened"
    names = f" ({', '.join(request.approved_by)})" if request.approved_by else ""
    count = f"; {len(request.approved_by)} of {request.approvals_needed} approvals{names}"
    return request.state + (count if request.approvals_needed else "")


def _print_line(label: str, text: str, colour: str | None = None) -> None:
    click.echo(f"{click.style(label.ljust(10), bold=True)}  {click.style(escape_unprintable(text), fg=colour)}")


def _to_canonical_json(value: object) -> Any:
    """Return `value` in the canonical form that was hashed, in which bytes, dates and similar types are tagged."""
    return json.loads(values.encode_canonical(value))
