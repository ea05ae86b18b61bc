"""The assignment of zones to gatekeepers by heartbeats."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from ledger.backends.kafka.server.membership import PEER_TIMEOUT_SECONDS, Membership
from ledger.broker import find_free_ports
from ledger.signing.keyring import PrivateKey
from tests.support.harness import ZONE, wait_until

ZONES = [f"G1.U1.P1.Z{number}" for number in range(1, 41)]


def create_memberships(is_gatekeeper_key=lambda key, zone: True):
    return [Membership(b"ledger", PrivateKey(), bytes([number]) * 16, is_gatekeeper_key) for number in (1, 2)]


def exchange_heartbeats(first, second, serves=ZONES, halted=(), now=0):
    """Run two rounds, so that each acknowledges the other. Return the last heartbeat of `second`."""
    for _ in range(2):
        second.handle_heartbeat(first.build_heartbeat(ZONES, (), now, shares_zones=True), now)
        first.handle_heartbeat(heartbeat := second.build_heartbeat(serves, halted, now, shares_zones=True), now)
    return heartbeat


def get_assigned_zones(membership, now=0, *, is_serving=True):
    return {zone for zone in ZONES if membership.is_assigned(zone, now, is_serving=is_serving)}


def test_two_gatekeepers_partition_zones_until_one_times_out():
    first, second = create_memberships()
    exchange_heartbeats(first, second)
    assert get_assigned_zones(first) ^ get_assigned_zones(second) == set(ZONES)
    assert 10 < len(get_assigned_zones(first)) < 30
    assert get_assigned_zones(first, PEER_TIMEOUT_SECONDS, is_serving=False) == set(ZONES)


def test_zone_is_released_only_to_serving_peer_and_reclaimed_from_halted_peer():
    first, second = create_memberships()
    exchange_heartbeats(first, second, serves=())
    assert get_assigned_zones(first) == set(ZONES)
    exchange_heartbeats(first, second, serves=(), halted=ZONES)
    assert get_assigned_zones(first, is_serving=False) == set(ZONES)


def test_replayed_altered_and_ungranted_heartbeats_are_ignored():
    first, second = create_memberships()
    recorded = exchange_heartbeats(first, second)
    first.handle_heartbeat(recorded, 10)
    first.handle_heartbeat(second.build_heartbeat(ZONES, (), 0, shares_zones=True).replace(b"Z40", b"Z41"), 10)
    newcomer = Membership(b"ledger", PrivateKey(), bytes(16), lambda key, zone: True)
    newcomer.handle_heartbeat(recorded, 10)
    distrusting, ungranted = create_memberships(lambda key, zone: False)
    exchange_heartbeats(distrusting, ungranted, now=10)
    assert (
        get_assigned_zones(first, 10)
        == get_assigned_zones(newcomer, 10)
        == get_assigned_zones(distrusting, 10)
        == set(ZONES)
    )


def test_servers_partition_zones_and_survivor_answers_every_request(kafka):
    kafka.gatekeeper.stop()
    zones = [ZONE, *(f"G1.U1.P{planet}.Z1" for planet in range(2, 15))]
    for zone in zones[1:]:
        kafka.admin.add_zone(zone)
    agent, [port] = kafka.add_agent(f"{ZONE}.A3", zones="G1"), find_free_ports(1)
    survivor = kafka.start_gatekeeper(every_zone=False).server.status

    def request_probe(path, **headers):
        return urllib3.request("GET", f"http://127.0.0.1:{port}{path}", headers=headers, retries=False)

    def run_decision(zone):
        with agent.propose("work", rationale="Due", task="once", zone=zone).execute():
            return zone

    command = [sys.executable, "-m", "ledger", "--home", kafka.home, "serve", "--gatekeeper", "--listen", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as other:
        try:
            assert other.stdout.readline().startswith(b"Ready")
            peer_zones = wait_until(lambda: [zone for zone in zones if zone not in survivor.served_zones])
            agent.propose(
                "look", rationale="Due", zone=peer_zones[0], depends_on=[kafka.first_agent.record("Elsewhere")]
            )

            wait_until(lambda: request_probe("/readyz").status == request_probe("/healthz").status == 200)
            assert (
                request_probe("/metrics").status
                == request_probe("/metrics", Authorization="Bearer wrong").status
                == 401
            )
            text = request_probe(
                "/metrics", Authorization=f"Bearer {(kafka.home / 'metrics.token').read_text()}"
            ).data.decode()
            samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
            assert ("ledger_verdicts_total", {"zone": peer_zones[0], "result": "allowed"}) in [
                each[:2] for each in samples
            ]
        finally:
            other.kill()
        assert {json.loads(line).get("zone") for line in other.stderr} >= set(zones)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_decision, zones)) == zones
    assert kafka.client.verify().ok
