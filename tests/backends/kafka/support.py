"""Helpers for tests of Kafka clients that start without an index."""

import os
import shutil

import ledger
from ledger.core.format.events import Evidence
from ledger.core.format.values import NULL_HASH
from ledger.storage import clock
from ledger.storage.log import Bundle
from tests.support.harness import A2, ZONE
from tests.support.sdk import get_log, sign_record


def append_filler_records(harness, record_count=40):
    fields = {"type": "observation", "confidence": None, "input_hash": NULL_HASH, "output_hash": NULL_HASH}
    notes = [
        Evidence(id=clock.generate_id(), time=0, rationale="Seen", context=None, **fields) for _ in range(record_count)
    ]
    bundles = [Bundle(note.id + bytes(16), b"someone else's") for note in notes]
    get_log(harness).append(ZONE, [sign_record(harness, A2, note) for note in notes], bundles)


def connect_from_new_home(harness, **options):
    """Connect from a copy of the home that has the keys, but no index and no high-water marks."""
    home = harness.home.parent / os.urandom(4).hex()
    shutil.copytree(harness.home, home, ignore=shutil.ignore_patterns("index", "seen"))
    return harness.enter_context(ledger.connect(home, **options))


def count_folded_records(client, zone=ZONE):
    index = client.connection.replica.index
    with index.open_transaction():
        return index.get_zone(zone).offset + 1
