"""Replays a ledger into the auditor's private index, and collects the assertions for the cross-zone checks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ledger.audit.audit_index import AuditIndex
from ledger.audit.report import DiscardedRecord, Problem, RecordedLoss, ZoneReport
from ledger.audit.tree_head_assertions import TreeHeadAssertion, extract_assertion, make_discarded_assertion
from ledger.audit.verification_pool import DecodedRow
from ledger.core import coordinates
from ledger.core.fold_result import AcceptedBatch, Discard
from ledger.core.format.events import Checkpoint, Listing, Loss
from ledger.core.format.records import Batch
from ledger.core.state import Table
from ledger.storage.index import IndexedZone

ProgressCallback = Callable[[int], None]

MAX_REPORTED_DISCARDS = 20
_SAVE_INTERVAL_RECORDS = 20_000


@dataclass(slots=True)
class ReplaySummary:
    """The findings of one zone's replay, in bounded space."""

    problems: dict[str, Problem] = field(default_factory=dict)  # the first of each kind
    discards: list[DiscardedRecord] = field(default_factory=list)
    checkpoint_positions: list[int] = field(default_factory=list)  # not covered by a later checkpoint
    loss_times: dict[int, int] = field(default_factory=dict)  # by position
    opening_digest: bytes | None = None
    assertion_count: int = 0
    has_agent_events: bool = False


class ReplayedZone:
    def __init__(self, state: IndexedZone) -> None:
        self.state = state
        self._summaries = state.storage.get_table("audit.tally", str, ReplaySummary)
        self.summary = self._summaries.get("") or ReplaySummary()
        # This zone's unverified assertions, by sequence number, each with its event's position.
        self.assertions: Table[int, tuple[int, TreeHeadAssertion]] = state.storage.get_table(
            "audit.claims", int, tuple[int, TreeHeadAssertion]
        )

    def fold_record(self, offset: int, record: Batch | bytes) -> list[TreeHeadAssertion]:
        """Fold `record`, and return the assertions that it contains."""
        step = self.state.fold_record(offset, record)
        if isinstance(step, AcceptedBatch) and step.batch.has_only_notes and self.summary.has_agent_events:
            return []
        assertions = (
            self._process_accepted(step) if isinstance(step, AcceptedBatch) else self._process_discarded(step, record)
        )
        for positioned_assertion in assertions:
            self.assertions.put(self.summary.assertion_count, positioned_assertion)
            self.summary.assertion_count += 1
        self._summaries.put("", self.summary)
        return [assertion for _, assertion in assertions]

    def has_covering_loss(self, assertion: TreeHeadAssertion) -> bool:
        losses = self.state.losses.items()
        return any(assertion.is_covered_by(loss, self.summary.loss_times[position]) for position, loss in losses)

    def build_report(self) -> ZoneReport:
        state, head = self.state, self.state.head
        return ZoneReport(
            zone=state.name,
            epoch=head.epoch,
            size=state.size,
            root=head.root,
            verdicts=head.verdicts_derived,
            unsealed=state.size - head.checkpointed_size - len(self.summary.checkpoint_positions),
            discarded=head.discard_count,
            unnoted=head.discard_count - head.noted_discard_count,
            discards=list(self.summary.discards),
            losses=[
                RecordedLoss(position, loss.epoch, loss.lost_size, loss.rationale)
                for position, loss in state.losses.items()
            ],
        )

    def _process_accepted(self, step: AcceptedBatch) -> list[tuple[int, TreeHeadAssertion]]:
        summary, header = self.summary, step.batch.header
        summary.opening_digest = summary.opening_digest or step.batch.digest
        for problem in step.problems:
            if problem.kind not in summary.problems:
                summary.problems[problem.kind] = Problem(problem.kind, header.zone, problem.position, problem.detail)
        author = self.state.grants.get(header.key)
        if author and author.role not in ("root", "gatekeeper", "enroller"):
            summary.has_agent_events = True
            return []
        assertions = []
        for position, event in enumerate(step.batch.events, step.span.position):
            if assertion := extract_assertion(event, header.time):
                assertions.append((position, assertion))
            elif isinstance(event, Checkpoint):
                summary.checkpoint_positions = [
                    index
                    for index in (*summary.checkpoint_positions, position)
                    if index >= self.state.head.checkpointed_size
                ]
            elif isinstance(event, Loss):
                summary.loss_times[position] = header.time
        return assertions

    def _process_discarded(self, discard: Discard, record: Batch | bytes) -> list[tuple[int, TreeHeadAssertion]]:
        state, discards = self.state, self.summary.discards
        discards.append(DiscardedRecord(state.size, discard.reason, discard.principal, discard.detail))
        del discards[:-MAX_REPORTED_DISCARDS]
        if discard.reason != "gap" or not isinstance(record, Batch):
            return []
        author = state.get_active_grant(record.header.key)
        events = record.events if author and author.role == "gatekeeper" else []
        return [
            (state.size, make_discarded_assertion(event, state.name))
            for event in events
            if isinstance(event, Checkpoint)
        ]


class Replay:
    """Must be used inside `index.open_transaction()`. If `path` is None, the index is temporary."""

    def __init__(self, ledger_id: bytes, path: Path | None = None, progress: ProgressCallback | None = None) -> None:
        self.index = AuditIndex(ledger_id, path)
        self.zones: dict[str, ReplayedZone] = {}
        self.required_sizes: dict[str, int] = {}  # by zone, the largest size that an assertion names
        self._progress = progress

    def get_zone(self, name: str) -> ReplayedZone:
        if (zone := self.zones.get(name)) is None:
            zone = self.zones[name] = ReplayedZone(self.index.get_zone(name))
        return zone

    def reset_zone(self, name: str) -> None:
        self.zones.pop(name, None)
        self.index.delete_zone(name)

    def fold_rows(self, rows: Iterable[DecodedRow]) -> None:
        for count, (row, record) in enumerate(rows, 1):
            for assertion in self.get_zone(row.zone).fold_record(row.offset, record):
                self._require_size(assertion)
            if self._progress and isinstance(record, Batch):
                self._progress(len(record.ids))
            if count % _SAVE_INTERVAL_RECORDS == 0:
                self.index.commit_changes()

    def _require_size(self, assertion: TreeHeadAssertion) -> None:
        self.required_sizes[assertion.zone] = max(assertion.size, self.required_sizes.get(assertion.zone, 0))

    def get_listings(self) -> dict[str, Listing]:
        """Return the listing of every zone that is reachable from the root directory."""
        listings: dict[str, Listing] = {}
        directories = [coordinates.ROOT_DIRECTORY]
        for directory in directories:
            for name, listing in self.get_zone(directory).state.listings.items():
                if name != directory and coordinates.get_directory_zone(name) == directory:
                    listings[name] = listing
                    directories += [name] if coordinates.is_directory(name) else []
        return listings

    def get_unlisted_zones(self) -> list[str]:
        listed = {coordinates.ROOT_DIRECTORY, *self.get_listings()}
        return [name for name, zone in self.zones.items() if zone.state.cursor and name not in listed]
