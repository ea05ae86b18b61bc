"""The workloads that fill a ledger. Each writes approximately `event_count` events."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any

import ledger
from benchmarks.environment import AGENT, ZONE
from benchmarks.workload import RATIONALE, make_payload

AGENTS = [AGENT, *(f"{ZONE}.A{number}" for number in range(2, 9))]
HOT_RESOURCE = "stock/hot"

_EVENTS_PER_DECISION = 5  # a proposal and an execution, each with its verdict, and the outcome
_CONCURRENT_DECISIONS = 64
_EVENTS_PER_WRITER = 50
_LARGE_BYTES, _LARGE_INTERVAL = 2**18, 200  # 1.3 GB in a million events
_HELD_INTERVAL = 500
_REVIEWED_INTERVAL = 100


class Workload:
    def __init__(self, client: ledger.AsyncBook, first_event: ledger.Recorded) -> None:
        self.client, self.first_event = client, first_event
        self.agents = [client.agent(name) for name in AGENTS]
        self.reviewer = client.approver("reviewer")
        self.numbers = count()
        self.chain_end: ledger.Recorded | ledger.AsyncDecision = first_event

    async def record_evidence(self, agent: ledger.AsyncAgent, **overrides: Any) -> ledger.Recorded:
        input, output = make_payload(next(self.numbers))
        return await agent.record(RATIONALE, wait=False, **{"input": input, "output": output} | overrides)

    async def propose_refund(self, agent: ledger.AsyncAgent, **overrides: Any) -> ledger.AsyncDecision:
        number = next(self.numbers)
        defaults = {"input": make_payload(number)[0], "task": f"refund/{number}", "writes": [f"order/{number}"]}
        return await agent.propose("refund", rationale=RATIONALE, confidence=0.9, **defaults | overrides)


async def execute_decision(decision: ledger.AsyncDecision) -> ledger.AsyncDecision:
    async with decision.execute() as execution:
        execution.output = {"refunded": 40}
    return decision


async def write_evidence(workload: Workload, event_count: int) -> None:
    for _ in range(event_count):
        await workload.record_evidence(workload.agents[0])


async def write_from_many_writers(workload: Workload, event_count: int) -> None:
    """Each writer connects, writes one batch and disconnects, so each has its own hash chain."""
    for start in range(0, event_count, _EVENTS_PER_WRITER):
        async with ledger.connect_async(workload.client.blocking.home.path) as client:
            agent = client.agent(AGENTS[start // _EVENTS_PER_WRITER % len(AGENTS)])
            for _ in range(min(_EVENTS_PER_WRITER, event_count - start)):
                await workload.record_evidence(agent)


async def write_hot_resource(workload: Workload, event_count: int) -> None:
    """In each round, all agents read one resource and propose to write it, citing one event. One is granted."""

    async def read_and_propose(agent: ledger.AsyncAgent) -> ledger.AsyncDecision | None:
        await workload.record_evidence(agent, reads={HOT_RESOURCE: "seen"})
        with suppress(ledger.Refused):
            return await workload.propose_refund(agent, writes=[HOT_RESOURCE], depends_on=[workload.first_event])
        return None

    for _ in range(0, event_count, 3 * len(AGENTS) + 3):
        for decision in filter(None, await asyncio.gather(*map(read_and_propose, workload.agents))):
            await execute_decision(decision)


async def write_dependency_chain(workload: Workload, event_count: int) -> None:
    """Each event cites the one before, and one link in a hundred is a decision."""
    agent = workload.agents[0]
    for _ in range(0, event_count, 99 + _EVENTS_PER_DECISION):
        for _ in range(99):
            workload.chain_end = await workload.record_evidence(agent, depends_on=[workload.chain_end])
        workload.chain_end = await execute_decision(
            await workload.propose_refund(agent, depends_on=[workload.chain_end])
        )


async def write_large_payloads(workload: Workload, event_count: int) -> None:
    """Some outputs are large and random. Every event has a subject."""
    for number in range(event_count):
        scan = {"output": {"scan": os.urandom(_LARGE_BYTES // 2).hex()}} if number % _LARGE_INTERVAL == 0 else {}
        await workload.record_evidence(workload.agents[0], subject=f"customer/{number // 10}", **scan)


async def write_decisions(workload: Workload, event_count: int) -> None:
    """Nearly all decisions complete, and some of those get a finding. The others stay held for approval."""
    numbers = iter(range(1, event_count // _EVENTS_PER_DECISION + 1))

    async def run_decisions(agent: ledger.AsyncAgent) -> None:
        for number in numbers:
            if number % _HELD_INTERVAL == 0:
                await workload.propose_refund(agent, risk=0.9)
                continue
            decision = await execute_decision(await workload.propose_refund(agent, batch=f"day/{number // 1000}"))
            if number % _REVIEWED_INTERVAL == 1:
                await workload.reviewer.judge(decision.id, "sound", "Checked against the bank's statement")

    await asyncio.gather(*(run_decisions(workload.agents[number % 2]) for number in range(_CONCURRENT_DECISIONS)))


async def write_mixed(workload: Workload, event_count: int) -> None:
    """Write 95% batched evidence, interleaved with 1% of each other shape."""
    pass_count = min(1 + event_count // 100_000, 10)
    for _ in range(pass_count):
        for write_shape in (
            write_from_many_writers,
            write_hot_resource,
            write_dependency_chain,
            write_large_payloads,
            write_decisions,
        ):
            await write_evidence(workload, event_count * 19 // 100 // pass_count)
            await write_shape(workload, event_count // 100 // pass_count)


SHAPES: dict[str, Callable[[Workload, int], Awaitable[None]]] = {
    "mixed": write_mixed,
    "hot": write_hot_resource,
    "decisions": write_decisions,
    "writers": write_from_many_writers,
    "chain": write_dependency_chain,
    "large": write_large_payloads,
}
