"""A cluster of three brokers."""

from contextlib import ExitStack

from confluent_kafka.admin import AdminClient

import ledger
from ledger.broker import Node, build_node_settings, find_free_ports, generate_cluster_id
from ledger.broker.ports import LOOPBACK
from tests.support.harness import wait_until


def test_ledger_created_during_broker_outage_gets_three_replicas(tmp_path):
    ports, cluster_id = find_free_ports(6), generate_cluster_id()
    voters = dict(enumerate(ports[3:]))
    nodes = [
        Node(tmp_path / f"node-{index}", build_node_settings(index, ports[index], voters), cluster_id=cluster_id)
        for index in voters
    ]
    with ExitStack() as stack:
        for node in nodes:
            stack.callback(node.kill)
            node.start()
        for node in nodes:
            node.wait_until_ready()
        nodes[2].stop()
        admin = AdminClient({"bootstrap.servers": (address := f"{LOOPBACK}:{ports[0]}")})
        wait_until(lambda: len(admin.list_topics(timeout=30).brokers) == 2)
        ledger.create(tmp_path / "home", kafka=address, passphrases=False).close()
        topics = admin.list_topics(timeout=30).topics
        assert {len(topic.partitions[0].replicas) for name, topic in topics.items() if "ledger" in name} == {3}
