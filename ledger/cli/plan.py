"""`ledger plan`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import ledger
from ledger.cli.forecasts import MODEL_CAVEAT, format_threshold
from ledger.cli.output import json_option, print_fields, print_json, print_table
from ledger.planning import dynamics
from ledger.planning.model import (
    Forecast,
    Model,
    classify_gate_need,
    compute_frontier,
    compute_sensitivities,
    compute_starting_strength,
    forecast,
)

if TYPE_CHECKING:
    from ledger.planning.estimates import Estimates


@click.command()
@click.argument("planet", required=False)
@click.option("--agents", type=int, metavar="N", help="Concurrent agents. [default: from the log]")
@click.option("--alpha", type=float, metavar="A", help="Conflict coefficient. [default: 0.05]")
@click.option("--kappa", type=float, metavar="K", help="Coordination cost of a zone. [default: 0.02]")
@click.option("--beta", type=float, metavar="X", help="Drop coefficient. [default: 0.02]")
@click.option("--delta", type=float, metavar="D", help="Cost of cooperating. [default: 0.15]")
@click.option("--base", type=float, metavar="B", help="Base throughput. [default: 4]")
@click.option("--impact", type=float, metavar="I", help="Impact of a conflict. [default: 0.5]")
@click.option("--groups", type=click.IntRange(1), metavar="N", help="Separable groups of work, which cap the zones.")
@click.option("--zones", type=int, metavar="Z", help="Zone count to forecast. [default: the optimum]")
@click.option("--strength", type=float, metavar="G", help="Strength to forecast. [default: 1.5 times the minimum]")
@click.option(
    "--plots", type=click.Path(file_okay=False, path_type=Path), metavar="DIRECTORY", help="Write three charts."
)
@json_option
def plan(
    planet: str | None,
    groups: int | None,
    zones: int | None,
    strength: float | None,
    plots: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Predict the best number of zones and gate strength, from given parameters or from a PLANET's log.

    \b
    ledger plan --agents 8 --alpha 0.05 --kappa 0.02
    ledger plan G1.U1.P1 --plots charts
    """
    overrides = {name: value for name, value in options.items() if value is not None}
    estimates = _estimate_from_ledger(planet) if planet or "agents" not in overrides else None
    model = replace(estimates.build_model(), **overrides) if estimates else Model(**overrides)
    groups = groups or (min(estimates.groups, model.agents) if estimates else None)
    if zones is None:
        zones = model.compute_practical_zones(groups) if groups else model.optimal_zones()
    minimum = forecast(model, 0, zones).min_strength
    if strength is None:
        strength = compute_starting_strength(minimum) or float(classify_gate_need(minimum) == "infeasible")
    selected = forecast(model, strength, zones)

    plot_paths = []
    if plots:
        from ledger.planning.plots import save_plots

        plot_paths = [str(path) for path in save_plots(model, selected, plots)]
    report = _build_report(model, selected, groups)
    if as_json:
        return print_json(report | {"estimates": estimates.row() if estimates else None, "plots": plot_paths})
    if estimates:
        _print_estimates(estimates)
    return _print_plan(model, selected, report, plot_paths)


def _estimate_from_ledger(planet: str | None) -> Estimates:
    from ledger.planning.estimates import estimate_from_ledger

    with ledger.connect() as client:
        return estimate_from_ledger(client, planet)


def _build_report(model: Model, selected: Forecast, groups: int | None) -> dict[str, Any]:
    return selected.row() | {
        "parameters": asdict(model),
        "optimal_zones": model.optimal_zones(),
        "optimal_zones_exact": model.compute_exact_optimal_zones(),
        "practical_zones": model.compute_practical_zones(groups),
        "stable_strength": model.compute_stable_strength(selected.zones),
        "dominant_strength": model.compute_dominant_strength(selected.zones),
        "basin": dynamics.find_basin_threshold(model, selected.strength, selected.zones),
        "defecting_throughput": model.compute_defecting_throughput(),
        "peak_agents": model.compute_peak_agents(),
        "sensitivities": compute_sensitivities(model, selected.strength, selected.zones),
        "frontier": [
            {name: getattr(point, name) for name in ("zones", "strength", "throughput", "completion")}
            for point in compute_frontier(model)
        ],
    }


def _print_estimates(estimates: Estimates) -> None:
    click.secho(
        f"{estimates.planet} (measured): {estimates.agents:,} agents, {estimates.attempts:,} attempts", bold=True
    )
    rows = [
        (symbol, "unknown", "", estimate.note)
        if estimate.value is None
        else (symbol, f"{estimate.value:.3g}", f"{estimate.low:.3g} to {estimate.high:.3g}", estimate.note)
        for symbol, estimate in (("α", estimates.alpha), ("β", estimates.beta), ("κ", estimates.kappa))
    ]
    print_table(["", "Estimate", "95% interval", "From"], rows)
    click.echo("The plan uses the default for an unknown coefficient, and for a κ of 0.\n")


def _print_plan(model: Model, selected: Forecast, report: dict[str, Any], plots: list[str]) -> None:
    symbols = {"α": model.alpha, "κ": model.kappa, "β": model.beta, "δ": model.delta, "B": model.base}
    parameters = ", ".join(f"{symbol} = {value:.3g}" for symbol, value in symbols.items())
    click.secho(f"Plan for {model.agents:,} agents (predicted): {parameters}", bold=True)
    print_fields(
        {
            "Optimal zones": f"{report['optimal_zones']:,} (the formula gives {report['optimal_zones_exact']:.2f})",
            "Practical zones": f"{report['practical_zones']:,}, capped by the separable groups of work, or the agents",
        }
    )
    click.secho(f"\nAt Z = {selected.zones:,} and strength {selected.strength:.4g} (predicted)", bold=True)
    rounds, basin = selected.rounds_to_cooperation, report["basin"]
    print_fields(
        {
            "Minimum strength": format_threshold(selected.min_strength),
            "Stable above": format_threshold(report["stable_strength"]),
            "Dominant above": format_threshold(report["dominant_strength"]),
            "Conflicts per round": f"{selected.conflicts:.3g}",
            "Efficiency": f"{selected.efficiency:.4g}; {selected.efficient_share:.1%} if each agent has B",
            "Completion": f"{selected.completion:.2%}",
            "Defection": f"{selected.defection:.1%}",
            "Rounds to 99% cooperating": "never" if rounds is None else f"{rounds:.1f}, from 50%",
            "Basin of cooperation": "none" if basin is None else f"above {basin:.0%}" if basin else "any start",
        }
    )
    click.echo(click.wrap_text(MODEL_CAVEAT))
    click.secho("\nIf a parameter rises by 1% (predicted)", bold=True)
    rows = (
        (name, *(f"{change:+.2g}" for change in changes.values())) for name, changes in report["sensitivities"].items()
    )
    print_table(["Parameter", "Optimal zones", "Minimum strength", "Completion"], rows)
    for path in plots:
        click.echo(f"Wrote {click.format_filename(path)}")
