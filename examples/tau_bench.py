"""Replay the recorded runs of tau-bench's airline agent through Pydantic AI and a ledger, as concurrent conversations.

    python examples/tau_bench.py gpt-4o-airline.json [--kafka HOST:PORT] [--home DIRECTORY]

The model makes the recorded calls under the recorded ids, which repeat within and between runs. Reads become evidence,
writes become gated decisions, and a cancellation pauses its run until it is approved. The data is from
https://github.com/sierra-research/tau-bench. On Kafka, the example runs its own gatekeeper.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, Tool, ToolFailed
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

import ledger
from ledger.adapters.pydantic_ai import LedgerGate

ZONE = "G1.U1.P1.Z1"
AGENTS = [f"{ZONE}.A{number}" for number in range(1, 5)]
CONCURRENT_RUNS = 32
WRITE_PREFIXES = ("book_", "cancel_", "update_", "send_")
HELD_TOOL = "cancel_reservation"


@dataclass(frozen=True)
class RecordedCall:
    id: str
    tool: str
    arguments: dict[str, Any]
    result: str


@dataclass
class Run:
    """A recorded run, and what happens to it in the replay."""

    name: str
    calls: list[RecordedCall]
    executed: list[tuple[str | None, dict[str, Any]]] = field(default_factory=list)  # each tool and its arguments
    results_seen: list[object] = field(default_factory=list)  # by the model
    approved: dict[str, object] = field(default_factory=dict)  # the input of each decision approved for this run

    def format_result(self, index: int) -> str:
        """Trials of one task get equal results, so each is labelled with its run and step."""
        return f"[run {self.name}, step {index}] {self.calls[index].result}"

    def list_violations(self) -> list[str]:
        checks = {
            "its tools did not run exactly the recorded calls": (
                self.executed == [(call.tool, call.arguments) for call in self.calls]
            ),
            "its model saw a result that is not its own": (
                self.results_seen == [self.format_result(index) for index in range(len(self.calls))]
            ),
            "its cancellations did not each have an approval of their own": (
                list(self.approved.values()) == [call.arguments for call in self.calls if call.tool == HELD_TOOL]
            ),
        }
        return [f"Run {self.name}: {message}" for message, has_passed in checks.items() if not has_passed]


def parse_run(recording: dict[str, Any]) -> Run:
    """Ids repeat within a run, so results are matched to calls by order."""
    results = (message["content"] for message in recording["traj"] if message["role"] == "tool")
    calls = [
        RecordedCall(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]), next(results))
        for message in recording["traj"]
        for call in message.get("tool_calls") or []
    ]
    return Run(f"{recording['task_id']}.{recording['trial']}", calls)


def make_policy(tool_names: list[str]) -> ledger.Policy:
    """Each run began from its own copy of the airline's data, so the runs share no task or resource."""
    return ledger.Policy(
        tools=[{"name": name, "effect": "write" if name.startswith(WRITE_PREFIXES) else "read"} for name in tool_names],
        rules=[ledger.Rule(action=HELD_TOOL, risk=0.9)],
    )


async def call_airline(ctx: RunContext[Run], **arguments: Any) -> str:
    """Implement every tool by returning the recorded result."""
    run = ctx.deps
    run.executed.append((ctx.tool_name, arguments))
    index = len(run.results_seen)
    if run.calls[index].result.startswith("Error"):  # the airline declined the call, so nothing changed
        raise ToolFailed(run.format_result(index)) from ledger.NotDone()
    return run.format_result(index)


def make_model(run: Run) -> FunctionModel:
    async def respond(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
        run.results_seen += [part.content for part in messages[-1].parts if isinstance(part, ToolReturnPart)]
        if len(run.results_seen) == len(run.calls):
            return ModelResponse([TextPart("Goodbye.")])
        call = run.calls[len(run.results_seen)]
        return ModelResponse([ToolCallPart(call.tool, call.arguments, call.id)])

    return FunctionModel(respond)


async def replay_run(client: ledger.Book, agent: Agent[Run, Any], run: Run) -> None:
    options: dict[str, Any] = {"model": make_model(run), "deps": run, "conversation_id": run.name}
    result = await agent.run("Hello.", **options)
    while isinstance(result.output, DeferredToolRequests):
        (call,) = result.output.approvals
        decision_id = result.output.metadata[call.tool_call_id]["decision"]
        run.approved[decision_id] = await asyncio.to_thread(approve_request, client, decision_id)
        resumption = DeferredToolResults(approvals={call.tool_call_id: True})
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=resumption, **options)


