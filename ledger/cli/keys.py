"""`ledger key` and `ledger join`."""

import shlex
from typing import Any

import click

import ledger
from ledger.admin import acls, grants, local_keys
from ledger.admin.bootstrap import join_ledger
from ledger.cli.kafka_settings import kafka_options, parse_kafka_options, require_broker
from ledger.cli.options import public_key_option
from ledger.cli.output import json_option, print_fields, print_json, print_table
from ledger.cli.passphrase_prompt import InteractiveAdmin
from ledger.core import coordinates
from ledger.core.crypto.keys import format_key, parse_key
from ledger.errors import InvalidInput
from ledger.signing.keyring import validate_key_name
from ledger.storage.home import Home
from ledger.text import escape_unprintable

_UNATTENDED_ROLES = ("agent", "gatekeeper", "processor", "enroller", "tuner")


def _parse_principal(_context: click.Context, _argument: click.Parameter, text: str) -> str:
    return text.upper() if coordinates.is_agent(text.upper()) else validate_key_name(text)


_name_argument = click.argument("name", callback=_parse_principal)


@click.command()
@click.option("--root", required=True, metavar="KEY", help="The public key that `ledger init` printed.")
@kafka_options
@click.option("--no-passphrase", is_flag=True, help="Store approvers' and auditors' keys unencrypted in this home.")
@json_option
def join(
    root: str, bootstrap: str | None, pairs: tuple[str, ...], file: str | None, no_passphrase: bool, as_json: bool
) -> None:
    """Create a home on this host for a ledger on Kafka. No private key has to move.

    \b
    ledger join --root ed25519:... --kafka broker:9092
    ledger key new G1.U1.P1.Z1.A1     # give the printed public key to an operator
    """
    parse_key(root)
    directory, settings = Home.resolve_new_path(), parse_kafka_options(bootstrap, file, pairs)
    if settings is None:
        raise InvalidInput("name the broker with --kafka HOST:PORT; an embedded ledger cannot be joined")
    require_broker(settings)
    home = join_ledger(directory, root=root, kafka=settings, passphrases=not no_passphrase)
    galaxies = [coordinates.get_galaxy(name) for name in home.directories if name != coordinates.ROOT_DIRECTORY]
    if as_json:
        print_json({"home": str(directory), "id": home.ledger_id.hex(), "galaxies": galaxies or None})
    else:
        print_fields({"Home": directory, "Ledger": home.ledger_id.hex(), "Galaxies": " ".join(galaxies) or "all"})


@click.group()
def key() -> None:
    """Create, grant, rotate and revoke keys. An interrupted command can be repeated."""


@key.command("list")
@click.option("--all", "with_revoked", is_flag=True, help="Include revoked keys.")
@json_option
def list_keys(with_revoked: bool, as_json: bool) -> None:
    """List the keys that the log has granted, and which of them this host holds."""
    with ledger.connect() as client:
        keyring, history = client.home.keyring, grants.read_grant_history(client.connection.replica)
    local_public_keys = {keyring.get_public_key(name) for name in keyring.list_names()}
    keys = [
        (grant, is_active, grant.key in local_public_keys) for grant, is_active in history if is_active or with_revoked
    ]
    if as_json:
        for grant, is_active, is_local in keys:
            row = {"name": grant.principal, "role": grant.role, "scope": grant.scope, "key": format_key(grant.key)}
            print_json(row | {"revoked": not is_active, "held_here": is_local})
        return
    cells = [
        (
            each.principal,
            each.role,
            " ".join(each.scope),
            "no" if is_active else "yes",
            "yes" * is_local,
            format_key(each.key),
        )
        for each, is_active, is_local in keys
    ]
    print_table(["Name", "Role", "Scope", "Revoked", "Held here", "Key"], cells)


@key.command()
@_name_argument
@click.option(
    "--role", type=click.Choice([*_UNATTENDED_ROLES, "approver", "auditor"]), help="The last two get a passphrase."
)
@click.option("--next", "is_next", is_flag=True, help="Create the key that will replace this host's current one.")
def new(name: str, role: str | None, is_next: bool) -> None:
    """Create a key on this host, and print its public key for an operator to grant.

    If this host already has the key, its public key is printed. Without --role, a coordinate names an agent,
    `gatekeeper` and `processor` name those roles, and any other name is an approver's or auditor's.
    """
    if name == "root":
        raise InvalidInput("the root key changes only by `ledger key rotate root`")
    home = Home.find()
    role = "agent" if coordinates.is_agent(name) else role or name
    protected = home.passphrases and role not in _UNATTENDED_ROLES
    if is_next:
        with home.keyring.lock_keys():
            click.echo(
                format_key(
                    local_keys.create_next_key(home, name, protected=protected and not home.keyring.has_key(name))
                )
            )
    else:
        click.echo(format_key(local_keys.create_key(home, name, protected=protected)))


