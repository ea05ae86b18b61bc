"""Registers the agents that adapters create for themselves on first use."""

from ledger.client.blocking import Agent
from ledger.client.client import Book
from ledger.core.coordinates import get_zone_name
from ledger.gatekeeper.lookups import PRINCIPAL


def get_or_enrol_agent(client: Book, coordinate: str, name: str, *, by: str) -> Agent:
    """Return the agent at `coordinate`, granting it with the key named `by` if it never was. A revocation stands."""
    if not _was_granted(client, coordinate):
        with client.home.keyring.lock_keys():  # its first calls may come all at once
            if not _was_granted(client, coordinate):
                client.admin(key=by).add_agent(coordinate, name=name)
    return client.agent(coordinate)


def _was_granted(client: Book, coordinate: str) -> bool:
    return client.connection.state_reader.look_up(get_zone_name(coordinate), PRINCIPAL, coordinate.encode()) is not None
