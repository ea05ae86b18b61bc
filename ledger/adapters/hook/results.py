"""Derives a call's status from the harness's result event."""

import json
import mmap
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from ledger.adapters.hook import events
from ledger.adapters.hook.protocol import COMMAND_TOOLS, PATCH_TOOL, HookEvent

type Status = Literal["succeeded", "failed", "denied", "unconfirmed"]

# With any of these, Claude Code reports a command that is still running, was stopped, or had a non-zero exit code.
_UNCONFIRMED_FIELDS = ("backgroundTaskId", "interrupted", "timedOutAfterMs", "returnCodeInterpretation")


def get_status(event: HookEvent) -> Status:
    if event.name != events.POST_TOOL_USE:
        return "denied" if event.name == events.PERMISSION_DENIED else "failed"
    result = event.result
    fields = result if isinstance(result, dict) else {}
    if fields.get("isError") is True:  # from an MCP tool
        return "failed"
    if event.tool == PATCH_TOOL and isinstance(result, str) and re.match(r"Exit code: (?!0\b)", result):
        return "failed"
    if event.tool not in COMMAND_TOOLS:
        return "succeeded"
    if event.is_codex or isinstance(result, str):
        exit_code = _read_codex_exit_code(event)
        return "unconfirmed" if exit_code is None else "failed" if exit_code else "succeeded"
    is_background = event.tool == "Monitor" or event.arguments.get("run_in_background")
    return "unconfirmed" if is_background or any(map(fields.get, _UNCONFIRMED_FIELDS)) else "succeeded"


def is_truncated(event: HookEvent) -> bool:
    """Whether the harness gave the model only a part of the tool's output."""
    match event.result:
        case str(output):
            return output.startswith("Warning: truncated output")
        case {"file": {"truncatedByTokenCap": True}} | {"persistedOutputPath": str()} | {"backgroundTaskId": str()}:
            return True
        case {"file": {"numLines": int(line_count), "totalLines": int(total_line_count)}}:
            return line_count < total_line_count
    return event.tool == "Monitor"


def _read_codex_exit_code(event: HookEvent) -> int | None:
    """Codex reports only a command's output to the hook, and writes its exit code to the transcript (JSON Lines)."""
    with (
        suppress(OSError, ValueError),
        Path(event.transcript_path).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as transcript,
    ):
        # Use the last occurrence, since an earlier call may have had the same id.
        index = transcript.rfind(json.dumps(event.call_id).encode())
        transcript.seek(transcript.rfind(b"\n", 0, max(index, 0)) + 1)
        match json.loads(transcript.readline()):
            case {"payload": {"item": {"id": event.call_id, "exit_code": int(exit_code)}}}:
                return exit_code
    return None
