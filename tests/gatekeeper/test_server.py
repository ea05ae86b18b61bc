"""The gatekeeper server on Kafka: outages, failover, and the clients that listen for its verdicts."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

import ledger
from ledger import broker
from ledger.backends.kafka.reader import TopicFollower
from ledger.backends.kafka.server.gatekeeper import GatekeeperServer
from ledger.backends.kafka.server.zone_worker import ZoneWorker
from ledger.core.format.events import Cancellation, Execution, Verdict
from ledger.core.format.fields import SECOND
from ledger.storage import clock
from tests.support.harness import A1, A2, ZONE, Harness, wait_until
from tests.support.sdk import (
    OTHER_ZONE,
    ChildProcess,
    assert_execution_refused,
    assert_refused,
    assert_verifies,
    execute_decision,
    get_head,
    get_log,
    read_batches,
    read_events,
    read_rationales,
    read_records,
    reconnect_client,
    run_gatekeeper,
    sign_record,
    truncate_zone,
    wait_for_checkpoint,
)


def connect_agent_with_timeout(harness, timeout=3):
    return harness.enter_context(ledger.connect(harness.home, timeout=timeout)).agent(A1)


def test_without_gatekeeper_nothing_runs_and_late_grants_are_released(kafka):
    granted = kafka.first_agent.propose("work", rationale="Due", task="executing")
    kafka.gatekeeper.stop()
    agent = connect_agent_with_timeout(kafka)
    with ThreadPoolExecutor() as pool:
        executing = pool.submit(assert_execution_refused, agent.decision(granted.id), "unavailable")
        with assert_refused("unavailable") as caught:
            agent.propose("work", rationale="Due", task="proposing")
    executing.result()
    assert "ledger serve" in str(caught.value)
    agent.flush()
    assert len(read_events(kafka, Cancellation)) == 1

    kafka.start_gatekeeper()
    for task in ("proposing", "executing"):
        execute_decision(kafka.second_agent.propose("work", rationale="Due", task=task))


def test_without_broker_nothing_runs(kafka):
    [port] = broker.find_free_ports(1)
    with ledger.connect(kafka.home, kafka={"bootstrap.servers": f"127.0.0.1:{port}"}, timeout=0.3) as client:
        with assert_refused("unavailable") as caught:
            client.agent(A1).propose("work", rationale="Due", task="t1")
        assert str(port) in str(caught.value)
        with pytest.raises(ledger.Unavailable):
            client.agent(A1).record("Seen")


def test_client_ignores_forged_replayed_and_mismatched_verdicts(kafka):
    execute_decision(kafka.first_agent.propose("work", rationale="Due"))
    held = kafka.first_agent.propose("pay", rationale="Due", risk=0.9)
    previous_verdict, valid_records = read_events(kafka, Verdict)[1], read_records(kafka)
    kafka.gatekeeper.stop()
    with ThreadPoolExecutor() as pool:
        execution = pool.submit(assert_execution_refused, held, "awaiting_approval")
        wait_until(lambda: len(read_events(kafka, Execution)) == 2)
        request = read_batches(kafka)[-1]
        matching_verdict = previous_verdict.model_copy(
            update={"request": request.ids[0], "request_hash": request.leaves[0]}
        )
        mismatched_verdict = previous_verdict.model_copy(update={"request": request.ids[0]})
        unsigned = bytearray(sign_record(kafka, "gatekeeper", matching_verdict))
        unsigned[-2] ^= 1
        forged = [sign_record(kafka, name, matching_verdict) for name in (A2, "reviewer", "root")]
        get_log(kafka).append(
            ZONE, [*forged, bytes(unsigned), sign_record(kafka, "gatekeeper", mismatched_verdict), *valid_records]
        )
        kafka.start_gatekeeper()
    execution.result()


def test_revoked_gatekeeper_exits_and_its_verdicts_are_ignored(kafka):
    agent = connect_agent_with_timeout(kafka)
    execute_decision(kafka.first_agent.propose("work", rationale="Due"))
    decision = agent.decision(kafka.first_agent.propose("work", rationale="Due").id)
    agent.record("Now watching the zone")
    previous_verdict = read_events(kafka, Verdict)[1]
    kafka.admin.revoke_keys("gatekeeper")
    wait_until(lambda: not kafka.gatekeeper.is_alive())
    with pytest.raises(ledger.Misconfigured, match="revoked"):
        kafka.gatekeeper.stop()

    with ThreadPoolExecutor() as pool:
        execution = pool.submit(assert_execution_refused, decision, "unavailable")
        wait_until(lambda: len(read_events(kafka, Execution)) == 2)
        request = [batch for batch in read_batches(kafka) if isinstance(batch.events[0], Execution)][-1]
        grant = previous_verdict.model_copy(update={"request": request.ids[0], "request_hash": request.leaves[0]})
        get_log(kafka).append(ZONE, [sign_record(kafka, "gatekeeper", grant)])
    execution.result()


@pytest.mark.parametrize("hours", [-1, 1])
def test_gatekeeper_stops_on_excessive_clock_skew(kafka, monkeypatch, hours):
    kafka.gatekeeper.stop()
    now = clock.now
    monkeypatch.setattr(clock, "now", lambda: now() + hours * 3600 * SECOND)
    with pytest.raises(ledger.Misconfigured, match="clock"):
        GatekeeperServer(kafka.client.home).run(threading.Event(), ready=pytest.fail)


def test_two_gatekeepers_agree_and_killing_one_loses_no_request(kafka):
    kafka.gatekeeper.stop()
    completed = []

    def run_decision():
        completed.append(
            execute_decision(kafka.first_agent.propose("work", rationale="Due", task=f"t{clock.generate_id().hex()}"))
        )

    def has_duplicate_verdict():
        run_decision()
        numbers = [verdict.number for verdict in read_events(kafka, Verdict)]
        return len(numbers) > len(set(numbers))

    with (
        ChildProcess(run_gatekeeper, kafka.home) as victim,
        ChildProcess(run_gatekeeper, kafka.home),
        ThreadPoolExecutor(4) as pool,
    ):
        wait_until(has_duplicate_verdict)
        before, futures = len(completed), [pool.submit(run_decision) for _ in range(60)]
        wait_until(lambda: len(completed) > before + 5)
        victim.kill()
        assert [each.exception() for each in futures] == [None] * 60
        wait_for_checkpoint(kafka)
    by_number = {}
    assert all(by_number.setdefault(verdict.number, verdict) == verdict for verdict in read_events(kafka, Verdict))
    assert len(by_number) == 3 * len(completed)
    assert_verifies(kafka)


def test_unsafe_topic_halts_only_its_zone_until_corrected(kafka, caplog):
    topics, topic = get_log(kafka).topics.get(), get_log(kafka).get_topic_name(ZONE)

    def set_retention(value, *, safe):
        entry = ConfigEntry("retention.ms", value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        topics.admin.incremental_alter_configs([resource])[resource].result()
        wait_until(lambda: (not topics.list_violations(topic)) == safe)

    kafka.admin.add_zone(OTHER_ZONE)
    other_agent = kafka.add_agent(f"{OTHER_ZONE}.A1")
    kafka.gatekeeper.stop()
    set_retention("604800000", safe=False)
    kafka.start_gatekeeper()
    assert "retention.ms" in caplog.text
    with pytest.raises(ledger.Misconfigured, match=r"retention\.ms"):
        connect_agent_with_timeout(kafka, 30).record("Would be deleted in a week")
    execute_decision(other_agent.propose("work", rationale="Due"))
    set_retention("-1", safe=True)
    execute_decision(kafka.first_agent.propose("work", rationale="Due"))


def test_log_truncation_stops_running_gatekeeper_and_client(kafka, caplog):
    agent = connect_agent_with_timeout(kafka, 3)
    for number in range(6):
        kafka.first_agent.record(str(number))
    agent.record("Now watching the zone")
    wait_for_checkpoint(kafka)
    truncate_zone(kafka, 5)
    wait_until(lambda: "record-loss" in caplog.text)
    with pytest.raises((ledger.LostTail, ledger.Unconfirmed)):
        agent.record("on a cut log")

    reconnect_client(kafka)
    kafka.admin.record_loss(ZONE, "Restored from a backup")
    execute_decision(kafka.second_agent.propose("work", rationale="Due"))
    agent.record("after the loss")
    assert read_rationales(kafka)[-1] == "after the loss"


def test_failed_listener_thread_is_replaced(kafka, monkeypatch):
    kafka.first_agent.record("before")
    (listener,) = [kafka.client.connection.process_state.channel._listener._thread]
    poll = TopicFollower.poll
    monkeypatch.setattr(
        TopicFollower, "poll", lambda *arguments: 1 / 0 if threading.current_thread() is listener else poll(*arguments)
    )
    listener.join()
    execute_decision(kafka.first_agent.propose("work", rationale="Due"))
    kafka.first_agent.record("after")
    assert read_rationales(kafka) == ["before", "after"]
    assert get_head(kafka).discard_count == 0


def test_gatekeeper_skips_idle_zones(kafka, monkeypatch):
    call_counts, sign_pending_events = Counter(), ZoneWorker.sign_pending_events

    def count_call(worker, now):
        call_counts[worker.name] += 1
        return sign_pending_events(worker, now)

    monkeypatch.setattr(ZoneWorker, "sign_pending_events", count_call)

    def is_only_active_zone_processed():
        call_counts.clear()
        execute_decision(kafka.first_agent.propose("work", rationale="Due"))
        wait_for_checkpoint(kafka)
        return call_counts[ZONE] and not call_counts["G0.U0.P0.Z0"] and not call_counts["G1.U0.P0.Z0"]

    assert wait_until(is_only_active_zone_processed)


@pytest.mark.timeout(400)
def test_requests_succeed_after_broker_restart(tmp_path):
    [port], directory = broker.find_free_ports(1), tmp_path / "kafka"
    try:
        broker.start_broker(directory, port=port)
        with Harness(tmp_path / "home", f"127.0.0.1:{port}") as harness:
            decision = harness.first_agent.propose("work", rationale="Due", task="before")
            agent = connect_agent_with_timeout(harness, 3)
            agent.record("before")
            broker.stop_broker(directory)
            with assert_refused("unavailable"):
                agent.propose("work", rationale="Due", task="meanwhile")
            broker.start_broker(directory, port=port)

            def try_flush():
                with suppress(ledger.Unavailable):
                    agent.flush()
                    return True

            wait_until(try_flush, 120)
            execute_decision(decision)
            execute_decision(harness.second_agent.propose("work", rationale="Due", task="meanwhile"))
            assert_verifies(harness)
    finally:
        broker.stop_broker(directory)


def test_first_event_after_idle_period_gets_current_timestamp(any_store_ledger, monkeypatch):
    any_store_ledger.first_agent.record("Before")
    wait_for_checkpoint(any_store_ledger)
    real_now = clock.now
    monkeypatch.setattr(clock, "now", lambda: real_now() + 200_000_000)
    since = clock.now()
    any_store_ledger.first_agent.record("After")
    assert list(any_store_ledger.client.timeline(kinds=["evidence"]))[-1].time >= since