@key.command()
@_name_argument
def switch(name: str) -> None:
    """Start to use the key from `key new --next`, once an operator has granted it."""
    with ledger.connect() as client:
        _print_public_key(f"{name} now signs with", format_key(local_keys.switch_key(client.connection.replica, name)))


@key.command()
@click.argument("role", type=click.Choice(["enroller", "auditor", "gatekeeper", "processor"]))
@_name_argument
@click.option("--scope", metavar="PATTERN", multiple=True, help="Its zones, like G1.U1. Repeatable.")
@click.option("--profile", metavar="NAME", help="For an enroller: the profile of every agent that it adds.")
@public_key_option
def grant(role: Any, name: str, scope: tuple[str, ...], profile: str | None, public_key: str | None) -> None:
    """Grant a role. For agents and approvers, see `ledger agent add` and `ledger approver add`.

    Gatekeepers and processors serve the whole ledger, and take no --scope.

    \b
    ledger key grant enroller fleet --scope G1.U1
    ledger key grant gatekeeper gatekeeper-2 --public-key ed25519:...
    """
    if profile and role != "enroller":
        raise InvalidInput("only an enroller takes --profile")
    if role in ("gatekeeper", "processor"):
        if scope:
            raise InvalidInput(f"a {role} serves the whole ledger, and takes no --scope")
        scope = (coordinates.GLOBAL_SCOPE,)
    with ledger.connect() as client:
        granted_key = InteractiveAdmin(client).grant_role(role, name, scope, profile=profile, public_key=public_key)
    _print_public_key(f"Granted {role} {name}", granted_key)


@key.command()
@_name_argument
@public_key_option
def rotate(name: str, public_key: str | None) -> None:
    """Give NAME a new key, and revoke its others. What they signed still verifies.

    Restart whatever runs with the old key. After `rotate root`, auditors keep the root key that they were given.
    """
    with ledger.connect() as client:
        admin = client.admin() if name == "root" else InteractiveAdmin(client)
        _print_public_key(f"{name} now signs with", admin.rotate_key(name, public_key=public_key))


@key.command()
@_name_argument
@click.option("--rationale", default="", metavar="TEXT", help="The reason. It stays in the log permanently.")
def revoke(name: str, rationale: str) -> None:
    """Revoke NAME's keys in every zone, and void their unused approvals. What they signed still verifies."""
    with ledger.connect() as client:
        InteractiveAdmin(client).revoke_keys(name, rationale)
    click.echo(escape_unprintable(f"Revoked {name} in every zone"))


@key.command()
@_name_argument
@click.option("--remove", is_flag=True, help="Store the key unencrypted. An agent with a shell can use it.")
def passphrase(name: str, remove: bool) -> None:
    """Set or change a key's passphrase. Without a terminal: $LEDGER_PASSPHRASE and $LEDGER_NEW_PASSPHRASE."""
    local_keys.change_passphrase(Home.find().keyring, name, None, None, remove=remove)
    click.echo(escape_unprintable(f"The key of {name} has {'no' if remove else 'a new'} passphrase"))


@key.command("acls")
@click.argument("role", type=click.Choice(list(acls.OPERATIONS_BY_ROLE)))
@click.option("--scope", metavar="PATTERN", multiple=True, help="The scope of its grant. Repeatable.")
@click.option("--principal", metavar="User:NAME", help="Its Kafka principal. [default: User:ROLE]")
@json_option
def print_acls(role: str, scope: tuple[str, ...], principal: str | None, as_json: bool) -> None:
    """Print the Kafka ACLs that a role needs, as arguments for kafka-acls.sh, one call a line."""
    principal = principal or f"User:{role}"
    for acl in acls.build_acls(Home.find().ledger_id, role, scope):
        if as_json:
            print_json({"principal": principal, **acl._asdict()})
        else:
            operations = [argument for operation in acl.operations for argument in ("--operation", operation)]
            resource = [f"--{acl.resource}", acl.name, "--resource-pattern-type", acl.pattern]
            click.echo(
                escape_unprintable(shlex.join(["--add", "--allow-principal", principal, *operations, *resource]))
            )


def _print_public_key(message: str, public_key: str) -> None:
    click.echo(escape_unprintable(message))
    click.echo(public_key)
