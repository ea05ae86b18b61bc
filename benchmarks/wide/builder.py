"""Builds a ledger of one shape and size, or reuses one from an earlier run."""

import asyncio
import json
import shutil
import subprocess
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import ledger
from benchmarks.environment import AGENT, ZONE, build_command, run_server
from benchmarks.wide.context import SPARE_ZONE, BuiltLedger, ProbeContext
from benchmarks.wide.shapes import AGENTS, HOT_RESOURCE, SHAPES, Workload, execute_decision
from benchmarks.workload import RATIONALE, make_payload
from ledger.core.format.events import Bounds
from ledger.core.policy import Policy, ToolRule

_POLICY = Policy(tools=[ToolRule(name="restock", task="restock/{order}", writes=["order/{order}"])])


def build_ledger(directory: Path, shape: str, size: int, kafka: str | None) -> BuiltLedger:
    """The file of ids is written last, so an interrupted build starts again."""
    ledger_directory = directory / f"{shape}-{size}{'-kafka' if kafka else ''}"
    home, ids_file, start = ledger_directory / "home", ledger_directory / "landmarks.json", time.perf_counter()
    if not ids_file.exists():
        shutil.rmtree(ledger_directory, ignore_errors=True)
        ledger_directory.mkdir(parents=True)
        with ledger.create(home, kafka=kafka, passphrases=False) as client:
            _configure_ledger(client)
            with run_gatekeeper(client):
                ids = asyncio.run(_fill_ledger(home, shape, size))
                with ProbeContext(BuiltLedger(shape, size, home, ids), ledger_directory) as context:
                    ids |= {"tool": context.create_tool()}
        ids_file.write_text(json.dumps(ids))
        print(f"Built {ledger_directory.name} in {time.perf_counter() - start:,.0f} s", file=sys.stderr)
    return BuiltLedger(shape, size, home, json.loads(ids_file.read_text()))


def run_gatekeeper(client: ledger.Book) -> AbstractContextManager[object]:
    return run_server(client, "--gatekeeper") if client.home.kafka else nullcontext()


def update_indexes(built_ledger: BuiltLedger) -> int:
    """Index the whole log, so that no probe's time includes indexing another's writes. Return the event count."""
    with ledger.connect(built_ledger.home) as client:
        subprocess.run(build_command(client, "alerts"), check=True, stdout=subprocess.DEVNULL)
        with client.connection.replica.open_view(ZONE) as zone:
            return zone.size


def _configure_ledger(client: ledger.Book) -> None:
    admin = client.admin()
    admin.add_zone(ZONE, policy=_POLICY)
    admin.add_zone(SPARE_ZONE, owns="spare/*", policy=_POLICY)
    for name in AGENTS:
        admin.add_agent(name)
    admin.add_approver("reviewer", "G1")
    admin.grant_role("tuner", "tuner", "G1", bounds=Bounds(min_strength=0.1, max_strength=0.9, boundaries=False))


async def _fill_ledger(home: Path, shape: str, size: int) -> dict[str, str]:
    async with ledger.connect_async(home) as client:
        agent = client.agent(AGENT)
        workload = Workload(client, await agent.record(RATIONALE, input=make_payload(0)[0]))
        early = await execute_decision(await workload.propose_refund(agent, task="refund/early", writes=[HOT_RESOURCE]))
        await workload.reviewer.judge(early.id, "sound", "Checked against the bank's statement")
        await workload.reviewer.judge(
            (await execute_decision(await workload.propose_refund(agent))).id, "invalid", "The order was paid once"
        )
        await SHAPES[shape](workload, size)
        recent = await workload.record_evidence(agent, depends_on=[workload.chain_end])
        late = await execute_decision(await workload.propose_refund(agent, writes=[HOT_RESOURCE], depends_on=[recent]))
    return {"first": workload.first_event.id, "early": early.id, "recent": recent.id, "late": late.id}
