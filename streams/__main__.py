"""`python -m streams`: one stream processor for the ledger that `ledger` would find."""

import asyncio
import logging
import os
import signal
import sys
import threading
import time

import click

from ledger.cli.daemon import log_format_option, start_logging, tune_garbage_collector
from ledger.errors import InvalidInput, LedgerError, Unavailable
from ledger.extras import MissingExtra, require_extra
from ledger.storage.home import Home
from ledger.text import escape_unprintable

RESTART_DELAY_SECONDS = 1.0

logger = logging.getLogger("ledger.streams")


@click.command()
@click.option("--stop-at-eof", is_flag=True, help="Stop when standard input closes, as it does when a parent dies.")
@log_format_option
def main(stop_at_eof: bool, log_format: str | None) -> None:
    """Publish a ledger's timeline, metrics and alerts. Workers that run at once divide the zones."""
    try:
        with require_extra("streams"):
            from streams.worker import run_worker
    except MissingExtra as error:
        raise click.UsageError(str(error)) from None
    start_logging(log_format)
    if stop_at_eof:
        threading.Thread(target=_stop_at_eof, daemon=True).start()
    tune_garbage_collector()
    ready = threading.Event()

    def report_ready() -> None:
        if not ready.is_set():
            ready.set()
            click.echo("Ready: stream processor")

    try:
        while True:
            try:
                return asyncio.run(run_worker(Home.find(), report_ready))
            except Unavailable as error:  # a broker's outage passes, and a new worker resumes from the saved cursors
                if not ready.is_set():
                    raise
                logger.warning("restarting the worker in %g s: %s", RESTART_DELAY_SECONDS, error)
                time.sleep(RESTART_DELAY_SECONDS)
    except LedgerError as error:
        click.echo(f"Error: {escape_unprintable(str(error))}", err=True)
        sys.exit(2 if isinstance(error, InvalidInput) else 1)


def _stop_at_eof() -> None:
    while os.read(0, 4096):
        pass
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    main()
