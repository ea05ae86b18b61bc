"""Translates a `tools/call` request to a `ToolCall`: its conversation, its environment and its arguments."""

import hashlib
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from ledger.adapters.mcp.catalog import Tool
from ledger.adapters.mcp.messages import Message
from ledger.calls.arguments import MISSING, get_argument
from ledger.calls.call import ToolCall
from ledger.calls.json_schema import (
    Schema,
    apply_schema,
    has_generated_default,
    has_unresolved_reference,
    list_property_names,
)

# The keys of `_meta` that name a conversation. The first one present is used.
CONVERSATION_KEYS = (
    "evidence-ledger/conversation",
    "threadId",  # Codex
    "vscode.conversationId",
    "openai/session",  # ChatGPT
    "ai.opencode/sessionID",
    "antigravity.google/conversation_id",
)

# Variables that describe the terminal, login or process, and so differ after reconnecting to the same deployment.
_VOLATILE_VARIABLE = re.compile(
    r"""_ | PATH | PWD | OLDPWD | SHLVL | COLUMNS | LINES | LANG | TMPDIR | DISPLAY | WINDOWID | XAUTHORITY | STY
    | HOSTNAME | GPG_TTY | COLORTERM | INVOCATION_ID | JOURNAL_STREAM | SESSION_MANAGER | SECURITYSESSIONID
    | TRACEPARENT | TRACESTATE | PYTEST_CURRENT_TEST | CLAUDE_CODE_SSE_PORT | TERM | TMUX | \w+_PID
    | SSH_(AUTH_SOCK|CLIENT|CONNECTION|TTY)
    | (TERM|TMUX|ITERM|KITTY|WEZTERM|ALACRITTY|KONSOLE|GNOME|WT|WSL|VSCODE|XDG_SESSION|XPC|DBUS|WAYLAND|LC|FNM)_\w+""",
    re.VERBOSE,
)


class CallTranslator:
    """Translates the calls to the server that `command` starts. `conversation` is the operator's name, if any."""

    def __init__(self, command: Sequence[str], conversation: str) -> None:
        self._command, self._conversation = shlex.join(command), conversation
        self._environment = hash_environment(Path.cwd(), os.environ)
        self._run = uuid4().hex  # keeps apart the reads of clients that name no conversation

    def translate_call(self, request: Message, tool: Tool) -> ToolCall:
        sent, schema = request.arguments, tool.schema
        arguments = apply_schema(sent, schema) if schema and isinstance(sent, dict) else sent
        return ToolCall(
            request.params["name"],
            arguments,
            conversation=self._get_conversation(request),
            run=self._run,
            raw_arguments=sent,
            environment=self._environment,
            explain_uncertainty=partial(_explain_uncertainty, arguments, schema),
        )

    def make_call_key(self, request: Message) -> str:
        """Return a key that is equal for a call and for the requests that continue it."""
        call = [self._get_conversation(request), request.params["name"], request.arguments]
        return hashlib.sha256(json.dumps(call, sort_keys=True).encode()).hexdigest()

    def _get_conversation(self, request: Message) -> str:
        name = next((request.meta[key] for key in CONVERSATION_KEYS if request.meta.get(key) not in (None, "")), None)
        if name is None and not self._conversation:
            return self._command
        return json.dumps([self._command, self._conversation, name], sort_keys=True)


def hash_environment(working_directory: Path, variables: Mapping[str, str]) -> str:
    """Return a digest of what can select a server's credentials, apart from its command."""
    stable = {name: value for name, value in variables.items() if not _VOLATILE_VARIABLE.fullmatch(name)}
    return hashlib.sha256(json.dumps([str(working_directory), stable], sort_keys=True).encode()).hexdigest()


def _explain_uncertainty(arguments: Mapping[str, Any], schema: Schema | None, path: str) -> str | None:
    names = [path] if path in arguments else path.split(".")
    value: Any = arguments
    for depth, name in enumerate(names):
        if not isinstance(value, Mapping):
            break
        # Some JSON decoders, such as Go's, ignore case. A server that declares the variant distinguishes the two.
        variants = {key for key in value if key != name and key.casefold() == name.casefold()}
        if variants and (undeclared := variants - list_property_names(schema or {}, names[:depth])):
            return f"a server could take the key {min(undeclared)!r} for {name!r}"
        if name not in value and schema and has_generated_default(schema, names[: depth + 1]):
            return "the call omits it, and the tool computes its default; pass it explicitly"
        value = value.get(name)
    if get_argument(arguments, path) is MISSING and (schema is None or has_unresolved_reference(schema)):
        return "the call omits it, and the server provides no complete schema with its default"
    return None
