"""Prints what-if results."""

from collections import Counter

import click

from ledger.cli.output import print_table
from ledger.planning.model import Forecast, classify_gate_need
from ledger.planning.whatif import WhatIf

_MAX_LISTED_CHANGES = 20

# A result of the experiment in docs/experiment.md.
MODEL_CAVEAT = (
    "The model penalizes every defection, but a gate allows a share 1 − g of incomplete evidence. Simulated agents"
    " needed far more than the minimum strength to cooperate."
)


def format_threshold(strength: float) -> str:
    need = classify_gate_need(strength)
    return f"{strength:.4f}" if need == "feasible" else f"{need} ({strength:.4f})"


def print_what_if(result: WhatIf) -> None:
    click.secho("Forecast (predicted)", bold=True)
    rows = [
        (each.zone, when, *_format_forecast_cells(forecast))
        for each in result.forecasts
        for when, forecast in (("now", each.before), ("after", each.after))
        if forecast
    ]
    print_table(["Zone", "When", "Strength", "Minimum", "Conflicts per round", "Defection", "Completion"], rows)

    scope = f"{result.requests:,} requests" if result.whole_log else f"the latest {result.requests:,} requests"
    undetermined = f", and {result.undetermined:,} are undetermined" if result.undetermined else ""
    summary = f"{len(result.changes):,} verdicts would change{undetermined}"
    click.secho(f"\nReplay of {scope} (simulated): {summary}", bold=True)
    if result.changes:
        kinds = Counter((each.before, each.after) for each in result.changes)
        print_table(["Verdicts", "From", "To"], ((f"{count:,}", *kind) for kind, count in kinds.most_common()))
        click.echo()
        latest = result.changes[-_MAX_LISTED_CHANGES:]
        change_rows = (
            (each.decision or each.request, each.agent, each.action, each.before, each.after) for each in latest
        )
        print_table(["Decision", "Agent", "Action", "From", "To"], change_rows)
    if len(result.changes) > _MAX_LISTED_CHANGES:
        click.echo(f"Those are the latest {_MAX_LISTED_CHANGES}; --json lists them all.")
    if result.unreproduced:
        click.echo(
            f"{result.unreproduced:,} recorded verdicts differ from the replay under the current settings: they were"
            " given under earlier ones, or depend on events before the window."
        )
    click.echo(result.caveat)
    for zone in result.approvals_at_risk:
        click.echo(f"Warning: {zone} has decisions that wait for approval or have it. This change can void them.")


def _format_forecast_cells(forecast: Forecast) -> list[str]:
    minimum = format_threshold(forecast.min_strength)
    shares = (f"{share:.1%}" for share in (forecast.defection, forecast.completion))
    return [f"{forecast.strength:g}", minimum, f"{forecast.conflicts:.3g}", *shares]
