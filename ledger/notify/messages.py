"""Webhook messages. One body serves programs (`type`, `timestamp`, `data`) and Slack (`text`, `blocks`)."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ledger.client.approver import Request
from ledger.core.entries import format_timestamp
from ledger.monitor import Alert
from ledger.storage import clock
from ledger.text import escape_unprintable

_MAX_SLACK_BLOCK_LENGTH = 2900  # characters in one block


class Message(NamedTuple):
    id: str  # identical for every attempt and every host
    body: bytes


def build_alert_message(alert: Alert) -> Message:
    change = "opened" if alert.state == "open" else "closed"
    headline = f"Alert {change}: {alert.kind} in {alert.zone}"
    details = [alert.summary, alert.action] if alert.state == "open" else [alert.summary]
    return _build_message(f"alert.{change}", alert.id, alert.closed_time or alert.time, alert.row(), headline, details)


def build_approval_message(request: Request) -> Message:
    """Omits the input, because a copy in a chat channel cannot be erased. Attributes are permanent in any case."""
    proposal = request.proposal
    data = {
        "id": request.id,
        "zone": request.zone,
        "agent": request.agent,
        "action": proposal.action,
        "rationale": proposal.rationale,
        "risk": request.risk,
        "held_because": request.held_because,
        "approvals_needed": request.approvals_needed,
    }
    details = [
        f"{request.agent} asks to {proposal.action}: {proposal.rationale}",
        f"Held because: {'; '.join(request.held_because)}",
        f"ledger show {request.id}",
    ]
    return _build_message(
        "approval.requested", request.id, clock.now(), data, f"Approval needed in {request.zone}", details
    )


def build_test_message(name: str) -> Message:
    return _build_message(
        "test", clock.generate_id().hex(), clock.now(), {"webhook": name}, "A test from Evidence Ledger", []
    )


def _build_message(
    kind: str, subject_id: str, time: int, data: Mapping[str, Any], headline: str, details: list[str]
) -> Message:
    """Slack interprets markup and mentions in `text`, so `headline` must contain no user-supplied text."""
    blocks = [{"type": "section", "text": _build_plain_text_object(line)} for line in (headline, *details)]
    body = {"type": kind, "timestamp": format_timestamp(time), "data": data, "text": headline, "blocks": blocks}
    return Message(f"{kind.replace('.', '_')}_{subject_id}", json.dumps(body).encode())


def _build_plain_text_object(line: str) -> dict[str, object]:
    return {"type": "plain_text", "text": escape_unprintable(line)[:_MAX_SLACK_BLOCK_LENGTH], "emoji": False}
