"""The names of hook events. This module imports nothing, so it is usable when other imports fail."""

PRE_TOOL_USE = "PreToolUse"
POST_TOOL_USE = "PostToolUse"
POST_TOOL_USE_FAILURE = "PostToolUseFailure"
PERMISSION_DENIED = "PermissionDenied"
USER_PROMPT_SUBMIT = "UserPromptSubmit"
INTERRUPT = "Interrupt"
SESSION_END = "SessionEnd"

TOOL_RESULTS = (POST_TOOL_USE, POST_TOOL_USE_FAILURE, PERMISSION_DENIED)
SESSION_IDLE = (USER_PROMPT_SUBMIT, INTERRUPT, SESSION_END)  # no permission prompt is open, even a sub-agent's
AGENT_IDLE = ("PostToolBatch", "Stop", "StopFailure", "SubagentStop", *SESSION_IDLE)  # none of its calls is pending
HANDLED = (PRE_TOOL_USE, *TOOL_RESULTS, *AGENT_IDLE)


def is_from_codex(message: dict[str, object]) -> bool:
    return "turn_id" in message
