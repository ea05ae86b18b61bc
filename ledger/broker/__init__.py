"""A real Apache Kafka on this machine: durable, loopback only, in Docker or on a local Java."""

from ledger.broker.local import start_broker, stop_broker
from ledger.broker.node import Node
from ledger.broker.ports import find_free_ports
from ledger.broker.settings import build_node_settings, generate_cluster_id

__all__ = ["Node", "build_node_settings", "find_free_ports", "generate_cluster_id", "start_broker", "stop_broker"]
