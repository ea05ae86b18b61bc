"""The analysis as text tables, used by both the terminal output and the HTML report."""

from typing import NamedTuple

from ledger.planning.experiment.analysis import Json
from ledger.planning.experiment.design import CELLS
from ledger.planning.experiment.measures import MEASURES

_COLUMNS = [name.capitalize() for name in CELLS]
_COUNT_LABELS = {
    "finished": "Attempts finished",
    "conflicts": "Conflicts",
    "duplicates": "  with a duplicate",
    "stale_reads": "  with a stale read",
    "lost_updates": "  with a lost update",
    "conflicts_of_cooperators": "  in cooperators' attempts",
    "overtaken": "Input changed mid-run (no conflict)",
    "withdrawn": "Withdrawn after a recheck",
    "refused": "Refused",
}


class Table(NamedTuple):
    columns: list[str]
    rows: list[list[str]]


def build_results_table(analysis: Json, team: Json) -> Table:
    """Tabulate mean ± SD [95% interval], with the authors' prediction and the model's value for this team size."""
    cells, predicted = team["cells"].values(), analysis["predicted"].values()
    rows = []
    for name, (label, _) in MEASURES.items():
        rows.append([label, *(_format_estimate(cell[name]) for cell in cells)])
        if name in analysis["predicted"]["both"]:
            rows.append(["  predicted", *(f"{item[name]:.3f}" for item in predicted)])
            rows.append(["  model", *(f"{cell['model'][name]:.3f}" for cell in cells)])
    rows.append(["Rounds to cooperation", *(_format_rounds(cell["rounds"]) for cell in cells)])
    rows.append(["  predicted", *(item["rounds"] for item in predicted)])
    rows.append(["  model", *(_format_optional_number(cell["model"]["rounds"], ".1f", "never") for cell in cells)])
    return Table([f"{team['agents']} agents", *_COLUMNS], rows)


def build_summary_table(analysis: Json) -> Table:
    """Compare the cell that has both gates and zones with the cell that has neither."""
    teams, predicted = [team["cells"] for team in analysis["teams"]], analysis["predicted"]

    def format_changes(name: str) -> list[str]:
        return [_format_relative_change(cells["neither"][name]["mean"], cells["both"][name]["mean"]) for cells in teams]

    def format_levels(name: str) -> list[str]:
        return [f"{predicted['both'][name]:.1%}", *(f"{cells['both'][name]['mean']:.1%}" for cells in teams)]

    rework = [f"{cells['neither']['rework']['mean']:.1%} → {cells['both']['rework']['mean']:.1%}" for cells in teams]
    predicted_change = _format_relative_change(
        predicted["neither"]["conflict_rate"], predicted["both"]["conflict_rate"]
    )
    return Table(
        ["Both, against neither", "Predicted", *(f"{team['agents']} agents" for team in analysis["teams"])],
        [
            ["Conflict rate", predicted_change, *format_changes("conflict_rate")],
            ["Completion", *format_levels("completion")],
            ["Evidence rate", *format_levels("evidence_rate")],
            [
                "Rounds to cooperation",
                predicted["both"]["rounds"],
                *(_format_rounds(cells["both"]["rounds"]) for cells in teams),
            ],
            ["Throughput", "", *format_changes("throughput")],
            ["Rework", "", *rework],
        ],
    )


def build_counts_table(team: Json) -> Table:
    cells = team["cells"].values()
    reasons = sorted({reason for cell in cells for reason in cell["refusals"]})
    rows = [[label, *(f"{cell['counts'][name]:.1f}" for cell in cells)] for name, label in _COUNT_LABELS.items()]
    rows += [[f"  {reason}", *(f"{cell['refusals'].get(reason, 0):.1f}" for cell in cells)] for reason in reasons]
    return Table(["Mean per run", *_COLUMNS], rows)


def build_anova_table(team: Json) -> Table:
    def format_term(term: Json) -> str:
        if term["f"] is None:
            return "no variance"
        return f"F {term['f']:.1f}, η²ₚ {term['partial_eta_squared']:.2f}, {_format_p_value(term)}"

    rows = [[MEASURES[name][0], *map(format_term, terms.values())] for name, terms in team["anova"].items()]
    return Table(["Two-way ANOVA", "Gates", "Zones", "Interaction"], rows)


def build_contrasts_table(team: Json) -> Table:
    def format_contrast(item: Json) -> str:
        if item["d"] is None:
            return "no variance"
        return f"{item['d']:.1f} [{item['low']:.1f}, {item['high']:.1f}], {_format_p_value(item)}"

    rows = [[MEASURES[name][0], *map(format_contrast, pairs.values())] for name, pairs in team["contrasts"].items()]
    return Table(["Cohen's d", *map(str.capitalize, team["contrasts"]["completion"])], rows)


def build_agent_count_table(analysis: Json) -> Table:
    rows = [
        [
            str(item["agents"]),
            _format_estimate(item["conflicts"]),
            f"{item['model']['conflicts']:.2f}",
            _format_estimate(item["throughput"]),
            f"{item['model']['throughput']:.2f}",
        ]
        for item in analysis["by_agents"]
    ]
    return Table(["Agents", "Conflicts per round", "αn²", "Throughput", "n − αn²I"], rows)


def build_strength_table(analysis: Json) -> Table:
    rows = [
        [
            f"{item['strength']:g}",
            _format_estimate(item["evidence_rate"]),
            f"{item['model']['evidence_rate']:.3f}",
            *(f"{item[name]['mean']:.3f}" for name in ("conflict_rate", "completion", "throughput")),
            _format_rounds(item["rounds"]),
        ]
        for item in analysis["by_strength"]
    ]
    return Table(["Strength", "Evidence rate", "Model", "Conflict rate", "Completion", "Throughput", "Rounds"], rows)


def describe_conflict_growth(analysis: Json) -> str:
    if not (fit := analysis["growth"]):
        return "There were too few conflicts to fit their growth."
    exponent = fit["exponent"]
    return (
        f"Conflicts grow as n to the power {exponent['mean']:.2f} [{exponent['low']:.2f}, {exponent['high']:.2f}]; "
        f"the model says 2. The nearest αn² has α = {fit['alpha']:.3f}."
    )


def _format_estimate(estimate: Json) -> str:
    return "{mean:.3f} ± {sd:.3f} [{low:.3f}, {high:.3f}]".format(**estimate)


def _format_rounds(rounds: Json) -> str:
    return f"{rounds['median']:g}, in {rounds['reached']} of {rounds['of']} runs" if rounds["reached"] else "never"


def _format_relative_change(before: float, after: float) -> str:
    return f"{after / before - 1:+.0%}" if before else f"0 → {after:.3f}"


def _format_optional_number(value: float | None, format_spec: str, default: str) -> str:
    return default if value is None else format(value, format_spec)


def _format_p_value(test: Json) -> str:
    return "p < 0.001" if test["p_adjusted"] < 0.001 else f"p {test['p_adjusted']:.3f}"
