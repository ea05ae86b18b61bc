"""Logging, garbage collection and signal handling for long-running commands."""

import gc
import logging
import signal
import sys
import threading

import click

log_format_option = click.option(
    "--log-format", type=click.Choice(["text", "json"]), help="[default: text on a terminal, else json]"
)


def start_logging(log_format: str | None) -> None:
    """Log to stderr: this package at level INFO, and other libraries at level ERROR."""
    handler = logging.StreamHandler()
    if log_format == "json" or (log_format is None and not sys.stderr.isatty()):
        from pythonjsonlogger.json import JsonFormatter

        field_names = {"levelname": "level", "name": "logger"}
        handler.setFormatter(
            JsonFormatter(["levelname", "name", "message"], rename_fields=field_names, timestamp="time")
        )
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.ERROR, handlers=[handler])
    logging.getLogger("ledger").setLevel(logging.INFO)
    logging.getLogger("ledger.kafka").propagate = False


def tune_garbage_collector() -> None:
    """Raise the collector's threshold, because a fold allocates many objects and creates no reference cycles."""
    gc.freeze()
    gc.set_threshold(50_000)


def install_stop_handlers() -> threading.Event:
    stop = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stop.set())
    return stop
