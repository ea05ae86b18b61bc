"""Queries decode only the records that they need, each about once, regardless of the log's length."""

from itertools import islice

import pytest

from ledger.admin.doctor import run_checks
from ledger.audit.deep import list_invalidated_events, run_deep_audit
from ledger.core.format.ids import format_id
from ledger.core.format.records import open_record
from ledger.queries.dependents import find_dependents
from tests.queries.support import freeze_replica


@pytest.fixture
def decoded_records(monkeypatch):
    """The records that a replica verifies and decodes."""
    records = []
    monkeypatch.setattr("ledger.storage.replica.open_record", lambda data: records.append(data) or open_record(data))
    return records


def count_records(harness):
    return sum(1 for _ in freeze_replica(harness).log.read(harness.first_agent.zone))


def record_dependency_chain(harness, links=300):
    events = [harness.first_agent.record("source")]
    for number in range(links):
        events.append(
            harness.first_agent.record("link", depends_on=[events[-1]], input=number, task=f"{number}", wait=False)
        )
    harness.first_agent.flush()
    return events


def test_dependency_chain_decodes_each_batch_once(embedded, decoded_records):
    source, *links = record_dependency_chain(embedded)
    record_count = count_records(embedded)
    decoded_records.clear()
    actual = [
        (format_id(each.entry.event.id), each.depth) for each in find_dependents(freeze_replica(embedded), source.id)
    ]
    assert actual == [(link.id, depth) for depth, link in enumerate(links, 1)]
    assert 0 < len(decoded_records) <= record_count < len(links)


def test_first_of_many_dependents_decodes_one_record(embedded, decoded_records):
    source = embedded.first_agent.record("source")
    citing = [embedded.first_agent.record("cites", depends_on=[source]) for _ in range(50)]
    replica = freeze_replica(embedded)
    decoded_records.clear()
    assert [format_id(each.entry.event.id) for each in islice(find_dependents(replica, source.id), 1)] == [citing[0].id]
    assert len(decoded_records) == 1


def test_deep_audit_and_invalidation_list_decode_each_batch_once(embedded, decoded_records):
    source, *links = record_dependency_chain(embedded)
    record_count = count_records(embedded)
    decoded_records.clear()
    assert len(list(run_deep_audit(embedded.client.home, embedded.reviewer.inner.signer, rate=1))) == len(links)
    assert 0 < len(decoded_records) <= record_count < len(links)

    embedded.reviewer.judge(source.id, "invalid", "It was made up")
    decoded_records.clear()
    assert len(list(list_invalidated_events(freeze_replica(embedded)))) == 1 + len(links)
    assert 0 < len(decoded_records) <= 2 * record_count


def test_doctor_checks_pages_of_large_files_only_if_deep(embedded, monkeypatch):
    embedded.first_agent.record("kept")
    checked = []
    monkeypatch.setattr("ledger.backends.diagnosis.MAX_CHECKED_BYTES", -1)
    monkeypatch.setattr("ledger.backends.diagnosis.find_corruption", lambda path: checked.append(path.name))
    details = {each.check: each.detail for each in run_checks(embedded.client.home)}
    assert not checked
    assert "--deep" in details["log"]
    assert "--deep" in details["index_files"]
    list(run_checks(embedded.client.home, deep=True))
    assert {"log.db", embedded.client.home.get_index_path("zones").name} <= set(checked)
