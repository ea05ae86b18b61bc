"""The context in which a rule handles one event: the state that it reads, and the results that it emits."""

from collections.abc import Sequence
from dataclasses import dataclass

from ledger.core.crypto.merkle import hash_leaf
from ledger.core.decision_states import DecisionState
from ledger.core.fold_result import AcceptedBatch, IntegrityProblem, Signal
from ledger.core.format.events import Check, Grant, Verdict
from ledger.core.format.ids import derive_id
from ledger.core.format.records import encode_event
from ledger.core.state import Decision, DerivedVerdict, ZoneState


@dataclass(slots=True)
class RuleContext:
    zone: ZoneState
    result: AcceptedBatch
    author: Grant
    event_index: int = 0  # of the current event within the batch

    @property
    def position(self) -> int:
        return self.result.span.position + self.event_index

    @property
    def event_id(self) -> bytes:
        return self.result.batch.ids[self.event_index]

    @property
    def leaf(self) -> bytes:
        return self.result.batch.leaves[self.event_index]

    @property
    def event_hash(self) -> bytes:
        return hash_leaf(self.result.batch.encoded[self.event_index].data)

    @property
    def claimed_time(self) -> int:
        return self.result.batch.header.time

    def has_new_id(self) -> bool:
        return self.zone.storage.find_position(self.event_id) == self.position

    def emit_signal(self, signal: Signal) -> None:
        self.result.signals.append(signal)

    def report_problem(self, kind: str, detail: str, position: int | None = None) -> None:
        self.result.problems.append(IntegrityProblem(kind, self.position if position is None else position, detail))

    def derive_verdict(
        self,
        checks: Sequence[Check],
        *,
        allowed: bool,
        decision: Decision | None = None,
        transitions: Sequence[DecisionState] = (),
        request: tuple[bytes, bytes] | None = None,
    ) -> Verdict:
        """Derive the zone's next verdict. It answers this event, unless `request` gives another's id and leaf hash."""
        head, span = self.zone.head, self.result.span
        request_id, request_hash = request or (self.event_id, self.leaf)
        verdict = Verdict(
            id=derive_id(span.lamport, span.root + head.verdicts_derived.to_bytes(8)),
            number=head.verdicts_derived,
            request=request_id,
            request_hash=request_hash,
            size=span.size,
            root=span.root,
            allowed=allowed,
            checks=list(checks),
            decision=decision.id if decision else None,
            state=decision.state if decision else None,
            transitions=list(transitions),
            risk=decision.risk if decision else 0.0,
            holds=decision.holds if decision else [],
            lease=decision.lease if decision else 0,
        )
        encoded = encode_event(verdict, head.rules_version)
        self.zone.verdicts.put(
            verdict.number, DerivedVerdict(hash_leaf(encoded.data), span.size, encoded.data, head.rules_version)
        )
        head.verdicts_derived += 1
        self.result.verdicts.append(encoded)
        return verdict

    def refuse_request(self, check: Check, decision: Decision | None = None) -> None:
        """Derive a refusal, without changing any decision."""
        self.derive_verdict([check], allowed=False, decision=decision)
