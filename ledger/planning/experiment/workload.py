"""Generates the tasks. Two random tasks overlap with a probability close to the model's default α, 0.05."""

from dataclasses import dataclass
from itertools import combinations
from random import Random
from statistics import fmean
from typing import NamedTuple

from ledger.planning.experiment.design import BATCH_SIZE, DOMAIN_COUNT

KINDS = ("data",) * 8 + ("report",) * 6 + ("compliance",) * 6  # of each batch
RECORDS_PER_DOMAIN = 20
TOTAL_UPDATE_SHARE = 0.2  # the share of tasks that also update a total, in a random domain
DEPENDENT_SHARE = 0.3


class Resource(NamedTuple):
    domain: int
    label: str

    @property
    def name(self) -> str:
        return f"{self.domain}/{self.label}"


@dataclass(frozen=True, slots=True)
class Task:
    number: int
    kind: str
    domain: int
    duration: float
    reads: tuple[Resource, ...]
    writes: tuple[Resource, ...]  # each is read first
    dependency: int | None

    @property
    def key(self) -> str:
        return Resource(self.domain, f"task-{self.number}").name


def make_tasks(seed: int, count: int) -> list[Task]:
    random = Random(f"tasks {seed}")
    tasks: list[Task] = []
    while len(tasks) < count:
        domains = random.sample([slot % DOMAIN_COUNT for slot in range(BATCH_SIZE)], BATCH_SIZE)
        for kind, domain in zip(random.sample(KINDS, BATCH_SIZE), domains, strict=True):
            tasks.append(_make_task(random, len(tasks), kind, domain))
    return tasks[:count]


def compute_overlap(tasks: list[Task], *, same_domain: bool | None = None) -> float:
    """Return the share of task pairs within a batch in which one task writes what the other reads."""
    return fmean(
        not (set(one.writes).isdisjoint(other.reads) and set(other.writes).isdisjoint(one.reads))
        for batch in split_into_batches(tasks)
        for one, other in combinations(batch, 2)
        if same_domain in (None, one.domain == other.domain)
    )


def split_into_batches(tasks: list[Task]) -> list[list[Task]]:
    return [tasks[start : start + BATCH_SIZE] for start in range(0, len(tasks), BATCH_SIZE)]


def _make_task(random: Random, number: int, kind: str, domain: int) -> Task:
    complexity = random.randint(1, 3)
    records = [Resource(domain, f"record-{index}") for index in random.sample(range(RECORDS_PER_DOMAIN), complexity)]
    totals = [Resource(random.randrange(DOMAIN_COUNT), "total")] if random.random() < TOTAL_UPDATE_SHARE else []
    has_dependency = number > 0 and random.random() < DEPENDENT_SHARE
    return Task(
        number,
        kind,
        domain,
        duration=complexity / 2 * random.uniform(0.5, 1.5),
        reads=(*records, *totals),
        writes=(records[0], *totals),
        dependency=random.randrange(max(0, number - BATCH_SIZE), number) if has_dependency else None,
    )
