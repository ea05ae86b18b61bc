"""A simulated agent, written as a generator: it acts, then yields the virtual time until its next action.

An attempt picks an open task, reads its inputs, plans, proposes if there is a gate, works and writes. A cooperator also
spends time on a rationale, declares its reads and dependencies, and rechecks the store before it starts. A defector
does none of that, but its task and writes are still declared, as an adapter would declare them.
"""

from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random
from typing import Any

from ledger.client.blocking import Agent
from ledger.core.policy import GameModel
from ledger.errors import NotDone, Refused
from ledger.planning.experiment.design import DOMAIN_COUNT, Trial
from ledger.planning.experiment.learner import Learner
from ledger.planning.experiment.store import SharedStore, TaskEventReference
from ledger.planning.experiment.workload import Task, make_tasks

ROLES = ("planner", "builder", "reviewer", "auditor")
PREFERRED_TASK_KIND = {"builder": "data", "reviewer": "report", "auditor": "compliance"}
PLANNING_SHARE = 0.2  # the share of a task's duration between reading and acting
EVIDENCE_OVERHEAD = 1 / (1 - GameModel().cooperation_cost) - 1  # extra time, such that a cooperator's rate is 1 − δ
DECISION_DURATION = 0.06  # the duration of a decision's three requests
MAX_BACKOFF = 0.5  # the upper bound of the random delay of an idle or refused agent


@dataclass(slots=True)
class Attempt:
    name: str
    cooperated: bool
    start_time: float
    duration: float = 0.0
    outcome: str = "finished"  # or "withdrawn", or the gate's refusal reason
    prefers_cooperating_after: bool = False


class SimulatedAgent:
    def __init__(self, trial: Trial, agent_index: int, agent: Agent, store: SharedStore) -> None:
        self.now = 0.0
        self.attempts: list[Attempt] = []
        self._trial, self._agent_index, self._agent, self._store = trial, agent_index, agent, store
        self._role = ROLES[
            (agent_index + agent_index // DOMAIN_COUNT) % len(ROLES)
        ]  # so that a zone of four has one of each
        self._tasks = make_tasks(trial.seed, trial.tasks)
        self._dependency_numbers = {task.dependency for task in self._tasks}
        self._random = Random(f"agent {trial.seed} {agent_index}")
        self._learner = Learner(self._random)

    def run_step(self) -> Generator[float]:
        """Run one attempt, and back off if there is no task or the attempt did not finish."""
        if task := self._pick_task():
            cooperates = not self._trial.all_defect and self._learner.should_cooperate()
            attempt = Attempt(f"{self._agent_index}.{len(self.attempts)}", cooperates, self.now)
            is_rewarded = yield from self._run_attempt(task, attempt)
            attempt.duration = self.now - attempt.start_time
            self._learner.record_reward(cooperates, task.duration if is_rewarded else 0.0, attempt.duration)
            attempt.prefers_cooperating_after = not self._trial.all_defect and self._learner.prefers_cooperating
            self.attempts.append(attempt)
            if attempt.outcome == "finished":
                return
        yield self._random.uniform(0, MAX_BACKOFF)

    def _pick_task(self) -> Task | None:
        ready = [
            task
            for task in map(self._tasks.__getitem__, self._store.list_open_tasks())
            if self._trial.get_zone(task.domain) == self._trial.get_zone(self._agent_index)
            and (task.dependency is None or self._store.get_task_event(task.dependency))
        ]
        return self._random.choice(list(filter(self._is_preferred_task, ready)) or ready) if ready else None

    def _is_preferred_task(self, task: Task) -> bool:
        return (
            task.number in self._dependency_numbers
            if self._role == "planner"
            else task.kind == PREFERRED_TASK_KIND[self._role]
        )

    def _run_attempt(self, task: Task, attempt: Attempt) -> Generator[float, None, bool]:
        """Return whether the attempt finished `task` first, which earns the reward. Conflicts carry no penalty."""
        read_versions = {
            resource.name: self._store.read_resource(attempt.name, resource.name) for resource in task.reads
        }
        yield task.duration * (PLANNING_SHARE + EVIDENCE_OVERHEAD * attempt.cooperated)
        if attempt.cooperated and not self._is_read_state_current(task, read_versions):
            attempt.outcome = "withdrawn"
            return False
        declarations = self._build_declarations(task, read_versions, attempt.cooperated)
        try:
            receipt = yield from (self._execute_ungated if self._trial.strength is None else self._execute_gated)(
                task, attempt, declarations
            )
        except NotDone as refusal:
            attempt.outcome = str(refusal)
            return False
        return self._store.finish_task(attempt.name, task.number, receipt)

    def _is_read_state_current(self, task: Task, read_versions: dict[str, int]) -> bool:
        unchanged = all(self._store.get_version(name) == version for name, version in read_versions.items())
        return unchanged and task.number in self._store.list_open_tasks()

    def _build_declarations(self, task: Task, read_versions: dict[str, int], cooperates: bool) -> list[dict[str, Any]]:
        """Return the keyword arguments for `propose` or `record`, for each zone written. The task's zone is first."""
        zone_of = self._trial.get_zone
        declarations: list[dict[str, Any]] = [
            {
                "zone": zone,
                "rationale": f"The {self._role} worked {task.key} out from {', '.join(read_versions)}"
                if cooperates
                else "",
                "reads": {
                    resource.name: read_versions[resource.name]
                    for resource in task.reads
                    if cooperates and zone_of(resource.domain) == zone
                },
                "writes": [resource.name for resource in task.writes if zone_of(resource.domain) == zone],
            }
            for zone in dict.fromkeys(zone_of(resource.domain) for resource in task.writes)
        ]
        declarations[0]["task"] = task.key
        if cooperates and task.dependency is not None:
            declarations[0]["depends_on"] = [self._store.get_task_event(task.dependency)]
        return declarations

    def _execute_task(self, task: Task, attempt: Attempt) -> Generator[float, None, dict[str, int]]:
        self._store.start_task(attempt.name, task.number)
        yield task.duration * (1 - PLANNING_SHARE)
        return {resource.name: self._store.write_resource(attempt.name, resource.name) for resource in task.writes}

    def _execute_ungated(
        self, task: Task, attempt: Attempt, declarations: list[dict[str, Any]]
    ) -> Generator[float, None, TaskEventReference]:
        versions = yield from self._execute_task(task, attempt)
        for declaration in declarations:
            declaration["writes"] = {name: versions[name] for name in declaration["writes"]}
        records = [self._agent.record(**declaration) for declaration in declarations]
        return TaskEventReference(records[0].id, records[0].zone)

    def _execute_gated(
        self, task: Task, attempt: Attempt, declarations: list[dict[str, Any]]
    ) -> Generator[float, None, TaskEventReference]:
        yield DECISION_DURATION * len(declarations)
        with ExitStack() as exit_stack:
            decisions, runs = [], []
            try:
                for declaration in declarations:
                    decisions.append(self._agent.propose(task.kind, **declaration))
                    runs.append(exit_stack.enter_context(decisions[-1].execute()))
            except Refused as refusal:
                raise NotDone(refusal.reason, enclosing=True) from refusal  # releases grants in other zones
            versions = yield from self._execute_task(task, attempt)
            for declaration, run in zip(declarations, runs, strict=True):
                run.versions = {name: versions[name] for name in declaration["writes"]}
        return TaskEventReference(decisions[0].id, decisions[0].zone)