def approve_request(client: ledger.Book, decision_id: str) -> object:
    """Return the input that the approver was shown."""
    client.approver("supervisor").approve(decision_id)
    return client.show(decision_id).input.value


async def replay_runs(client: ledger.Book, runs: list[Run], tool_names: list[str]) -> None:
    tools = [Tool.from_schema(call_airline, name, name, {"type": "object"}, takes_ctx=True) for name in tool_names]
    output_type = [str, DeferredToolRequests]
    agents = [
        Agent(tools=tools, deps_type=Run, output_type=output_type, capabilities=[LedgerGate(client.agent(name))])
        for name in AGENTS
    ]
    semaphore = asyncio.Semaphore(CONCURRENT_RUNS)

    async def replay_with_limit(run: Run) -> None:
        # The trials of a task make equal calls. Giving them one agent leaves only the conversation to tell them apart.
        async with semaphore:
            await replay_run(client, agents[int(run.name.partition(".")[0]) % len(agents)], run)

    await asyncio.gather(*map(replay_with_limit, sorted(runs, key=lambda run: run.name)))


def list_violations(runs: list[Run], logged: Counter[str]) -> list[str]:
    """Compare the replay, and the `logged` count of each kind of event and outcome, with the recording."""
    calls = [call for run in runs for call in run.calls]
    writes = [call for call in calls if call.tool.startswith(WRITE_PREFIXES)]
    declined_count = sum(call.result.startswith("Error") for call in writes)
    expected = {
        "evidence": len(calls) - len(writes),
        "proposal": len(writes),
        "approval": sum(call.tool == HELD_TOOL for call in calls),
        "completed": len(writes) - declined_count,
        "not_done": declined_count,
    }
    owner_counts = Counter(decision_id for run in runs for decision_id in run.approved)
    return [
        *(violation for run in runs for violation in run.list_violations()),
        *(f"Decision {name} was used by {count} runs" for name, count in owner_counts.items() if count > 1),
        *(
            f"Expected {n} x {kind} in the log, found {logged[kind]}"
            for kind, n in expected.items()
            if logged[kind] != n
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--kafka", metavar="HOST:PORT")
    parser.add_argument("--home", type=Path, help="keep the ledger here")
    options = parser.parse_args()
    runs = [parse_run(recording) for recording in json.loads(options.file.read_bytes())]
    tool_names = sorted({call.tool for run in runs for call in run.calls})

    with ExitStack() as stack:
        home = options.home or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        client = stack.enter_context(ledger.create(home, kafka=options.kafka, passphrases=False))
        admin = client.admin()
        admin.add_zone(ZONE, policy=make_policy(tool_names))
        admin.add_approver("supervisor", ZONE)
        for coordinate in AGENTS:
            admin.add_agent(coordinate)
        if options.kafka:
            serve = [sys.executable, "-m", "ledger", "--home", str(home), "serve", "--gatekeeper"]
            stack.callback(stack.enter_context(subprocess.Popen(serve, stdout=subprocess.DEVNULL)).terminate)

        asyncio.run(replay_runs(client, runs, tool_names))
        logged = Counter(entry.event.result if entry.kind == "outcome" else entry.kind for entry in client.timeline())
        report = client.verify()

    violations = list_violations(runs, logged)
    print(f"{sum(len(run.calls) for run in runs)} tool calls in {len(runs)} runs, under {len(AGENTS)} agents")
    print(f"{logged['evidence']} pieces of evidence, {logged['proposal']} proposals, {logged['approval']} approvals")
    print(f"{logged['completed']} decisions completed, and the airline declined {logged['not_done']}")
    print("\n".join(violations) or "Every call is accounted for, and no result or approval crossed runs.")
    print(f"The audit of {report.events} events {'is clean' if report.ok else 'FAILED'}.")
    return 0 if report.ok and not violations else 1


if __name__ == "__main__":
    sys.exit(main())
