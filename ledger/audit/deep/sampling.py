"""Samples outputs, runs the checks on them, and stores the audit's progress.

An output is sampled by an HMAC of its event's hash under the auditor's secret. An agent cannot predict the sample,
and the auditor gets the same sample in every run.
"""

import hmac
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from ledger.audit.deep.checks import CHECKS, MAX_REPEATS, Check, Output
from ledger.audit.deep.outputs import get_audit_target, load_output
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer
from ledger.core.crypto.merkle import hash_leaf
from ledger.core.format import values
from ledger.core.format.events import SIGNERS, Finding, Judgement
from ledger.core.format.ids import format_id
from ledger.core.rules.admission import can_write_zone
from ledger.errors import InvalidInput, Refused
from ledger.monitor.history import iterate_history
from ledger.storage.home import Home
from ledger.storage.progress import ProgressStore
from ledger.storage.replica import Replica

DEFAULT_RATE = 0.2
_JUDGEMENTS_BY_SEVERITY: tuple[Judgement, ...] = ("invalid", "empty", "flagged")


@dataclass(frozen=True)
class AuditResult:
    """The judgement of one output. `rationale` joins the reasons of the failed checks."""

    id: str  # of the decision or the evidence
    zone: str
    agent: str
    judgement: Judgement
    rationale: str


@dataclass(slots=True)
class _AuditCursor:
    size: int
    root: bytes


def run_deep_audit(
    home: Home, signer: Signer, pattern: str = "*", *, rate: float = DEFAULT_RATE, checks: Sequence[Check] = CHECKS
) -> Iterator[AuditResult]:
    """Check a sample of the outputs that `signer` has not judged yet, without writing to the log.

    The caller must record each result as a finding before it requests the next one.

    Args:
        home: The ledger's home.
        signer: The key of an auditor or an approver.
        pattern: A coordinate pattern that selects the zones.
        rate: The fraction of outputs to sample.
        checks: The checks to run on each sampled output.

    Yields:
        One result for each sampled output.

    Raises:
        InvalidInput: `rate` is not in (0, 1], or `pattern` is invalid.
        Refused: `signer` may not record findings in any matching zone.
    """
    if not 0 < rate <= 1:
        raise InvalidInput(f"rate is {rate}; expected a fraction above 0 and at most 1")
    pattern = coordinates.parse_pattern(pattern)
    progress = ProgressStore(home.get_index_path(f"audit-{signer.public_key.hex()[:16]}"))
    with closing(Replica(home)) as replica, closing(progress):
        audit = _DeepAuditor(replica, progress, signer, rate, checks)
        zones = list(filter(coordinates.is_working_zone, replica.list_zones(pattern)))
        principals_by_zone = {name: auditor for name in zones if (auditor := audit.get_auditor_principal(name))}
        if not principals_by_zone:
            raise Refused(
                "not_authorized", f"this key has no auditor or approver grant in any zone that matches {pattern}"
            )
        for name, auditor in principals_by_zone.items():
            yield from audit.audit_zone(name, auditor)


class _DeepAuditor:
    """`progress` holds only cursors and duplicate keys. The log determines which outputs have been judged."""

    def __init__(
        self, replica: Replica, progress: ProgressStore, signer: Signer, rate: float, checks: Sequence[Check]
    ) -> None:
        self._replica, self._progress, self._rate, self._checks = replica, progress, rate, checks
        self._key = signer.public_key
        self._secret = signer.sign(b"evidence-ledger audit secret v1\n")  # Ed25519 signatures are deterministic

    def get_auditor_principal(self, name: str) -> str | None:
        with self._replica.open_view(name) as zone:
            grant = zone.get_active_grant(self._key)
        return grant.principal if grant and grant.role in SIGNERS[Finding] and can_write_zone(grant, name) else None

    def audit_zone(self, name: str, auditor: str) -> Iterator[AuditResult]:
        rate = repr(float(self._rate))  # one cursor per rate: a higher rate samples outputs that a lower one skipped
        with self._progress.open_table(f"reached/{name}", _AuditCursor) as table:
            cursor = table.get(rate)
        with self._replica.open_view(name) as zone:
            start = cursor.size if cursor and zone.get_root_at(cursor.size) == cursor.root else 0
            end_cursor = _AuditCursor(zone.size, zone.head.root)
        for batch in iterate_history(self._replica, {name: range(start, end_cursor.size)}):
            for entry, data, _ in batch:
                if (
                    (target := get_audit_target(entry))
                    and self._is_sampled(data)
                    and self._is_unjudged(name, target, auditor)
                ):
                    find_duplicates = partial(self._find_duplicates, name, format_id(target))
                    if output := load_output(self._replica, entry, find_duplicates):
                        yield self._run_checks(output)
        with self._progress.open_table(f"reached/{name}", _AuditCursor) as table:
            table.put(rate, end_cursor)

    def _is_sampled(self, event: bytes) -> bool:
        return int.from_bytes(hmac.digest(self._secret, hash_leaf(event), "sha256")[:6]) < self._rate * 2**48

    def _is_unjudged(self, name: str, target: bytes, auditor: str) -> bool:
        with self._replica.open_view(name) as zone:
            return zone.findings.get(target + auditor.encode()) is None and zone.invalidated_at.get(target) is None

    def _run_checks(self, output: Output) -> AuditResult:
        doubts = [doubt for check in self._checks if (doubt := check(output))]
        judgements = {doubt.judgement for doubt in doubts}
        judgement: Judgement = min(judgements, key=_JUDGEMENTS_BY_SEVERITY.index) if judgements else "sound"
        rationale = "; ".join(doubt.reason for doubt in doubts) or f"passed {len(self._checks)} checks"
        return AuditResult(output.id, output.zone, output.agent, judgement, rationale)

    def _find_duplicates(self, name: str, output_id: str, key: object) -> list[str]:
        """Implement `Output.find_duplicates`. `key` is stored as an HMAC, so the store reveals no output."""
        digest = hmac.digest(self._secret, values.encode_canonical(key), "sha256").hex()
        with self._progress.open_table(f"seen/{coordinates.get_planet(name)}", list[str]) as table:
            ids = table.get(digest) or []
            if output_id in ids:  # from a run that stopped before its finding was recorded
                return ids[: ids.index(output_id)]
            table.put(digest, [*ids, output_id][:MAX_REPEATS])
            return ids
