import os
import sys
import tempfile
from pathlib import Path

import click

from tests.chaos import runs


@click.command()
@click.argument("store", type=click.Choice(["kafka", "embedded"]))
@click.option(
    "--faults", "fault_count", type=int, help="The number of kills and pauses.  [default: 56 on Kafka, 200 embedded]"
)
@click.option("--seed", default=1, show_default=True)
@click.option(
    "--folder", "directory", type=click.Path(path_type=Path), help="Keep the ledger and the processes' logs here."
)
def main(store, fault_count, seed, directory):
    """Kill and pause processes under load, then check the ledger against the responses that its clients received."""
    with tempfile.TemporaryDirectory(prefix="ledger-chaos-") as temporary_directory:
        directory = (directory or Path(temporary_directory)).resolve()
        directory.mkdir(exist_ok=True)
        os.environ["LEDGER_STATE_DIR"] = str(directory / "state")
        run_chaos, default_fault_count = (runs.run_on_kafka, 56) if store == "kafka" else (runs.run_embedded, 200)
        result = run_chaos(directory, fault_count or default_fault_count, seed)
    click.echo("\n".join(result.format_report()))
    sys.exit(bool(result.violations))


main()
