"""Parses the hook events of Claude Code and Codex, and finds the commands and files that their tools use."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ledger.adapters.hook import events
from ledger.adapters.hook.access import AccessMode, FileAccess
from ledger.adapters.hook.patches import find_patch_accesses
from ledger.adapters.hook.shell.analyzer import find_commands
from ledger.adapters.hook.shell.command import Command, Dialect
from ledger.adapters.hook.shell.files import find_accesses, find_discards
from ledger.adapters.hook.shell.git import Discard
from ledger.errors import InvalidInput

SHELL_TOOL = "Bash"
PATCH_TOOL = "apply_patch"
COMMAND_TOOLS = (SHELL_TOOL, "Monitor", "PowerShell")
READ_TOOLS = ("Read", "Glob", "Grep")
EDIT_TOOLS = ("Write", "Edit", "MultiEdit", "NotebookEdit", PATCH_TOOL)

_FILE_ARGUMENTS: dict[str, tuple[str, AccessMode]] = {
    "Read": ("file_path", "read"),
    "Write": ("file_path", "replace"),
    "Edit": ("file_path", "edit"),
    "MultiEdit": ("file_path", "edit"),
    "NotebookEdit": ("notebook_path", "replace"),
}


@dataclass(frozen=True)
class HookEvent:
    name: str
    session: str
    subagent: str
    subagent_type: str
    cwd: Path
    tool: str
    arguments: dict[str, Any]
    call_id: str
    parent_call_id: str  # the shell call from which Codex extracted this apply_patch call
    result: Any
    transcript_path: str
    is_codex: bool
    is_remote: bool  # the files are on another host

    @classmethod
    def parse(cls, message: dict[str, Any]) -> HookEvent:
        """Raises InvalidInput if a field that the event needs is missing from `message`, or has the wrong type."""
        name = _get_text(message, "hook_event_name")
        is_tool_event = name in (events.PRE_TOOL_USE, *events.TOOL_RESULTS)
        arguments = message.get("tool_input") if is_tool_event else {}
        if not isinstance(arguments, dict):
            raise InvalidInput(f"expected 'tool_input' to be an object, got {type(arguments).__name__}")
        error = {"error": message.get("error") or message.get("reason")}
        return cls(
            name=name,
            session=_get_text(message, "session_id"),
            subagent=_get_text(message, "agent_id", required=False),
            subagent_type=_get_text(message, "agent_type", required=False),
            cwd=Path(_get_text(message, "cwd", required=False)).absolute(),
            tool=_get_text(message, "tool_name", required=is_tool_event),
            arguments=arguments,
            call_id=_get_text(message, "tool_use_id", required=False),
            parent_call_id=_get_text(message, "parent_tool_use_id", required=False),
            result=message.get("tool_response") if name == events.POST_TOOL_USE else error,
            transcript_path=_get_text(message, "transcript_path", required=False),
            is_codex=events.is_from_codex(message),
            is_remote=message.get("tool_target_is_remote") is True,
        )

    @property
    def input(self) -> dict[str, Any]:
        """The input that an approval is bound to. It omits `description`, which a model rewords on each retry."""
        if self.tool not in (*COMMAND_TOOLS, PATCH_TOOL):
            return self.arguments
        return {name: value for name, value in self.arguments.items() if name != "description"} | {"cwd": str(self.cwd)}

    @cached_property
    def script(self) -> str | None:
        """The command line that the tool runs. Any tool with a `command` or `cmd` argument is taken to run it."""
        script = self.arguments.get("command", self.arguments.get("cmd"))
        if isinstance(script, list) and script and all(isinstance(word, str) for word in script):
            return shlex.join(script)
        if self.tool in (SHELL_TOOL, "PowerShell"):
            return _get_text(self.arguments, "command")
        return script if isinstance(script, str) and self.tool != PATCH_TOOL else None

    @cached_property
    def commands(self) -> list[Command]:
        dialect: Dialect = "powershell" if self.tool == "PowerShell" else "bash"
        return find_commands(self.script, self.cwd, dialect) if self.script else []

    def find_accesses(self) -> Iterator[FileAccess]:
        if self.tool in _FILE_ARGUMENTS:
            argument, mode = _FILE_ARGUMENTS[self.tool]
            if mode == "read" and any(self.arguments.get(name) for name in ("offset", "limit")):
                mode = "partial_read"
            yield FileAccess(self.cwd / Path(_get_text(self.arguments, argument)).expanduser(), mode)
        elif self.tool == PATCH_TOOL:
            yield from find_patch_accesses(_get_text(self.arguments, "command"), self.cwd)
        elif self.tool in COMMAND_TOOLS:
            for command in self.commands:
                yield from find_accesses(command)

    def find_discards(self) -> Iterator[Discard | Path]:
        if self.tool in COMMAND_TOOLS:
            for command in self.commands:
                yield from find_discards(command)
        elif self.tool == "ExitWorktree" and self.arguments.get("discard_changes"):
            yield Discard(self.cwd, has_untracked=True)


def _get_text(fields: dict[str, Any], name: str, *, required: bool = True) -> str:
    value = fields.get(name) or ""
    if not isinstance(value, str) or (required and not value):
        raise InvalidInput(f"expected {name!r} to be a non-empty string, got {type(fields.get(name)).__name__}")
    return value
