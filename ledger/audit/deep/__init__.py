"""Deep audit: samples the outputs that passed the gate, to find evidence that is well-formed but has no content."""

from ledger.audit.deep.checks import CHECKS, Check, Doubt, Output
from ledger.audit.deep.invalidations import list_invalidated_events
from ledger.audit.deep.sampling import DEFAULT_RATE, AuditResult, run_deep_audit

__all__ = [
    "CHECKS",
    "DEFAULT_RATE",
    "AuditResult",
    "Check",
    "Doubt",
    "Output",
    "list_invalidated_events",
    "run_deep_audit",
]
