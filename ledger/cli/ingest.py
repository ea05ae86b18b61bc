"""`ledger ingest`."""

from pathlib import Path

import click

from ledger.adapters.traces import import_spans, importer, read_spans
from ledger.cli.files import EXISTING_FILE
from ledger.cli.output import json_option, print_json, show_progress
from ledger.client.client import connect
from ledger.core.coordinates import parse_zone
from ledger.errors import InvalidInput


@click.command()
@click.argument("file", type=EXISTING_FILE)
@click.option("--zone", required=True, help="The zone to import into.")
@click.option("--as", "name", metavar="AGENT", help="Sign with this agent's key. [default: the zone's importer, A0]")
@json_option
def ingest(file: Path, zone: str, name: str | None, as_json: bool) -> None:
    """Import traces as evidence: OTLP as JSON or protobuf, Jaeger, Tempo and Langfuse exports, or a list of spans.

    Spans that the zone already has are skipped. The first import into a zone needs the root key, to add its importer.
    """
    zone = parse_zone(zone)
    with connect() as client:
        spans = read_spans(file)
        agent = client.agent(name) if name else importer(client, zone)
        if agent.zone != zone:
            raise InvalidInput(f"--as: expected an agent of {zone}, got {agent.name}")
        with show_progress("Importing") as advance:
            added_count = import_spans(agent, spans, click.format_filename(file, shorten=True), advance)
    if as_json:
        print_json({"spans": len(spans), "added": added_count, "zone": zone, "agent": agent.name})
    else:
        click.echo(f"Read {len(spans):,} spans, and added {added_count:,} to {zone} as the claims of {agent.name}.")
