"""Simulate a coding agent's calls to `ledger hook`, in a temporary checkout."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

with tempfile.TemporaryDirectory() as checkout:

    def run_ledger(*arguments, **options):
        command = [sys.executable, "-m", "ledger", "--home", f"{checkout}/.ledger", *arguments]
        return subprocess.run(command, cwd=checkout, capture_output=True, text=True, **options)

    def send_hook_event(event, tool, **arguments):
        message = {"hook_event_name": event, "session_id": "example", "tool_name": tool, "tool_input": arguments}
        denial = run_ledger("hook", input=json.dumps(message), check=True).stdout
        reason = json.loads(denial)["hookSpecificOutput"]["permissionDecisionReason"] if denial else "allowed"
        print(event, tool, "->", reason)

    run_ledger("init", "--no-passphrase", check=True)
    run_ledger("hook", "setup", check=True)
    Path(checkout, "notes.txt").write_text("first draft")
    send_hook_event("PreToolUse", "Read", file_path="notes.txt")
    send_hook_event("PostToolUse", "Read", file_path="notes.txt")
    Path(checkout, "notes.txt").write_text("someone else's edit")
    send_hook_event("PreToolUse", "Write", file_path="notes.txt", content="second draft")
    send_hook_event("PreToolUse", "Bash", command="cd docs && git push")
