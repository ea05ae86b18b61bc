"""The `bootstrap` fixture: one real Kafka broker for the whole test run, shared by all xdist workers."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import pytest
from filelock import FileLock

from ledger import broker
from ledger.broker import docker
from ledger.broker.launch import READY_LOG_MESSAGE, START_TIMEOUT
from ledger.broker.ports import LOOPBACK

SHARED_DIRECTORY_KEY = pytest.StashKey[Path]()


@pytest.fixture(scope="session")
def bootstrap(pytestconfig: pytest.Config) -> str:
    """Return LEDGER_TEST_KAFKA if it is set. Otherwise start a broker in Docker or on local Java, or fail."""
    if address := os.environ.get("LEDGER_TEST_KAFKA"):
        return address
    shared_directory = _get_shared_directory(pytestconfig)
    address_file = shared_directory / "address"
    with FileLock(shared_directory / "lock"):
        if not address_file.exists():
            [port] = broker.find_free_ports(1)
            if docker.is_available():
                _start_container(shared_directory, port)
            else:
                broker.start_broker(shared_directory / "kafka", port=port)
            address_file.write_text(f"{LOOPBACK}:{port}")
        return address_file.read_text()


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    node.workerinput["kafka_directory"] = str(_get_shared_directory(node.config))


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    # The worker that started the broker may finish first, so the controller stops it.
    if hasattr(session.config, "workerinput"):
        return
    shared_directory = _get_shared_directory(session.config)
    broker.stop_broker(shared_directory / "kafka")
    if (shared_directory / "container").exists():
        from testcontainers.core.docker_client import DockerClient

        DockerClient().client.containers.get((shared_directory / "container").read_text()).remove(force=True, v=True)
    shutil.rmtree(shared_directory)


def _get_shared_directory(config: pytest.Config) -> Path:
    if SHARED_DIRECTORY_KEY not in config.stash:
        controller_directory = getattr(config, "workerinput", {}).get("kafka_directory")
        config.stash[SHARED_DIRECTORY_KEY] = Path(controller_directory or tempfile.mkdtemp(prefix="ledger-kafka-"))
    return config.stash[SHARED_DIRECTORY_KEY]


def _start_container(shared_directory: Path, port: int) -> None:
    from testcontainers.core.config import testcontainers_config
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    # The reaper would remove the container when this worker exits, while others still use it.
    testcontainers_config.ryuk_disabled = True
    container = DockerContainer(docker.IMAGE)
    container.ports[str(docker.CLIENT_PORT)] = (LOOPBACK, port)
    for name, value in {**docker.build_container_settings(port), "log.dirs": "/tmp/kafka"}.items():
        container.with_env(f"KAFKA_{name.upper().replace('.', '_')}", value)
    container.start()
    (shared_directory / "container").write_text(container.get_wrapped_container().id)
    LogMessageWaitStrategy(READY_LOG_MESSAGE).with_startup_timeout(int(START_TIMEOUT)).wait_until_ready(container)
