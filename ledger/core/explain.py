"""Messages for verdicts: the cause and the next step, in words that a model can act on."""

from ledger.core.format.events import Check, Hold, Verdict
from ledger.core.format.ids import format_id
from ledger.errors import Refused

_TASK_PENDING_TEMPLATE = (
    "Task {subject!r} is taken by {party} (decision {decision}, {value}). If that is you, execute that decision;"
    " otherwise leave it to them."
)

# Keyed by reason, or by reason and value where the value changes the advice.
_MESSAGE_TEMPLATES: dict[str | tuple[str, str], str] = {
    "granted": "The key is granted, and may do this here.",
    "no_conflict": "Nobody else has the task or the resources, and what was read is current.",
    "same_call": "This call was proposed before, so it is the same decision.",
    "complete": "The evidence is complete, and its dependencies stand.",
    "incomplete_but_tolerated": "The rationale is blank, but {value} of the agent's recent evidence is complete.",
    "no_minimum": "Policy sets no minimum confidence.",
    "meets_minimum": "The confidence reaches the minimum of {value}.",
    "answered": "In {party}, that event's standing is: {value}.",
    "duplicate_task": "Task {subject!r} is taken by {party} (decision {decision}, {value}). Leave it to them.",
    ("duplicate_task", "approved"): _TASK_PENDING_TEMPLATE,
    ("duplicate_task", "approval_required"): _TASK_PENDING_TEMPLATE,
    ("duplicate_task", "completed"): "Task {subject!r} was already done by {party} ({decision}). Do not do it again.",
    ("duplicate_task", "unsettled"): (
        "Task {subject!r} was started by {party} and may have taken effect. Do not repeat it:"
        " find out, then settle decision {decision}."
    ),
    "stale_read": (
        "{subject!r} has changed: {party} made it version {value!r}. Read it again, and propose from what you find."
    ),
    "resource_held": (
        "{subject!r} is held by {party} (decision {decision}, {value}). Wait for that to end, then read it again."
    ),
    "awaiting_approval": "It is waiting for a person ({value} approvals). Execute it again once it is approved.",
    "rejected": "{party} rejected it. Do not try the same action again.",
    "expired": "It expired before it ran. Propose it again if it is still needed.",
    "cancelled": "{party} cancelled it. Propose it again if it is still needed.",
    "already_executed": "{party} has already executed it (now {value}). A grant is good for one run.",
    "already_approved": "It is already approved.",
    "input_changed": "This is not the input that was proposed. Run it on that input, or propose the new one.",
    "policy_changed": "The zone's policy or this agent's profile has changed since it was proposed. Propose it again.",
    "approval_revoked": "The key of an approver has been revoked since they approved. Propose it again.",
    "not_authorized": "Profile {value!r} may not do {subject!r} in this zone. Leave it to an agent that may.",
    ("not_authorized", ""): "The decision belongs to {party}, and only they may act on it.",
    "wrong_zone": (
        "{subject!r} belongs to zone {party}. Propose it there, and split work that spans zones into"
        " decisions that depend on each other."
    ),
    ("wrong_zone", "moving"): "{subject!r} is being handed over between zones. Try again shortly.",
    "missing_evidence": "Dependency {subject} is not in zone {party}. Record it first, or drop the dependency.",
    (
        "missing_evidence",
        "invalidated",
    ): "Dependency {subject} was invalidated by an audit. Gather that evidence again.",
    "zone_isolated": (
        "Dependency {subject} comes from zone {party}, which is isolated after too many conflicts. Do other work and"
        " propose this again later, or gather that evidence in another zone."
    ),
    "invalidated": "An audit invalidated this decision. Gather its evidence again before you propose it anew.",
    "incomplete_evidence": (
        "The rationale is blank, and only {value} of this agent's recent evidence is complete. Say why, and try again."
    ),
    "low_quality": "Policy asks for a confidence of at least {value}. Check the work, and give its confidence.",
    "too_many_attempts": "The limit of {value} attempts is used up. Hand the task to a person.",
    "unknown_decision": "This zone has no decision {decision}.",
    "duplicate_id": "Another event already has this id.",
    "own_work": "Nobody approves their own work.",
    "wrong_binding": "The approval names another proposal or policy than the decision's.",
    "not_renewable": "An agent cannot extend a person's approval. Propose it again if it expires.",
    "not_running": "That execution is not running (the decision is {value}).",
    "nothing_to_settle": "Its outcome is not in doubt (the decision is {value}).",
    "unknown_outcome": "Its effect may or may not have happened. Find out, then settle it.",
    "not_done": "{party} reported that its effect did not happen. It can be proposed again.",
    "log_lost": "Part of the zone's log was lost, and it may have run there. Find out, then settle it.",
    "out_of_reach": "Zone {party} cannot be asked from here: an inquiry goes to another zone of the same galaxy.",
    "no_tool_decision": "This needs a running {value} decision of the agent's own, and each is good for one tool.",
    "risk_understated": "The tool's risk is {value}, and its decision was judged at less. Propose it at that risk.",
    "tool_not_approved": "The tool needs a person's approval, which a zone in observe mode does not ask for.",
    "unknown_tool": "No tool {subject} is registered there.",
    "tool_not_held": "This agent has neither registered nor imported tool {subject}. Import it first.",
    "tool_withdrawn": "Tool {subject} was withdrawn, or what it rests on was. Use another, or synthesize it again.",
    "not_own_tool": "Tool {subject} belongs to {party}. Only they, an approver or an auditor may withdraw it.",
}

HOLD_DESCRIPTIONS: dict[Hold, str] = {
    "risk": "its risk reaches the zone's threshold",
    "autonomy": "its risk is above what this agent may take alone",
    "policy": "policy asks for approval of this action",
    "conflict_rate": "too many of this agent's recent outputs conflicted",
    "expected_loss": "the expected cost of a conflict is above the cost of a review",
}


def explain_check(check: Check) -> str:
    """Return the message for `check`, or its reason code if there is no message."""
    template = _MESSAGE_TEMPLATES.get((check.reason, check.value)) or _MESSAGE_TEMPLATES.get(check.reason)
    return template.format_map(vars(check)) if template else check.reason


def make_refusal(check: Check, decision_id: bytes | None = None) -> Refused:
    decision = format_id(decision_id) if decision_id else None
    version = check.value if check.reason == "stale_read" else None
    advice = f" If you have just read it, it changed outside the ledger: call report_change, with replaces={version!r}."
    message = f"{check.reason}: {explain_check(check)}{advice if version else ''}"
    message += f" [decision {decision}]" if decision else ""
    return Refused(check.reason, message, decision, check.subject or None, check.party or None, version)


def require_allowed(verdict: Verdict) -> Verdict:
    """Return `verdict` if it allows the request, and otherwise raise Refused."""
    if verdict.allowed:
        return verdict
    raise make_refusal(verdict.failed_check or verdict.checks[0], verdict.decision)
