"""A zone's state, as rows in tables. The caller supplies the storage."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from ledger.core.crypto.merkle import EMPTY_ROOT, Tree
from ledger.core.decision_states import DecisionState
from ledger.core.format.events import (
    Anchor,
    Check,
    Grant,
    Hold,
    Inquiry,
    Judgement,
    Listing,
    Loss,
    Proposal,
    Sample,
    Standing,
    Succession,
    Territory,
)
from ledger.core.format.fields import MAX_TIME
from ledger.core.policy import Policy

BreakerState = Literal["closed", "open", "half_open"]

OUTPUT_WINDOW = 50  # the number of recent outputs in an agent's statistics
INITIAL_COMPLETE_OUTPUTS = 10  # the number of complete outputs credited to a new agent


class Table[K: (str, bytes, int), V](Protocol):
    """A sorted map. A row that was changed in place must be `put` again."""

    def get(self, key: K) -> V | None: ...
    def put(self, key: K, row: V) -> None: ...
    def delete(self, key: K) -> None: ...
    def items(self, start: K | None = None) -> Iterator[tuple[K, V]]:
        """Iterate in key order from `start`. Do not write to the table while iterating."""


class Span(NamedTuple):
    """The range of an accepted batch in its zone: events [position, size), and the tree's root after them."""

    position: int
    size: int
    root: bytes
    lamport: int  # of the first event; each later event adds 1
    time: int
    principal: str

    @property
    def last_lamport(self) -> int:
        return self.lamport + self.size - self.position - 1


class Storage(Protocol):
    """The tables and the event index of one zone."""

    def get_table[K: (str, bytes, int), V](self, name: str, key: type[K], row: type[V]) -> Table[K, V]: ...
    def add_span(self, span: Span, ids: list[bytes]) -> None: ...
    def find_span(self, position: int) -> Span | None:
        """Return the span that contains `position`, or None."""

    def find_position(self, event_id: bytes) -> int | None:
        """Return the position of the first event with `event_id`, or None."""


@dataclass(slots=True)
class ZoneHead:
    """The counters that change with nearly every record."""

    tree: Tree = field(default_factory=Tree)
    root: bytes = EMPTY_ROOT
    rules_version: int = 0  # 0 until the zone is opened
    epoch: int = 0
    lamport: int = 0
    now: int = 0  # the latest time that a gatekeeper has signed
    next_deadline: int | None = None  # a lower bound on all deadlines
    verdicts_derived: int = 0
    verdicts_recorded: int = 0
    discard_count: int = 0
    noted_discard_count: int = 0
    open_inquiry_count: int = 0
    active_agent_count: int = 0
    checkpoint_target_size: int = 0  # the size after the last batch that was not only a checkpoint
    checkpointed_size: int = 0  # the largest size that a checkpoint covers
    checkpointed_at: int = 0
    checkpoint_position: int | None = None
    erased_before: int | None = None
    attempt_count: int = 0
    trial_end_attempt: int | None = None  # the attempt count at which a half-open breaker closes
    invalidation_count: int = 0
    relayed_invalidation_count: int = 0


@dataclass(slots=True)
class RootKeyChain:
    founder: bytes
    successions: list[Succession]

    @property
    def keys(self) -> list[bytes]:
        return [self.founder, *(succession.key for succession in self.successions)]


@dataclass(slots=True)
class WriterPosition:
    """The `sequence` and `previous` that a writer's next batch must have."""

    sequence: int
    previous: bytes


@dataclass(slots=True)
class ActivePolicy:
    policy: Policy
    hash: bytes


@dataclass(slots=True)
class Decision:
    proposal: Proposal
    agent: str
    profile: str | None
    position: int
    policy_hash: bytes
    binding: bytes  # the hash of the proposal and the policy, which an approval must contain
    state: DecisionState = "proposed"
    attempt: int = 1
    first_attempt: bytes | None = None  # for a rework, the id of the original decision
    rework_count: int = 0  # stored on the first attempt, so that citing an early attempt does not reset the count
    risk: float = 0.0
    holds: list[Hold] = field(default_factory=list)
    approvals_needed: int = 0
    approvals: dict[str, bytes] = field(default_factory=dict)  # approver → key
    repeatable: bool = False
    scored: bool = False
    conflict_counted: bool = False
    execution: bytes | None = None
    outcome: bytes | None = None
    rejection: bytes | None = None  # the id of the Approval event that rejected it
    unsettled: bool = False  # the effect may or may not have happened
    versions_before: dict[str, ResourceVersion | None] = field(default_factory=dict)  # restored if it did not
    end_cause: Check | None = None  # why it ended, if it did not complete
    lease: int = 0  # microseconds
    lease_verdict: int | None = None  # the lease starts when this verdict is recorded
    deadline: int | None = None

    @property
    def id(self) -> bytes:
        return self.proposal.id


@dataclass(slots=True)
class LockOwner:
    """The owner of a task or a resource. `event` is a decision, or evidence that reported the work afterwards."""

    agent: str
    event: bytes


@dataclass(slots=True)
class ResourceVersion:
    version: str
    agent: str
    event: bytes


