"""Every release must verify and extend the ledger that the first release wrote."""

import json
import tarfile

import pytest

import ledger
from ledger.audit.archive import verify_file
from ledger.audit.container import read_entries
from ledger.audit.verify import verify_ledger
from ledger.core.crypto.keys import parse_key
from ledger.core.format.records import open_record
from ledger.core.format.versions import FORMATS
from tests.fixtures.make_ledger import EXPECTED_ROOTS_PATH, EXPORT_PATH, HOME_ARCHIVE_PATH
from tests.support.harness import A1


@pytest.fixture
def expected():
    return json.loads(EXPECTED_ROOTS_PATH.read_bytes())


def get_zone_heads(report):
    return {name: [zone.size, zone.root.hex()] for name, zone in report.zones.items()}


def test_released_export_verifies_with_initial_and_rotated_root_key(expected):
    initial_root, rotated_root = expected["roots"]
    assert initial_root != rotated_root
    for root in (initial_root, rotated_root):
        report = verify_file(EXPORT_PATH, parse_key(root))
        assert report.problems == []
        assert get_zone_heads(report) == expected["zones"]


def test_released_export_contains_every_event_kind():
    records = [entry.record for entry in read_entries(EXPORT_PATH) if entry.record != b"not a record"]
    assert {type(event) for record in records for event in open_record(record).events} == set(FORMATS[1].branches)


def test_released_home_opens_and_accepts_writes(expected, tmp_path):
    with tarfile.open(HOME_ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path / "home", filter="data")
    with ledger.connect(tmp_path / "home") as client:
        assert get_zone_heads(verify_ledger(client.home)) == expected["zones"]
        with client.agent(A1).propose("ship", rationale="Ready", task="ship/4").execute():
            pass
        with pytest.raises(ledger.Refused, match="duplicate_task"):
            client.agent("G1.U1.P1.Z2.A1").propose("refund", rationale="Again", task="refund/17")
    assert verify_ledger(client.home).problems == []
