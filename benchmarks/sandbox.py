"""The overhead that the sandbox adds to a tool call."""

import statistics
from collections.abc import Iterator

from benchmarks.environment import Environment, Result
from benchmarks.workload import measure_latencies
from ledger.extension.sandbox import Sandbox
from ledger.extension.spec import Example, ToolSpec
from ledger.extension.validation import Contract

_TARGET_MICROSECONDS = 2000
_CODE = "def echo(text):\n    return text\n"
_ARGUMENTS = {"text": "x" * 200}
_SPEC = ToolSpec(
    name="echo",
    description="Does no work, so that all of a call's time is the sandbox's.",
    input_schema={"type": "object", "properties": {"text": {"type": "string"}}},
    output_schema={"type": "string"},
    examples=(Example(input={"text": "a"}, output="a"),),
    postconditions=("output == text",),
)


def measure_warm_calls(_: Environment) -> Iterator[Result]:
    with Sandbox(_SPEC, _CODE) as sandbox, Contract(_SPEC) as contract:
        call_latencies = measure_latencies(lambda _: sandbox.call(_ARGUMENTS), 2000)
        checked_latencies = measure_latencies(
            lambda _: contract.find_output_violation(_ARGUMENTS, sandbox.call(_ARGUMENTS)), 2000
        )
    for label, microseconds in {
        "Call a warm tool, median": statistics.median(call_latencies),
        "Call a warm tool, p99": call_latencies[len(call_latencies) * 99 // 100],
        "Call a warm tool and check its postcondition, median": statistics.median(checked_latencies),
    }.items():
        yield Result(label, "µs", microseconds, _TARGET_MICROSECONDS, "the budget", max_ratio=1)
