"""`ledger experiment`."""

import os
import sys
from pathlib import Path

import click

from ledger.cli.output import json_option, print_json, print_table
from ledger.errors import InvalidInput
from ledger.planning.experiment.design import BATCH_SIZE, DEFAULT_TEAM_SIZES, DOMAIN_COUNT, Design
from ledger.text import escape_unprintable

_DEFAULT_DESIGN = Design()


@click.command()
@click.option(
    "--seeds", type=click.IntRange(2, 1000), default=_DEFAULT_DESIGN.seeds, show_default=True, help="Runs per cell."
)
@click.option(
    "--tasks",
    type=click.IntRange(BATCH_SIZE, 10_000),
    default=_DEFAULT_DESIGN.tasks,
    show_default=True,
    help="Tasks per run.",
)
@click.option(
    "--agents",
    "teams",
    type=click.IntRange(DOMAIN_COUNT, 32),
    multiple=True,
    default=DEFAULT_TEAM_SIZES,
    show_default=True,
    help="A team size for the 2×2. Repeat it for several.",
)
@click.option(
    "--strength", type=float, default=_DEFAULT_DESIGN.strength, show_default=True, help="Gate strength, from 0 to 1."
)
@click.option("--sweeps/--no-sweeps", default=True, help="Also run 2 to 12 agents, and stricter gates.")
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, writable=True, path_type=Path),
    default="experiment.html",
    show_default=True,
    help="The path of the HTML report.",
)
@json_option
def experiment(
    seeds: int, tasks: int, teams: tuple[int, ...], strength: float, sweeps: bool, output: Path, as_json: bool
) -> None:
    """Measure what gates and zones do for simulated agents, and write an HTML report.

    The agents are processes that use the real SDK, on temporary ledgers. It takes a few minutes, and the same options
    give the same results. It never touches an existing ledger.
    """
    if not 0 <= strength <= 1:
        raise InvalidInput(f"--strength must be from 0 to 1, not {strength}")
    if not (output.parent.is_dir() and os.access(output.parent, os.W_OK)):
        raise InvalidInput(f"cannot write the report: {output.parent} is not a writable directory")
    from ledger.planning.experiment import analysis, report, tables, trial

    design = Design(seeds, tasks, strength, tuple(dict.fromkeys(teams)), sweeps)
    trials = design.list_trials()
    with click.progressbar(trials, label="Runs", show_pos=True, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        document = analysis.analyse_results(design, trial.run_trials(trials, lambda: bar.update(1)))
    output.write_text(report.render_report(document), encoding="utf-8")
    if as_json:
        return print_json(document)

    for team in document["teams"]:
        print_table(*tables.build_results_table(document, team))
        click.echo()
    print_table(*tables.build_summary_table(document))
    if sweeps:
        click.echo(f"\n{tables.describe_conflict_growth(document)}")
    click.echo(
        f"\nThe agents are simulated, on a virtual clock. Method and statistics: {escape_unprintable(str(output))}"
    )
    return None
