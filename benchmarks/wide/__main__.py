"""Builds the ledgers, two at a time, and then times one probe at a time on each."""

import json
import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

import ledger
from benchmarks.wide import adapters, calls, commands, endpoints, report
from benchmarks.wide.builder import build_ledger, run_gatekeeper, update_indexes
from benchmarks.wide.context import BuiltLedger, ProbeContext
from benchmarks.wide.probe import Interface, Probe, measure_probe
from benchmarks.wide.shapes import SHAPES

INTERFACES = [calls.INTERFACE, commands.INTERFACE, endpoints.INTERFACE, adapters.INTERFACE]


@click.command(context_settings={"show_default": True})
@click.option("--shape", "shapes", multiple=True, type=click.Choice(list(SHAPES)), help="[default: all]")
@click.option("--size", "sizes", multiple=True, type=int, help="[default: 1,000 and 1 million; mixed, 10 million too]")
@click.option(
    "--probe", "pattern", default="", help="A regular expression to search for in names like 'cli show {late}'."
)
@click.option("--replays/--no-replays", default=True)
@click.option("--only-replays", is_flag=True)
@click.option(
    "--keep", type=click.Path(path_type=Path), help="A directory to keep the ledgers in, and reuse them from."
)
@click.option("--kafka", metavar="HOST:PORT", help="Keep the ledgers on this broker.")
@click.option("--timeout", default=20.0, help="The timeout of a probe, in seconds.")
@click.option("--replay-timeout", default=300.0, help="The timeout of a replay, in seconds.")
@click.option("--results", default="wide.jsonl", type=click.Path(path_type=Path), help="The file to append to.")
@click.option("--worst", default=15, help="The number of probes to list, by growth with ledger size.")
@click.option("--summary", "only_summary", is_flag=True, help="Only summarize the existing results.")
def main(
    shapes: tuple[str, ...],
    sizes: tuple[int, ...],
    pattern: str,
    replays: bool,
    only_replays: bool,
    keep: Path | None,
    kafka: str | None,
    timeout: float,
    replay_timeout: float,
    results: Path,
    worst: int,
    only_summary: bool,
) -> None:
    """Time every command, call, adapter and endpoint on ledgers of several shapes and sizes."""
    store = "kafka" if kafka else "embedded"

    def is_selected(interface: Interface, probe: Probe) -> bool:
        name_match = re.search(pattern, f"{interface.name} {probe.name}")
        return bool(name_match) and probe.store in (None, store) and (replays if probe.is_replay else not only_replays)

    def get_timeout(probe: Probe) -> float:
        return replay_timeout if probe.is_replay else timeout

    interfaces = [
        replace(interface, probes=[probe for probe in interface.probes if is_selected(interface, probe)])
        for interface in INTERFACES
    ]
    if not any(interface.probes for interface in interfaces):
        raise click.UsageError(f"no probe matches {pattern!r}")
    results.touch()
    if not only_summary:
        with (
            tempfile.TemporaryDirectory(prefix="ledger-wide-") as temporary_directory,
            results.open("a", buffering=1) as results_file,
        ):
            directory = (keep or Path(temporary_directory)).resolve()
            os.environ["LEDGER_STATE_DIR"] = str(directory / "state")
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
            for built_ledger in _build_ledgers(directory, shapes or tuple(SHAPES), sizes, kafka):
                for row in _run_probes(built_ledger, interfaces, get_timeout):
                    print(json.dumps({"store": store} | row), file=results_file)
                    outcome = row.get("error") or report.format_duration(row["seconds"])
                    click.echo(f"{built_ledger.shape} {built_ledger.size:,}: {row['probe']}: {outcome}", err=True)
    click.echo(report.format_summary(results, worst))


def _build_ledgers(
    directory: Path, shapes: tuple[str, ...], sizes: tuple[int, ...], kafka: str | None
) -> list[BuiltLedger]:
    """Return the ledgers, smallest first. The largest builds start first, so that both cores stay busy."""
    default_sizes = {shape: [1000, 10**6, 10**7][: 3 if shape == "mixed" else 2] for shape in shapes}
    ledger_specs = sorted(
        ((shape, size) for shape in shapes for size in sizes or default_sizes[shape]), key=lambda item: -item[1]
    )
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        futures = [pool.submit(build_ledger, directory, shape, size, kafka) for shape, size in ledger_specs]
        built_ledgers = [future.result() for future in futures]
        list(pool.map(update_indexes, built_ledgers))
    return built_ledgers[::-1]


def _run_probes(
    built_ledger: BuiltLedger, interfaces: list[Interface], get_timeout: Callable[[Probe], float]
) -> Iterator[report.Row]:
    with ExitStack() as stack:
        with ledger.connect(built_ledger.home) as client:
            stack.enter_context(run_gatekeeper(client))
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=built_ledger.home.parent)))
        for interface in interfaces:
            pending_probes = list(interface.probes)
            while pending_probes:  # restarts after a timeout, which may leave an index stale or the service busy
                ledger_fields = {
                    "shape": built_ledger.shape,
                    "size": built_ledger.size,
                    "events": update_indexes(built_ledger),
                }
                with interface.start_service(built_ledger) as service:
                    while pending_probes:
                        probe = pending_probes.pop(0)
                        context = ProbeContext(built_ledger, directory, service)
                        measurement = measure_probe(probe, context, get_timeout(probe))
                        probe_fields = {"interface": interface.name, "probe": probe.name, "replay": probe.is_replay}
                        yield ledger_fields | probe_fields | measurement
                        is_last_replay = probe.is_replay and pending_probes and not pending_probes[0].is_replay
                        if "timed_out" in measurement or is_last_replay:
                            break


if __name__ == "__main__":
    main()
