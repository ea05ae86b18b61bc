"""One Kafka node as a Docker container, on the same files as a node run by a local Java."""

import os
import subprocess
import uuid
from collections.abc import Callable
from pathlib import Path

from ledger.broker import launch
from ledger.broker.ports import LOOPBACK
from ledger.broker.settings import build_node_settings, generate_cluster_id

IMAGE = f"apache/kafka:{launch.KAFKA_VERSION}"
CLIENT_PORT = 9092

_MOUNT_PATH = "/ledger"
_BROKER_PORT, _CONTROLLER_PORT = 9093, 9094


def is_available() -> bool:
    """Return whether a Docker engine responds. The client is often installed without one."""
    try:
        return subprocess.run(["docker", "info"], capture_output=True, timeout=15).returncode == 0
    except OSError, subprocess.TimeoutExpired:
        return False


class Container:
    """The container that serves `directory`, identified by a random name that is stored there."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self._name_file = self.directory / "kafka.container"

    def is_running(self) -> bool:
        return self._is_listed()

    def start(self, port: int, report: Callable[[str], None]) -> None:
        self.stop()  # A reboot leaves a stopped container behind.
        report(f"Starting {IMAGE} in Docker (the first time also downloads the image)")
        launch.write_config_files(self.directory, build_container_settings(port))
        # The image's own script writes to directories that only its built-in user may write to.
        mount = ["--volume", f"{self.directory}:{_MOUNT_PATH}", "--workdir", _MOUNT_PATH, *_build_user_options()]
        java = [*mount, "--entrypoint", "java", IMAGE, *launch.JVM_OPTIONS, "-cp", "/opt/kafka/libs/*"]
        launch.format_storage(self.directory, ["docker", "run", "--rm", *java], generate_cluster_id())
        self._name_file.write_text(f"ledger-kafka-{uuid.uuid4().hex}")
        options = ["--detach", "--name", self._read_name(), "--publish", f"{LOOPBACK}:{port}:{CLIENT_PORT}"]
        launch.run_command(
            ["docker", "run", *options, *java, launch.MAIN_CLASS, launch.PROPERTIES_FILE], "start Kafka in Docker"
        )

    def wait_until_ready(self, timeout: float = launch.START_TIMEOUT) -> None:
        launch.wait_until_ready(self.is_running, lambda: self._run_docker("logs"), timeout)

    def stop(self) -> bool:
        was_running = self.is_running()
        if was_running:
            self._run_docker("stop", "-t", str(launch.STOP_TIMEOUT))
        if self._is_listed("--all"):
            self._run_docker("rm", "--volumes")
            self._name_file.unlink()
        return was_running

    def _read_name(self) -> str:
        return self._name_file.read_text()

    def _is_listed(self, *options: str) -> bool:
        if not self._name_file.exists() or not is_available():
            return False
        names = launch.run_command(["docker", "ps", *options, "--format", "{{.Names}}"], "list Docker's containers")
        return self._read_name() in names.split()

    def _run_docker(self, subcommand: str, *options: str) -> str:
        return launch.run_command(
            ["docker", subcommand, *options, self._read_name()], f"run `docker {subcommand}` on Kafka's container"
        )


def build_container_settings(port: int) -> dict[str, str]:
    # Docker forwards to the container's own interface, so CLIENT binds all interfaces and `--publish` limits the
    # host port to loopback. The node cannot reach the host port, so inter-broker traffic uses a third listener.
    internal_listener = f"BROKER://{LOOPBACK}:{_BROKER_PORT}"
    overrides = {
        "listeners": f"CLIENT://:{CLIENT_PORT},{internal_listener},CONTROLLER://{LOOPBACK}:{_CONTROLLER_PORT}",
        "advertised.listeners": f"CLIENT://{LOOPBACK}:{port},{internal_listener}",
        "listener.security.protocol.map": "CLIENT:PLAINTEXT,BROKER:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "BROKER",
    }
    return build_node_settings(1, port, {1: _CONTROLLER_PORT}, overrides)


def _build_user_options() -> list[str]:
    """Make the caller own the data files. In a rootless engine's container, the caller is uid 0."""
    security = launch.run_command(["docker", "info", "--format", "{{.SecurityOptions}}"], "run `docker info`")
    as_root = "rootless" in security or os.name != "posix"
    return ["--user", "0:0" if as_root else f"{os.getuid()}:{os.getgid()}"]
