"""Starts and stops the single-node broker of a data directory."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from ledger.broker import docker
from ledger.broker.node import Node
from ledger.broker.ports import LOOPBACK, find_free_ports, is_port_free
from ledger.broker.settings import build_node_settings
from ledger.errors import Unavailable

DEFAULT_PORT = 9092

_LOCK_FILE = "kafka.lock"


def start_broker(directory: Path, *, port: int | None = None, report: Callable[[str], None] = lambda _: None) -> str:
    """Start a broker, unless it is running, and wait until it is ready.

    Args:
        directory: Holds the broker's data and settings.
        port: The client port. The default is the previous port, else DEFAULT_PORT, else a free port.
        report: Called with each progress message.

    Returns:
        The bootstrap address.

    Raises:
        Unavailable: `port` is invalid or in use, neither Docker nor Java and Maven are installed, or startup failed.
    """
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    port_file = directory / "kafka.port"
    with FileLock(directory / _LOCK_FILE):
        broker = _find_running_broker(directory)
        if broker is None:
            port = _choose_port(port or (int(port_file.read_text()) if port_file.exists() else None))
            port_file.write_text(str(port))
            broker = _start_broker(directory, port, report)
        broker.wait_until_ready()
        return f"{LOOPBACK}:{port_file.read_text()}"


def stop_broker(directory: Path) -> bool:
    """Stop the broker of `directory` and keep its data. Return False if it was not running."""
    if not directory.is_dir():
        return False
    with FileLock(directory / _LOCK_FILE):
        return Node(directory).stop() or docker.Container(directory).stop()


def _find_running_broker(directory: Path) -> Node | docker.Container | None:
    brokers: list[Node | docker.Container] = [Node(directory), docker.Container(directory)]
    return next((broker for broker in brokers if broker.is_running()), None)


def _choose_port(requested_port: int | None) -> int:
    if requested_port is None:
        return DEFAULT_PORT if is_port_free(DEFAULT_PORT) else find_free_ports(1)[0]
    if not 0 < requested_port < 65536:
        raise Unavailable(f"Invalid port {requested_port}; expected 1 to 65535.")
    if not is_port_free(requested_port):
        raise Unavailable(f"Port {requested_port} is not free. Stop what is using it, or choose another port.")
    return requested_port


def _start_broker(directory: Path, port: int, report: Callable[[str], None]) -> Node | docker.Container:
    if docker.is_available():
        container = docker.Container(directory)
        container.start(port, report)
        return container
    controller_port = next(other for other in find_free_ports(2) if other != port)
    node = Node(directory, build_node_settings(1, port, {1: controller_port}))
    node.start(report)
    return node
