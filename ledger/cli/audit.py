"""`ledger audit`."""

import sys
from collections import Counter
from dataclasses import asdict
from typing import get_args

import click

import ledger
from ledger.audit import deep
from ledger.cli.output import json_option, print_json
from ledger.client import auditing
from ledger.core.format.events import Judgement
from ledger.core.format.ids import format_id
from ledger.text import escape_unprintable

_as_option = click.option(
    "--as", "name", metavar="NAME", required=True, help="The auditor or approver whose key signs."
)
_zone_option = click.option("--zone", "pattern", default="*", metavar="PATTERN", help="Only zones that match.")


@click.group()
def audit() -> None:
    """Look for evidence that is complete but empty, and record findings."""


@audit.command()
@_as_option
@_zone_option
@click.option("--rate", default=deep.DEFAULT_RATE, show_default=True, metavar="SHARE", help="The fraction to sample.")
@json_option
def run(name: str, pattern: str, rate: float, as_json: bool) -> None:
    """Judge a sample of the outputs that are new, and sign a finding for each.

    Exits with 1 if any is empty or invalid.
    """
    counts: Counter[str] = Counter()
    with ledger.connect() as client:
        for result in auditing.audit(client.approver(name), pattern, rate=rate):
            counts[result.judgement] += 1
            if as_json:
                print_json(asdict(result))
            elif result.judgement != "sound":
                click.echo(escape_unprintable(f"{result.judgement:8}{result.id}  {result.agent}  {result.rationale}"))
    if not as_json:
        totals = ", ".join(f"{count:,} {judgement}" for judgement, count in counts.most_common())
        click.echo(f"Judged {counts.total():,}: {totals}." if counts else "No new output is in the sample.")
    if counts["empty"] or counts["invalid"]:
        sys.exit(1)


@audit.command()
@click.argument("id")
@click.argument("judgement", type=click.Choice(get_args(Judgement)))
@_as_option
@click.option("--rationale", metavar="TEXT", required=True, help="The reason, which is logged permanently.")
def judge(id: str, judgement: Judgement, name: str, rationale: str) -> None:
    """Add your own finding about a decision or a piece of evidence.

    `empty` counts against its agent. `invalid` also invalidates it permanently, with its dependents in every zone:
    see `ledger dependents ID` first. `sound`, of a proposal that the gate refused, is a false rejection.
    """
    with ledger.connect() as client:
        client.approver(name).judge(id, judgement, rationale)
    click.echo(f"Recorded: {judgement}.")


@audit.command()
@_zone_option
@json_option
def invalidated(pattern: str, as_json: bool) -> None:
    """List what has been invalidated, and why."""
    invalidation = None
    with ledger.connect() as client:
        for invalidation in deep.list_invalidated_events(client.current(pattern), pattern):
            if as_json:
                print_json(invalidation.row())
            else:
                entry = invalidation.entry
                click.echo(
                    escape_unprintable(
                        f"{format_id(entry.event.id)}  {entry.zone}  {entry.kind}  {invalidation.reason}"
                    )
                )
    if invalidation is None and not as_json:
        click.echo("Nothing is invalidated.")
