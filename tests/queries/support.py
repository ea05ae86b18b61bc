"""A sample workload, and a reference timeline that is computed without the shared index."""

import pytest

import ledger
from ledger.core.entries import Entry
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format.records import Writer, encode_event
from ledger.storage import clock
from ledger.storage.index import Index
from tests.support.harness import ZONE

REMOTE_ZONE = "G1.U1.P2.Z1"


def get_replica(harness):
    return harness.client.connection.replica


def freeze_replica(harness):
    """Sync the replica and stop the gatekeeper, so that the log no longer grows. Return the replica."""
    harness.client.current()
    if harness.gatekeeper:
        harness.gatekeeper.stop()
    return get_replica(harness)


def build_entries(span, batch):
    for index, event in enumerate(batch.events):
        yield Entry(batch.header.zone, span.position + index, span.lamport + index, span.time, span.principal, event)


def scan_timeline(replica):
    entries, index = [], Index(replica.home.ledger_id, None)
    with index.open_transaction():
        for name in replica.log.list_zones():
            for offset, record in replica.log.read(name):
                if isinstance(step := index.get_zone(name).fold_record(offset, record), AcceptedBatch):
                    entries += [
                        entry for entry in build_entries(step.span, step.batch) if entry.position not in step.repeats
                    ]
    index.close()
    return sorted(entries, key=lambda entry: entry.sort_key)


def append_batch(harness, key, events, *, time=None, zone=ZONE):
    """Append one batch directly to the log."""
    home = harness.client.home
    writer = Writer(home.ledger_id, zone, home.keyring.load_key(key), clock.generate_id())
    batch = writer.sign_batch([encode_event(event) for event in events], clock.now() if time is None else time)
    get_replica(harness).log.append(zone, [batch.record])


def add_cross_zone_agent(harness):
    harness.admin.add_zone(REMOTE_ZONE)
    return harness.add_agent(f"{REMOTE_ZONE}.A1", zones=ZONE, name="courier")


def run_refund(harness, order=17, **overrides):
    name = f"order/{order}"
    options = {"input": {"amount": 40}, "task": f"refund/{order}", "writes": [name], "risk": 0.9} | overrides
    decision = harness.first_agent.propose("refund", rationale="Paid twice", **options)
    harness.reviewer.approve(decision.id, "Checked the statement")
    with decision.execute(timeout=30) as run:
        run.output, run.versions[name] = {"paid": 40}, "v2"
    return decision


def run_sample_workload(harness):
    cross_zone_agent = add_cross_zone_agent(harness)
    for number in range(300):
        (harness.first_agent, cross_zone_agent)[number // 50 % 2].record(f"note {number}", wait=False)
    decisions = [run_refund(harness, 17), run_refund(harness, 18, reads={"order/17": "v2"})]
    with pytest.raises(ledger.Refused):
        harness.second_agent.propose("refund", rationale="Again", task="refund/17")
    harness.first_agent.record("Told the customer", decision=decisions[0])
    cross_zone_agent.record("Shipped", task="ship/1", writes={"order/17": "s1"}, depends_on=[decisions[0]])

    harness.second_agent.report_change("order/18", "v9", replaces="v2")
    return decisions
