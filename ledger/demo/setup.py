"""Making the demo's ledger, and running its agents."""

import multiprocessing
import os
import signal
import sys
import tempfile
from multiprocessing.connection import wait
from multiprocessing.synchronize import Barrier
from pathlib import Path

import ledger
from ledger.client.client import Book
from ledger.demo import agents
from ledger.errors import InvalidInput, LedgerError
from ledger.storage.home import Home

REVIEWER = "reviewer"


class DemoFailed(LedgerError):
    """An outcome that the demo expects did not occur."""


def choose_home_directory() -> Path:
    """$LEDGER_HOME if nothing is there yet, else a new temporary directory."""
    try:
        if os.environ.get("LEDGER_HOME"):
            return Home.resolve_new_path()
    except InvalidInput:
        pass
    return Path(tempfile.mkdtemp(prefix="ledger-demo-"))


def set_up_ledger(client: Book) -> None:
    admin = client.admin()
    for zone, owns in agents.OWNED_PATTERNS.items():
        admin.add_zone(zone, owns=owns, policy=agents.POLICIES[zone])
    for coordinate in agents.AGENT_WORKLOADS:
        admin.add_agent(coordinate)
    admin.add_approver(REVIEWER, "G1")


def run_agents(client: Book) -> None:
    """Run the agent processes to completion, and approve their requests as the reviewer."""
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(len(agents.AGENT_WORKLOADS), timeout=agents.TIMEOUT_SECONDS)
    processes = [
        context.Process(target=_run_agent, args=(client.home.path, name, barrier), name=name)
        for name in agents.AGENT_WORKLOADS
    ]
    reviewer = client.approver(REVIEWER)
    try:
        for agent in processes:
            agent.start()
        while True:
            codes = {agent: agent.exitcode for agent in processes}
            if failed := [agent.name for agent, code in codes.items() if code]:
                raise DemoFailed(f"agent {failed[0]} did not finish its work")
            if not (running := [agent.sentinel for agent, code in codes.items() if code is None]):
                return
            for request in client.approvals(agents.REFUNDS_ZONE):
                reviewer.approve(request, "Both payments are on the statement")
            wait(running, timeout=0.2)
    finally:
        for agent in processes:
            if agent.is_alive():
                agent.kill()
                agent.join()


def create_pending_request(client: Book) -> str:
    """Propose a refund for the user to approve, and return its id."""
    return agents.propose_refund(client.agent(f"{agents.REFUNDS_ZONE}.A1"), order=20, amount=750).id


def _run_agent(home: Path, name: str, barrier: Barrier) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent stops us, without five tracebacks
    try:
        with ledger.connect(home) as client:
            agents.AGENT_WORKLOADS[name](client.agent(name), barrier.wait)
    except LedgerError as error:
        sys.exit(f"{name}: {error}")
