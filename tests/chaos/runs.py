"""The chaos runs on Kafka and on the embedded store."""

import random
import resource
import signal
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle, islice, product

import ledger
from tests.chaos import checks
from tests.chaos.processes import TIMEOUT_SECONDS, ClientProcess, ServiceProcess, create_three_brokers
from tests.support.harness import A1, A2, ZONE, wait_until


@dataclass
class ChaosResult:
    violations: dict = field(default_factory=dict)
    recovery_seconds: dict = field(default_factory=lambda: defaultdict(list))
    reports: dict = field(default_factory=lambda: defaultdict(list))

    def format_report(self):
        event_count = sum(len(ids) for _, ids in self.reports["acknowledged"])
        counts = {kind: len(self.reports[kind]) for kind in ("ran", "refused", "unavailable")}
        yield (
            f"{event_count:,} events acknowledged, {counts['ran']:,} tasks run, {counts['refused']:,} refused, "
            f"{counts['unavailable']:,} calls failed"
        )
        for name, durations in sorted(self.recovery_seconds.items()):
            median, maximum = statistics.median(durations), max(durations)
            yield f"{name:18} {len(durations):3} times; all zones recovered in {median:5.2f} s (maximum {maximum:.2f})"
        yield from (
            f"VIOLATION: {len(items)} {name}, such as {next(iter(items))}" for name, items in self.violations.items()
        )
        if not self.violations:
            yield "No event was lost or duplicated, no grant was used twice, and the ledger verifies."


def run_on_kafka(directory, fault_count, seed):
    rng, result = random.Random(seed), ChaosResult()
    with ExitStack() as stack:
        brokers, bootstrap = create_three_brokers(directory)
        _start_processes(stack, brokers)
        client = stack.enter_context(_create_ledger(directory, bootstrap))
        services = [
            ServiceProcess(
                kind, ["-m", "ledger", "--home", client.home.path, "serve", option], directory / f"{kind}-{n}.log"
            )
            for kind, option in (("gatekeeper", "--gatekeeper"), ("processor", "--processors"))
            for n in range(2)
        ]
        client_processes = _create_client_processes(directory, client, result.reports)
        processes = [*brokers, *services, *client_processes]
        _start_processes(stack, services + client_processes)
        _wait_for_progress(result.reports, 0)

        fault_types = list(product(("kill", "pause"), ("broker", "gatekeeper", "processor", "client")))
        for action, kind in islice(cycle(fault_types), fault_count):
            target, fault_time = rng.choice([process for process in processes if process.kind == kind]), time.time()
            if action == "kill":
                target.kill()
                recovery_time = _wait_for_progress(result.reports, fault_time)  # before the target restarts
                target.start()
                target.wait_until_ready()
            else:
                target.send_signal(signal.SIGSTOP)
                time.sleep(rng.uniform(1, 8))  # below and above the 6 s session timeout
                target.send_signal(signal.SIGCONT)
                recovery_time = _wait_for_progress(result.reports, fault_time)
            result.recovery_seconds[f"{action} {kind}"].append(recovery_time - fault_time)
            _wait_for_progress(result.reports, time.time())
            if crashed := [process.kind for process in processes if not process.is_running()]:
                result.violations["processes exited unexpectedly"] = crashed
                break

        for process in client_processes + services[:2]:
            process.kill()
        time.sleep(1)  # until the records in flight are stored
        result.violations |= checks.find_stream_differences(client, TIMEOUT_SECONDS)
        return _add_violations(result, client)


def run_embedded(directory, kill_count, seed):
    rng, result = random.Random(seed), ChaosResult()
    with ExitStack() as stack:
        client = stack.enter_context(_create_ledger(directory, None))
        client_processes = _create_client_processes(directory, client, result.reports, iterations_per_second=1000)
        _start_processes(stack, client_processes)
        for _ in range(kill_count):
            target = rng.choice(client_processes)
            target.wait_until_ready()
            time.sleep(rng.uniform(0, 0.02))
            fault_time = time.time()
            target.kill()
            result.recovery_seconds["kill client"].append(_wait_for_progress(result.reports, fault_time) - fault_time)
            target.start()

        for process in client_processes:
            process.wait_until_ready()
        _set_file_size_limit(client_processes, 4096)
        wait_until(lambda: len(result.reports["unavailable"]) >= 20, TIMEOUT_SECONDS)
        fault_time = time.time()
        _set_file_size_limit(client_processes, resource.RLIM_INFINITY)
        result.recovery_seconds["free the disk"].append(_wait_for_progress(result.reports, fault_time) - fault_time)
        if not all(process.is_running() for process in client_processes):
            result.violations["processes exited unexpectedly"] = ["client"]
        for process in client_processes:
            process.kill()
        return _add_violations(result, client)


def _create_ledger(directory, bootstrap):
    client = ledger.create(directory / "home", kafka=bootstrap, passphrases=False)
    admin = client.admin()
    for zone, owns in ((ZONE, "even/*"), ("G1.U1.P1.Z2", "odd/*")):
        admin.add_zone(zone, owns=owns, policy=ledger.Policy(lease_seconds=5.0, grant_seconds=5.0))
    for agent in (A1, A2):
        admin.add_agent(agent, zones="G1.U1.P1")
    return client


def _create_client_processes(directory, client, reports, iterations_per_second=10):
    agents = enumerate((A1, A1, A2))
    return [
        ClientProcess([client.home.path, agent, iterations_per_second], directory / f"client-{n}.log", reports)
        for n, agent in agents
    ]


def _start_processes(stack, processes):
    for process in processes:
        stack.callback(process.kill)
        process.start()
    for process in processes:
        process.wait_until_ready()


def _wait_for_progress(reports, since):
    """Wait until each zone has run a task proposed after `since`, and return the time at which the last one did."""

    def find_first_run_time(prefix):
        run_times = (
            timestamp
            for timestamp, (task, _, proposed_at) in reports["ran"]
            if task.startswith(prefix) and float(proposed_at) > since
        )
        return next(run_times, None)

    return max(wait_until(partial(find_first_run_time, prefix), TIMEOUT_SECONDS) for prefix in ("even", "odd"))


def _set_file_size_limit(client_processes, max_bytes):
    for process in client_processes:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (max_bytes, resource.RLIM_INFINITY))


def _add_violations(result, client):
    result.violations |= checks.find_violations(client, result.reports)
    return result
