"""Renders the analysis as one self-contained HTML page."""

from base64 import b64encode
from html import escape
from importlib.resources import files
from string import Template

from ledger.planning.experiment import plots, tables
from ledger.planning.experiment.analysis import Json
from ledger.planning.experiment.measures import MEASURES


def render_report(analysis: Json) -> str:
    page = Template((files(__package__) / "report.html").read_text(encoding="utf-8"))
    return page.substitute(
        analysis["design"],
        **{name: f"{count:,}" for name, count in analysis["verified"].items()},
        **{f"overlap_{name}": f"{share:.3f}" for name, share in analysis["overlap"].items()},
        headline=_render_table(tables.build_summary_table(analysis)),
        results="".join(_render_team(analysis, team) for team in analysis["teams"]),
        sweep_results=_render_sweeps(analysis) if analysis["design"]["sweeps"] else "",
        measures="".join(f"<li><b>{label}:</b> {escape(meaning)}.</li>" for label, meaning in MEASURES.values()),
    )


def _render_team(analysis: Json, team: Json) -> str:
    figure = _render_figure(
        plots.plot_cells(analysis, team), "Means with 95% intervals. The curves have the colours of the bars."
    )
    team_tables = (
        tables.build_results_table(analysis, team),
        tables.build_counts_table(team),
        tables.build_anova_table(team),
        tables.build_contrasts_table(team),
    )
    return f"<h2>{team['agents']} agents</h2>{figure}{''.join(map(_render_table, team_tables))}"


def _render_sweeps(analysis: Json) -> str:
    return (
        "<h2>More agents</h2><p>No gate, one zone, and every agent defects. "
        f"{escape(tables.describe_conflict_growth(analysis))}</p>"
        + _render_figure(
            plots.plot_agent_count_sweep(analysis),
            "Means with 95% intervals, against the model with α = 0.05 and I = 0.5.",
        )
        + _render_table(tables.build_agent_count_table(analysis))
        + f"<h2>Stricter gates</h2><p>{analysis['teams'][0]['agents']} agents in one zone.</p>"
        + _render_table(tables.build_strength_table(analysis))
    )


def _render_figure(svg: str, caption: str) -> str:
    image = f'<img alt="Charts of the table below" src="data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}">'
    return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"


def _render_table(table: tables.Table) -> str:
    head = "".join(f'<th scope="col">{escape(column)}</th>' for column in table.columns)
    body = "".join(
        f'<tr class="{"aside" if label.startswith(" ") else "main"}"><th scope="row">{escape(label)}</th>'
        + "".join(f"<td>{escape(cell)}</td>" for cell in cells)
        + "</tr>"
        for label, *cells in table.rows
    )
    return f'<div class="wide"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
