"""Compares the ledger with the responses that its clients received."""

import time
from collections import Counter


def find_violations(client, reports):
    entries = list(client.timeline())
    logged_counts = Counter(entry.row()["id"] for entry in entries)
    acknowledged_ids = {event_id for _, ids in reports["acknowledged"] for event_id in ids}
    completed_decisions = {entry.row()["decision"] for entry in entries if entry.kind == "outcome"}
    executions = [details for _, details in reports["ran"]]
    violations = {
        "acknowledged events lost": acknowledged_ids - logged_counts.keys(),
        "events duplicated": {event_id for event_id, count in logged_counts.items() if count > 1},
        "acknowledged outcomes lost": {details[0] for _, details in reports["completed"]} - completed_decisions,
        "tasks run twice": _find_duplicates(task for task, _, _ in executions),
        "grants used twice": _find_duplicates(decision for _, decision, _ in executions),
        "audit problems": client.verify().problems,
    }
    return {name: items for name, items in violations.items() if items}


def find_stream_differences(client, timeout_seconds):
    """Compare the stream processors' output with a replay. Call this after all writers have stopped."""
    replayed = {(entry.zone, entry.position): (entry.lamport, entry.event) for entry in client.timeline(zone="G1")}
    alerts = {alert.id: (alert.kind, alert.state, alert.events) for alert in client.alerts()}
    published, published_alerts, deadline = {}, {}, time.monotonic() + timeout_seconds
    with client.live_timeline("G1") as feed, client.alerts(follow=True) as alert_feed:
        while (len(published) < len(replayed) or published_alerts != alerts) and time.monotonic() < deadline:
            while live := feed.poll(0.1):
                published[live.entry.zone, live.entry.position] = live.entry.lamport, live.entry.event
            while alert := alert_feed.poll(0.1):
                published_alerts[alert.id] = alert.kind, alert.state, alert.events
    violations = {
        "timeline entries differ": _find_differing_keys(published, replayed),
        "alerts differ": _find_differing_keys(published_alerts, alerts),
    }
    return {name: items for name, items in violations.items() if items}


def _find_duplicates(items):
    return [item for item, count in Counter(items).items() if count > 1]


def _find_differing_keys(actual, expected):
    return [key for key in actual.keys() | expected.keys() if actual.get(key) != expected.get(key)]