@dataclass(slots=True)
class AgentStatistics:
    """An agent's recent outputs, oldest first."""

    complete: list[bool] = field(default_factory=lambda: [True] * INITIAL_COMPLETE_OUTPUTS)
    conflicted: list[bool] = field(default_factory=list)
    open_decisions: int = 0


@dataclass(slots=True)
class DerivedVerdict:
    """A verdict that the rules derived. `data`, its encoding, is stored only until a gatekeeper records it."""

    hash: bytes
    size: int
    data: bytes | None
    version: int = 1  # the format of `data`: the zone's version when the verdict was derived


@dataclass(slots=True)
class DiscardRow:
    sample: Sample
    chain: bytes


@dataclass(slots=True)
class OpenInquiry:
    inquiry: Inquiry
    leaf: bytes


@dataclass(slots=True)
class RemoteEventStatus:
    """The latest standing of an event in another zone."""

    standing: Standing


@dataclass(slots=True)
class AnchorRow:
    anchor: Anchor
    time: int


@dataclass(slots=True)
class UnpreventedConflict:
    attempt: int
    agent: str
    event: bytes


@dataclass(slots=True)
class BreakerRow:
    """The state of the zone's circuit breaker."""

    state: BreakerState = "closed"
    opened_position: int = 0  # the position at which it left `closed`
    cooldown_deadline: int | None = None  # when the cool-down ends
    conflicts: list[UnpreventedConflict] = field(default_factory=list)  # those that count toward its threshold


@dataclass(slots=True)
class FindingRow:
    judgement: Judgement


class ZoneState:
    """All the state that the fold derives from one zone's log. A table with a single row has an empty key."""

    def __init__(self, ledger_id: bytes, name: str, storage: Storage) -> None:
        self.ledger_id = ledger_id
        self.name = name
        self.storage = storage
        table = storage.get_table

        self.heads = table("head", str, ZoneHead)
        self.head = self.heads.get("") or ZoneHead()

        self.roots = table("roots", str, RootKeyChain)
        self.grants = table("grants", bytes, Grant)
        self.principals = table("principals", str, bytes)  # principal → the key last granted
        self.principal_keys = table("principal_keys", str, list[bytes])  # principal → all its keys, oldest first
        self.revoked = table("revoked", bytes, int)  # key → position
        self.writers = table("writers", bytes, WriterPosition)  # by key ‖ writer
        self.listings = table("listings", str, Listing)
        self.territories = table("territories", str, Territory)  # by planet
        self.policies = table("policy", str, ActivePolicy)
        self.losses = table("losses", int, Loss)  # by position
        self.erased = table("erased", bytes, int)  # event → position

        self.decisions = table("decisions", bytes, Decision)
        self.unfinished = table("unfinished", bytes, bool)  # decisions that are open or unsettled
        self.deadlines = table("deadlines", bytes, bool)  # by time ‖ decision
        self.retries = table("retries", bytes, bytes)  # retry key ‖ agent → decision
        self.tasks = table("tasks", str, LockOwner)
        self.resource_locks = table("resource_locks", str, LockOwner)
        self.versions = table("versions", str, ResourceVersion)
        self.agent_statistics = table("agent_statistics", str, AgentStatistics)

        self.dependents = table("dependents", bytes, str)  # dependency ‖ dependent → the dependency's zone
        self.invalidated_at = table("invalidated_at", bytes, int)  # invalidated event → position
        self.invalidations = table("invalidations", int, bytes)  # the same events, numbered from 0
        self.findings = table("findings", bytes, FindingRow)  # by event ‖ the signer's principal
        self.inquiries = table("inquiries", bytes, OpenInquiry)
        self.facts = table("facts", bytes, RemoteEventStatus)  # by event ‖ zone

        self.breakers = table("breaker", str, BreakerRow)
        # (MAX_TIME - position of a breaker state change) → first isolated position. The newest sorts first.
        self.isolation = table("isolation", int, int)

        self.verdicts = table("verdicts", int, DerivedVerdict)
        self.discards = table("discards", int, DiscardRow)  # numbered from 1
        self.anchors = table("anchors", str, AnchorRow)  # the latest of each zone

    @property
    def size(self) -> int:
        return self.head.tree.size

    @property
    def active_policy(self) -> ActivePolicy:
        return self.policies.get("") or _DEFAULT_POLICY

    @property
    def policy(self) -> Policy:
        return self.active_policy.policy

    def get_active_grant(self, key: bytes) -> Grant | None:
        return self.grants.get(key) if self.revoked.get(key) is None else None

    def get_root_at(self, size: int) -> bytes | None:
        """Return the tree's root at `size`, or None if no batch ended there."""
        if size == self.size:
            return self.head.root
        span = self.storage.find_span(size - 1)
        return span.root if span and span.size == size else None

    def get_standing(self, event_id: bytes, size: int) -> Standing:
        """Return the standing of a local event, as other zones see it, when the log had `size` events."""
        position = self.storage.find_position(event_id)
        if position is None or position >= size:
            return "missing"
        invalidated_at = self.invalidated_at.get(event_id)
        if invalidated_at is not None and invalidated_at < size:
            return "invalidated"
        _, isolated_from = next(self.isolation.items(MAX_TIME - size + 1), (0, MAX_TIME))
        return "isolated" if position >= isolated_from else "stands"


_DEFAULT_POLICY = ActivePolicy(Policy(), bytes(32))
