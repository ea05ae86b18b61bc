"""Counts the edits that scripted coding agents lose when they edit the same files, without the hook and with it.

    python -m benchmarks.contended_edits [--agents 8] [--edits 500] [--files 8]

To edit, an agent reads a file, sleeps, and writes it back with one line added. If refused, it retries from the read.
Each hook call is a separate `ledger hook` process.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import click

import ledger
from ledger.adapters.hook.setup import set_up_hook

MAX_EDIT_DELAY_SECONDS = 0.05

HookCaller = Callable[[str], str | None]  # takes a hook message, and returns the denial reason or None


class ContentionResult(NamedTuple):
    lost_edit_count: int
    refusal_count: int


def run_hook_process(home: Path, message: str) -> str | None:
    command = [sys.executable, "-m", "ledger", "--home", str(home), "hook"]
    process = subprocess.run(command, input=message, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    return json.loads(process.stdout)["hookSpecificOutput"]["permissionDecisionReason"] if process.stdout else None


class CodingAgent:
    def __init__(self, name: str, call_hook: HookCaller | None) -> None:
        self.name, self.call_hook, self.refusal_count = name, call_hook, 0
        self.random = random.Random(name)

    def add_line(self, path: Path, line: str) -> None:
        while True:
            read_call = {"tool_name": "Read", "tool_use_id": uuid.uuid4().hex, "tool_input": {"file_path": str(path)}}
            if not self.send_hook_event("PreToolUse", read_call):
                continue
            content = f"{path.read_text()}{line}\n"
            self.send_hook_event("PostToolUse", read_call)
            time.sleep(self.random.uniform(0, MAX_EDIT_DELAY_SECONDS))
            arguments = {"file_path": str(path), "content": content}
            write_call = {"tool_name": "Write", "tool_use_id": uuid.uuid4().hex, "tool_input": arguments}
            if self.send_hook_event("PreToolUse", write_call):
                temporary_path = path.with_name(f".{self.name}")
                temporary_path.write_text(content)
                temporary_path.replace(path)  # atomic, so that only stale reads lose edits, and partial writes do not
                self.send_hook_event("PostToolUse", write_call)
                return

    def send_hook_event(self, event: str, call: dict[str, object]) -> bool:
        """Return whether the hook allows `call`."""
        if self.call_hook is None:
            return True
        reason = self.call_hook(json.dumps({"hook_event_name": event, "session_id": self.name, **call}))
        if reason and not reason.startswith(("stale_read", "resource_held")):
            raise RuntimeError(reason)
        self.refusal_count += bool(reason)
        return not reason


def run_agent(call_hook: HookCaller | None, paths: list[Path], edits: range) -> int:
    agent, rng = CodingAgent(f"agent-{edits.start}", call_hook), random.Random(edits.start)
    for edit in edits:
        agent.add_line(rng.choice(paths), f"# edit {edit}")
    return agent.refusal_count


def run_contended_edits(
    directory: Path, *, use_hook: bool, agent_count: int, edit_count: int, file_count: int
) -> ContentionResult:
    directory.mkdir()
    paths = [directory / f"module_{number}.py" for number in range(file_count)]
    for path in paths:
        path.touch()
    home = directory / ".ledger"
    call_hook = partial(run_hook_process, home) if use_hook else None
    if use_hook:
        with ledger.create(home, passphrases=False) as client:
            set_up_hook(client, "G1.U1.P1.Z1", directory)

    with ProcessPoolExecutor(agent_count, get_context("fork")) as pool:
        edit_ranges = [range(number, edit_count, agent_count) for number in range(agent_count)]
        refusals = sum(pool.map(partial(run_agent, call_hook, paths), edit_ranges))
    final_lines = {line for path in paths for line in path.read_text().splitlines()}
    return ContentionResult(sum(f"# edit {edit}" not in final_lines for edit in range(edit_count)), refusals)


@click.command(help=__doc__)
@click.option("--agents", default=8)
@click.option("--edits", default=500)
@click.option("--files", default=8)
def main(agents: int, edits: int, files: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.environ["LEDGER_STATE_DIR"] = str(Path(directory, "state"))
        ungated = run_contended_edits(
            Path(directory, "bare"), use_hook=False, agent_count=agents, edit_count=edits, file_count=files
        )
        print(f"without the hook: {ungated.lost_edit_count} of {edits} edits lost", flush=True)
        gated = run_contended_edits(
            Path(directory, "gated"), use_hook=True, agent_count=agents, edit_count=edits, file_count=files
        )
        print(
            f"with the hook: {gated.lost_edit_count} of {edits} edits lost;"
            f" {gated.refusal_count} writes refused and redone"
        )
        with ledger.connect(Path(directory, "gated")) as client:
            is_verified = client.verify().ok
        print("the ledger verifies" if is_verified else "the ledger does NOT verify")
    sys.exit(bool(gated.lost_edit_count) or not is_verified)


if __name__ == "__main__":
    main()
