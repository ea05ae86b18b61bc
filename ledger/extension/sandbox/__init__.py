"""Runs a tool's code under bubblewrap, in validation and in use. The code is never imported here."""

from ledger.extension.sandbox.errors import ToolError, ToolStopped
from ledger.extension.sandbox.persistent_worker import Sandbox, check_sandbox_available

__all__ = ["Sandbox", "ToolError", "ToolStopped", "check_sandbox_available"]
