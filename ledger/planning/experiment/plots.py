"""The report's figures, as SVG."""

from io import StringIO

from ledger.extras import require_extra
from ledger.planning.experiment.analysis import Json
from ledger.planning.experiment.design import CELLS
from ledger.planning.experiment.measures import MEASURES

with require_extra("planning"):
    from matplotlib import rc_context
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine
    from matplotlib.ticker import MaxNLocator

_COLOURS = ("#999999", "#56b4e9", "#e69f00", "#009e73")  # the Okabe-Ito palette, which is colour-blind safe
_CELL_LABELS = [name.capitalize() for name in CELLS]


def plot_cells(analysis: Json, team: Json) -> str:
    figure, panels = _create_panels(2, 3)
    *bars, curves = panels
    for axes, name in zip(bars, ("conflict_rate", "completion", "evidence_rate", "throughput", "rework"), strict=True):
        estimates = [cell[name] for cell in team["cells"].values()]
        axes.bar(
            _CELL_LABELS,
            [item["mean"] for item in estimates],
            yerr=_compute_error_margins(estimates),
            color=_COLOURS,
            capsize=3,
        )
        if name in analysis["predicted"]["both"]:
            predicted = [item[name] for item in analysis["predicted"].values()]
            axes.plot(_CELL_LABELS, predicted, "D", color="black", markerfacecolor="white", label="predicted")
        axes.set(title=MEASURES[name][0], ylim=(0, None))
    bars[0].legend(edgecolor="black")  # without a frame, its marker looks like a data point
    for colour, cell in zip(_COLOURS, team["cells"].values(), strict=True):
        curves.plot(range(1, len(cell["cooperation"]) + 1), cell["cooperation"], color=colour)
    curves.set(title="Agents that prefer cooperating", xlabel="Round", ylim=(0, 1))
    curves.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return _render_svg(figure)


def plot_agent_count_sweep(analysis: Json) -> str:
    figure, panels = _create_panels(1, 2)
    sizes = [item["agents"] for item in analysis["by_agents"]]
    for axes, name, title in zip(
        panels, ("conflicts", "throughput"), ("Conflicts per round", "Throughput"), strict=True
    ):
        estimates = [item[name] for item in analysis["by_agents"]]
        axes.errorbar(
            sizes, [item["mean"] for item in estimates], _compute_error_margins(estimates), fmt="o-", label="measured"
        )
        axes.plot(sizes, [item["model"][name] for item in analysis["by_agents"]], "k--", label="model")
        axes.set(title=title, xlabel="Agents", ylim=(0, None))
        axes.legend(frameon=False)
    return _render_svg(figure)


def _create_panels(rows: int, columns: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(11, 3 * rows), layout=ConstrainedLayoutEngine(hspace=0.1))
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(rows * columns)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _compute_error_margins(estimates: list[Json]) -> list[float]:
    return [item["high"] - item["mean"] for item in estimates]


def _render_svg(figure: Figure) -> str:
    text = StringIO()
    with rc_context({"svg.hashsalt": "experiment"}):  # a fixed salt and no date make the output reproducible
        figure.savefig(text, format="svg", metadata={"Date": None})
    return text.getvalue()
