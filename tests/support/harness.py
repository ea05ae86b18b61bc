"""A small ledger for tests: one zone, two agents and an approver, plus a gatekeeper thread on Kafka."""

import threading
import time
from contextlib import ExitStack

from click.testing import CliRunner

import ledger
from ledger.backends.kafka.server.gatekeeper import GatekeeperServer
from ledger.cli.group import group

ZONE = "G1.U1.P1.Z1"
A1, A2 = f"{ZONE}.A1", f"{ZONE}.A2"


def wait_until(condition, timeout_seconds=30):
    """Poll `condition` and return its first truthy result. Fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_seconds} s"
        time.sleep(0.02)
    return result


class GatekeeperThread(threading.Thread):
    def __init__(self, home, every_zone=True):
        super().__init__(daemon=True)
        self.server = GatekeeperServer(home, every_zone=every_zone)
        self.stop_event, self.ready_event, self.error = threading.Event(), threading.Event(), None

    def run(self):
        try:
            self.server.run(self.stop_event, self.ready_event.set)
        except BaseException as error:
            self.error = error
            self.ready_event.set()

    def stop(self):
        self.stop_event.set()
        self.join()
        error, self.error = self.error, None
        if error:
            raise error


class Harness(ExitStack):
    def __init__(self, home, bootstrap=None):
        super().__init__()
        self.home, self.bootstrap = home, bootstrap
        self.client = ledger.create(home, kafka=bootstrap, passphrases=False)
        self.admin = self.client.admin()
        self.admin.add_zone(ZONE)
        self.first_agent, self.second_agent = self.add_agent(A1), self.add_agent(A2)
        self.admin.add_approver("reviewer", "G1")
        self.reviewer = self.client.approver("reviewer")
        self.gatekeeper = self.start_gatekeeper() if bootstrap else None
        self.callback(self.client.close)

    def add_agent(self, coordinate, **options):
        self.admin.add_agent(coordinate, **options)
        return self.client.agent(coordinate)

    def set_policy(self, zone=ZONE, **settings):
        self.admin.set_zone(zone, policy=ledger.Policy(**settings))

    def start_gatekeeper(self, *, every_zone=True):
        gatekeeper = GatekeeperThread(self.client.home, every_zone)
        gatekeeper.start()
        gatekeeper.ready_event.wait()
        self.callback(gatekeeper.stop)
        return gatekeeper


def run_cli(home, *arguments, **options):
    """Run `ledger` with `arguments` in this process. An unhandled exception propagates and fails the test."""
    environment = {"LEDGER_HOME": str(home), **options.pop("env", {})}
    return CliRunner().invoke(group, list(map(str, arguments)), env=environment, catch_exceptions=False, **options)
