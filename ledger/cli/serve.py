"""`ledger serve`: the gatekeeper in this process, and a stream processor as its child."""

import threading
from contextlib import ExitStack
from importlib.util import find_spec

import click

from ledger.backends import get_backend
from ledger.backends.kafka.server.gatekeeper import GatekeeperServer
from ledger.cli.daemon import install_stop_handlers, log_format_option, start_logging, tune_garbage_collector
from ledger.cli.supervisor import supervise_processor
from ledger.errors import InvalidInput
from ledger.extras import MissingExtra, format_missing_extra
from ledger.notify.runner import run_webhooks
from ledger.storage.home import Home


@click.command()
@click.option("--gatekeeper", is_flag=True, help="Run the gatekeeper, which signs verdicts and checkpoints.")
@click.option("--processors", is_flag=True, help="Run a stream processor (timeline, metrics, alerts) and webhooks.")
@click.option("--standby", is_flag=True, help="Serve every zone, whoever else does, so that failover has no pause.")
@click.option("--listen", metavar="[HOST:]PORT", help="Answer /healthz, /readyz and /metrics.  [host: 127.0.0.1]")
@log_format_option
def serve(gatekeeper: bool, processors: bool, standby: bool, listen: str | None, log_format: str | None) -> None:
    """Run the gatekeeper and a stream processor on Kafka; with an option, only that one.

    Prints a line that starts with "Ready" once all is running. Start as many as you like: they divide the zones.
    """
    home = Home.find()
    if not get_backend(home).has_server:
        raise InvalidInput("an embedded ledger needs no server: its gatekeeper and detectors run in each client")
    if not gatekeeper and not processors:
        gatekeeper = processors = True
    if processors and find_spec("faust") is None:
        raise MissingExtra(
            f"only `ledger serve --gatekeeper` can run, because {format_missing_extra('faust', 'streams')}"
        )
    address = _parse_address(listen) if listen else None
    start_logging(log_format)
    stop, gatekeeper_ready, processor_ready = install_stop_handlers(), threading.Event(), threading.Event()
    components = {"gatekeeper": gatekeeper_ready} if gatekeeper else {}
    components |= {"stream processor": processor_ready} if processors else {}

    def announce_ready() -> None:
        for ready in components.values():
            ready.wait()
        click.echo(f"Ready: {' and '.join(components)} of ledger {home.ledger_id.hex()}")

    threading.Thread(target=announce_ready, daemon=True).start()
    server = GatekeeperServer(home, every_zone=standby) if gatekeeper else None
    with ExitStack() as stack:
        if address:
            from ledger.backends.kafka.server.probes import serve_probes

            started = gatekeeper_ready if server else processor_ready
            stack.enter_context(serve_probes(home, address, server.status if server else None, started.is_set))
        if processors:
            stack.enter_context(supervise_processor(home, log_format, stop, processor_ready, restart=gatekeeper))
            webhooks = threading.Thread(target=run_webhooks, args=(home, stop), name="ledger-webhooks")
            webhooks.start()
            stack.callback(webhooks.join)
            stack.callback(stop.set)
        if server:
            tune_garbage_collector()
            server.run(stop, gatekeeper_ready.set)
        else:
            stop.wait()


def _parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 65_536:
        raise InvalidInput(f"--listen takes PORT or HOST:PORT, not {text!r}")
    return host or "127.0.0.1", int(port)
