import multiprocessing
import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import ledger
from ledger.core.rules.checks import check_home_zone
from ledger.planning.boundaries import plan_split
from ledger.planning.history import read_history
from tests.planning.crash_injection import hand_over_until_killed
from tests.planning.workloads import Z2, run_edit
from tests.support.harness import ZONE, wait_until

RESOURCES = [f"{side}/item" for side in ("left", "right")]


class ReferenceStore:
    """Records the actual versions and completed tasks, independently of the ledger."""

    def __init__(self):
        self.versions, self.completed_tasks, self.locked_resources = dict.fromkeys(RESOURCES, 0), [], set()
        self.task_numbers, self.stop = count(), threading.Event()

    def edit_resource(self, agent, resource):
        task, read_version = resource.replace("item", f"task/{next(self.task_numbers)}"), self.versions[resource]
        try:
            decision = agent.propose(
                "edit", rationale="Asked to", task=task, reads={resource: read_version}, writes=[resource]
            )
            with decision.execute() as run:
                assert resource not in self.locked_resources, "two writers at once"
                assert self.versions[resource] == read_version, "a lost update"
                self.locked_resources.add(resource)
                self.stop.wait(0.01)
                run.versions[resource] = self.versions[resource] = read_version + 1
                self.locked_resources.remove(resource)
            self.completed_tasks.append(task)
        except ledger.Refused:
            self.stop.wait(0.01)

    def edit_until_stopped(self, agent):
        rng = random.Random(agent.name)
        while not self.stop.wait(0.01):
            self.edit_resource(agent, rng.choice(RESOURCES))


@pytest.mark.timeout(300)
def test_split_killed_at_each_step_keeps_single_owner_and_all_claims(any_store_ledger, tmp_path):
    reference, steps_path, replica = ReferenceStore(), tmp_path / "steps", any_store_ledger.client.connection.replica
    steps_path.touch()
    for resource in RESOURCES * 3:
        reference.edit_resource(any_store_ledger.first_agent, resource)
    initial_tasks = reference.completed_tasks[:2]
    change = plan_split(read_history(any_store_ledger.client), ZONE, "").change
    any_store_ledger.admin.add_zone(Z2)
    for grant in any_store_ledger.admin.list_grants("G1"):
        if gained := change.list_gained_zones(grant):
            any_store_ledger.admin.widen_grant(grant, gained)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["tests.planning.crash_injection", "ledger.admin", "ledger.client.client"])

    def list_owners(name):
        owner_zones = []
        for zone in any_store_ledger.client.zones():
            with replica.open_view(zone) as state:
                owner_zones += [zone] * (check_home_zone(state, [name]) is None)
        return owner_zones

    with ThreadPoolExecutor() as pool:
        workers = [
            pool.submit(reference.edit_until_stopped, agent)
            for agent in (any_store_ledger.first_agent, any_store_ledger.second_agent)
        ]
        try:
            while True:
                arguments = (any_store_ledger.home, os.environ["LEDGER_STATE_DIR"], change.owns, steps_path)
                (operator := processes.Process(target=hand_over_until_killed, args=arguments)).start()
                operator.join()
                assert all(len(list_owners(name)) <= 1 for name in RESOURCES)
                for task, resource in zip(initial_tasks, RESOURCES, strict=True):
                    assert run_edit(any_store_ledger.first_agent, task=task) in ("duplicate_task", "wrong_zone")
                    assert run_edit(any_store_ledger.first_agent, reads={resource: 0}) in ("stale_read", "wrong_zone")
                if operator.exitcode != -signal.SIGKILL:
                    break
            before = dict(reference.versions)
            wait_until(lambda: all(reference.versions[name] > before[name] for name in RESOURCES))
        finally:
            reference.stop.set()
        for worker in workers:
            worker.result()

    assert operator.exitcode == 0
    assert f"{Z2} handover" in steps_path.read_text()
    assert steps_path.read_text().count("territory") == 6  # begun and ended in two zones and the directory
    assert sorted(list_owners(name)[0] for name in RESOURCES) == [ZONE, Z2]
    sample = reference.completed_tasks[:: len(reference.completed_tasks) // 20 + 1]
    assert {run_edit(any_store_ledger.second_agent, task=task) for task in sample} == {"duplicate_task"}
    claimed = set()
    for zone in (ZONE, Z2):
        with replica.open_view(zone) as state:
            claimed |= {task for task, _ in state.tasks.items() if not check_home_zone(state, [task])}
    assert claimed == set(reference.completed_tasks)
    assert {name: int(any_store_ledger.first_agent.version(name)) for name in RESOURCES} == reference.versions
    assert any_store_ledger.client.verify().ok
