"""Which messages a subscriber accepts, and how many it reads. The tests publish them directly to a real broker."""

from contextlib import closing
from dataclasses import replace

from ledger import monitor
from ledger.core.entries import Entry
from ledger.core.format.events import Tick
from ledger.core.format.records import encode_event
from ledger.monitor import LiveTimelineEntry, queries, subscriber
from ledger.monitor.messages import MessageSigner
from ledger.signing.keyring import PrivateKey
from ledger.storage import clock
from tests.monitor.workloads import poll_items, record_ungated_writes
from tests.support.harness import A1, ZONE, wait_until


def publish_messages(harness, stream, values):
    log = harness.client.connection.replica.log
    topic = log.get_topic_name("G1", stream)
    log.topics.get().create_topics({topic: {}})
    for delivery in [log.get_producer().send(topic, value) for value in values]:
        delivery.result()


def build_signers(harness):
    """Return the processor's message signer, followed by three that subscribers must reject."""
    home = harness.client.home
    keys = [home.keyring.load_key("processor"), PrivateKey(), home.keyring.load_key(A1)]
    return [*(MessageSigner(home.ledger_id, key) for key in keys), MessageSigner(bytes(16), keys[0])]


def test_feed_deduplicates_alerts_and_requires_processor_signature(kafka):
    record_ungated_writes(kafka.first_agent)
    [alert] = monitor.get_alerts(kafka.client.home)
    genuine, *untrusted = [signer.encode_alert(alert) for signer in build_signers(kafka)]
    publish_messages(
        kafka, "alerts", [b"malformed", genuine.replace(b"defected", b"behaved!"), *untrusted, genuine, genuine]
    )
    with monitor.get_alerts(kafka.client.home, follow=True) as feed:
        assert poll_items(feed, 1) == [alert]
        assert feed.poll(0.3) is None


def test_forged_timeline_entry_is_dropped_without_hiding_valid_entry(kafka):
    def build_entry(lamport, agent):
        event, data, _ = encode_event(Tick(id=clock.generate_id()))
        return LiveTimelineEntry(Entry(ZONE, 0, lamport, 0, agent, event), data)

    processor, *others = build_signers(kafka)
    real, forged = build_entry(5, "genuine"), build_entry(2**60, "forgery")
    [genuine] = processor.encode_timeline([real])
    untrusted = [message for signer in others for message in signer.encode_timeline([forged])]
    publish_messages(kafka, "timeline", [genuine.replace(b"genuine", b"altered"), *untrusted, genuine])
    with monitor.open_live_timeline(kafka.client.home) as feed:
        assert poll_items(feed, 1) == [real]
        assert feed.poll(0.5) is None


def test_kafka_feed_starts_at_recent_alerts_or_after_cursor(kafka, monkeypatch):
    home, signer, opened = kafka.client.home, build_signers(kafka)[0], []
    record_ungated_writes(kafka.first_agent)
    [first] = monitor.get_alerts(home)
    alerts = [signer.sign_alert(replace(first, id=str(number))) for number in range(51)]
    publish_messages(kafka, "alerts", map(signer.encode_alert, alerts[:50]))
    open_alert = subscriber.decode_alert
    monkeypatch.setattr(subscriber, "decode_alert", lambda *arguments: opened.append(1) or open_alert(*arguments))
    monkeypatch.setattr(queries, "RECENT_CHANGE_COUNT", 3)
    with monitor.get_alerts(home, follow=True) as feed:
        assert (poll_items(feed, 3), len(opened)) == (alerts[47:50], 3)

    cursors = {}
    assert read_alert_changes(home, cursors, 50) == alerts[:50]
    publish_messages(kafka, "alerts", [signer.encode_alert(alerts[50])])
    assert (read_alert_changes(home, cursors, 1), len(opened)) == (alerts[50:], 3 + 51)
    assert read_alert_changes(home, {"G1": cursors["G1"]._replace(fingerprint=b"of another topic")}, 51) == alerts


def test_embedded_feed_starts_at_recent_alerts_or_after_cursor(embedded, monkeypatch):
    home, cursors = embedded.client.home, {}
    record_ungated_writes(embedded.first_agent)
    [first] = read_alert_changes(home, cursors, 1)
    record_ungated_writes(embedded.second_agent)
    [second] = read_alert_changes(home, cursors, 1)
    assert monitor.get_alerts(home) == monitor.list_open_alerts(home) == [first, second]
    assert read_alert_changes(home, {ZONE: cursors[ZONE]._replace(fingerprint=b"since lost")}, 2) == [first, second]
    monkeypatch.setattr(queries, "RECENT_CHANGE_COUNT", 1)
    with monitor.get_alerts(home, follow=True) as feed:
        assert (poll_items(feed, 1), feed.poll(0.2)) == ([second], None)


def read_alert_changes(home, cursors, count):
    changes = []
    with closing(queries.follow_alert_changes(home, "*", cursors)) as batches:
        wait_until(lambda: changes.extend(next(batches)) or len(changes) >= count, 60)
    return changes


def test_republished_alerts_are_deduplicated(kafka, monkeypatch):
    record_ungated_writes(kafka.first_agent)
    [template], signer = monitor.get_alerts(kafka.client.home), build_signers(kafka)[0]
    alerts = [signer.sign_alert(replace(template, id=str(number))) for number in range(6)]
    publish_messages(kafka, "alerts", map(signer.encode_alert, alerts[:5]))
    monkeypatch.setattr(queries, "RECENT_CHANGE_COUNT", 2)
    with monitor.get_alerts(kafka.client.home, follow=True) as feed:
        assert poll_items(feed, 2) == alerts[3:5]
        publish_messages(kafka, "alerts", map(signer.encode_alert, alerts))
        assert poll_items(feed, 1) == alerts[5:]
