"""Gates the tool calls of coding agents that share a checkout. See docs/coding-agents.md."""

DENY_EXIT_CODE = 2  # the only exit code that blocks a tool call
CALL_TIMEOUT_SECONDS = 45  # below the harness's timeout, so that the hook can report the cause
