"""`ledger agent` and `ledger approver`."""

import click

import ledger
from ledger.admin.grants import list_active_grants
from ledger.cli.options import public_key_option
from ledger.cli.output import json_option, print_json, print_table
from ledger.cli.passphrase_prompt import InteractiveAdmin
from ledger.client.client import Book
from ledger.core import coordinates
from ledger.core.crypto.keys import format_key
from ledger.core.format.events import Grant, Role
from ledger.core.format.fields import MAX_NAME_LENGTH
from ledger.errors import InvalidInput
from ledger.signing.keyring import validate_key_name
from ledger.text import escape_unprintable


def _validate_label(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is not None and not (0 < len(text) <= MAX_NAME_LENGTH and text.isprintable()):
        raise click.BadParameter(f"expected 1 to {MAX_NAME_LENGTH} printable characters")
    return text


@click.group()
def agent() -> None:
    """Add and list agents. An agent's name is a coordinate: its zone and a number, like G1.U1.P1.Z1.A1."""


@agent.command("add")
@click.argument("coordinate")
@click.option("--zones", metavar="PATTERN", multiple=True, help="More zones it may work in, like G1.U1. Repeatable.")
@click.option(
    "--profile", metavar="NAME", callback=_validate_label, help="The profile in policy that says what it may do."
)
@click.option("--name", metavar="TEXT", callback=_validate_label, help="A display name.")
@public_key_option
@click.option("--enroller", metavar="NAME", help="Sign with this enroller's key, not the root's.")
@json_option
def add_agent(
    coordinate: str,
    zones: tuple[str, ...],
    profile: str | None,
    name: str | None,
    public_key: str | None,
    enroller: str | None,
    as_json: bool,
) -> None:
    """Create a key for an agent, and grant it its zone. Adding it again widens its zones.

    \b
    ledger agent add G1.U1.P1.Z1.A1
    ledger agent add G1.U1.P1.Z1.A2 --zones G1.U1.P1 --profile support --name "Refund desk"
    """
    coordinate = coordinates.parse_agent(coordinate)
    with ledger.connect() as client:
        if enroller is not None:
            profile = profile or _find_grant(client, "enroller", enroller).profile  # the only profile that it may grant
        admin = InteractiveAdmin(client, enroller or "root")
        admin.add_agent(coordinate, zones=zones, profile=profile, name=name, public_key=public_key)
        _print_grant(_find_grant(client, "agent", coordinate, coordinates.get_galaxy(coordinate)), as_json)


@agent.command("list")
@click.argument("pattern", default="*")
@json_option
def list_agents(pattern: str, as_json: bool) -> None:
    """List the agents whose keys are not revoked; with a PATTERN such as G1.U1.P2, only those."""
    pattern = coordinates.parse_pattern(pattern)
    with ledger.connect() as client:
        all_grants = _list_grants(client, "agent", coordinates.get_galaxy(pattern))
    grants = [grant for grant in all_grants if coordinates.matches_coordinate(pattern, grant.principal)]
    grants.sort(key=lambda grant: coordinates.get_level_numbers(grant.principal))
    if as_json:
        for grant in grants:
            print_json(_grant_to_dict(grant))
    else:
        rows = ((grant.principal, grant.display_name, grant.profile, " ".join(grant.scope)) for grant in grants)
        print_table(["Agent", "Name", "Profile", "Zones"], rows, empty="No agents. See `ledger agent add -h`.")


@click.group()
def approver() -> None:
    """Add and list approvers: the people who answer held decisions, each with a key of their own."""


@approver.command("add")
@click.argument("name")
@click.option("--scope", metavar="PATTERN", multiple=True, required=True, help="Their zones, like G1.U1. Repeatable.")
@public_key_option
@json_option
def add_approver(name: str, scope: tuple[str, ...], public_key: str | None, as_json: bool) -> None:
    """Create a key for an approver, and grant it. Adding them again widens their scope.

    It asks for the root's passphrase, and then for a new one for this key.

    \b
    ledger approver add reviewer --scope G1.U1
    """
    with ledger.connect() as client:
        InteractiveAdmin(client).add_approver(name, scope, public_key=public_key)
        _print_grant(_find_grant(client, "approver", name), as_json)


@approver.command("list")
@json_option
def list_approvers(as_json: bool) -> None:
    """List the approvers whose keys are not revoked."""
    with ledger.connect() as client:
        grants = sorted(_list_grants(client, "approver"), key=lambda grant: grant.principal)
    if as_json:
        for grant in grants:
            print_json(_grant_to_dict(grant))
    else:
        rows = ((grant.principal, " ".join(grant.scope)) for grant in grants)
        print_table(["Approver", "Scope"], rows, empty="No approvers. See `ledger approver add -h`.")


def _list_grants(client: Book, role: Role, within: str = coordinates.GLOBAL_SCOPE) -> list[Grant]:
    return [grant for grant in list_active_grants(client.connection.replica, within) if grant.role == role]


def _find_grant(client: Book, role: Role, name: str, within: str = coordinates.GLOBAL_SCOPE) -> Grant:
    for grant in _list_grants(client, role, within):
        if grant.principal == validate_key_name(name):
            return grant
    raise InvalidInput(f"this ledger has no {role} called {name}")


def _grant_to_dict(grant: Grant) -> dict[str, object]:
    agent_fields = {"name": grant.display_name, "profile": grant.profile} if grant.role == "agent" else {}
    return {grant.role: grant.principal, **agent_fields, "scope": grant.scope, "key": format_key(grant.key)}


def _print_grant(grant: Grant, as_json: bool) -> None:
    if as_json:
        print_json(_grant_to_dict(grant))
    else:
        click.echo(escape_unprintable(f"Added {grant.role} {grant.principal}, for {' '.join(grant.scope)}"))
        click.echo(format_key(grant.key))
