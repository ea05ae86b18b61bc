"""`ledger timeline`, `show` and `dependents`."""

import sys
from collections.abc import Iterable
from contextlib import closing
from io import TextIOWrapper
from itertools import islice
from typing import Any

import click

from ledger.audit.query import Query, parse_time
from ledger.audit.summaries import summary
from ledger.audit.timeline import follow_timeline
from ledger.audit.timeline import timeline as read_timeline
from ledger.cli.event_details import print_event_details, truncate_for_terminal
from ledger.cli.output import json_option, print_json, print_table
from ledger.core.entries import Entry, format_timestamp
from ledger.core.format.ids import format_id
from ledger.queries import dependents as dependent_queries
from ledger.queries import event_details
from ledger.queries.csv_export import write_csv
from ledger.storage.home import Home
from ledger.storage.replica import Replica
from ledger.text import escape_unprintable

_COUNT_TYPE = click.IntRange(0, 10**15)
_LINE_FORMAT = "{:<19}  {:<36}  {:<11}  {:<14}  {:<13}  {}"


@click.command()
@click.option("--zone", default="*", metavar="PATTERN", help="Only these zones, such as G1.U2.")
@click.option("--agent", metavar="PATTERN|NAME", help="Only events signed by these agents, or under this name.")
@click.option("--decision", metavar="ID", help="Only the events of this decision.")
@click.option("--resource", metavar="NAME", help="Only events and decisions that read or write this resource.")
@click.option("--task", metavar="KEY", help="Only events and decisions for this task.")
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="Only this kind, such as approval. Repeatable.")
@click.option("--since", metavar="TIME", help="From this time: 2026-03-01, 2026-03-01T09:30Z, or an age such as 90m.")
@click.option("--until", metavar="TIME", help="Before this time.")
@click.option("--after", metavar="ID", help="Start after this event.")
@click.option("--before", metavar="ID", help="End before this event.")
@click.option("--first", type=_COUNT_TYPE, metavar="N", help="Stop after N.")
@click.option("--last", type=_COUNT_TYPE, metavar="N", help="Only the newest N.")
@click.option("--all", "show_all", is_flag=True, help="Show ticks, checkpoints and anchors too, as --json does.")
@click.option(
    "-f", "--follow", is_flag=True, help="Then print new events as they come. On Kafka, needs `ledger serve`."
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def timeline(
    *,
    since: str | None,
    until: str | None,
    after: str | None,
    before: str | None,
    first: int | None,
    last: int | None,
    show_all: bool,
    follow: bool,
    as_csv: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """List events in causal order. Filters combine."""
    if as_csv and as_json:
        raise click.UsageError("choose one of --csv and --json")
    if first is not None and last is not None:
        raise click.UsageError("choose one of --first and --last")
    if follow and (before or until):
        raise click.UsageError("--follow has no end, so it takes neither --before nor --until")
    query = Query(
        since=None if since is None else parse_time(since),
        until=None if until is None else parse_time(until),
        bookkeeping=show_all or as_json,
        **filters,
    )
    with closing(Replica(Home.find())) as replica:
        if follow:
            if isinstance(sys.stdout, TextIOWrapper):
                sys.stdout.reconfigure(line_buffering=True)
            entries = follow_timeline(replica, query, after=after, last=last)
        else:
            entries = read_timeline(replica, query, after=after, before=before, last=last)
        entries = islice(entries, first)
        if as_json:
            for entry in entries:
                print_json(entry.row())
        elif as_csv:
            write_csv(entries, sys.stdout, escape_unprintable)
        else:
            _print_entries(entries)


@click.command()
@click.argument("id")
@click.option("--full", is_flag=True, help="Do not shorten large values on a terminal.")
@json_option
def show(id: str, full: bool, as_json: bool) -> None:
    """Show an event, who signed it, and its input and output. For a decision, also show its history."""
    with closing(Replica(Home.find())) as replica:
        details = event_details.load_event_details(replica, id)
    if as_json:
        print_json(details.row())
    else:
        print_event_details(details, full=full)


@click.command()
@click.argument("id")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
def dependents(id: str, as_csv: bool, as_json: bool) -> None:
    """List the evidence and decisions that depend on an event, directly or through others, in any zone."""
    if as_csv and as_json:
        raise click.UsageError("choose one of --csv and --json")
    with closing(Replica(Home.find())) as replica:
        results = dependent_queries.find_dependents(replica, id)
        if as_json:
            for dependent in results:
                print_json(dependent.row())
        elif as_csv:
            write_csv((dependent.entry for dependent in results), sys.stdout, escape_unprintable)
        else:
            rows = (
                (
                    depth,
                    format_id(entry.event.id),
                    entry.zone,
                    entry.agent,
                    state,
                    truncate_for_terminal(summary(entry.event)),
                )
                for entry, _, depth, state in results
            )
            print_table(("Depth", "Id", "Zone", "Signer", "State", "What"), rows, empty="Nothing depends on it.")


def _print_entries(entries: Iterable[Entry]) -> None:
    """Print one line per entry. The columns have fixed widths, because the entries are streamed."""
    count = 0
    for count, entry in enumerate(entries, 1):
        if count == 1:
            click.secho(_LINE_FORMAT.format("Time (UTC)", "Id", "Zone", "Signer", "Kind", "What"), bold=True)
        timestamp = format_timestamp(entry.time).replace("T", " ")[:19]
        cells = (
            entry.zone,
            escape_unprintable(entry.agent),
            entry.kind,
            escape_unprintable(truncate_for_terminal(summary(entry.event))),
        )
        print(_LINE_FORMAT.format(timestamp, format_id(entry.event.id), *cells))
    if not count:
        click.echo("No events match.")
