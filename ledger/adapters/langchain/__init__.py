"""LangChain and LangGraph.

create_agent(model, tools, middleware=[LedgerMiddleware(agent)])
graph.add_node("tools", tool_node(agent, tools))
"""

from ledger.extras import require_extra

with require_extra("langchain"):
    from ledger.adapters.langchain.middleware import LedgerMiddleware
    from ledger.adapters.langchain.node import tool_node

__all__ = ["LedgerMiddleware", "tool_node"]
