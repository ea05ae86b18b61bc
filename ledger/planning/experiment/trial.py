"""Runs trials. A virtual clock decides which agent's process acts next, so no result depends on the machine's speed."""

import heapq
import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory

from ledger.client.client import connect, create
from ledger.core.policy import Policy
from ledger.errors import BadEvidence
from ledger.planning.experiment.agent import Attempt, SimulatedAgent
from ledger.planning.experiment.checker import check_history
from ledger.planning.experiment.design import Trial
from ledger.planning.experiment.measures import TrialResult, measure_trial
from ledger.planning.experiment.process_pool import PoolProcess
from ledger.planning.experiment.store import SharedStore
from ledger.planning.experiment.workload import make_tasks, split_into_batches

MAX_CONCURRENT_TRIALS = 8  # each concurrent trial has one process per agent
_LEDGER_DIRECTORY, _STORE_FILE = "ledger", "shared.db"
_LEASE_SECONDS = 86_400.0  # leases use the real clock, and must not expire on a slow machine


def run_trials(trials: Sequence[Trial], on_done: Callable[[], object] = lambda: None) -> dict[Trial, TrialResult]:
    """Run `trials` concurrently, one per core, because only one agent of a trial acts at a time."""
    concurrency = min(os.cpu_count() or 1, MAX_CONCURRENT_TRIALS, len(trials))
    idle_pools: SimpleQueue[list[PoolProcess]] = SimpleQueue()
    progress_lock = threading.Lock()

    def run_in_idle_pool(trial: Trial) -> TrialResult:
        process_pool = idle_pools.get()
        try:
            result = run_trial(trial, process_pool)
        finally:
            idle_pools.put(process_pool)
        with progress_lock:
            on_done()
        return result

    with ExitStack() as stack:
        for _ in range(concurrency):
            idle_pools.put(
                [stack.enter_context(closing(PoolProcess())) for _ in range(max(each.agents for each in trials))]
            )
        with ThreadPoolExecutor(concurrency) as executor:
            return dict(zip(trials, executor.map(run_in_idle_pool, trials), strict=True))


def run_trial(trial: Trial, process_pool: Sequence[PoolProcess]) -> TrialResult:
    with (
        TemporaryDirectory(prefix="ledger-experiment-") as name,
        closing(SharedStore(Path(name, _STORE_FILE))) as store,
    ):
        directory, processes = Path(name), process_pool[: trial.agents]
        for process in processes:
            process.start_job(_set_state_directory, directory)
        processes[0].start_job(_create_ledger, trial, directory)
        for agent_index, process in enumerate(processes):
            process.start_job(_run_agent, trial, agent_index, directory)
        elapsed, attempts = _schedule_agents(trial, processes, store)
        event_count = processes[0].start_job(_verify_ledger, trial, directory)
        return measure_trial(trial, check_history(store.read_history()), attempts, elapsed, event_count)


def _schedule_agents(
    trial: Trial, processes: Sequence[PoolProcess], store: SharedStore
) -> tuple[float, list[list[Attempt]]]:
    """Run the agents in virtual time. A batch ends when its tasks are done, or after the sum of their durations."""
    now, wake_queue = 0.0, [(0.0, agent_index) for agent_index in range(len(processes))]
    for batch in split_into_batches(make_tasks(trial.seed, trial.tasks)):
        store.publish_tasks(task.number for task in batch)
        deadline = now + sum(task.duration for task in batch)
        while now < deadline and not store.is_drained():
            now, agent_index = heapq.heappop(wake_queue)
            heapq.heappush(wake_queue, (now + processes[agent_index].send_message((now, False)), agent_index))

    elapsed, attempts = now, {}
    while wake_queue:  # attempts in progress still finish
        now, agent_index = heapq.heappop(wake_queue)
        reply = processes[agent_index].send_message((now, True))
        if isinstance(reply, list):
            attempts[agent_index] = reply
        else:
            heapq.heappush(wake_queue, (now + reply, agent_index))
    return elapsed, [attempts[agent_index] for agent_index in range(len(processes))]


# Jobs, which run in the pool's processes.


def _set_state_directory(directory: Path) -> Generator[None]:
    os.environ["LEDGER_STATE_DIR"] = str(directory / "state")  # keeps temporary ledgers out of the user's state
    yield


def _create_ledger(trial: Trial, directory: Path) -> Generator[None]:
    policy = Policy(strength=trial.strength or 0.0, lease_seconds=_LEASE_SECONDS, grant_seconds=_LEASE_SECONDS)
    with create(directory / _LEDGER_DIRECTORY, passphrases=False) as client:
        admin = client.admin()
        for domain in range(trial.zone_count):
            admin.add_zone(trial.get_zone(domain), owns=f"{domain}/*", policy=policy)
        for agent_index in range(trial.agents):
            admin.add_agent(trial.get_agent_coordinate(agent_index), zones="G1.U1.P1")
    yield


def _run_agent(trial: Trial, agent_index: int, directory: Path) -> Generator[float, tuple[float, bool], list[Attempt]]:
    """Receive (virtual time, whether the trial is over), and yield the delay until the agent's next action."""
    with connect(directory / _LEDGER_DIRECTORY) as client, closing(SharedStore(directory / _STORE_FILE)) as store:
        worker = SimulatedAgent(trial, agent_index, client.agent(trial.get_agent_coordinate(agent_index)), store)
        worker.now, is_over = yield 0.0
        while not is_over:
            for delay in worker.run_step():
                worker.now, is_over = yield delay
    return worker.attempts


def _verify_ledger(trial: Trial, directory: Path) -> Generator[int]:
    with connect(directory / _LEDGER_DIRECTORY) as client:
        report = client.verify()
    if not report.ok:
        raise BadEvidence(f"the ledger of {trial} does not verify: {report.problems[0]}")
    yield report.events
