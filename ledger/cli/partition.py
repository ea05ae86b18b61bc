"""`ledger partition`."""

from typing import TYPE_CHECKING

import click

import ledger
from ledger.cli.forecasts import print_what_if
from ledger.cli.output import json_option, print_json, print_table
from ledger.cli.passphrase_prompt import InteractiveAdmin
from ledger.errors import InvalidInput, Refused
from ledger.planning import changes
from ledger.planning.history import DEFAULT_WINDOW, History, read_history
from ledger.planning.whatif import REPLAY_WINDOW, compare_replays

if TYPE_CHECKING:
    from ledger.planning.boundaries import Boundaries

_MAX_PRINTED_PATTERNS = 6


@click.command()
@click.argument("planet", required=False)
@click.option("--zones", type=int, metavar="Z", help="The zone count. [default: the model's practical optimum]")
@click.option("--together", multiple=True, metavar="PATTERNS", help="Keep these in one zone: 'order/*,refund/*'.")
@click.option("--apart", multiple=True, metavar="PATTERNS", help="Keep each of these in a different zone.")
@click.option("--allow-spanning", is_flag=True, help="Let requests span zones; they are then refused as wrong_zone.")
@click.option("--step", is_flag=True, help="Only one split or merge: for an idle zone, a hot spot, or the zone count.")
@click.option("--window", default=DEFAULT_WINDOW, show_default=True, metavar="EVENTS", help="How far back to read.")
@click.option("--apply", is_flag=True, help="Open the zones, widen the grants and hand the names over.")
@json_option
def partition(
    planet: str | None,
    zones: int | None,
    together: tuple[str, ...],
    apart: tuple[str, ...],
    allow_spanning: bool,
    step: bool,
    window: int,
    apply: bool,
    as_json: bool,
) -> None:
    """Recommend a PLANET's zone boundaries, from the names that its requests share, and show the effect.

    \b
    ledger partition --zones 4 --together 'order/*,refund/*'
    ledger partition --step --apply
    """
    from ledger.planning import balance, boundaries

    if step and (zones is not None or together or apart or allow_spanning):
        raise click.UsageError("--step cannot be combined with --zones, --together, --apart or --allow-spanning")
    with ledger.connect() as client:
        history = read_history(client, planet, window)
        if history.has_pending_handover:
            if not apply:
                raise InvalidInput(f"a hand-over in {history.planet} was interrupted; add --apply to finish it")
            InteractiveAdmin(client).set_zone(history.homes[0].zone)
            return _print_result("Finished the interrupted hand-over.", as_json, applied=True)
        if step:
            next_step = balance.select_next_step(history)
            recommendation = next_step.boundaries if next_step else None
        else:
            recommendation = boundaries.plan_partition(
                history,
                zones,
                together=_parse_groups(together),
                apart=_parse_groups(apart),
                allow_spanning=allow_spanning,
            )
        if recommendation is None or not recommendation.change.owns:
            return _print_result(
                f"{recommendation.reason + ' ' if recommendation else ''}The boundaries need no change.",
                as_json,
                applied=False,
            )

        preview = compare_replays(
            read_history(client, history.planet, min(window, REPLAY_WINDOW)), recommendation.change
        )
        grants = {
            name: gained_zones
            for name, grant in history.grants.items()
            if (gained_zones := recommendation.change.list_gained_zones(grant))
        }
        if not as_json:
            _print_boundaries(history, recommendation, grants)
            print_what_if(preview)
        if apply and recommendation.newly_spanning and not allow_spanning:
            raise Refused(
                "wrong_zone",
                f"wrong_zone: {recommendation.newly_spanning:,} recorded requests would span zones, as the names need"
                " more patterns than a map can hold. Give related names a common prefix, or add --allow-spanning.",
            )
        if apply:
            changes.apply_change(InteractiveAdmin(client), recommendation.change, history.homes)
    if as_json:
        return print_json(recommendation.row() | {"grants": grants, "what_if": preview.row(), "applied": apply})
    return click.echo("Applied. Run `ledger calibrate` next." if apply else "Add --apply to make the change.")


def _parse_groups(options: tuple[str, ...]) -> list[list[str]]:
    return [[pattern.strip() for pattern in option.split(",")] for option in options]


def _print_result(message: str, as_json: bool, *, applied: bool) -> None:
    if as_json:
        print_json({"reason": message, "applied": applied})
    else:
        click.echo(message)


def _print_boundaries(history: History, recommendation: Boundaries, grants: dict[str, list[str]]) -> None:
    click.secho(f"{recommendation.reason} Recorded requests under the new map (simulated):", bold=True)
    rows = []
    for home in recommendation.homes:
        owns, omitted_count = home.owns[:_MAX_PRINTED_PATTERNS], len(home.owns) - _MAX_PRINTED_PATTERNS
        owns += [f"and {omitted_count:,} more"] * (omitted_count > 0) + ["(the rest)"] * (
            home is recommendation.homes[0]
        )
        zone = home.zone if home.zone in history.policies else f"{home.zone} (new)"
        rows.append(
            (zone, f"{history.loads.get(home.zone, 0):,}", f"{recommendation.loads[home.zone]:,}", ", ".join(owns))
        )
    print_table(["Zone", "Requests now", "After", "Owns"], rows)
    click.echo(
        f"{recommendation.names_moved:,} names move. Of {len(history.usages):,} requests,"
        f" {recommendation.spanning_before:,} span zones now and {recommendation.spanning:,} would.\n"
    )
    if grants:
        principals_by_zones: dict[str, list[str]] = {}
        for name, gained_zones in grants.items():
            principals_by_zones.setdefault(", ".join(gained_zones), []).append(name)
        print_table(
            ["Zones to be granted", "To"],
            ((gained_zones, ", ".join(names)) for gained_zones, names in principals_by_zones.items()),
        )
        click.echo()
