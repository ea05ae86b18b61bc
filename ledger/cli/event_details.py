"""Prints the details of an event for `ledger show`."""

import json
import sys

import click

from ledger.audit.summaries import summary
from ledger.cli.output import print_fields
from ledger.core.entries import Entry, format_timestamp
from ledger.core.explain import explain_check
from ledger.core.format.events import Verdict
from ledger.core.format.ids import format_id
from ledger.queries.event_details import DecisionHistory, EventDetails, Value
from ledger.text import escape_unprintable

_MAX_TEXT_LENGTH = 400
_UNAVAILABLE_VALUE_TEXTS = {
    "none": None,
    "erased": "(erased; the log keeps its hash)",
    "missing": "(missing: the payload store does not have it, and no erasure is recorded)",
    "altered": "(not shown: the stored bytes do not match the logged hash, or are not a valid value)",
}
_NON_DETAIL_FIELDS = {"id", "lamport", "time", "zone", "position", "agent", "kind", "checks", "dependencies"}


def truncate_for_terminal(text: str) -> str:
    """Truncate `text` to _MAX_TEXT_LENGTH characters if stdout is a terminal."""
    if len(text) <= _MAX_TEXT_LENGTH or not sys.stdout.isatty():
        return text
    return f"{text[:_MAX_TEXT_LENGTH]}… ({len(text) - _MAX_TEXT_LENGTH:,} more characters; see `ledger show --full`)"


def print_event_details(details: EventDetails, *, full: bool) -> None:
    entry, signature, format_text = details.entry, details.signature, str if full else truncate_for_terminal
    row = entry.row()
    row |= row.pop("context", None) or {}
    fields = {
        "Event": f"{row['id']} ({entry.kind})",
        "What": summary(entry.event),
        "Standing": "invalidated by an audit" if details.standing == "invalidated" else None,
        "Time": row["time"],
        "Place": f"{entry.zone}, position {entry.position}, Lamport time {entry.lamport}",
        "Signer": f"{entry.agent} ({signature.role})",
        "Key": signature.key + (" (revoked since)" if signature.revoked_since else ""),
        "Signature": f"{signature.signature.hex()} (valid)",
        **{_format_label(name): _format_field(value) for name, value in row.items() if _is_detail(name, value)},
        "Input": _format_value(details.input),
        "Output": _format_value(details.output),
    }
    print_fields({label: text and format_text(text) for label, text in fields.items()})
    if details.dependencies:
        _print_heading("Depends on")
    for dependency in details.dependencies:
        reference = dependency.reference
        description = f": {format_text(summary(dependency.entry.event))}" if dependency.entry else ""
        click.echo(
            escape_unprintable(f"  {format_id(reference.id)} in {reference.zone} ({dependency.standing}){description}")
        )
    if decision := details.decision:
        _print_heading("Decision")
        print_fields(
            {label: text and format_text(text) for label, text in _build_decision_fields(decision, row["id"]).items()}
        )
        _print_heading("History")
        for step in decision.history:
            click.echo(
                escape_unprintable(f"  {format_timestamp(step.time)}  {step.agent}: {format_text(summary(step.event))}")
            )
            _print_checks(step)
    elif isinstance(entry.event, Verdict):
        _print_heading("Checks")
        _print_checks(entry)


def _build_decision_fields(decision: DecisionHistory, event_id: str) -> dict[str, str | None]:
    disputed = ", ".join(format_id(entry.event.id) for entry in decision.disputed)
    return {
        "Id": decision.id,
        "Action": f"{decision.action}, by {decision.agent}, at risk {decision.risk:g}",
        "State": decision.state + (", and its effect is not known" if decision.unsettled else ""),
        "Path": " → ".join(decision.transitions),
        "Held because": "; ".join(decision.held_because),
        "Approved by": ", ".join(decision.approved_by),
        "Ended because": decision.ended_because,
        "Input": None if decision.id == event_id else _format_value(decision.input),
        "Output": _format_value(decision.output),
        "Wrong verdicts": disputed and f"{disputed} (not what the rules give; run `ledger verify`)",
    }


def _print_checks(entry: Entry) -> None:
    for check in entry.event.checks if isinstance(entry.event, Verdict) else ():
        click.echo(
            escape_unprintable(
                f"      {check.name:<9}  {'passed' if check.passed else 'failed'}  {explain_check(check)}"
            )
        )


def _print_heading(title: str) -> None:
    click.secho(f"\n{title}", bold=True, underline=True)


def _is_detail(name: str, value: object) -> bool:
    return name not in _NON_DETAIL_FIELDS and not name.endswith("put_hash") and value not in (None, "", [], {})


def _format_label(name: str) -> str:
    is_ambiguous = name in ("key", "signature", "standing")
    return f"{'its ' * is_ambiguous}{name}".replace("event_", "its ").replace("_", " ").capitalize()


def _format_field(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _format_value(value: Value) -> str | None:
    if value.status == "verified":
        return f"(matches its hash) {value.encoded.decode(errors='backslashreplace')}"
    return _UNAVAILABLE_VALUE_TEXTS[value.status]
