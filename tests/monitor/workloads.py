"""Agent workloads, and helpers that read the resulting alerts and timeline."""

import pytest

import ledger
from ledger import monitor
from ledger.core.fold_result import AcceptedBatch
from ledger.storage.index import Index
from tests.support.harness import wait_until


def complete_decision(agent, task=None, **options):
    decision = agent.propose("work", rationale="It is due", task=task, **options)
    with decision.execute():
        pass
    return decision


def record_ungated_writes(agent, output_count=8):
    return [agent.record("Wrote it directly", writes=[f"file/{number}"]).id for number in range(output_count)]


def propose_duplicate_task(agent, task):
    with pytest.raises(ledger.Refused):
        agent.propose("work", rationale="It is due", task=task)


def list_alert_states(harness):
    return [(alert.kind, alert.state) for alert in monitor.get_alerts(harness.client.home)]


def replay_timeline(harness):
    """Return each event's (Lamport time, zone, position, id) from a new fold, independent of the live timeline."""
    log, index, rows = harness.client.connection.replica.log, Index(harness.client.home.ledger_id, None), []
    with index.open_transaction():
        for name in log.list_zones():
            steps = [index.get_zone(name).fold_record(offset, record) for offset, record in log.read(name)]
            rows += [
                (step.span.lamport + number, name, step.span.position + number, event_id)
                for step in steps
                if isinstance(step, AcceptedBatch)
                for number, event_id in enumerate(step.batch.ids)
                if step.span.position + number not in step.repeats
            ]
    index.close()
    return sorted(rows)


def get_timeline_key(item):
    return item.entry.lamport, item.entry.zone, item.entry.position, item.entry.event.id


def poll_items(feed, count):
    return [wait_until(lambda: feed.poll(0.1), 60) for _ in range(count)]
