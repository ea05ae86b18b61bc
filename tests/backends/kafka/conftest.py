"""One broker with the defaults, listeners and topic policy of other people's clusters."""

import os
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from ledger.broker import Node, build_node_settings, find_free_ports, jars
from ledger.broker.ports import LOOPBACK
from tests.support.harness import Harness

PASSWORD = "correct-horse"
# The authority has no key usage extension, which Python's strict TLS context requires and librdkafka does not.
_OPENSSL_COMMANDS = f"""
req -x509 -newkey rsa:2048 -noenc -keyout ca.key -out ca.pem -subj /CN=authority
req -x509 -newkey rsa:2048 -noenc -keyout node.key -out node.pem -subj /CN=node -CA ca.pem -CAkey ca.key \
    -addext subjectAltName=IP:{LOOPBACK} -addext basicConstraints=CA:FALSE
req -x509 -key node.key -out misnamed.pem -subj /CN=misnamed -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE
pkcs12 -export -in node.pem -inkey node.key -out node.p12 -passout pass:{PASSWORD}
pkcs12 -export -in misnamed.pem -inkey node.key -out misnamed.p12 -passout pass:{PASSWORD}
pkcs12 -export -nokeys -in ca.pem -out truststore.p12 -passout pass:{PASSWORD}
pkcs8 -topk8 -in node.key -out encrypted.key -passout pass:{PASSWORD}
x509 -in ca.pem -out authorities/ca.pem
rehash authorities
"""


class CustomBroker(NamedTuple):
    directory: Path
    addresses: dict[str, str]  # by listener

    def allow_settings(self, pattern):
        (self.directory / "allowed-settings").write_text(pattern)


@pytest.fixture(scope="session")
def running_broker(tmp_path_factory):
    directory = tmp_path_factory.mktemp("custom-broker")
    (directory / "authorities").mkdir()
    for command in _OPENSSL_COMMANDS.strip().splitlines():
        subprocess.run(["openssl", *shlex.split(command)], cwd=directory, check=True, capture_output=True)
    classpath = os.pathsep.join(map(str, Path(jars.get_classpath()).parent.glob("*.jar")))
    source = Path(__file__).with_name("TopicPolicy.java")
    compiler = [jars.find_java(), "--module", "jdk.compiler/com.sun.tools.javac.Main"]
    subprocess.run([*compiler, "-proc:none", "-cp", classpath, "-d", directory / "classes", source], check=True)

    protocols = {"CLIENT": "PLAINTEXT", "MUTUAL": "SSL", "MISNAMED": "SSL", "LOGIN": "SASL_SSL"}
    controller_port, *ports = find_free_ports(5)
    addresses = {name: f"{LOOPBACK}:{port}" for name, port in zip(protocols, ports, strict=True)}
    listeners = ",".join(f"{name}://{address}" for name, address in addresses.items())
    overrides = {
        "listeners": f"{listeners},CONTROLLER://{LOOPBACK}:{controller_port}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": ",".join(map(":".join, (protocols | {"CONTROLLER": "PLAINTEXT"}).items())),
        "ssl.keystore.type": "PKCS12",
        "ssl.keystore.location": "node.p12",
        "ssl.keystore.password": PASSWORD,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.misnamed.ssl.keystore.location": "misnamed.p12",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.login.plain.sasl.jaas.config": (
            f'org.apache.kafka.common.security.plain.PlainLoginModule required user_ledger="{PASSWORD}";'
        ),
        "auto.create.topics.enable": "true",
        "log.retention.ms": "604800000",
        "log.retention.bytes": "1000000000",
        "log.cleaner.min.compaction.lag.ms": "3600000",
        "log.flush.interval.messages": "1",  # in place of a managed service's three replicas
        "compression.type": "zstd",
        "create.topic.policy.class.name": "TopicPolicy",
        "alter.config.policy.class.name": "TopicPolicy",
    }
    node = Node(directory, build_node_settings(1, ports[0], {1: controller_port}, overrides))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jars, "get_classpath", lambda _: f"{classpath}{os.pathsep}{directory / 'classes'}")
            node.start()
        node.wait_until_ready()
        yield CustomBroker(directory, addresses)
    finally:
        node.kill()


@pytest.fixture
def custom_broker(running_broker):
    running_broker.allow_settings(".*")
    return running_broker


@pytest.fixture
def custom_kafka(tmp_path, custom_broker):
    with Harness(tmp_path / "home", custom_broker.addresses["CLIENT"]) as harness:
        yield harness
