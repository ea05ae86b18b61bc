"""Processes that a chaos run kills, pauses and restarts."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from ledger.broker import Node, build_node_settings, find_free_ports, generate_cluster_id
from tests.support.harness import wait_until

TIMEOUT_SECONDS = 90


class ServiceProcess:
    """A Python process and its children."""

    def __init__(self, kind, arguments, log_path):
        self.kind, self._arguments, self._log_path = kind, arguments, log_path
        self._process = None

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        with self._log_path.open("ab") as log_file:
            command = [sys.executable, *map(str, self._arguments)]
            self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log_file, start_new_session=True)

    def wait_until_ready(self):
        if not self._process.stdout.readline():
            raise AssertionError(f"a {self.kind} did not start:\n{self._log_path.read_text()[-2000:]}")

    def is_running(self):
        return self._process.poll() is None

    def send_signal(self, signal_number):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal_number)

    def kill(self):
        if self._process:
            self.send_signal(signal.SIGKILL)
            self._process.wait()
            self._drain_output()
            self._process.stdout.close()

    def _drain_output(self):
        """Do nothing: a service's output is not read after its first line."""


class ClientProcess(ServiceProcess):
    """Appends each line that it prints to `reports[kind]`, as `(timestamp, details)`."""

    def __init__(self, arguments, log_path, reports):
        super().__init__("client", ["-m", "tests.chaos.client", *arguments], log_path)
        self._reports = reports

    def start(self):
        super().start()
        self.has_reported = False
        self._reader_thread = threading.Thread(target=self._read_reports, daemon=True)
        self._reader_thread.start()

    def wait_until_ready(self):
        wait_until(lambda: self.has_reported, TIMEOUT_SECONDS)

    def _read_reports(self):
        for line in self._process.stdout:
            kind, timestamp, *details = line.decode().split()
            self._reports[kind].append((float(timestamp), details))
            self.has_reported = True

    def _drain_output(self):
        self._reader_thread.join()


class BrokerProcess(Node):
    kind = "broker"

    def send_signal(self, signal_number):
        os.kill(self.pid, signal_number)


def create_three_brokers(directory):
    """Return the nodes, which are not started, and their bootstrap address."""
    ports, cluster_id = find_free_ports(6), generate_cluster_id()
    voters = dict(enumerate(ports[3:], 1))
    overrides = {"replica.lag.time.max.ms": "5000"}  # how long a paused follower blocks writes; 30 s by default
    nodes = [
        BrokerProcess(
            directory / f"broker-{node}",
            build_node_settings(node, ports[node - 1], voters, overrides),
            cluster_id=cluster_id,
        )
        for node in voters
    ]
    return nodes, ",".join(f"127.0.0.1:{port}" for port in ports[:3])
