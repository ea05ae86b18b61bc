"""`ledger metrics` and `ledger alerts`."""

from contextlib import suppress

import click

import ledger
from ledger import monitor
from ledger.cli.output import json_option, print_json, print_table
from ledger.core.entries import format_timestamp
from ledger.monitor import Alert, Metrics
from ledger.storage.home import Home
from ledger.text import escape_unprintable

_zone_option = click.option("--zone", "pattern", default="*", metavar="PATTERN", help="Only zones that match.")


@click.command()
@_zone_option
@click.option("--window", type=float, default=3600, show_default=True, metavar="SECONDS", help="How far back to look.")
@json_option
def metrics(pattern: str, window: float, as_json: bool) -> None:
    """Show conflict, evidence and completion rates, up to each zone's latest event."""
    zones = monitor.get_metrics(Home.find(), pattern, window=window)
    if as_json:
        for zone in zones:
            print_json(zone.row())
        return
    if not zones:
        click.echo("No zones.")
    for index, zone in enumerate(zones):
        click.secho(f"{chr(10) if index else ''}{zone.zone}, {window:g} s up to {_format_time(zone.time)}", bold=True)
        _print_zone(zone)


@click.command()
@_zone_option
@click.option("--open", "only_open", is_flag=True, help="Leave out closed alerts, or with --follow, closings.")
@click.option("--follow", "-f", is_flag=True, help="Print recent changes, then alerts as they open and close.")
@click.option("--acknowledge", metavar="ID", help="Record that you have seen this alert.")
@click.option("--as", "name", metavar="NAME", help="The approver or auditor whose key signs that.")
@click.option("--rationale", metavar="TEXT", default="", help="Your assessment. It is permanent.")
@json_option
def alerts(
    pattern: str,
    only_open: bool,
    follow: bool,
    acknowledge: str | None,
    name: str | None,
    rationale: str,
    as_json: bool,
) -> None:
    """List, follow or acknowledge alerts. On Kafka, following needs `ledger serve`."""
    if acknowledge or name or rationale:
        if not (acknowledge and name) or follow:
            raise click.UsageError("--acknowledge ID and --as NAME go together, and without --follow")
        with ledger.connect() as client:
            _print_alert(client.approver(name).acknowledge(acknowledge, rationale), as_json)
        return
    home = Home.find()
    if follow:
        with suppress(KeyboardInterrupt), monitor.get_alerts(home, pattern, follow=True) as feed:
            for alert in feed:
                if alert.state == "open" or not only_open:
                    _print_alert(alert, as_json)
        return
    listed_alerts = monitor.list_open_alerts(home, pattern) if only_open else monitor.get_alerts(home, pattern)
    for alert in listed_alerts:
        _print_alert(alert, as_json)
    if not listed_alerts and not as_json:
        click.echo("No alerts.")


def _print_alert(alert: Alert, as_json: bool) -> None:
    if as_json:
        print_json(alert.row(), flush=True)
        return
    is_open = alert.state == "open"
    title = click.style(escape_unprintable(f"{alert.state} {alert.kind}"), bold=is_open, fg="red" if is_open else None)
    click.echo(
        f"{_format_time(alert.closed_time or alert.time)}  {title}  {alert.zone}  {escape_unprintable(alert.id)}"
    )
    lines = [alert.summary]
    if is_open:
        lines += [alert.action, *(["Events: " + " ".join(alert.events[-3:])] if alert.events else [])]
    if alert.acknowledged_by:
        lines.append(f"Acknowledged by {alert.acknowledged_by}. {alert.acknowledgement}".rstrip())
    for line in lines:
        click.echo(f"  {escape_unprintable(line)}")


def _print_zone(zone: Metrics) -> None:
    measured, predicted, gate = zone.measured, zone.predicted, zone.gate
    low, high = _format_percent(predicted.conflict_rate_low), _format_percent(predicted.conflict_rate_high)
    predicted_range = f"{_format_percent(predicted.conflict_rate)} ({low} to {high})"
    conflicts = f"{_format_percent(measured.conflict_rate)} of {measured.attempts:,}"
    wait = "-" if measured.approval_wait_seconds is None else f"{measured.approval_wait_seconds:,.1f} s"
    print_table(
        ["Figure", "Measured", "Predicted"],
        [
            ("conflicts", conflicts, predicted_range if measured.attempts else ""),
            ("  prevented", f"{_format_percent(measured.prevented_rate)} ({measured.conflicts_prevented:,})", ""),
            ("  landed", f"{_format_percent(measured.landed_rate)} ({measured.conflicts_landed:,})", ""),
            ("duplication", _format_percent(measured.duplication_rate), ""),
            ("complete evidence", _format_percent(measured.evidence_rate), ""),
            ("defection", _format_percent(measured.defection_rate), _format_percent(gate.predicted_defection_rate)),
            ("agents cooperating", _format_percent(zone.cooperating_share), ""),
            ("completion", _format_percent(measured.completion_rate), ""),
            ("false rejections", _format_percent(measured.false_rejection_rate), ""),
            ("approval wait", f"{wait} ({zone.awaiting_approval:,} waiting)", ""),
            ("load", f"{measured.events_per_second:,.2f} events/s", ""),
            ("throughput × completion", f"{measured.completed_per_second:,.2f} decisions/s", ""),
            ("open alerts", zone.open_alerts, ""),
        ],
    )
    if zone.agents:
        click.echo()
        rows = (
            (a.agent, a.outputs, _format_percent(a.evidence_rate), _format_percent(a.defection_rate))
            for a in zone.agents
        )
        print_table(["Agent", "Outputs", "Evidence", "Defection"], rows)
    if zone.batches:
        click.echo()
        rows = ((b.batch, b.tasks, f"{b.completed:,}", _format_percent(b.completion_rate)) for b in zone.batches)
        print_table(["Batch", "Tasks", "Completed", "Completion"], rows)
    if gate.advice:
        click.secho(f"\n{gate.advice}", fg="yellow")


def _format_percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _format_time(microseconds: int) -> str:
    return format_timestamp(microseconds).partition(".")[0] + "Z"
