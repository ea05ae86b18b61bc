"""`ledger upgrade`."""

import click

import ledger
from ledger.cli.output import json_option, print_json
from ledger.cli.passphrase_prompt import InteractiveAdmin
from ledger.core.rules import RULES_VERSION


@click.command()
@json_option
def upgrade(as_json: bool) -> None:
    """Move every zone to the newest format and rules.

    Install this release on every host first, because older releases cannot read an upgraded zone. Open decisions and
    approvals stay valid, and agents may keep running. The upgrade cannot be undone. If it is interrupted, run it again.
    """
    with ledger.connect() as client:
        upgrades = InteractiveAdmin(client).upgrade()
    if as_json:
        print_json({"version": RULES_VERSION, "zones": [each._asdict() for each in upgrades]})
        return
    for zone, previous_version, version in upgrades:
        if previous_version < version:
            click.echo(f"Upgraded {zone} from version {previous_version} to {version}.")
    click.echo(f"Every zone is at version {RULES_VERSION}.")
