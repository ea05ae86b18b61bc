"""Pydantic AI: `Agent(model, capabilities=[LedgerGate(agent)], output_type=[str, DeferredToolRequests])`."""

from ledger.extras import require_extra

with require_extra("pydantic-ai"):
    from ledger.adapters.pydantic_ai.capability import LedgerGate

__all__ = ["LedgerGate"]
