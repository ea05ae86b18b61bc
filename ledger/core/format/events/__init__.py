"""Every event kind, and the roles that may sign it."""

import re
from typing import get_args

from ledger.core.format.events.agent_events import (
    Acknowledgement,
    Approval,
    Cancellation,
    Change,
    Context,
    DecisionRequest,
    Declaration,
    Evidence,
    EvidenceType,
    Execution,
    Finding,
    Inquiry,
    Judgement,
    Outcome,
    Proposal,
    Renewal,
    Settlement,
)
from ledger.core.format.events.base import Event, Reference
from ledger.core.format.events.gatekeeper_events import (
    Anchor,
    Check,
    CheckName,
    Checkpoint,
    DiscardNote,
    Fact,
    Hold,
    Relay,
    Sample,
    Standing,
    Tick,
    Verdict,
)
from ledger.core.format.events.operator_events import (
    Bounds,
    Carried,
    ClockReset,
    Erasure,
    Grant,
    Handover,
    Home,
    Listing,
    Loss,
    Opening,
    PolicyChange,
    Revocation,
    Role,
    RootRotation,
    RulesUpgrade,
    Succession,
    Territory,
)
from ledger.core.format.events.tool_events import Experience, ToolCall, ToolImport, ToolRegistration, ToolWithdrawal

# In the order of the newest schema's union. A new kind goes last.
SIGNERS: dict[type[Event], tuple[Role, ...]] = {
    Evidence: ("agent",),
    Proposal: ("agent",),
    Approval: ("approver",),
    Execution: ("agent",),
    Renewal: ("agent",),
    Outcome: ("agent",),
    Cancellation: ("agent",),
    Settlement: ("agent", "approver"),
    Change: ("agent",),
    Inquiry: ("agent", "approver", "auditor", "gatekeeper"),
    Finding: ("approver", "auditor"),
    Verdict: ("gatekeeper",),
    Tick: get_args(Role),
    Fact: ("gatekeeper",),
    DiscardNote: ("gatekeeper",),
    Checkpoint: ("gatekeeper",),
    Anchor: ("gatekeeper",),
    Opening: ("root",),
    RootRotation: ("root",),
    RulesUpgrade: ("root",),
    Listing: ("root",),
    Grant: ("root", "enroller"),
    Revocation: ("root",),
    PolicyChange: ("root", "tuner"),
    Territory: ("root", "tuner"),
    Handover: ("root", "tuner"),
    Loss: ("root",),
    ClockReset: ("root",),
    Erasure: ("root", "gatekeeper"),
    Acknowledgement: ("approver", "auditor"),
    Declaration: ("agent",),
    Relay: ("gatekeeper",),
    ToolRegistration: ("agent",),
    ToolImport: ("agent",),
    ToolCall: ("agent",),
    ToolWithdrawal: ("agent", "approver", "auditor"),
    Experience: ("agent",),
}

# What users see as an event's `kind`: "evidence", "policy_change".
KINDS: dict[type[Event], str] = {kind: re.sub("(?<=.)(?=[A-Z])", "_", kind.wire_name).lower() for kind in SIGNERS}

__all__ = [
    "KINDS", "SIGNERS", "Acknowledgement", "Anchor", "Approval", "Bounds", "Cancellation", "Carried", "Change", "Check",
    "CheckName", "Checkpoint", "ClockReset", "Context", "DecisionRequest", "Declaration", "DiscardNote", "Erasure",
    "Event", "Evidence", "EvidenceType", "Execution", "Experience", "Fact", "Finding", "Grant", "Handover", "Hold",
    "Home", "Inquiry", "Judgement", "Listing", "Loss", "Opening", "Outcome", "PolicyChange", "Proposal", "Reference",
    "Relay", "Renewal", "Revocation", "Role", "RootRotation", "RulesUpgrade", "Sample", "Settlement", "Standing",
    "Succession", "Territory", "Tick", "ToolCall", "ToolImport", "ToolRegistration", "ToolWithdrawal", "Verdict",
]  # fmt: skip
