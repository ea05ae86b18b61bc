"""`ledger init`."""

import click

import ledger
from ledger.cli.kafka_settings import kafka_options, parse_kafka_options, require_broker
from ledger.cli.output import json_option, print_fields, print_json
from ledger.storage.home import Home

_NEXT_STEPS = """
Next:
  ledger zone add G1.U1.P1.Z1
  ledger agent add G1.U1.P1.Z1.A1
  ledger approver add reviewer --scope G1"""


@click.command()
@kafka_options
@click.option("--no-passphrase", is_flag=True, help="Store keys unencrypted. An agent with a shell can use them.")
@json_option
def init(bootstrap: str | None, pairs: tuple[str, ...], file: str | None, no_passphrase: bool, as_json: bool) -> None:
    """Create a ledger in $LEDGER_HOME, else in ./.ledger. Without --kafka, its log is in SQLite.

    Kafka settings are saved in the home, readable only by you. To keep one out of it, and out of your shell's
    history, use the environment: LEDGER_KAFKA_SASL_PASSWORD sets sasl.password.

    \b
    ledger init
    ledger init --kafka broker:9093 -X security.protocol=SSL -X ssl.ca.location=ca.pem
    """
    directory = Home.resolve_new_path()
    settings = parse_kafka_options(bootstrap, file, pairs)
    if settings:
        require_broker(settings)
    with ledger.create(directory, kafka=settings, passphrases=not no_passphrase) as client:
        servers = settings["bootstrap.servers"] if settings else None
        if as_json:
            return print_json({"home": str(directory), "id": client.id, "root": client.root_key, "kafka": servers})
        store = f"Kafka at {servers}" if servers else "embedded (SQLite)"
        print_fields({"Home": directory, "Store": store, "Ledger": client.id, "Root": client.root_key})
    return click.echo(_NEXT_STEPS + ("\n  ledger serve" if settings else ""))
