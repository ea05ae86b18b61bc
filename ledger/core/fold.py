"""The state machine. A zone is a log, and a gate is a pure function of that log.

`fold_record` applies the zone's next record. If the record is admitted, its events extend the Merkle tree, and each
event is passed to its rule in RULES. A request changes the state immediately and derives a verdict, which is then
pending. Gatekeepers sign the pending verdicts, and the fold compares each signed verdict with the derived one. So two
gatekeepers cannot disagree, and an auditor that folds the same records derives the same verdicts.
"""

from collections.abc import Callable
from typing import Any

from ledger.core.fold_result import AcceptedBatch, Discard, FoldResult
from ledger.core.format import events
from ledger.core.format.events import Checkpoint, Event, Fact, Grant
from ledger.core.format.fields import MAX_TIME, SECOND
from ledger.core.format.records import Batch, open_record
from ledger.core.rule_context import RuleContext
from ledger.core.rules import attestations, decisions, evidence, governance, outcomes, tools
from ledger.core.rules.admission import admit_batch
from ledger.core.state import Span, WriterPosition, ZoneState
from ledger.errors import BadEvidence

CLOCK_HORIZON = 60 * SECOND  # how far another writer's timestamp may exceed the zone's time

RULES: dict[type[Event], Callable[[RuleContext, Any], None] | None] = {
    events.Evidence: evidence.apply_evidence,
    events.Proposal: decisions.apply_proposal,
    events.Approval: decisions.apply_approval,
    events.Execution: decisions.apply_execution,
    events.Renewal: decisions.apply_renewal,
    events.Outcome: outcomes.apply_outcome,
    events.Cancellation: decisions.apply_cancellation,
    events.Settlement: outcomes.apply_settlement,
    events.Change: evidence.apply_change,
    events.Inquiry: evidence.apply_inquiry,
    events.Finding: evidence.apply_finding,
    events.Verdict: attestations.verify_verdict,
    events.Tick: None,  # only its batch's timestamp has an effect
    events.Fact: evidence.apply_fact,
    events.DiscardNote: attestations.verify_discard_note,
    events.Checkpoint: attestations.verify_checkpoint,
    events.Anchor: attestations.store_anchor,
    events.Opening: governance.apply_opening,
    events.RootRotation: governance.apply_root_rotation,
    events.RulesUpgrade: governance.adopt_rules_version,
    events.Listing: governance.apply_listing,
    events.Grant: governance.apply_grant,
    events.Revocation: governance.apply_revocation,
    events.PolicyChange: governance.apply_policy_change,
    events.Territory: governance.apply_territory,
    events.Handover: governance.apply_handover,
    events.Loss: governance.apply_loss,
    events.ClockReset: governance.apply_clock_reset,
    events.Erasure: governance.apply_erasure,
    events.Acknowledgement: evidence.apply_acknowledgement,
    events.Declaration: None,  # only the analytics reducers read it
    events.Relay: evidence.apply_relay,
    events.ToolRegistration: tools.apply_registration,
    events.ToolImport: tools.apply_import,
    events.ToolCall: tools.apply_call,
    events.ToolWithdrawal: tools.apply_withdrawal,
    events.Experience: tools.apply_experience,
}


def fold_record(zone: ZoneState, record: bytes | Batch) -> FoldResult:
    """Apply the next record to `zone`. Pass a Batch to skip verifying a record that is already verified."""
    try:
        batch = record if isinstance(record, Batch) else open_record(record, zone.head.rules_version or 1)
        admission = admit_batch(zone, batch)
    except BadEvidence as error:
        admission = Discard("malformed", str(error))

    result: FoldResult
    if isinstance(admission, Discard):
        attestations.record_discard(zone, record.record if isinstance(record, Batch) else record, admission)
        result = admission
    else:
        result = _append_batch(zone, batch, admission)
        _apply_rules(RuleContext(zone, result, admission))
    zone.heads.put("", zone.head)
    return result


def _append_batch(zone: ZoneState, batch: Batch, author: Grant) -> AcceptedBatch:
    head, header, position = zone.head, batch.header, zone.size
    zone.writers.put(header.key + header.writer, WriterPosition(header.sequence + 1, batch.digest))
    nodes = head.tree.extend(batch.leaves)
    head.root = head.tree.compute_root()

    time = _advance_clock(zone, batch, author)
    lamport = max(head.lamport + 1, time)
    if Fact in batch.kinds:
        source_times = [event.lamport for event in batch.events if isinstance(event, Fact)]
        lamport = max([lamport, *(min(source, MAX_TIME // 2) + 1 for source in source_times)])
    span = Span(position, zone.size, head.root, lamport, time, author.principal)
    head.lamport = span.last_lamport
    zone.storage.add_span(span, batch.ids)

    if batch.kinds != (Checkpoint,):
        head.checkpoint_target_size = span.size
    return AcceptedBatch(batch, span, nodes)


def _advance_clock(zone: ZoneState, batch: Batch, author: Grant) -> int:
    """Return the batch's time: its timestamp if that is within the horizon, and otherwise the zone's time.

    Only a gatekeeper advances the zone's time, against which deadlines are measured.
    """
    head, claimed_time = zone.head, batch.header.time
    if author.role == "gatekeeper" or not head.rules_version:
        head.now = max(head.now, claimed_time)
    return claimed_time if head.now <= claimed_time <= head.now + CLOCK_HORIZON else head.now


def _apply_rules(context: RuleContext) -> None:
    if context.result.batch.has_only_notes:
        return
    if context.author.role == "gatekeeper":
        outcomes.expire_overdue_decisions(context)
    for index, (event, _, _) in enumerate(context.result.batch.encoded):
        context.event_index = index
        if rule := RULES[type(event)]:
            rule(context, event)
