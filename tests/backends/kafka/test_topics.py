"""Topics that are reconfigured, truncated or recreated outside the ledger."""

import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import BrokerMetadata

import ledger
from ledger.admin import doctor
from ledger.backends.kafka.diagnostics import check_heartbeats
from ledger.backends.kafka.reader import TopicFollower
from ledger.backends.kafka.server import topic_monitor
from ledger.backends.kafka.topics import TopicAdmin, choose_replication_factor
from ledger.core.coordinates import ROOT_DIRECTORY
from tests.backends.kafka.support import append_filler_records, connect_from_new_home
from tests.support.harness import A1, A2, ZONE, GatekeeperThread, run_cli, wait_until
from tests.support.sdk import (
    OTHER_ZONE,
    assert_verifies,
    execute_decision,
    get_channel,
    get_head,
    get_log,
    read_rationales,
    reconnect_client,
    truncate_zone,
    wait_for_checkpoint,
)


def change_topic_setting(harness, topic, name, value):
    topics = get_log(harness).topics.get()
    topics.alter_setting(topic, name, value)
    wait_until(lambda: topics.get_settings(topic)[name] == value)


def test_erasure_covers_recreated_and_longer_payload_topic(kafka):
    log, topic = get_log(kafka), get_log(kafka).get_topic_name(ZONE, "payloads")
    kafka.client.show([kafka.first_agent.record("old", input=number) for number in range(3)][-1].id)
    log.topics.get().admin.delete_topics([topic])[topic].result()
    wait_until(lambda: topic not in log.topics.get().list_topics())
    reconnect_client(kafka)
    get_log(kafka).create_zone(ZONE)
    secret, *_ = [kafka.first_agent.record("new", input=f"secret{number}") for number in range(5)]

    assert "secret0" in run_cli(kafka.home, "show", secret.id).output
    run_cli(kafka.home, "erase", secret.id)
    newest = {bundle.key: bundle.data for bundle in get_log(kafka).read_bundles(ZONE)}
    assert [b"secret0" in data for data in newest.values()] == [False] * 5
    assert run_cli(kafka.home, "erase", "--status").exit_code == 1  # until compaction


def test_corrupt_payload_index_is_rebuilt(kafka):
    note = kafka.first_agent.record("one", input="kept")
    assert "kept" in run_cli(kafka.home, "show", note.id).output
    path = kafka.client.home.get_index_path("payloads")
    path.write_bytes(bytes(path.stat().st_size))
    assert "try again" in run_cli(kafka.home, "show", note.id).output
    assert "kept" in run_cli(kafka.home, "show", note.id).output


def test_running_gatekeeper_halts_zone_whose_topic_becomes_unsafe(kafka, monkeypatch, caplog):
    checked_topics, faults = set(), TopicAdmin.list_violations
    monkeypatch.setattr(
        TopicAdmin,
        "list_violations",
        lambda self, topic, *rest: checked_topics.add(topic) or faults(self, topic, *rest),
    )
    monkeypatch.setattr(topic_monitor, "CHECK_INTERVAL_SECONDS", 0)
    status, topic = kafka.gatekeeper.server.status, get_log(kafka).get_topic_name(ZONE)
    change_topic_setting(kafka, topic, "retention.ms", "604800000")
    wait_until(lambda: status.halted_zones == (ZONE,))
    assert "retention.ms" in caplog.text
    assert checked_topics == {topic}  # safe topics need no request of their own
    change_topic_setting(kafka, topic, "retention.ms", "-1")
    execute_decision(kafka.first_agent.propose("work", rationale="Due"))


