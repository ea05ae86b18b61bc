"""The local broker. Java runs a real Kafka here; Docker is a fake that shows only which commands we give it."""

import json
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from ledger import broker
from ledger.broker import Node, build_node_settings, docker, find_free_ports, jars
from ledger.errors import Unavailable
from tests.support.harness import wait_until

FAKE_DOCKER = """
import json, pathlib, sys
here, arguments = pathlib.Path(__file__).parent, sys.argv[1:]
with (here / "calls").open("a") as calls:
    print(json.dumps(arguments), file=calls)
created, running = here / "created", here / "running"
match arguments:
    case ["run", "--detach", "--name", name, *_]:
        created.write_text(name)
        running.write_text(name)
    case ["ps", *options]:
        listed = created if "--all" in options else running
        print("another-container", listed.read_text() if listed.exists() else "", sep="\\n")
    case ["logs", _]:
        print("Kafka Server started")
    case ["stop", *_]:
        running.unlink()
    case ["rm", *_]:
        created.unlink()
"""


@pytest.fixture
def install_program(tmp_path, monkeypatch):
    """Empties PATH and the cache, and returns a function that puts a fake program, in Python, on PATH."""
    programs = tmp_path / "bin"
    programs.mkdir()
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(jars, "user_cache_path", lambda *_, **__: tmp_path)

    def install_program(name, source):
        (programs / name).write_text(f"#!{sys.executable}\n{source}")
        (programs / name).chmod(0o755)

    return install_program


@pytest.fixture
def java_broker_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(docker, "is_available", lambda: False)
    directory = tmp_path / "a, café"
    yield directory
    Node(directory).kill()


def test_shared_broker_has_unlimited_retention(bootstrap):
    admin, topic = AdminClient({"bootstrap.servers": bootstrap}), f"kept-{uuid.uuid4().hex}"
    admin.create_topics([NewTopic(topic, 1)])[topic].result(30)
    wait_until(lambda: admin.list_topics(topic, timeout=30).topics[topic].error is None)  # metadata lags creation
    [config] = admin.describe_configs([ConfigResource("topic", topic)]).values()
    assert config.result(30)["retention.ms"].value == "-1"


def test_broker_outlives_caller_binds_loopback_and_keeps_data_and_port(java_broker_directory):
    [port] = find_free_ports(1)
    address = f"127.0.0.1:{port}"
    caller = (
        "import runpy; from ledger.broker import docker; docker.is_available = lambda: False;"
        "runpy.run_module('ledger', run_name='__main__')"
    )
    arguments = ["kafka", "up", "--data", java_broker_directory, "--port", str(port)]
    subprocess.run([sys.executable, "-c", caller, *arguments], check=True, capture_output=True)
    pid = Node(java_broker_directory).pid
    listening = [c.laddr for c in psutil.Process(pid).net_connections() if c.status == psutil.CONN_LISTEN]
    assert ("127.0.0.1", port) in listening
    assert {listener.ip for listener in listening} == {"127.0.0.1"}
    assert (broker.start_broker(java_broker_directory), Node(java_broker_directory).pid) == (address, pid)

    admin, producer = AdminClient({"bootstrap.servers": address}), Producer({"bootstrap.servers": address})
    admin.create_topics([NewTopic("kept", 1)])["kept"].result(30)
    producer.produce("kept", b"evidence")
    assert producer.flush(30) == 0
    assert producer.list_topics("mistyped", timeout=30).topics["mistyped"].error
    del admin, producer
    assert broker.stop_broker(java_broker_directory)
    assert not broker.stop_broker(java_broker_directory)

    assert broker.start_broker(java_broker_directory) == address
    consumer = Consumer({"bootstrap.servers": address, "group.id": "unused", "enable.auto.commit": False})
    consumer.assign([TopicPartition("kept", 0, 0)])
    assert consumer.poll(30).value() == b"evidence"
    assert set(consumer.list_topics(timeout=30).topics) - {"__consumer_offsets"} == {"kept"}
    consumer.close()


def test_startup_failure_reports_cause(java_broker_directory):
    port, controller = find_free_ports(2)
    node = Node(java_broker_directory, build_node_settings(1, port, {1: controller}))
    with socket.create_server(("127.0.0.1", controller)):
        node.start()
        with pytest.raises(Unavailable, match="Address already in use"):
            node.wait_until_ready()


def test_port_in_use_is_rejected(java_broker_directory):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(Unavailable, match="is not free"):
        broker.start_broker(java_broker_directory, port=taken.getsockname()[1])


def test_stop_ignores_unrelated_process_with_reused_pid(tmp_path):
    with subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as other:
        (tmp_path / "kafka.pid").write_text(str(other.pid))
        assert not broker.stop_broker(tmp_path)
        assert other.poll() is None


@pytest.mark.parametrize(
    ("java", "problem"),
    [(None, "Java was not found"), ("1.8.0", "Java 1.8.0 is too old"), ("21.0.1", "Maven was not found")],
)
def test_missing_program_error_gives_install_hint(install_program, tmp_path, java, problem):
    if java:
        install_program("java", f"print('openjdk version \"{java}\"')")
    with pytest.raises(Unavailable, match=f"{problem}.*Docker.*Java 17 or later and Maven"):
        broker.start_broker(tmp_path / "kafka", port=find_free_ports(1)[0])


def test_interrupted_download_with_fake_maven_is_never_used(install_program):
    download = "import os, sys; os.mkdir('jars'); open('jars/{}.jar', 'w').close(); sys.exit({})"
    install_program("mvn", download.format("half", "'connection lost'"))
    with pytest.raises(Unavailable, match="connection lost"):
        jars.get_classpath()
    install_program("mvn", download.format("whole", 0))
    assert [jar.name for jar in Path(jars.get_classpath()).parent.iterdir()] == ["whole.jar"]


def test_fake_docker_commands_publish_on_loopback_and_stop_only_own_container(install_program, tmp_path):
    install_program("docker", FAKE_DOCKER)
    directory, [port] = (tmp_path / "kafka").resolve(), find_free_ports(1)

    def list_calls(*prefix):
        all_calls = map(json.loads, (tmp_path / "bin" / "calls").read_text().splitlines())
        return [call for call in all_calls if call[: len(prefix)] == list(prefix)]

    assert broker.start_broker(directory, port=port) == broker.start_broker(directory) == f"127.0.0.1:{port}"
    [run] = list_calls("run", "--detach")
    assert run[run.index("--publish") + 1] == f"127.0.0.1:{port}:9092"
    assert run[run.index("--volume") + 1] == f"{directory}:/ledger"
    assert broker.stop_broker(directory)
    assert not broker.stop_broker(directory)
    assert [call[-1] for call in list_calls("stop") + list_calls("rm")] == [run[run.index("--name") + 1]] * 2
