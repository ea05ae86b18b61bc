"""The model's efficiency, convergence and frontier charts."""

from pathlib import Path

from ledger.extras import require_extra
from ledger.planning.dynamics import simulate_best_response, simulate_replicator
from ledger.planning.model import Forecast, Model, compute_frontier, iter_grid_forecasts, sample_zone_counts

with require_extra("planning"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, PercentFormatter


def save_plots(model: Model, selected: Forecast, output_directory: Path) -> list[Path]:
    output_directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for name, draw in (
        ("efficiency", _draw_efficiency),
        ("convergence", _draw_convergence),
        ("frontier", _draw_frontier),
    ):
        figure = Figure(figsize=(7, 4.5), dpi=130, layout="constrained")
        axes = figure.subplots()
        draw(axes, model, selected)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
        paths.append(output_directory / f"{name}.png")
        figure.savefig(paths[-1])
    return paths


def _draw_efficiency(axes: Axes, model: Model, selected: Forecast) -> None:
    counts, optimal_count = (
        sample_zone_counts(model, max(2 * model.optimal_zones(), selected.zones, 4)),
        model.optimal_zones(),
    )
    axes.plot(counts, [model.compute_efficiency(zones) for zones in counts], label="B − αn²/Z − κZ")
    axes.axvline(optimal_count, color="grey", linestyle=":", label=f"The formula's optimum, Z = {optimal_count:,}")
    axes.plot(selected.zones, selected.efficiency, "o", label=f"Chosen, Z = {selected.zones:,}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(title=f"Efficiency with {model.agents:,} agents (predicted)", xlabel="Zones", ylabel="Efficiency")


def _draw_convergence(axes: Axes, model: Model, selected: Forecast) -> None:
    nearby_strengths = {round(selected.min_strength * factor, 2) for factor in (0.5, 2)}
    for strength in sorted({selected.strength, *(each for each in nearby_strengths if 0 <= each <= 1)}):
        (line,) = axes.plot(
            simulate_replicator(model, strength, selected.zones), label=f"Replicator, g = {strength:.2f}"
        )
        if strength == selected.strength:
            shares, label = (
                simulate_best_response(model, strength, selected.zones),
                f"Best response, g = {strength:.2f}",
            )
            axes.plot(shares, drawstyle="steps-post", linestyle="--", color=line.get_color(), label=label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    title = f"Convergence at Z = {selected.zones:,} (predicted)"
    axes.set(title=title, xlabel="Round", ylabel="Agents that cooperate", ylim=(-0.03, 1.03))


def _draw_frontier(axes: Axes, model: Model, selected: Forecast) -> None:
    max_zones = max(2 * model.optimal_zones(), selected.zones, 4)
    counts, pareto_points = sample_zone_counts(model, max_zones), compute_frontier(model, max_zones)
    grid = list(iter_grid_forecasts(model, max_zones))
    scatter = axes.scatter(
        [point.zones for point in grid],
        [point.strength for point in grid],
        c=[point.completion for point in grid],
        s=14,
        marker="s",
        cmap="Blues",
    )
    axes.figure.colorbar(scatter, label="Completion", format=PercentFormatter(1))
    axes.plot(counts, [model.compute_min_strength(zones) for zones in counts], "k", label="Minimum strength")
    axes.plot(
        [point.zones for point in pareto_points],
        [point.strength for point in pareto_points],
        "oC1",
        label="Pareto frontier",
    )
    axes.plot(selected.zones, selected.strength, "*C3", markersize=13, label="Chosen")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    title = "Pareto frontier of throughput and completion (predicted)"
    axes.set(title=title, xlabel="Zones", ylabel="Gate strength", ylim=(-0.03, 1.03))
