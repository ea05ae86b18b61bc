"""`ledger tune`."""

import time

import click

import ledger
from ledger.cli.output import json_option, print_json
from ledger.cli.passphrase_prompt import InteractiveAdmin
from ledger.client.principal_client import build_model
from ledger.core.format.events import Bounds
from ledger.errors import Refused, Unavailable
from ledger.text import escape_unprintable


@click.group()
def tune() -> None:
    """Automatic mode. It is off until you grant a key for it and run it."""


@tune.command()
@click.argument("name")
@click.option("--scope", required=True, multiple=True, metavar="PATTERN", help="Zones, like G1.U1.P1. Repeatable.")
@click.option("--min-strength", required=True, type=float, metavar="G", help="The lowest strength it may set.")
@click.option("--max-strength", required=True, type=float, metavar="G", help="The highest strength it may set.")
@click.option("--boundaries", is_flag=True, help="Also allow it to move names between existing zones.")
@click.option("--public-key", metavar="KEY", help="A key made on another host. By default one is made here.")
def grant(
    name: str,
    scope: tuple[str, ...],
    min_strength: float,
    max_strength: float,
    boundaries: bool,
    public_key: str | None,
) -> None:
    """Grant a key that can change strengths within bounds, and never keys or approval rules."""
    bounds = build_model(Bounds, min_strength=min_strength, max_strength=max_strength, boundaries=boundaries)
    with ledger.connect() as client:
        InteractiveAdmin(client).grant_role("tuner", name, scope, bounds=bounds, public_key=public_key)
    click.echo(escape_unprintable(f"Granted the tuner {name}. Start it with `ledger tune run --as {name}`."))


@tune.command()
@click.option("--as", "name", required=True, metavar="NAME", help="The tuner's key.")
@click.option("--window", default=600, show_default=True, type=click.IntRange(1, 86_400), metavar="SECONDS")
@click.option(
    "--patience",
    default=3,
    show_default=True,
    type=click.IntRange(1),
    help="Consecutive windows that must give the same advice.",
)
@click.option(
    "--tolerance",
    default=0.25,
    show_default=True,
    type=click.FloatRange(0),
    help="Allowed relative deviation from the optimal zone count.",
)
@click.option("--windows", type=click.IntRange(1), metavar="N", help="Stop after this many. [default: never]")
@json_option
def run(name: str, window: int, patience: int, tolerance: float, windows: int | None, as_json: bool) -> None:
    """Evaluate once per window, and apply advice that repeats for --patience windows. Each change is a signed event."""
    from ledger.planning.tuner import Tuner

    with ledger.connect() as client:
        tuner, window_count = Tuner(client, name, window=window, required_window_count=patience, tolerance=tolerance), 0
        while True:
            try:
                for action in tuner.evaluate_window():
                    if as_json:
                        print_json(action._asdict() | {"what_if": action.what_if and action.what_if.row()}, flush=True)
                    else:
                        result = f"Held back: {action.held_back}." if action.held_back else "Applied."
                        click.echo(escape_unprintable(f"{action.place}: {action.advice} {result}"))
            except (Refused, Unavailable) as error:
                click.echo(escape_unprintable(f"Will retry in the next window: {error}"), err=True)
            if (window_count := window_count + 1) == windows:
                return
            time.sleep(window)
