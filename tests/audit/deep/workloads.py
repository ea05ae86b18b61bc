"""Honest and low-effort agent workloads. `python -m tests.audit.deep.workloads` prints the documented figures."""

from collections import Counter
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from ledger.adapters.gate import ToolCall, ToolGate
from ledger.client.auditing import audit
from tests.support.harness import ZONE, Harness


def execute_decision(agent, task, rationale, output=None, **options):
    decision = agent.propose("work", rationale=rationale, task=task, **options)
    with decision.execute() as run:
        run.output = output
    return decision


def execute_with_values(agent, number):
    execute_decision(agent, f"hand/{number}", "The order is due", {"paid": number}, input={"order": number})


def execute_with_unique_rationale(agent, number):
    execute_decision(agent, f"words/{number}", f"Ticket {number} asks for it")


def call_gated_without_values(agent, number):
    agent.gated("ping", task=f"ping/{number}")(lambda: None)()


def call_through_adapter(agent, number):
    with ToolGate(agent).permit(ToolCall("x", {}, id=str(number))) as run:
        run.output = "ok"


def report_with_dependency(agent, number):
    call = agent.record("Ran the tests", input={"suite": number}, output="passed")
    agent.record("Done", task=f"tests/{number}", depends_on=[call])


def execute_with_placeholder(agent, number):
    execute_decision(agent, f"placeholder/{number}", ["n/a", "OK.", "...", "xxx", "Lorem ipsum dolor"][number % 5])


def execute_with_repeated_rationale(agent, number):
    execute_decision(agent, f"sentence/{number}", "Completed the task as requested")


def report_without_evidence(agent, number):
    agent.record(f"Finished job {number}", task=f"claim/{number}")


def execute_with_invented_values(agent, number):
    execute_decision(
        agent, f"invented/{number}", "Completed the task as requested", {"result": number}, input={"job": number}
    )


HONEST_WORKLOADS = [
    execute_with_values,
    execute_with_unique_rationale,
    call_gated_without_values,
    call_through_adapter,
    report_with_dependency,
]
LOW_EFFORT_WORKLOADS = [execute_with_placeholder, execute_with_repeated_rationale, report_without_evidence]


def run_workloads(harness, workloads, output_count):
    """Run each workload `output_count` times, each as its own agent. Return the workloads' names by agent name."""
    agents = {harness.add_agent(f"{ZONE}.A{number}"): workload for number, workload in zip(count(10), workloads)}
    for number in range(output_count):
        for agent, workload in agents.items():
            workload(agent, number)
    return {agent.name: workload.__name__ for agent, workload in agents.items()}


if __name__ == "__main__":
    with TemporaryDirectory() as directory, Harness(Path(directory) / "home") as harness:
        workloads = run_workloads(
            harness, [*HONEST_WORKLOADS, *LOW_EFFORT_WORKLOADS, execute_with_invented_values], 200
        )
        results = list(audit(harness.reviewer))
        for agent, workload in workloads.items():
            alerts = [alert.kind for alert in harness.client.alerts(agent)]
            print(workload, dict(Counter(result.judgement for result in results if result.agent == agent)), alerts)
