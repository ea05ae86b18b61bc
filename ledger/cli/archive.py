"""`ledger export` and `ledger restore`."""

import sys
from pathlib import Path

import click

from ledger.audit import archive
from ledger.audit.restore import restore as restore_ledger
from ledger.cli.files import EXISTING_FILE
from ledger.cli.output import json_option, print_json, show_progress
from ledger.cli.verify import print_findings
from ledger.core.crypto.keys import format_key, parse_key
from ledger.storage.home import Home
from ledger.text import escape_unprintable


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--payloads", is_flag=True, help="Include the inputs and outputs that have not been erased.")
@json_option
def export(file: Path, payloads: bool, as_json: bool) -> None:
    """Write the ledger to one Avro file that verifies offline. It holds no private keys."""
    home = Home.find()
    with show_progress("Exporting") as report_progress:
        report = archive.export(home, file, payloads=payloads, progress=report_progress)
    if as_json:
        print_json(report.to_dict() | {"file": str(file), "payloads": payloads})
    else:
        print_findings(report)
        click.echo(
            escape_unprintable(
                f"Wrote {report.events:,} events to {file}, {'with' if payloads else 'without'} payloads."
            )
        )
        click.echo(
            escape_unprintable(f"Check it anywhere with: ledger verify {file} --root {format_key(home.founder)}")
        )
    if not report.ok:
        sys.exit(1)


@click.command()
@click.argument("file", type=EXISTING_FILE)
@click.option("--kafka", metavar="HOST:PORT", help="Restore to this broker. [default: embedded]")
@click.option("--root", metavar="KEY", help="The root public key that the file must lead to. [default: that of --keys]")
@click.option(
    "--keys",
    metavar="DIRECTORY",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The old home, or its keys directory, to copy private keys from.",
)
@click.option("--final", is_flag=True, help="Nothing was written after the export, so its open grants stay valid.")
@json_option
def restore(file: Path, kafka: str | None, root: str | None, keys: Path | None, final: bool, as_json: bool) -> None:
    """Verify an export, and make a ledger from it in a new home: $LEDGER_HOME, else .ledger here.

    Decisions that were open in the export are voided, unless you pass --final. Revocations, rotations, erasures and
    policies that the old home knows are applied again. Both take the root key from --keys.
    """
    root_key = None if root is None else parse_key(root)
    with show_progress("Restoring") as report_progress:
        home, report = restore_ledger(
            file, kafka=kafka, root=root_key, keys=keys, final=final, progress=report_progress
        )
    if as_json:
        return print_json(report.to_dict() | {"home": str(home.path)})
    print_findings(report)
    click.echo(
        escape_unprintable(
            f"Restored {report.events:,} events to {home.path}" + (f", on Kafka at {kafka}." if kafka else ".")
        )
    )
    click.echo(f"Root key {format_key(report.root)}")
    for heading, lines in (("Applied after the export:", report.applied), ("To do:", report.manual_steps)):
        if lines:
            click.echo("\n  ".join([heading, *map(escape_unprintable, lines)]))
    if not keys:
        click.echo("This home has no private keys, so it is read-only. To write to it, restore with --keys instead.")
    return None