def test_deleting_first_records_halts_zone_and_fails_doctor(kafka, monkeypatch, caplog):
    monkeypatch.setattr(topic_monitor, "CHECK_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("ledger.backends.kafka.diagnostics.GATEKEEPER_TIMEOUT_SECONDS", 0.2)
    kafka.first_agent.record("one")
    wait_for_checkpoint(kafka)
    log = get_log(kafka)
    (deletion,) = log.topics.get().admin.delete_records([TopicPartition(log.get_topic_name(ZONE), 0, 2)]).values()
    deletion.result()
    wait_until(lambda: kafka.gatekeeper.server.status.halted_zones == (ZONE,))
    assert "below offset 2" in caplog.text

    reconnect_client(kafka)
    with pytest.raises(ledger.Misconfigured, match="ledger restore"):
        kafka.first_agent.propose("work", rationale="Due")
    (diagnosis,) = [each for each in doctor.run_checks(kafka.client.home) if each.check == "topics"]
    assert diagnosis.status == "failed"
    assert "ledger restore" in diagnosis.remedy


def test_low_max_message_bytes_is_reported_and_loses_no_payload(kafka):
    topic = get_log(kafka).get_topic_name(ZONE, "payloads")
    kafka.first_agent.record("before", input=1)

    def accepts_large_message():  # the broker reports a setting a little before it applies it
        return get_log(kafka).get_producer().send(topic, bytes(300_000), b"probe").exception() is None

    change_topic_setting(kafka, topic, "max.message.bytes", "200000")
    wait_until(lambda: not accepts_large_message())
    with pytest.raises(ledger.Misconfigured, match=r"max\.message\.bytes") as refusal:
        kafka.first_agent.record("large", input="x" * 300_000)
    assert isinstance(refusal.value, ledger.Unconfirmed)
    with pytest.raises(ledger.Misconfigured, match=r"max\.message\.bytes"):
        kafka.first_agent.record("behind it")
    change_topic_setting(kafka, topic, "max.message.bytes", "950000")  # a chunk would fit, but not a batch of them
    with ledger.connect(kafka.home) as client, pytest.raises(ledger.Misconfigured, match=r"max\.message\.bytes"):
        client.agent(A2).record("from a new client", input=1)

    change_topic_setting(kafka, topic, "max.message.bytes", "1048588")
    wait_until(accepts_large_message)
    kafka.first_agent.record("after")
    assert read_rationales(kafka) == ["before", "large", "after"]
    assert any(b"x" * 300_000 in bundle.data for bundle in get_log(kafka).read_bundles(ZONE))
    assert_verifies(kafka)


def test_client_settings_that_would_block_writes_are_overridden(kafka):
    with ledger.connect(kafka.home, kafka={"delivery.report.only.error": True, "message.max.bytes": 10_000}) as client:
        client.agent(A1).record("large", input="x" * 300_000)
    assert read_rationales(kafka) == ["large"]


def test_new_zone_gets_at_least_replica_count_of_root_directory(kafka, monkeypatch):
    log = get_log(kafka)
    admin, root = log.topics.get().admin, log.get_topic_name(ROOT_DIRECTORY)
    cluster = admin.list_topics(root, timeout=30)
    cluster.brokers = dict.fromkeys(range(2), BrokerMetadata())
    cluster.topics[root].partitions[0].replicas = [0, 1, 2]
    assert (choose_replication_factor(cluster, root), choose_replication_factor(cluster, "not yet made")) == (3, 2)
    with monkeypatch.context() as patch:
        patch.setattr(admin, "list_topics", lambda **_: cluster)
        with pytest.raises(ledger.Unavailable, match="replication factor of 3"):
            log.create_zone(OTHER_ZONE)
    assert OTHER_ZONE not in log.list_zones()


def test_heartbeat_check_detects_stopped_gatekeeper_while_zones_are_idle(kafka):
    assert list(check_heartbeats(get_log(kafka))) == []
    kafka.gatekeeper.stop()
    assert [each.status for each in check_heartbeats(get_log(kafka))] == ["failed"]


def test_paused_client_keeps_high_water_mark_after_log_is_truncated_and_regrows(kafka, monkeypatch, tmp_path):
    for number in range(4):
        kafka.first_agent.record(str(number))
    wait_for_checkpoint(kafka)
    kafka.gatekeeper.stop()
    listener, marks, log = get_channel(kafka)._listener, kafka.client.home.high_water_marks, get_log(kafka)
    kafka.first_agent.record("the last that it hears")
    paused, resume, poll = threading.Event(), threading.Event(), TopicFollower.poll

    def pause_once(tail, timeout):
        if threading.current_thread() is listener._thread and not paused.is_set():
            tail._consumer.pause(tail._consumer.assignment())
            paused.set()
            resume.wait(60)
            tail._consumer.resume(tail._consumer.assignment())
        return poll(tail, timeout)

    monkeypatch.setattr(TopicFollower, "poll", pause_once)
    paused.wait()
    size, previous_marks = get_head(kafka).checkpointed_size, marks.get_marks(ZONE)
    truncate_zone(kafka, 4)
    monkeypatch.setenv("LEDGER_STATE_DIR", str(tmp_path / "another machine"))
    with closing(connect_from_new_home(kafka)) as other_client:
        other_host = SimpleNamespace(client=other_client)
        append_filler_records(other_host)
        gatekeeper = GatekeeperThread(other_client.home)
        gatekeeper.start()
        kafka.callback(gatekeeper.stop)
        wait_until(lambda: get_head(other_host).checkpointed_size > size + 20)
    resume.set()

    wait_until(lambda: ZONE not in listener.subscriptions or marks.get_marks(ZONE) != previous_marks)
    assert marks.get_marks(ZONE) == previous_marks
    end = log.get_end_offset(ZONE)
    with pytest.raises(ledger.LostTail):
        kafka.first_agent.propose("work", rationale="Due")
    assert log.get_end_offset(ZONE) == end


def test_failure_to_tail_one_topic_loses_no_record_of_another(kafka):
    log, offsets = get_log(kafka), []
    with closing(TopicFollower(log.cluster, wait_ms=50)) as tail:
        tail.add_topic(ZONE, log.get_topic_name(ZONE), 0)
        for _ in range(20):  # the zone's records arrive meanwhile
            with pytest.raises(ledger.NotFound):
                tail.add_topic("missing", log.get_topic_name("missing"), 0)
        wait_until(lambda: offsets.extend(each.offset for each in tail.poll(0.1)) or offsets, 10)
    assert offsets[0] == 0
