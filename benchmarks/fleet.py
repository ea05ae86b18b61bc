"""`serve` with 200 zones and 2,000 agents, and the stream processors' throughput and failover."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import product
from os import urandom
from typing import NamedTuple, cast

import psutil
import urllib3

import ledger
from benchmarks import baselines
from benchmarks.environment import AGENT, ZONE, Environment, Result, run_server
from benchmarks.workload import RATIONALE, measure_seconds
from ledger.backends.kafka.log import KafkaLog
from ledger.broker import find_free_ports
from ledger.client.principal_client import build_event
from ledger.core.format.events import Evidence, Outcome
from ledger.core.format.ids import parse_id
from ledger.core.format.records import Writer
from ledger.monitor import Alert, Feed
from ledger.storage import clock

ZONES = [f"G1.U1.P{planet}.Z1" for planet in range(1, 201)]
AGENTS_PER_ZONE = 10
IDLE_SECONDS = 20  # covers one full fetch timeout of the processor
BASELINE_MESSAGE_COUNT = 200_000
BATCH_SHAPES = ((500, 600, "500 events a record"), (1, 30_000, "one event a record"))
BUSY_ZONES = ZONES[:30]
MULTI_ZONE_LOAD = (500, 20)  # events per record, and records per busy zone


class FailedOutcome(NamedTuple):
    """A signed record that reports `decision` as failed, which raises an unknown-outcome alert."""

    zone: str
    decision: str
    record: bytes


def measure_fleet(environment: Environment) -> Iterator[Result]:
    with environment.create_ledger(on_kafka=True) as client:
        admin = client.admin()
        for zone in ZONES[1:]:
            admin.add_zone(zone)
        for zone, number in product(ZONES, range(1, AGENTS_PER_ZONE + 1)):
            admin.add_agent(f"{zone}.A{number}")
        agents = [client.agent(f"{zone}.A1") for zone in ZONES]

        def propose_in_all_zones() -> None:
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda agent: agent.propose("work", rationale=RATIONALE).cancel(), agents))

        start, [port] = time.perf_counter(), find_free_ports(1)
        with run_server(client) as first_server:
            yield Result("200 zones: start-up", "s", time.perf_counter() - start, 1, "one second")
            propose_in_all_zones()
            time.sleep(3)  # until the checkpoints are written
            cpu_percent = _measure_cpu_percent(first_server.pid)
            yield Result("200 zones: idle", "% of a core", cpu_percent, 5, "the limit", max_ratio=1)
            with run_server(client, "--gatekeeper", "--listen", str(port)) as second_server:
                time.sleep(5)  # until the gatekeepers have exchanged heartbeats
                zone_count = _fetch_served_zone_count(client, port)
                yield Result("200 zones: a second gatekeeper's share", "zones", zone_count, 100, "half")
                baseline_seconds = measure_seconds(propose_in_all_zones)
                second_server.kill()
                duration = measure_seconds(propose_in_all_zones)
                yield Result("200 zones: all answer after `kill -9`", "s", duration, baseline_seconds, "before it")


def measure_processors(environment: Environment) -> Iterator[Result]:
    """The events are signed in advance and appended while the processor runs, so that all of them go through Faust."""
    baseline_rate = _measure_faust_counter(environment.bootstrap, BASELINE_MESSAGE_COUNT)
    with environment.create_ledger(on_kafka=True) as client, client.alerts(follow=True) as alerts:
        agent = client.agent(AGENT)
        with run_server(client, "--processors"):
            for batch_size, record_count, shape_label in BATCH_SHAPES:
                signed_records = _sign_evidence_records(client, ZONE, batch_size, record_count)
                outcomes = _prepare_failed_outcomes(client, [agent])
                start = time.perf_counter()
                client.connection.replica.log.append(ZONE, signed_records)
                _measure_alert_delay(client, outcomes, alerts)  # the alert follows every earlier record
                rate = batch_size * record_count / (time.perf_counter() - start)
                label = f"Timeline, rates and alerts, {shape_label}"
                yield Result(label, "events/s", rate, baseline_rate, "a Faust agent that counts", min_ratio=2)
            delay = statistics.median(
                _measure_alert_delay(client, _prepare_failed_outcomes(client, [agent]), alerts) for _ in range(3)
            )
    yield Result("From a cause to its alert", "s", delay, 1, "one second", max_ratio=1)
    yield from _measure_two_workers(environment)


def _measure_two_workers(environment: Environment) -> Iterator[Result]:
    """Measure a multi-zone load on one worker and on two, and the failover time after one is killed."""
    with environment.create_ledger(on_kafka=True) as client, client.alerts(follow=True) as alerts:
        admin = client.admin()
        for zone in BUSY_ZONES[1:]:
            admin.add_zone(zone)
            admin.add_agent(f"{zone}.A1")
        agents = [client.agent(f"{zone}.A1") for zone in BUSY_ZONES]

        def measure_throughput(batch_size: int, record_count: int) -> float:
            signed_records = {
                zone: _sign_evidence_records(client, zone, batch_size, record_count) for zone in BUSY_ZONES
            }
            outcomes = _prepare_failed_outcomes(client, agents)
            start = time.perf_counter()
            futures_by_zone = [
                client.connection.replica.log.send_records(zone, records) for zone, records in signed_records.items()
            ]
            wait([futures[-1] for futures in futures_by_zone])
            _measure_alert_delay(client, outcomes, alerts)
            return batch_size * record_count * len(BUSY_ZONES) / (time.perf_counter() - start)

        with run_server(client, "--processors"):
            single_worker_rate = measure_throughput(*MULTI_ZONE_LOAD)
            with run_server(client, "--processors") as second_server:
                # Wait until the new worker has caught up.
                _measure_alert_delay(client, _prepare_failed_outcomes(client, agents), alerts)
                sizes = sorted(len(zones & set(BUSY_ZONES)) for zones in fetch_worker_assignments(client).values())
                assert sizes[0], f"expected each worker to have a busy zone, got counts {sizes}"
                for rank, size in zip(("smaller", "larger"), sizes, strict=True):
                    yield Result(f"Two stream workers: the {rank} share", "busy zones", size, sum(sizes) / 2, "half")
                outcomes = _prepare_failed_outcomes(client, agents)
                [worker] = psutil.Process(second_server.pid).children()
                worker.kill()
                delay = _measure_alert_delay(client, outcomes, alerts)
                yield Result("Two stream workers: all zones alert after `kill -9`", "s", delay, 6, "Kafka's session")
            with run_server(client, "--processors"):
                _measure_alert_delay(client, _prepare_failed_outcomes(client, agents), alerts)
                rate = measure_throughput(*MULTI_ZONE_LOAD)
                yield Result("Two stream workers: throughput", "events/s", rate, single_worker_rate, "one worker")


def fetch_worker_assignments(client: ledger.Book) -> dict[str, set[str]]:
    """Return the zones that the consumer group assigns to each stream worker, by member id."""
    log = cast(KafkaLog, client.connection.replica.log)
    group = log.get_topic_name("streams")
    members = log.topics.get().admin.describe_consumer_groups([group])[group].result().members
    prefix = log.get_topic_name("")
    return {
        member.member_id: {partition.topic.removeprefix(prefix) for partition in member.assignment.topic_partitions}
        for member in members
    }


def _sign_evidence_records(client: ledger.Book, zone: str, batch_size: int, record_count: int) -> list[bytes]:
    writer = _create_writer(client, zone)
    fields = {"rationale": RATIONALE, "type": "observation", "confidence": None, "context": None}
    batches = (
        [
            build_event(Evidence, time=clock.now(), input_hash=urandom(32), output_hash=urandom(32), **fields)
            for _ in range(batch_size)
        ]
        for _ in range(record_count)
    )
    return [writer.sign_batch(batch, clock.now()).record for batch in batches]


def _prepare_failed_outcomes(client: ledger.Book, agents: list[ledger.Agent]) -> list[FailedOutcome]:
    """Start one decision per agent, and sign its failed outcome without appending it.

    `Decision.finish` would read the zone first. The gatekeeper is stopped afterwards, so that it uses no CPU.
    """
    with run_server(client, "--gatekeeper"):
        decisions = [agent.propose("work", rationale=RATIONALE) for agent in agents]
        for decision in decisions:
            decision.start()
    outcomes = []
    for decision in decisions:
        [execution] = client.timeline(zone=decision.zone, decision=decision.id, kinds=["execution"])
        fields = {"execution": execution.event.id, "result": "failed", "output_hash": urandom(32)}
        event = build_event(Outcome, decision=parse_id(decision.id), **fields)
        record = _create_writer(client, decision.zone).sign_batch([event], clock.now()).record
        outcomes.append(FailedOutcome(decision.zone, decision.id, record))
    return outcomes


def _measure_alert_delay(client: ledger.Book, outcomes: list[FailedOutcome], alerts: Feed[Alert]) -> float:
    start = time.perf_counter()
    for outcome in outcomes:
        client.connection.replica.log.append(outcome.zone, [outcome.record])
    pending_decisions = {outcome.decision for outcome in outcomes}
    while pending_decisions:
        alert = alerts.poll(120)
        assert alert, f"no alert within 120 s for decisions {pending_decisions}"
        pending_decisions -= set(alert.events)
    return time.perf_counter() - start


def _create_writer(client: ledger.Book, zone: str) -> Writer:
    return Writer(client.home.ledger_id, zone, client.home.keyring.load_key(f"{zone}.A1"), clock.generate_id())


def _measure_faust_counter(bootstrap: str, count: int) -> float:
    with baselines.create_plain_topic(bootstrap, linger_ms=5) as (producer, topic):
        for number in range(count):
            producer.produce(topic, bytes(220))
            if number % 50_000 == 0:
                producer.flush()
        producer.flush()
        arguments = [sys.executable, "-m", "benchmarks.faust_counter", bootstrap, topic, str(count)]
        return float(subprocess.run(arguments, check=True, capture_output=True, timeout=300).stdout)


def _measure_cpu_percent(pid: int) -> float:
    processes = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    initial_cpu_seconds = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(IDLE_SECONDS)
    return (sum(sum(process.cpu_times()[:2]) for process in processes) - initial_cpu_seconds) / IDLE_SECONDS * 100


def _fetch_served_zone_count(client: ledger.Book, port: int) -> float:
    token = (client.home.path / "metrics.token").read_text()
    response = urllib3.request("GET", f"http://127.0.0.1:{port}/metrics", headers={"Authorization": f"Bearer {token}"})
    line = next(line for line in response.data.decode().splitlines() if line.startswith("ledger_zones_served"))
    return float(line.split()[1]) - 3  # two directories and the audit zone, which every gatekeeper serves
