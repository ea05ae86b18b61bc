"""`ledger doctor`."""

import sys

import click

from ledger.admin import doctor as checks
from ledger.cli.output import json_option, print_json, show_progress
from ledger.client.client import Book
from ledger.storage.home import Home
from ledger.text import escape_unprintable

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command()
@click.option("--deep", is_flag=True, help="Check every page of large files, and every row of the index by a replay.")
@click.option("--rebuild-index", is_flag=True, help="First build the index again from the log. Safe while others run.")
@click.option("--repair", is_flag=True, help="First correct topics and finish interrupted changes, as root.")
@click.option("--timeout", default=10.0, show_default=True, metavar="SECONDS", help="How long to wait for the broker.")
@json_option
def doctor(deep: bool, rebuild_index: bool, repair: bool, timeout: float, as_json: bool) -> None:
    """Check the store, keys, clock and index, and say what to do. Exits 1 if a check fails."""
    home = Home.find().override_settings(timeout=timeout)
    if rebuild_index:
        with show_progress("Indexed") as advance:
            checks.rebuild_index(home, advance)
        click.echo("Rebuilt the index.", err=True)
    if repair:
        with Book(home) as client:
            repaired = checks.repair_ledger(client.admin())
        click.echo(f"Repaired {', '.join(repaired)}." if repaired else "Nothing needed repair.", err=True)

    is_healthy = True
    for diagnosis in checks.run_checks(home, deep=deep):
        check, status, detail, remedy = diagnosis
        is_healthy &= status != "failed"
        if as_json:
            print_json(diagnosis.to_dict(), flush=True)
        else:
            click.echo(
                f"{click.style(status.ljust(7), fg=_COLOURS[status])}  {check:<12}  {escape_unprintable(detail)}"
            )
            if remedy:
                click.echo(f"{'':23}{escape_unprintable(remedy)}")
    sys.exit(0 if is_healthy else 1)
