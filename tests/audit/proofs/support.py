from contextlib import closing

import pytest

from ledger.audit.proof_builder import prove_event
from ledger.core.format.ids import parse_id
from ledger.core.format.records import open_record
from tests.support.harness import ZONE, run_cli
from tests.support.paths import DATA_DIRECTORY

SHARED_DATA_DIRECTORY = DATA_DIRECTORY
needs_shared_data = pytest.mark.skipif(not SHARED_DATA_DIRECTORY.is_dir(), reason="../shared/data is absent")


def get_cli_output(harness, *arguments):
    result = run_cli(harness.home, *arguments)
    assert result.exit_code == 0, result.output
    return result.stdout_bytes


def build_proof(harness, event):
    return prove_event(harness.client.current(), parse_id(event.id))


def read_records(harness, zone=ZONE):
    with closing(harness.client.home.open_log()) as log:
        return [record for _, record in log.read(zone)]


def read_batches(harness, zone=ZONE):
    return [open_record(record) for record in read_records(harness, zone)]


def flip_bit(data, index, bit=1):
    return data[:index] + bytes([data[index] ^ bit]) + data[index + 1 :]
