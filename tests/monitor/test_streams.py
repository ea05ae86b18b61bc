"""The Faust app and `ledger serve`, as real processes on a real broker."""

import io
import json
import shutil
import signal
from contextlib import ExitStack, closing
from importlib.resources import files
from pathlib import Path

import fastavro
import psutil
import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

import ledger
from benchmarks.fleet import fetch_worker_assignments
from ledger import monitor
from ledger.cli import serve
from ledger.core.format.ids import format_id
from tests.monitor.processes import SERVE_ARGUMENTS, WORKER_ARGUMENTS, start_process
from tests.monitor.workloads import (
    complete_decision,
    get_timeline_key,
    poll_items,
    record_ungated_writes,
    replay_timeline,
)
from tests.support.harness import A1, A2, Harness, run_cli, wait_until


def consume_raw_messages(harness, stream):
    """Yield raw and decoded messages, using only a standard consumer, fastavro and the schema file."""
    name = "alert.v1" if stream == "alerts" else f"{stream}.v2"
    schema = json.loads(files("ledger.schemas").joinpath(f"{name}.avsc").read_text())
    fingerprint = fastavro.schema.fingerprint(fastavro.schema.to_parsing_canonical_form(schema), "CRC-64-AVRO")
    with closing(Consumer({"bootstrap.servers": harness.bootstrap, "group.id": "plain"})) as consumer:
        consumer.assign([TopicPartition(f"ledger.{harness.client.id}.G1.{stream}", 0, OFFSET_BEGINNING)])
        while True:
            value = wait_until(lambda: consumer.poll(0.1), 60).value()
            assert value[:10] == b"\xc3\x01" + bytes.fromhex(fingerprint)
            yield value, fastavro.schemaless_reader(io.BytesIO(value[10:]), schema)


def assert_live_equals_replay(harness):
    harness.gatekeeper.stop()
    home, rows = harness.client.home, replay_timeline(harness)
    with monitor.open_live_timeline(home) as feed:
        timeline = poll_items(feed, len(rows))
    assert sorted(map(get_timeline_key, timeline)) == rows
    on_time = [get_timeline_key(live) for live in timeline if not live.late]
    assert on_time == sorted(on_time)

    expected = monitor.get_alerts(home)
    with monitor.get_alerts(home, follow=True) as feed:
        assert set(poll_items(feed, len(expected))) == set(expected) != set()
        assert feed.poll(0.3) is None

    unseen = [monitor.get_metrics(home, zone)[0].row() for zone in harness.client.zones("G1")]
    with closing(consume_raw_messages(harness, "metrics")) as messages:
        while unseen:
            _, row = next(messages)
            unseen = [
                metrics for metrics in unseen if any(metrics[name] != row[name] for name in metrics.keys() - {"time"})
            ]


def test_serve_output_equals_replay_and_excludes_other_ledgers(kafka, tmp_path, bootstrap):
    complete_decision(kafka.first_agent, batch="first")
    server = start_process(kafka, *SERVE_ARGUMENTS, "--processors")
    with Harness(tmp_path / "other", bootstrap) as other:
        record_ungated_writes(other.first_agent)
        assert [alert.agent for alert in monitor.get_alerts(other.client.home)] == [A1]
    kafka.admin.add_zone("G2.U1.P1.Z1")
    record_ungated_writes(kafka.second_agent)
    record_ungated_writes(kafka.add_agent("G2.U1.P1.Z1.A1"))
    assert_live_equals_replay(kafka)

    _, alert = next(consume_raw_messages(kafka, "alerts"))
    assert (alert["kind"], alert["agent"], alert["ledger"]) == ("defection", A2, kafka.client.id)
    key = Ed25519PublicKey.from_public_bytes(kafka.client.home.keyring.get_public_key("processor"))
    for stream, context in {"alerts": b"alert v1", "metrics": b"metrics v2", "timeline": b"timeline v2"}.items():
        value, fields = next(consume_raw_messages(kafka, stream))
        key.verify(fields["signature"], b"evidence-ledger " + context + b"\n" + value[:-64])
    assert fields["entries"][0]["kind"] == "opening"
    server.terminate()
    assert server.wait() == 0


@pytest.mark.parametrize("fault", ["raises", "mid_batch", "mid_rebalance"])
def test_output_equals_replay_after_worker_failure(kafka, fault):
    worker = start_process(kafka, Path(__file__).with_name("failing_worker.py"), fault)
    complete_decision(kafka.first_agent)
    record_ungated_writes(kafka.second_agent)
    kafka.admin.add_zone("G1.U1.P1.Z2")
    assert worker.wait() == (1 if fault == "raises" else -signal.SIGKILL)
    record_ungated_writes(kafka.first_agent)
    start_process(kafka, *WORKER_ARGUMENTS)
    assert_live_equals_replay(kafka)


def test_worker_resumes_by_itself_after_broker_outage(kafka, capfd):
    worker = start_process(kafka, Path(__file__).with_name("failing_worker.py"), "outage")
    complete_decision(kafka.first_agent)
    record_ungated_writes(kafka.second_agent)
    assert_live_equals_replay(kafka)
    assert worker.poll() is None
    assert "restarting the worker" in capfd.readouterr().err


