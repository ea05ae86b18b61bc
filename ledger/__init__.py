"""Evidence Ledger: signed evidence and gated decisions for AI agents that work in parallel.

with ledger.connect() as client:
    agent = client.agent("G1.U1.P1.Z1.A1")
    with agent.propose("refund", rationale="Paid twice", task="refund/17").execute() as run:
        run.output = pay_back(17)
"""

from ledger.errors import (
    BadEvidence,
    InvalidInput,
    LedgerError,
    LostTail,
    Misconfigured,
    NotDone,
    NotFound,
    NoVerdict,
    Refused,
    Unavailable,
    Unconfirmed,
)

# Imported on first use, so that `ledger --help` and programs that only catch our errors start quickly.
_MODULES = {
    "client.agent": ("AsyncAgent", "Recorded"),
    "client.async_client": ("AsyncBook", "connect_async"),
    "client.blocking": ("Agent", "Approver", "Decision"),
    "client.client": ("Book", "connect", "create"),
    "client.decision": ("AsyncDecision", "Run"),
    "client.approver": ("AsyncApprover", "Request"),
    "core.crypto.keys": ("Signer",),
    "core.policy": ("Condition", "Policy", "Profile", "Rule"),
}

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from ledger.client.agent import AsyncAgent, Recorded
    from ledger.client.approver import AsyncApprover, Request
    from ledger.client.async_client import AsyncBook, connect_async
    from ledger.client.blocking import Agent, Approver, Decision
    from ledger.client.client import Book, connect, create
    from ledger.client.decision import AsyncDecision, Run
    from ledger.core.crypto.keys import Signer
    from ledger.core.policy import Condition, Policy, Profile, Rule
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"ledger.{module}"), name)
        raise AttributeError(f"module 'ledger' has no attribute {name!r}")


__all__ = [
    "Agent", "Approver", "AsyncAgent", "AsyncApprover", "AsyncBook", "AsyncDecision", "BadEvidence", "Book",
    "Condition", "Decision", "InvalidInput", "LedgerError", "LostTail", "Misconfigured", "NoVerdict", "NotDone",
    "NotFound", "Policy", "Profile", "Recorded", "Refused", "Request", "Rule", "Run", "Signer", "Unavailable",
    "Unconfirmed", "connect", "connect_async", "create",
]  # fmt: skip
