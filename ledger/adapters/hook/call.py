"""One invocation of the hook. An import error must also deny the tool call, so most imports are inside the `try`."""

import gc
import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ledger.adapters.hook import CALL_TIMEOUT_SECONDS, DENY_EXIT_CODE, events
from ledger.errors import Refused
from ledger.text import escape_unprintable


class HookResult(NamedTuple):
    exit_code: int
    home: Path | None  # None if the ledger was not opened


def process_stdin_event(caller_pid: int, on_failure_code: Callable[[int], object] = lambda code: None) -> HookResult:
    """Handle the hook event on standard input.

    Args:
        caller_pid: The process that ran the hook.
        on_failure_code: Called with the exit code for a failure, as soon as it is known not to be DENY_EXIT_CODE.
    """
    failure_code, home = DENY_EXIT_CODE, None

    def exit_on_timeout() -> None:
        _print_error(f"unavailable: the ledger did not answer in {CALL_TIMEOUT_SECONDS} s. Try again later.")
        os._exit(failure_code)

    watchdog = threading.Timer(CALL_TIMEOUT_SECONDS, exit_on_timeout)
    watchdog.start()
    gc.disable()  # the process is short-lived, and garbage collection would take much of its time
    try:
        message = _read_message()
        event_name = message.get("hook_event_name")
        if isinstance(event_name, str) and event_name and event_name != events.PRE_TOOL_USE:
            on_failure_code(failure_code := 1)  # exit 2 would discard a prompt, or keep the agent from stopping
            if event_name not in events.HANDLED:
                return HookResult(0, home)
        if message.get("review_only") is True:  # Codex runs nothing, so no approval may be used
            return HookResult(0, home)

        from ledger.adapters.hook.gate import handle_event
        from ledger.adapters.hook.protocol import HookEvent
        from ledger.client.client import connect

        event = HookEvent.parse(message)
        with connect() as client:
            home = client.home.path
            handle_event(client, event, caller_pid)
        return HookResult(0, home)
    except Refused as refusal:
        _print_error(str(refusal))
        # Codex would ignore JSON that follows a login shell's own output, and shows the message of exit 2 as it is.
        if failure_code != DENY_EXIT_CODE or events.is_from_codex(message):
            return HookResult(failure_code, home)
        _print_denial(str(refusal))
        return HookResult(0, home)
    except BaseException as error:
        _print_error(f"The ledger's hook failed: {error}. Tell the user.")
        return HookResult(failure_code, home)
    finally:
        watchdog.cancel()
        gc.freeze()
        gc.enable()


def _read_message() -> dict[str, object]:
    try:
        message = json.loads(sys.stdin.buffer.read())
    except ValueError as error:
        raise ValueError(f"expected JSON on standard input ({error})") from None
    if not isinstance(message, dict):
        raise ValueError(f"expected a JSON object on standard input, got {type(message).__name__}")
    return message


def _print_denial(reason: str) -> None:
    """With exit 2, Claude Code would show the model the hook's whole command line."""
    output = {
        "hookEventName": events.PRE_TOOL_USE,
        "permissionDecision": "deny",
        "permissionDecisionReason": escape_unprintable(reason),
    }
    print(json.dumps({"hookSpecificOutput": output}), flush=True)


def _print_error(text: str) -> None:
    print(escape_unprintable(text), file=sys.stderr, flush=True)
