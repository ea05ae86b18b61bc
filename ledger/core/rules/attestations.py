"""Verifies gatekeepers' statements about the log against the log. These events change no verdict."""

from hashlib import sha256

from ledger.core.crypto.checkpoints import format_checkpoint, format_origin
from ledger.core.crypto.keys import is_valid_signature
from ledger.core.fold_result import Discard
from ledger.core.format.events import Anchor, Checkpoint, DiscardNote, Sample, Verdict
from ledger.core.rule_context import RuleContext
from ledger.core.rules import locks
from ledger.core.state import AnchorRow, DerivedVerdict, DiscardRow, ZoneState


def verify_verdict(context: RuleContext, verdict: Verdict) -> None:
    zone, head = context.zone, context.zone.head
    derived = zone.verdicts.get(verdict.number)
    if derived is None or derived.hash != context.event_hash:
        context.report_problem(
            "wrong_verdict", f"verdict {verdict.number} differs from the verdict that the rules derive"
        )
    elif verdict.number > head.verdicts_recorded:
        context.report_problem(
            "missing_verdict", f"verdict {verdict.number} comes before verdict {head.verdicts_recorded}"
        )
    elif verdict.number < head.verdicts_recorded:
        context.result.repeats.append(context.position)
    else:
        head.verdicts_recorded += 1
        zone.verdicts.put(verdict.number, DerivedVerdict(derived.hash, derived.size, None))
        decision = zone.decisions.get(verdict.decision) if verdict.decision else None
        if decision and decision.lease_verdict == verdict.number:
            locks.start_lease(zone, decision)
            zone.decisions.put(decision.id, decision)


def record_discard(zone: ZoneState, record: bytes, discard: Discard) -> None:
    previous = zone.discards.get(zone.head.discard_count)
    sample = Sample(position=zone.size, hash=sha256(record).digest(), reason=discard.reason)
    chain = sha256((previous.chain if previous else bytes(32)) + sample.position.to_bytes(8) + sample.hash).digest()
    zone.head.discard_count += 1
    zone.discards.put(zone.head.discard_count, DiscardRow(sample, chain))


def verify_discard_note(context: RuleContext, note: DiscardNote) -> None:
    discarded = context.zone.discards.get(note.count)
    if discarded and discarded.chain == note.chain:
        context.zone.head.noted_discard_count = max(context.zone.head.noted_discard_count, note.count)
    else:
        context.report_problem("wrong_note", "the discarded records are not those that the gatekeeper noted")


def verify_checkpoint(context: RuleContext, checkpoint: Checkpoint) -> None:
    zone, head, size = context.zone, context.zone.head, checkpoint.size
    text = format_checkpoint(format_origin(zone.ledger_id, zone.name, checkpoint.epoch), size, checkpoint.root)
    if checkpoint.epoch > head.epoch or not is_valid_signature(context.author.key, checkpoint.signature, text):
        return context.report_problem("bad_checkpoint", "the checkpoint's own signature or epoch is wrong")
    if zone.get_root_at(size) != checkpoint.root:
        return context.report_problem(
            "bad_checkpoint", f"the first {size} events are not those that the checkpoint signed"
        )

    unnoted = zone.discards.get(head.noted_discard_count + 1)
    if unnoted and unnoted.sample.position < size:
        detail = f"a {unnoted.sample.reason} record precedes a checkpoint, but no DiscardNote acknowledges it"
        context.report_problem("unnoted_record", detail, unnoted.sample.position)
    pending = zone.verdicts.get(head.verdicts_recorded)
    if pending and pending.size <= size:
        context.report_problem(
            "missing_verdict", f"verdict {head.verdicts_recorded} was never recorded", pending.size - 1
        )
    if size >= head.checkpointed_size and checkpoint.epoch == head.epoch:
        head.checkpointed_size, head.checkpointed_at, head.checkpoint_position = size, head.now, context.position
    return None


def store_anchor(context: RuleContext, anchor: Anchor) -> None:
    """Store `anchor` unverified. It describes another zone, so only `ledger verify` can check it."""
    context.zone.anchors.put(anchor.zone, AnchorRow(anchor, context.zone.head.now))
