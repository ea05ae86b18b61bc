"""The environment that each suite runs in, and the result type that it yields."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import ledger
from ledger import broker

ZONE = "G1.U1.P1.Z1"
AGENT = f"{ZONE}.A1"


class Result(NamedTuple):
    """One measurement. `min_ratio` and `max_ratio` are optional targets for `value / baseline`."""

    label: str
    unit: str
    value: float
    baseline: float
    baseline_label: str
    min_ratio: float | None = None
    max_ratio: float | None = None


class Environment(ExitStack):
    """Owns the temporary directory, and the local broker that is started on first use if `kafka` is None."""

    def __init__(self, kafka: str | None, peer_python: str) -> None:
        super().__init__()
        self.peer_python = peer_python
        self._kafka = kafka
        self.temporary_directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ledger-bench-")))

    @cached_property
    def bootstrap(self) -> str:
        if self._kafka:
            return self._kafka
        self.callback(broker.stop_broker, self.temporary_directory / "kafka")
        return broker.start_broker(self.temporary_directory / "kafka")

    @contextmanager
    def create_directory(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.temporary_directory) as directory:
            yield Path(directory)

    @contextmanager
    def create_ledger(self, *, on_kafka: bool = False) -> Iterator[ledger.Book]:
        """Create a temporary ledger with default settings, one zone and one agent."""
        kafka = self.bootstrap if on_kafka else None
        with self.create_directory() as home, ledger.create(home, kafka=kafka, passphrases=False) as client:
            admin = client.admin()
            admin.add_zone(ZONE)
            admin.add_agent(AGENT)
            yield client


def build_command(client: ledger.Book, *arguments: str) -> list[str]:
    return [sys.executable, "-m", "ledger", "--home", str(client.home.path), *arguments]


@contextmanager
def run_server(client: ledger.Book, *options: str) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        build_command(client, "serve", *options), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        try:
            assert server.stdout
            if not server.stdout.readline():  # the first line is printed when the server is ready
                raise RuntimeError(f"`ledger serve` with options {options} exited before it was ready")
            yield server
        finally:
            server.terminate()
