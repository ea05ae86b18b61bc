"""CrewAI: `Agent(..., tools=gated(agent, tools))`."""

from ledger.extras import require_extra

with require_extra("crewai"):
    from ledger.adapters.crewai.tool import gated

__all__ = ["gated"]
