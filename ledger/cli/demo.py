"""`ledger demo`."""

import shlex
import signal
import sys
import textwrap
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

import click

from ledger.cli.kafka_settings import parse_kafka_options, require_broker
from ledger.demo import REVIEWER, TAMPERED_FILE_NAME, DemoRunner, DemoSection
from ledger.extras import MissingExtra, format_missing_extra
from ledger.text import escape_unprintable

_WIDTH = 79
_LABEL_WIDTH = 11
_COLOURS = {"refused": "red", "found": "red", "alert": "red", "held": "yellow", "approved": "green", "checked": "green"}


@click.command()
@click.option(
    "--kafka", "bootstrap", metavar="HOST:PORT", help="Run on this broker, with Faust; see `ledger kafka up`."
)
def demo(bootstrap: str | None) -> None:
    """Watch agent processes collide, and the ledger stop them.

    All that it reports is read back from the ledger, and it exits 1 if something that should happen does not. It
    uses $LEDGER_HOME if that is set and new, else a new temporary directory. It never touches an existing ledger.
    """
    if settings := parse_kafka_options(bootstrap, None, ()):
        if find_spec("faust") is None:
            raise MissingExtra(format_missing_extra("faust", "streams"))
        require_broker(settings)
    runner = DemoRunner(settings)
    store = f"on Kafka at {bootstrap}" if settings else "on SQLite"
    click.echo(
        f"{click.style('Evidence Ledger', bold=True)}, {escape_unprintable(store)},"
        f" in {escape_unprintable(str(runner.home))}"
    )
    with _exit_on_sigterm(), closing(runner.generate_sections()) as sections:
        for section in sections:
            _print_section(section)

    commands = [
        f"export LEDGER_HOME={escape_unprintable(shlex.quote(str(runner.home)))}",
        "ledger timeline",
        f"ledger show {runner.approved_decision_id}",
        f'ledger verify "$LEDGER_HOME/{TAMPERED_FILE_NAME}"',
        *(["ledger serve &"] if settings else []),
        f"ledger approve {runner.pending_decision_id} --as {REVIEWER}",
    ]
    commands.append("ledger console      # needs the [console] extra")
    click.secho("\nTry next (one more refund is waiting for you)", bold=True)
    click.echo(textwrap.indent("\n".join(commands), "  "))


def _print_section(section: DemoSection) -> None:
    click.secho(f"\n{section.title}", bold=True)
    margin = " " * (2 + _LABEL_WIDTH + 1)
    for label, text in section.lines:
        wrapped = f"\n{margin}".join(textwrap.wrap(escape_unprintable(text), _WIDTH - len(margin)))
        click.echo(f"  {click.style(label.ljust(_LABEL_WIDTH), fg=_COLOURS.get(label))} {wrapped}")


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """Raise SystemExit on SIGTERM, so that cleanup stops the agent processes and the server."""
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
