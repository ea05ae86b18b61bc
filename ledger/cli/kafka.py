"""`ledger kafka`: a local broker. It needs no ledger."""

from pathlib import Path

import click
from platformdirs import user_data_path

from ledger import broker
from ledger.cli.output import json_option, print_json
from ledger.text import escape_unprintable

_data_option = click.option(
    "--data",
    metavar="DIRECTORY",
    envvar="LEDGER_BROKER_DIR",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=lambda: user_data_path("evidence-ledger") / "kafka",
    help="The broker's data. [default: $LEDGER_BROKER_DIR, else in your user data directory]",
)


@click.group()
def kafka() -> None:
    """Start or stop a real Apache Kafka on loopback: in Docker if it is running, else with Java and Maven."""


@kafka.command()
@click.option("--port", type=click.IntRange(1, 65_535), help="[default: its last port, else 9092, else a free one]")
@_data_option
@json_option
def up(port: int | None, data: Path, as_json: bool) -> None:
    """Start the broker, and return when it is ready. One that is running is left as it is."""
    bootstrap = broker.start_broker(
        data, port=port, report=lambda message: click.echo(escape_unprintable(message), err=True)
    )
    if as_json:
        print_json({"bootstrap": bootstrap, "data": str(data)})
    else:
        click.echo(f"Kafka is ready at {bootstrap}, with its data in {escape_unprintable(str(data))}.")
        click.echo(f"\nNext:\n  ledger demo --kafka {bootstrap}\n  ledger init --kafka {bootstrap}")


@kafka.command()
@_data_option
@json_option
def down(data: Path, as_json: bool) -> None:
    """Stop the broker. Its data stays, for the next `ledger kafka up`."""
    stopped = broker.stop_broker(data)
    if as_json:
        print_json({"stopped": stopped, "data": str(data)})
    else:
        click.echo(
            f"Kafka has stopped. Its data is in {escape_unprintable(str(data))}."
            if stopped
            else "Kafka was not running."
        )
