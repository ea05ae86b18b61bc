"""`ledger webhook`: where alerts and pending approvals are sent."""

import sys
import time
from contextlib import closing

import click

from ledger.cli.daemon import install_stop_handlers, log_format_option, start_logging
from ledger.cli.output import json_option, print_json, print_table
from ledger.core.entries import format_timestamp
from ledger.core.format.fields import SECOND
from ledger.errors import Unavailable
from ledger.notify import messages
from ledger.notify.delivery import post_message
from ledger.notify.queue import Throttle, WebhookQueue
from ledger.notify.runner import run_webhooks
from ledger.storage.home import Home


@click.group()
def webhook() -> None:
    """Send alerts and pending approvals to other systems, signed, at least once."""


@webhook.command()
@click.argument("name")
@click.argument("url")
@click.option(
    "--scope", default="*", metavar="PATTERN", show_default=True, help="The zones or agents to send messages about."
)
@json_option
def add(name: str, url: str, scope: str, as_json: bool) -> None:
    """Add a webhook, and print its signing secret. With - as URL, read it from standard input."""
    with closing(WebhookQueue(Home.find())) as queue:
        added = queue.add_webhook(name, sys.stdin.readline() if url == "-" else url, scope)
    if as_json:
        print_json({"name": added.name, "secret": added.secret})
    else:
        click.echo(f"Added {added.name}. Give the receiver its secret, which is not shown again:\n{added.secret}")


@webhook.command("list")
@json_option
def list_webhooks(as_json: bool) -> None:
    """List the webhooks, with the number of pending messages of each."""
    columns = ("name", "host", "scope", "state", "waiting", "fault")
    with closing(WebhookQueue(Home.find())) as queue:
        rows = [
            (each.name, each.host, each.pattern, _describe_state(queue.get_throttle(each)), *queue.get_backlog(each))
            for each in queue.list_webhooks()
        ]
    if not as_json:
        return print_table([column.title() for column in columns], rows, empty="There are no webhooks.")
    for row in rows:
        print_json(dict(zip(columns, row, strict=True)))
    return None


def _describe_state(throttle: Throttle) -> str:
    if throttle.disabled:
        return "disabled"
    return (
        f"paused until {format_timestamp(round(throttle.until) * SECOND)}" if time.time() < throttle.until else "active"
    )


@webhook.command()
@click.argument("name")
def enable(name: str) -> None:
    """Resume delivery to a webhook that is paused, or that answered 410 Gone."""
    with closing(WebhookQueue(Home.find())) as queue:
        queue.enable_webhook(queue.get_webhook(name))
    click.echo(f"Enabled {name}.")


@webhook.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a webhook and its pending messages."""
    with closing(WebhookQueue(Home.find())) as queue:
        queue.remove_webhook(name)
    click.echo(f"Removed {name}.")


@webhook.command()
@click.argument("name")
def test(name: str) -> None:
    """Send one test message now."""
    with closing(WebhookQueue(Home.find())) as queue:
        if failure := post_message(queue.get_webhook(name), messages.build_test_message(name)):
            raise Unavailable(f"webhook {name}: test delivery failed: {failure.description}")
    click.echo("Delivered.")


@webhook.command()
@log_format_option
def run(log_format: str | None) -> None:
    """Deliver until stopped. On Kafka, `ledger serve` does this already."""
    home = Home.find()
    start_logging(log_format)
    stop = install_stop_handlers()
    click.echo(f"Ready: webhooks of ledger {home.ledger_id.hex()}")
    run_webhooks(home, stop)
