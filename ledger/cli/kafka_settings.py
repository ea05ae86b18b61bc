"""Kafka settings from the command line. Any value may be a secret, so errors name only options and positions."""

import re
from collections.abc import Sequence
from pathlib import Path

import click

from ledger.cli.kafka_properties import SETTING_NAME, read_properties
from ledger.cli.options import combine_options
from ledger.errors import InvalidInput
from ledger.storage.home import read_kafka_environment

_SERVER = re.compile(r"((?P<protocol>\w+)://)?([\w.-]+|\[[0-9a-fA-F:.]+\])(:(?P<port>[0-9]{1,5}))?")
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_TIMEOUT_SECONDS = 10.0

kafka_options = combine_options(
    click.option("--kafka", "bootstrap", metavar="HOST:PORT", help="The Kafka that holds the log."),
    click.option("-X", "pairs", metavar="KEY=VALUE", multiple=True, help="A librdkafka setting. Repeat for more."),
    click.option("--kafka-config", "file", metavar="FILE", help="A .properties file of settings; -X overrides it."),
)


def parse_kafka_options(bootstrap: str | None, file: str | None, pairs: Sequence[str]) -> dict[str, str] | None:
    """Merge `file`, the `-X` `pairs` and `bootstrap` into librdkafka settings. Return None if none was given."""
    if bootstrap is None and file is None and not pairs:
        return None
    settings = {} if file is None else read_properties(file)
    for number, pair in enumerate(pairs, 1):
        key, equals, value = pair.partition("=")
        if not equals or not SETTING_NAME.fullmatch(key):
            raise InvalidInput(f"-X number {number} is not KEY=VALUE, like security.protocol=SASL_SSL")
        settings[key] = value
    if bootstrap is not None:
        settings["bootstrap.servers"] = bootstrap
    for server in settings.get("bootstrap.servers", "").split(","):
        match = _SERVER.fullmatch(server.strip())
        if not match or not 0 < int(match["port"] or 9092) < 65_536:
            raise InvalidInput("name the broker as --kafka HOST:PORT, or several with commas between them")
        if match["protocol"]:
            _apply_protocol(match["protocol"].upper(), settings)
    return {key: _make_path_absolute(key, value) for key, value in settings.items()}


def require_broker(settings: dict[str, str]) -> None:
    """Raise if librdkafka rejects a setting, or the broker is unreachable or rejects this client."""
    from ledger.backends.kafka.clients import Cluster

    cluster = Cluster(settings | read_kafka_environment(), _TIMEOUT_SECONDS)
    client = cluster.create_admin_client()
    with cluster.translate_errors("the cluster", client):
        client.list_topics(timeout=_TIMEOUT_SECONDS)


def _apply_protocol(protocol: str, settings: dict[str, str]) -> None:
    """Make the protocol in a broker's address the `security.protocol`, which alone governs the other brokers."""
    if protocol not in _PROTOCOLS:
        raise InvalidInput(f"a broker's address may start with {', '.join(f'{each}://' for each in _PROTOCOLS)} only")
    if settings.setdefault("security.protocol", protocol).upper() != protocol:
        raise InvalidInput(f"a broker's address starts with {protocol}://, but security.protocol is not {protocol}")


def _make_path_absolute(key: str, value: str) -> str:
    """Make a path setting absolute, because later commands run in other working directories."""
    is_path = key.endswith((".location", ".keytab")) and value not in ("", "probe")
    return str(Path(value).expanduser().absolute()) if is_path else value
