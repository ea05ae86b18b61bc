"""Helpers for the tests of keys, erasure and recovery."""

import os
import subprocess

from ledger.core.format.ids import parse_id
from ledger.storage import payloads
from tests.support.harness import ZONE, run_cli


def run_cli_checked(home, *arguments):
    """Run a command, assert that it succeeds, and return its stripped output."""
    result = run_cli(home, *arguments)
    assert result.exit_code == 0, result.output
    return result.stdout.strip()


def make_unique_text():
    return os.urandom(12).hex()


def find_files_containing(text, *directories):
    """Searches in another process, because closing a database file in this one would drop SQLite's locks."""
    result = subprocess.run(["grep", "-rlsF", text, *directories], capture_output=True, text=True, check=False)
    return result.stdout.split()


def locate_event(harness, event):
    replica = harness.client.connection.replica
    return replica.get_event(replica.find_event(parse_id(event.id)))


def read_input(harness, event):
    """Return the input of `event` as readers get it, or None if it is erased or lost."""
    salted = harness.client.connection.replica.get_salted_value(locate_event(harness, event), "input")
    return salted and payloads.parse_salted_value(salted)


def read_stored_bundle(harness, event):
    """Return the store's newest copy of the payload bundle of `event`, even if the log has erased it."""
    return (
        harness.client.connection.replica.log.read_bundle(
            ZONE, payloads.get_bundle_key(locate_event(harness, event).batch)
        )
        or b""
    )
