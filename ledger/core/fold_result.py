"""The result of folding one record, and the signals that the rules emit for the analytics reducers."""

from dataclasses import dataclass, field
from typing import Literal

from ledger.core.crypto.merkle import Node
from ledger.core.format.events import Judgement, Verdict
from ledger.core.format.records import Batch, EncodedEvent
from ledger.core.state import BreakerState, Span

DiscardReason = Literal["malformed", "misplaced", "unknown_key", "revoked_key", "forbidden", "repeat", "gap"]
ConflictKind = Literal["duplicate_task", "stale_read", "resource_held", "missing_evidence", "wrong_zone"]
Defect = Literal["skipped_gate", "incomplete_evidence"]


@dataclass(frozen=True, slots=True)
class Discard:
    """Why a record had no effect. `principal` is set only if the signature proves its author."""

    reason: DiscardReason
    detail: str
    principal: str | None = None


@dataclass(frozen=True, slots=True)
class IntegrityProblem:
    """An inconsistency that a correct gatekeeper on an unmodified log cannot produce."""

    kind: str
    position: int
    detail: str


@dataclass(frozen=True, slots=True)
class AttemptCounted:
    """A decision was proposed, or work was reported. Attempts are the denominator of the conflict rate."""

    agent: str
    event: bytes


@dataclass(frozen=True, slots=True)
class ConflictDetected:
    """Counted at most once for each attempt, against the later party."""

    agent: str
    event: bytes
    kind: ConflictKind
    unprevented: bool


@dataclass(frozen=True, slots=True)
class OutputScored:
    """A decision or a reported write was scored."""

    agent: str
    event: bytes
    complete: bool
    defect: Defect | None


@dataclass(frozen=True, slots=True)
class DecisionTransitioned:
    """A verdict changed a decision's state, or whether its outcome is known."""

    agent: str
    verdict: Verdict
    task: str | None
    batch: str | None
    unsettled: bool


@dataclass(frozen=True, slots=True)
class FindingRecorded:
    """A finding about an agent's event. `refused` is true if the event was a proposal that the gate refused."""

    agent: str
    event: bytes
    judgement: Judgement
    refused: bool


@dataclass(frozen=True, slots=True)
class EventInvalidated:
    """An event was invalidated, directly or through a dependency."""

    event: bytes


@dataclass(frozen=True, slots=True)
class BreakerStateChanged:
    """The breaker changed state. `events` are the unprevented conflicts that it had counted."""

    state: BreakerState
    events: tuple[bytes, ...]


Signal = (
    AttemptCounted
    | ConflictDetected
    | OutputScored
    | DecisionTransitioned
    | FindingRecorded
    | EventInvalidated
    | BreakerStateChanged
)


@dataclass(slots=True)
class AcceptedBatch:
    batch: Batch
    span: Span
    nodes: list[Node]
    verdicts: list[EncodedEvent] = field(default_factory=list)  # derived here; pending until a gatekeeper records them
    signals: list[Signal] = field(default_factory=list)
    problems: list[IntegrityProblem] = field(default_factory=list)
    repeats: list[int] = field(default_factory=list)  # positions of duplicate verdicts, facts and imported spans


FoldResult = AcceptedBatch | Discard
