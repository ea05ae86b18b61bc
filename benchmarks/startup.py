"""Start-up time of the command, compared with the time to import its required libraries."""

import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator

from benchmarks.environment import ZONE, Environment, Result, build_command
from ledger.adapters.hook.setup import set_up_hook

BASELINE_IMPORTS = "import pydantic, fastavro; from cryptography.hazmat.primitives.asymmetric import ed25519"


def measure_milliseconds(arguments: list[str], stdin_text: str = "") -> float:
    start = time.perf_counter()
    subprocess.run(arguments, input=stdin_text, text=True, check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - start) * 1000


def measure_startup(environment: Environment, repeat_count: int = 9) -> Iterator[Result]:
    baseline_durations, durations_by_label = [], defaultdict(list)
    with environment.create_directory() as checkout, environment.create_ledger() as client:
        set_up_hook(client, ZONE, checkout)
        (file := checkout / "app.py").write_text("0")
        # The median excludes the first calls, which enrol the agent and start the hook's server.
        for number in range(repeat_count):
            baseline_durations.append(measure_milliseconds([sys.executable, "-c", BASELINE_IMPORTS]))
            durations_by_label["`ledger --help`"].append(measure_milliseconds(build_command(client, "--help")))
            for tool in ("Read", "Edit"):
                call = {"tool_name": tool, "tool_use_id": str(number), "tool_input": {"file_path": str(file)}}
                for event in ("PreToolUse", "PostToolUse"):
                    if (tool, event) == ("Edit", "PostToolUse"):
                        file.write_text(str(number + 1))
                    message = json.dumps({"hook_event_name": event, "session_id": "benchmark", **call})
                    durations_by_label[f"`ledger hook`, {event} of {tool}"].append(
                        measure_milliseconds(build_command(client, "hook"), message)
                    )
    baseline, baseline_label = statistics.median(baseline_durations), "importing pydantic, fastavro and cryptography"
    for label, durations in durations_by_label.items():
        max_ratio = 1.5 if "hook" in label else 0.5
        yield Result(label, "ms", statistics.median(durations), baseline, baseline_label, max_ratio=max_ratio)
