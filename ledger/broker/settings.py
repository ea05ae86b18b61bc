"""Settings of one Kafka node that is both broker and controller."""

import base64
import uuid
from collections.abc import Mapping

from ledger.broker.ports import LOOPBACK

# Relative to the node's working directory, so that it means the same inside a container.
DATA_DIRECTORY = "data"

_COMMON_SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "CLIENT",
    "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "log.dirs": DATA_DIRECTORY,
    # Kafka's defaults would delete a ledger's records after a week, and create a topic for a mistyped name.
    "log.retention.ms": "-1",
    "log.retention.bytes": "-1",
    "auto.create.topics.enable": "false",
    "unclean.leader.election.enable": "false",
    # An erased payload stays on disk until the log cleaner has compacted its segment.
    "log.cleaner.backoff.ms": "500",
    # Sized for one machine: the defaults take 128 MB of heap, and 50 partitions for each internal topic.
    "log.cleaner.dedupe.buffer.size": str(32 << 20),
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.num.partitions": "1",
    "share.coordinator.state.topic.num.partitions": "1",
    # Starting takes a few heartbeats, and starting after a crash waits for the old session to end.
    "broker.heartbeat.interval.ms": "250",
    "broker.session.timeout.ms": "6000",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
}


def build_node_settings(
    node_id: int, port: int, voters: Mapping[int, int], overrides: Mapping[str, str] | None = None
) -> dict[str, str]:
    """Build the settings of one node.

    Args:
        node_id: The node's id, a key of `voters`.
        port: The port of the listener named CLIENT.
        voters: The controller port of every node in the cluster, by node id.
        overrides: Settings to add or replace.

    Returns:
        The content of `server.properties`, by setting name.
    """
    replicas = min(len(voters), 3)
    in_sync = replicas // 2 + 1
    return {
        **_COMMON_SETTINGS,
        "node.id": str(node_id),
        "controller.quorum.voters": ",".join(
            f"{voter}@{LOOPBACK}:{controller_port}" for voter, controller_port in voters.items()
        ),
        "listeners": f"CLIENT://{LOOPBACK}:{port},CONTROLLER://{LOOPBACK}:{voters[node_id]}",
        "advertised.listeners": f"CLIENT://{LOOPBACK}:{port}",
        "default.replication.factor": str(replicas),
        "offsets.topic.replication.factor": str(replicas),
        "transaction.state.log.replication.factor": str(replicas),
        "share.coordinator.state.topic.replication.factor": str(replicas),
        "min.insync.replicas": str(in_sync),
        "transaction.state.log.min.isr": str(in_sync),
        "share.coordinator.state.topic.min.isr": str(in_sync),
        **(overrides or {}),
    }


def generate_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
