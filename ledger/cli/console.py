"""`ledger console`."""

from contextlib import closing, suppress

import click

from ledger.console.access import LINK_SECONDS, LoginLinkStore, Viewer, list_default_viewers, resolve_viewer
from ledger.console.security_middleware import Address
from ledger.extras import require_extra
from ledger.storage.home import Home
from ledger.storage.replica import Replica


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8470, show_default=True, help="0 takes a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Beyond loopback, --url is needed too.")
@click.option("--url", metavar="URL", help="Where people reach it, if through a proxy.")
@click.option("--as", "name", metavar="NAME", help="Whose link to print.  [default: the root and approvers here]")
@click.option(
    "--scope", metavar="PATTERN", multiple=True, help="What they may see. Repeatable.  [default: their grant]"
)
@click.option("--link", "link_only", is_flag=True, help="Only print links, for a console that is running already.")
def console(port: int, host: str, url: str | None, name: str | None, scope: tuple[str, ...], link_only: bool) -> None:
    """Serve the web console, and print one-time links that sign in to it.

    \b
    ledger console
    ledger console --link --as auditor --scope G1.U2
    """
    if scope and name is None:
        raise click.UsageError("--scope requires --as")
    home, address = Home.find(), Address(host, port, url)
    with closing(Replica(home)) as replica:
        viewers = list_default_viewers(replica) if name is None else [resolve_viewer(replica, name, scope)]
    if link_only:
        return _print_links(home, address, viewers)

    with require_extra("console"):
        from ledger.console.server import Server  # --link does not need the slow FastAPI import

    click.echo("Reading the ledger…", err=True)
    with suppress(KeyboardInterrupt), Server(home, address) as server:
        _print_links(home, server.authentication.address, viewers)
        click.echo("For another, add --link to this command. Press Ctrl-C to stop.", err=True)
        server.run()
    return None


def _print_links(home: Home, address: Address, viewers: list[Viewer]) -> None:
    click.echo(f"Each link signs in once, within {LINK_SECONDS // 60} minutes.", err=True)
    for viewer in viewers:
        click.echo(
            f"{viewer.name} ({', '.join(viewer.scope)}):"
            f" {address.build_login_url(LoginLinkStore(home).issue_token(viewer))}"
        )
