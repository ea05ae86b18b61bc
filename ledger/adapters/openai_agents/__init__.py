"""OpenAI Agents: `Agent(name="support", tools=gated(agent, tools))`."""

from ledger.extras import require_extra

with require_extra("openai-agents"):
    from ledger.adapters.openai_agents.tool import gated

__all__ = ["gated"]
