"""Append and verification throughput, compared with the peers."""

from collections.abc import Iterator

import ledger
from benchmarks import baselines, peers, upper_bounds
from benchmarks.environment import AGENT, ZONE, Environment, Result, run_server
from benchmarks.workload import RATIONALE, make_payload, measure_seconds


def measure_appends(client: ledger.Book, count: int, *, wait: bool) -> float:
    """Return events per second, timed until the last event is durable."""
    agent = client.agent(AGENT)
    agent.record("Warm up")

    def append_events() -> None:
        for number in range(count):
            input, output = make_payload(number)
            agent.record(RATIONALE, input=input, output=output, wait=wait)
        agent.flush()

    return count / measure_seconds(append_events)


def measure_verification(client: ledger.Book) -> float:
    reports = []
    duration = measure_seconds(lambda: reports.append(client.verify()))
    assert reports[0].ok, reports[0].problems
    return reports[0].events / duration


def measure_embedded(environment: Environment) -> Iterator[Result]:
    def measure_peer(peer: peers.Peer) -> peers.Rates:
        with environment.create_directory() as directory:
            return peers.measure_peer(peer, directory, environment.peer_python)

    # The fastest peer runs last, closest in time to the ledger's run.
    rates = {peer: measure_peer(peer) for peer in reversed(peers.PEERS)}
    append_peer = max(rates, key=lambda peer: rates[peer].appends)
    durable_peer = max((peer for peer in rates if peer.is_durable), key=lambda peer: rates[peer].appends)
    verify_peer = max(rates, key=lambda peer: rates[peer].verifies)
    size_peer = min(rates, key=lambda peer: rates[peer].bytes)

    count = 500_000
    with environment.create_ledger() as client:
        rate = measure_appends(client, count, wait=False)
        yield Result("Streamed appends", "events/s", rate, rates[append_peer].appends, append_peer.name, min_ratio=3)
        rate = measure_verification(client)
        yield Result("Verify, batched", "events/s", rate, rates[verify_peer].verifies, verify_peer.name, min_ratio=2)
        log_bytes = sum(len(record) for _, record in client.connection.replica.log.read(ZONE))
        client.close()
        total_bytes = sum(path.stat().st_size for path in client.home.path.rglob("*") if path.is_file())
    yield Result("Log size", "bytes/event", log_bytes / count, rates[size_peer].bytes, size_peer.name, max_ratio=1)
    yield Result("Log, index and payloads", "bytes/event", total_bytes / count, rates[size_peer].bytes, size_peer.name)

    with environment.create_ledger() as client:
        peer_rate = measure_peer(durable_peer).appends
        rate = measure_appends(client, 10_000, wait=True)
        yield Result("Durable appends", "events/s", rate, peer_rate, durable_peer.name, min_ratio=4)
        with environment.create_directory() as directory:
            max_rate = upper_bounds.measure_evidence_storage(directory)
            yield Result("Durable appends, ceiling", "events/s", max_rate, peer_rate, durable_peer.name)
        baseline_label = f"{append_peer.name}, which does not sync"
        yield Result("Durable appends, against no sync", "events/s", rate, rates[append_peer].appends, baseline_label)
        measure_appends(client, 90_000, wait=True)
        rate = measure_verification(client)
        for library in ("cryptography", "libsodium"):
            signature_rate = baselines.measure_signature_checks(library)
            label = f"Verify, one event a signature, against {library}"
            yield Result(label, "events/s", rate, signature_rate, "its bare checks on both cores", min_ratio=0.8)


def measure_kafka(environment: Environment) -> Iterator[Result]:
    baseline = baselines.measure_signing_producer(environment.bootstrap, 50_000)
    with environment.create_ledger(on_kafka=True) as client:
        with run_server(client, "--gatekeeper"):
            rate = measure_appends(client, 300_000, wait=False)
        yield Result("Streamed appends, Kafka", "events/s", rate, baseline, "a plain signing producer", min_ratio=3)
        max_rate = upper_bounds.measure_evidence_encoding()
        yield Result("Streamed appends, ceiling", "events/s", max_rate, baseline, "the same")
        kafka_rate = measure_verification(client)
    with environment.create_ledger() as client:
        measure_appends(client, 300_000, wait=False)
        embedded_rate = measure_verification(client)
        yield Result("Verify, batched, Kafka", "events/s", kafka_rate, embedded_rate, "the same, embedded")