def test_feed_yields_only_new_events_after_worker_index_is_deleted(kafka):
    complete_decision(kafka.first_agent)
    worker = start_process(kafka, *WORKER_ARGUMENTS)
    old_events = replay_timeline(kafka)
    with monitor.open_live_timeline(kafka.client.home) as feed:
        poll_items(feed, len(old_events))
    with monitor.open_live_timeline(kafka.client.home, past=False) as feed:
        worker.terminate()
        worker.wait()
        shutil.rmtree(kafka.home / "index")
        start_process(kafka, *WORKER_ARGUMENTS)
        new_id, received = kafka.first_agent.record("After the restart").id, []
        while not received or format_id(received[-1].entry.event.id) != new_id:
            received += poll_items(feed, 1)
    assert set(map(get_timeline_key, received)).isdisjoint(old_events)


def test_remaining_worker_continues_after_peer_exits(kafka):
    second_gatekeeper = kafka.start_gatekeeper()  # its verdicts are repeats, which no timeline shows
    complete_decision(kafka.first_agent)
    first, _ = start_process(kafka, *WORKER_ARGUMENTS), start_process(kafka, *WORKER_ARGUMENTS)
    record_ungated_writes(kafka.first_agent)
    first.terminate()
    assert first.wait() == 0
    record_ungated_writes(kafka.second_agent)
    complete_decision(kafka.first_agent)
    second_gatekeeper.stop()
    assert_live_equals_replay(kafka)


def test_zone_assignment_is_balanced_sticky_and_fails_over(kafka):
    def add_zone(number):
        kafka.admin.add_zone(f"G1.U1.P{number}.Z1")
        return kafka.add_agent(f"G1.U1.P{number}.Z1.A1")

    def get_balanced_assignment(workers):
        assignments = fetch_worker_assignments(kafka.client)
        is_complete = sorted(zone for assignment in assignments.values() for zone in assignment) == sorted(
            log.list_zones()
        )
        return len(assignments) == workers and is_complete and assignments

    log, agents = kafka.client.connection.replica.log, [kafka.first_agent, *map(add_zone, (2, 3, 4))]
    first, _ = start_process(kafka, *WORKER_ARGUMENTS), start_process(kafka, *WORKER_ARGUMENTS)
    before = wait_until(lambda: get_balanced_assignment(2), 60)
    fewer, more = sorted(map(len, before.values()))
    assert more - fewer <= 1
    agents.append(add_zone(10))  # it sorts between others, so a round-robin reassignment would move them
    after = wait_until(lambda: get_balanced_assignment(2), 60)
    assert sum(len(assignment - after[member]) for member, assignment in before.items()) <= 1

    first.kill()
    for agent in agents:
        record_ungated_writes(agent)
    wait_until(lambda: get_balanced_assignment(1), 60)
    assert_live_equals_replay(kafka)


def test_new_zone_is_discovered_without_periodic_metadata_refresh(kafka):
    patch_code = "import streams.membership as membership; membership.METADATA_REFRESH_SECONDS = 600"
    start_process(kafka, "-c", f"{patch_code}; from streams.__main__ import main; main()")
    with monitor.get_alerts(kafka.client.home, follow=True) as feed:
        for zone in ("G1.U1.P2.Z1", "G2.U1.P1.Z1"):
            kafka.admin.add_zone(zone)
            record_ungated_writes(kafka.add_agent(f"{zone}.A1"))
            assert poll_items(feed, 1)[0].zone == zone
        record_ungated_writes(kafka.first_agent)
        assert poll_items(feed, 1)[0].agent == A1


def test_processor_exits_when_serve_is_killed(kafka):
    server = start_process(kafka, *SERVE_ARGUMENTS)
    [child] = psutil.Process(server.pid).children()
    server.kill()
    wait_until(lambda: has_ended(child))


def test_serve_keeps_gatekeeper_and_restarts_failed_processor(kafka, capfd):
    kafka.gatekeeper.stop()
    server = start_process(kafka, *SERVE_ARGUMENTS)
    [child] = psutil.Process(server.pid).children()
    child.kill()
    wait_until(lambda: has_ended(child))
    record_ungated_writes(kafka.first_agent)
    with monitor.get_alerts(kafka.client.home, follow=True) as feed:
        assert poll_items(feed, 1)[0].agent == A1
    server.terminate()
    assert server.wait() == 0
    assert "the stream processor exited with status -9; restarting it" in capfd.readouterr().err


def test_serve_without_gatekeeper_exits_when_processor_fails(kafka):
    server = start_process(kafka, *SERVE_ARGUMENTS, "--processors")
    [child] = psutil.Process(server.pid).children()
    child.kill()
    assert server.wait() == 1


def test_every_compression_codec_is_read(kafka):
    start_process(kafka, *WORKER_ARGUMENTS)
    with monitor.open_live_timeline(kafka.client.home) as feed:
        for codec in ("gzip", "snappy", "lz4", "zstd"):
            with ledger.connect(kafka.home, kafka={"compression.type": codec}) as client:
                decision = client.agent(A1).propose(codec, rationale="compressible " * 100)
                assert decision.state == "approved"
        rows = replay_timeline(kafka)
        assert set(map(get_timeline_key, poll_items(feed, len(rows)))) == set(rows)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_serve_reports_missing_streams_extra(kafka, monkeypatch):
    monkeypatch.setattr(serve, "find_spec", lambda _: None)
    result = run_cli(kafka.home, "serve")
    assert result.exit_code == 2
    assert 'pip install ".[streams]"' in result.output


def test_worker_with_empty_assignment_reports_ready(tmp_path, bootstrap):
    ledger.create(tmp_path / "home", kafka=bootstrap, passphrases=False).close()  # it has one topic, the root directory
    with ExitStack() as harness:
        harness.home = tmp_path / "home"
        workers = [start_process(harness, *WORKER_ARGUMENTS) for _ in range(3)]
        assert [worker.poll() for worker in workers] == [None] * 3
