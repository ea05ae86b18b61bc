"""`ledger policy`: create and check a policy file. Neither command needs a ledger."""

import click

from ledger.cli.output import json_option, print_json
from ledger.policy_file import POLICY_TEMPLATE, format_policy, read_policy, serialize_policy
from ledger.text import escape_unprintable


@click.group()
def policy() -> None:
    """Create and check a policy file. `ledger zone set ZONE --policy FILE` puts one in force."""


@policy.command()
def starter() -> None:
    """Print a commented policy template.

    \b
    ledger policy starter > policy.yaml
    """
    click.echo(POLICY_TEMPLATE, nl=False)


@policy.command()
@click.argument("file")
@json_option
def check(file: str, as_json: bool) -> None:
    """Print the policy in FILE, with the defaults filled in; or exit 2 with the line of each error."""
    parsed_policy = read_policy(file)
    if as_json:
        print_json(serialize_policy(parsed_policy))
    else:
        click.echo(f"# {escape_unprintable(file)} is valid, and means:\n{format_policy(parsed_policy)}", nl=False)
