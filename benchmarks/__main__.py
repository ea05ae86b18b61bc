"""Runs each suite for several rounds, and prints a Markdown table of the medians and the range of each ratio."""

import os
import statistics
from collections import defaultdict
from pkgutil import resolve_name

import click

from benchmarks.environment import Environment, Result

SUITES = {  # imported lazily, so that a suite does not load another suite's libraries
    "logs": "logs:measure_embedded",
    "logs-kafka": "logs:measure_kafka",
    "verdicts": "verdicts:measure_embedded",
    "verdicts-kafka": "verdicts:measure_kafka",
    "streams": "fleet:measure_processors",
    "fleet": "fleet:measure_fleet",
    "startup": "startup:measure_startup",
    "scale": "scale:measure_scaling",
    "console": "console:measure_embedded",
    "console-kafka": "console:measure_kafka",
    "planning": "planning:measure_partitioning",
    "sandbox": "sandbox:measure_warm_calls",
    "extension": "extension:measure_gap_detection",
}


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--rounds", default=3, show_default=True)
@click.option("--kafka", envvar="LEDGER_TEST_KAFKA", help="A broker to use. By default, a local one is started.")
@click.option("--peer-python", default="3.12", show_default=True, help="The interpreter for the peers.")
def main(suites: tuple[str, ...], rounds: int, kafka: str | None, peer_python: str) -> None:
    """Time the named suites, or all of them."""
    click.echo("| Work | Ours | Baseline | Ratio (range) | Target |\n| --- | --- | --- | --- | --- |")
    with Environment(kafka, peer_python) as environment:
        os.environ["LEDGER_STATE_DIR"] = str(environment.temporary_directory / "state")
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        for suite in suites or SUITES:
            results_by_label: dict[str, list[Result]] = defaultdict(list)
            for _ in range(rounds):
                for result in resolve_name(f"benchmarks.{SUITES[suite]}")(environment):
                    results_by_label[result.label].append(result)
            for results in results_by_label.values():
                click.echo(_format_row(results))


def _format_row(results: list[Result]) -> str:
    last, ratios = results[-1], [result.value / result.baseline for result in results]
    ratio = statistics.median(ratios)
    value = _format_number(statistics.median(result.value for result in results))
    baseline = _format_number(statistics.median(result.baseline for result in results))
    target = ""
    if last.min_ratio is not None:
        target = f"≥ {last.min_ratio:g}×, {'met' if ratio >= last.min_ratio else '**missed**'}"
    elif last.max_ratio is not None:
        target = f"≤ {last.max_ratio:g}×, {'met' if ratio <= last.max_ratio else '**missed**'}"
    ratio_text = f"{ratio:.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
    return f"| {last.label} | {value} {last.unit} | {baseline}: {last.baseline_label} | {ratio_text} | {target} |"


def _format_number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}" if value < 1000 else f"{float(f'{value:.3g}'):,.0f}"


if __name__ == "__main__":
    main()
