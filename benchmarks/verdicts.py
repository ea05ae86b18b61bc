"""Verdict latency, and the verdict throughput of one zone."""

import asyncio
import statistics
import time
from collections.abc import Iterator
from typing import Any

import ledger
from benchmarks import baselines, upper_bounds
from benchmarks.environment import AGENT, Environment, Result, run_server
from benchmarks.workload import RATIONALE, make_payload, measure_latencies

CONCURRENT_TASK_COUNT = 500


def make_proposal_fields(number: int) -> dict[str, Any]:
    resource = f"order/{number}"
    fields = {"task": f"refund/{number}", "reads": {resource: "v1"}, "writes": [resource]}
    return {"rationale": RATIONALE, "input": make_payload(number)[0], **fields}


def measure_sequential_latencies(client: ledger.Book) -> list[float]:
    agent = client.agent(AGENT)
    return measure_latencies(lambda number: agent.propose("refund", **make_proposal_fields(number)), 2000)


async def measure_concurrent_rate(client: ledger.Book, proposals_per_task: int = 20) -> float:
    """Return verdicts per second."""
    async with ledger.connect_async(client.home.path) as async_client:
        agent = async_client.agent(AGENT)

        async def propose_range(first_number: int, count: int) -> None:
            for number in range(first_number, first_number + count):
                await agent.propose("refund", **make_proposal_fields(number))

        await propose_range(10**5, 1)
        start = time.perf_counter()
        first_numbers = (10**6 + task * proposals_per_task for task in range(CONCURRENT_TASK_COUNT))
        await asyncio.gather(*(propose_range(number, proposals_per_task) for number in first_numbers))
        return CONCURRENT_TASK_COUNT * proposals_per_task / (time.perf_counter() - start)


def measure_embedded(environment: Environment) -> Iterator[Result]:
    with environment.create_directory() as directory, environment.create_ledger() as client:
        baseline, durations = baselines.measure_commit_and_signature(directory), measure_sequential_latencies(client)
        yield Result(
            "Verdict, median", "µs", statistics.median(durations), baseline, "a commit and a signature", max_ratio=4
        )
        yield (throughput := _measure_throughput("Verdicts, many in flight", client, durations))
    yield throughput._replace(
        label="Verdicts, many in flight, ceiling", value=upper_bounds.measure_verdict_encoding(), min_ratio=None
    )


def measure_kafka(environment: Environment) -> Iterator[Result]:
    round_trip_durations = baselines.measure_two_round_trips(environment.bootstrap)
    with environment.create_ledger(on_kafka=True) as client, run_server(client, "--gatekeeper"):
        durations = measure_sequential_latencies(client)
        for name, quantile, max_ratio in (("median", 0.5, 2), ("p99", 0.99, 4)):
            value, baseline = (samples[int(len(samples) * quantile)] for samples in (durations, round_trip_durations))
            yield Result(f"Verdict, Kafka, {name}", "µs", value, baseline, "two bare trips", max_ratio=max_ratio)
        yield _measure_throughput("Verdicts, many in flight, Kafka", client, durations)


def _measure_throughput(label: str, client: ledger.Book, durations: list[float]) -> Result:
    sequential_rate = 1e6 / statistics.mean(durations)
    concurrent_rate = asyncio.run(measure_concurrent_rate(client))
    return Result(label, "verdicts/s", concurrent_rate, sequential_rate, "one at a time", min_ratio=20)
