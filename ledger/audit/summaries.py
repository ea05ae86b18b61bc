"""One-line summaries of events."""

from collections.abc import Callable
from typing import Any

from ledger.core.explain import HOLD_DESCRIPTIONS, explain_check
from ledger.core.format import events
from ledger.core.format.events import Event

_MAX_LISTED_NAMES = 3


def summary(event: Event) -> str:
    """Describe an event in one line.

    Args:
        event: Any event, such as the `event` of a timeline entry.

    Returns:
        The summary. It contains users' text unescaped, so the caller must escape it for display.
    """
    return SUMMARIES[type(event)](event)


def _shorten_id(event_id: bytes) -> str:
    """Return the last 8 hex digits of `event_id`. The first digits are a timestamp, and rarely differ."""
    return f"…{event_id.hex()[-8:]}"


def _join_names(names: Any) -> str:
    listed = list(names)
    return ", ".join(listed[:_MAX_LISTED_NAMES]) + (
        f" and {len(listed) - _MAX_LISTED_NAMES} more" if len(listed) > _MAX_LISTED_NAMES else ""
    )


def _append_reason(text: str, rationale: str) -> str:
    return f"{text}: {rationale}" if rationale.strip() else text


def _describe_work(task: str | None, writes: Any) -> str:
    parts = ([f"task {task}"] if task else []) + ([f"writes {_join_names(writes)}"] if writes else [])
    return f" ({'; '.join(parts)})" if parts else ""


def _summarize_evidence(event: events.Evidence) -> str:
    work = _describe_work(event.context.task, event.context.writes) if event.context else ""
    return (event.rationale if event.rationale.strip() else "(no rationale)") + work


def _summarize_verdict(event: events.Verdict) -> str:
    subject = f"decision {_shorten_id(event.decision)}" if event.decision else f"request {_shorten_id(event.request)}"
    objection = event.failed_check
    if objection and not event.allowed and objection.reason not in ("expired", "unknown_outcome", "log_lost"):
        return f"refused {subject}, {objection.reason}: {explain_check(objection)}"
    if event.state == "approval_required":
        return f"held {subject} for approval: {'; '.join(HOLD_DESCRIPTIONS[hold] for hold in event.holds)}"
    result = f"{subject} is {event.state}" if event.state else f"allowed {subject}"
    return f"{result}, {objection.reason}: {explain_check(objection)}" if objection else result


def _summarize_outcome(event: events.Outcome) -> str:
    result = {"completed": "completed", "failed": "failed", "not_done": "did not do"}[event.result]
    versions = _join_names(f"{name} is now {version}" for name, version in event.versions.items())
    return _append_reason(f"{result} decision {_shorten_id(event.decision)}", event.error_type or versions)


def _summarize_territory(event: events.Territory) -> str:
    homes = _join_names(
        f"{home.zone} owns {_join_names(home.owns)}" if home.owns else home.zone for home in event.homes
    )
    return f"{'began moving names to' if event.moving_from else 'set'} map {event.version}: {homes}"


def _summarize_erasure(event: events.Erasure) -> str:
    parts = [_join_names(map(_shorten_id, event.events))] if event.events else []
    parts += [] if event.before is None else [f"the first {event.before} events"]
    return _append_reason(f"erased the payloads of {' and '.join(parts) or 'nothing'}", event.rationale)


SUMMARIES: dict[type[Event], Callable[[Any], str]] = {
    events.Evidence: _summarize_evidence,
    events.Proposal: lambda event: _append_reason(
        f"proposed {event.action}{_describe_work(event.task, event.writes)}", event.rationale
    ),
    events.Approval: lambda event: _append_reason(
        f"{'approved' if event.answer == 'approve' else 'rejected'} decision {_shorten_id(event.decision)}",
        event.rationale,
    ),
    events.Execution: lambda event: f"asked to run decision {_shorten_id(event.decision)}",
    events.Renewal: lambda event: f"asked for more time for decision {_shorten_id(event.decision)}",
    events.Outcome: _summarize_outcome,
    events.Cancellation: lambda event: _append_reason(
        f"cancelled decision {_shorten_id(event.decision)}", event.rationale
    ),
    events.Settlement: lambda event: _append_reason(
        f"found that decision {_shorten_id(event.decision)} {'took' if event.happened else 'had no'} effect",
        event.rationale,
    ),
    events.Change: lambda event: f"reported that {event.resource} became {event.version} outside the ledger",
    events.Inquiry: lambda event: f"asked about {_shorten_id(event.about.id)} in {event.about.zone}",
    events.Finding: lambda event: _append_reason(
        f"judged {_shorten_id(event.target)} {event.judgement}", event.rationale
    ),
    events.Verdict: _summarize_verdict,
    events.Tick: lambda event: "marked the time",
    events.Fact: lambda event: f"looked up {_shorten_id(event.about.id)} in {event.about.zone}: {event.standing}",
    events.DiscardNote: lambda event: _append_reason(
        f"noted discarded records, {event.count} so far",
        _join_names(dict.fromkeys(each.reason for each in event.samples)),
    ),
    events.Checkpoint: lambda event: f"sealed the first {event.size} events",
    events.Anchor: lambda event: f"anchored the first {event.size} events of {event.zone}",
    events.Opening: lambda event: f"opened the zone, under version {event.rules} of the rules",
    events.RootRotation: lambda event: "took over as the new root key",
    events.RulesUpgrade: lambda event: f"adopted version {event.rules} of the rules",
    events.Listing: lambda event: f"listed zone {event.zone}",
    events.Grant: lambda event: f"granted {event.principal} the role {event.role} in {_join_names(event.scope)}",
    events.Revocation: lambda event: _append_reason(f"revoked the key {event.key.hex()[:16]}…", event.rationale),
    events.PolicyChange: lambda event: "set the zone's policy" + (", in observe mode" if event.policy.observe else ""),
    events.Territory: _summarize_territory,
    events.Handover: lambda event: _append_reason(
        f"took over names from {event.source}", _join_names(each.name for each in event.carried)
    ),
    events.Loss: lambda event: _append_reason(
        f"recorded a loss from a log of {event.lost_size} events", event.rationale
    ),
    events.ClockReset: lambda event: _append_reason("reset the zone's clock", event.rationale),
    events.Erasure: _summarize_erasure,
    events.Acknowledgement: lambda event: _append_reason(
        f"acknowledged alert {_shorten_id(event.alert)}", event.rationale
    ),
    events.Declaration: lambda event: _append_reason(
        f"declared the goals {_join_names(event.goals) or '(none)'}"
        f" in the domains {_join_names(event.domains) or '(none)'}",
        event.rationale,
    ),
    events.Relay: lambda event: f"told other zones of the first {event.falls} invalidated events",
    events.ToolRegistration: lambda event: (
        f"asked to register the tool {event.dossier.name}, by decision {_shorten_id(event.decision)}"
    ),
    events.ToolImport: lambda event: (
        f"asked to import tool {_shorten_id(event.tool.id)}, by decision {_shorten_id(event.decision)}"
    ),
    events.ToolCall: lambda event: _append_reason(
        f"called tool {_shorten_id(event.tool.id)} ({event.ending})", event.cause or ""
    ),
    events.ToolWithdrawal: lambda event: _append_reason(
        f"asked for the {event.withdrawal} of tool {_shorten_id(event.tool)}", event.rationale
    ),
    events.Experience: lambda event: _append_reason(
        f"noted of {event.subject}, {event.milestone.replace('_', ' ')}", event.lesson
    ),
}
