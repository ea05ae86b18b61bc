"""`ledger calibrate`."""

import click

import ledger
from ledger.cli.forecasts import MODEL_CAVEAT, format_threshold, print_what_if
from ledger.cli.output import json_option, print_fields, print_json
from ledger.cli.passphrase_prompt import InteractiveAdmin
from ledger.errors import NotFound
from ledger.planning import calibration
from ledger.planning.whatif import WhatIf, what_if


@click.command()
@click.argument("pattern", default="*")
@click.option("--window", default=3600, show_default=True, type=click.IntRange(1, 86_400), metavar="SECONDS")
@click.option("--afresh", is_flag=True, help="Reset to 1.5 times the minimum, ignoring the current strength.")
@click.option("--apply", is_flag=True, help="Set the strengths. Decisions that have not yet run are then refused.")
@json_option
def calibrate(pattern: str, window: int, afresh: bool, apply: bool, as_json: bool) -> None:
    """Recommend the next strength for each gate, or for those that PATTERN matches, and show its effect."""
    with ledger.connect() as client:
        if not (recommendations := calibration.calibrate_zones(client, pattern, window=window, reset=afresh)):
            raise NotFound(f"no zone matches {pattern}; see `ledger zone list`")
        changed = [
            recommendation
            for recommendation in recommendations
            if recommendation.recommended != recommendation.strength
        ]
        operator = InteractiveAdmin(client) if apply else None
        for recommendation in recommendations:
            preview = (
                what_if(client, recommendation.zone, policy=recommendation.proposed_policy)
                if recommendation in changed
                else None
            )
            if not as_json:
                _print_calibration(recommendation, preview)
            if operator and preview:
                operator.set_zone(recommendation.zone, policy=recommendation.proposed_policy)
            if as_json:
                print_json(
                    recommendation.row() | {"what_if": preview and preview.row(), "applied": bool(operator and preview)}
                )
    if recommendations and not as_json:
        click.echo(click.wrap_text(MODEL_CAVEAT))
    if changed and not as_json:
        click.echo(
            f"Set {', '.join(recommendation.zone for recommendation in changed)}."
            if apply
            else "Add --apply to make the change."
        )


def _print_calibration(recommendation: calibration.Calibration, preview: WhatIf | None) -> None:
    print_fields(
        {
            "Zone": recommendation.zone,
            "Strength": f"{recommendation.strength:g}" + (f" → {recommendation.recommended:g}" if preview else ""),
            "Minimum": f"{format_threshold(recommendation.min_strength)} (predicted)",
            "Advice": recommendation.reason,
            "Warning": " ".join(recommendation.warnings),
        }
    )
    click.echo()
    if preview:
        print_what_if(preview)
        click.echo()
