"""Runs a deep audit, and records each result in the log as a finding."""

from collections.abc import Iterator, Sequence

from ledger.audit.deep import CHECKS, DEFAULT_RATE, AuditResult, Check, run_deep_audit
from ledger.client.blocking import Approver
from ledger.client.principal_client import build_event
from ledger.client.wait_strategy import run_sync
from ledger.core.explain import require_allowed
from ledger.core.format.events import Finding
from ledger.core.format.ids import parse_id


def audit(
    auditor: Approver, pattern: str = "*", *, rate: float = DEFAULT_RATE, checks: Sequence[Check] = CHECKS
) -> Iterator[AuditResult]:
    """Judge a sample of the outputs that `auditor` has not judged yet, and sign a finding for each.

    Args:
        auditor: An auditor or an approver, from `client.approver(name)`.
        pattern: A coordinate pattern that selects the zones.
        rate: The fraction of outputs to sample.
        checks: The checks to run on each sampled output.

    Yields:
        Each result, after its finding is in the log.

    Raises:
        InvalidInput: `rate` is not in (0, 1], or `pattern` is invalid.
        Refused: `auditor` may not record findings in any matching zone.
    """
    approver = auditor.inner
    approver.connection.flush()
    for result in run_deep_audit(approver.connection.home, approver.signer, pattern, rate=rate, checks=checks):
        finding = build_event(
            Finding, target=parse_id(result.id), judgement=result.judgement, rationale=result.rationale
        )
        require_allowed(run_sync(approver.request_verdict(result.zone, finding)))
        yield result
