"""Builds checkpoints and proofs from a home. Each reads O(log n) index rows and a few records."""

from bisect import bisect_right
from collections.abc import Callable

from ledger.audit.proofs import PROOF_SCHEMA, BatchExcerpt, IncludedEvent, check_proof
from ledger.audit.zone_tree import ZoneTree
from ledger.backends import get_backend
from ledger.core.crypto.merkle import hash_leaf
from ledger.core.crypto.merkle_proofs import check_consistency, compute_tree_root, make_node_reader, prove_inclusion
from ledger.core.crypto.notes import Note, TreeHead, Verifier, open_note, parse_checkpoint, parse_origin
from ledger.core.crypto.proof_files import ConsistencyProof, InclusionProof
from ledger.core.format.events import Verdict
from ledger.core.format.ids import format_id
from ledger.core.format.records import read_envelope
from ledger.core.state import ZoneState
from ledger.errors import InvalidInput, LostTail, NotFound, Unavailable
from ledger.gatekeeper.channel import make_unknown_zone_error
from ledger.storage.replica import Replica


def wait_for_newest_checkpoint(replica: Replica, name: str) -> tuple[Note, Verifier]:
    """Return the newest checkpoint of zone `name`, and its verifier key.

    The checkpoint covers all of the zone's events, unless no gatekeeper is available to sign a new one.
    """
    with replica.open_view(name) as zone:
        required_size = zone.head.checkpoint_target_size
    if not required_size:
        raise make_unknown_zone_error(name)
    _wait_for_checkpoint(replica, name, lambda zone: zone.head.checkpointed_size >= required_size)
    with replica.open_view(name) as zone:
        note, key = _require_checkpoint(ZoneTree(replica.log, zone))
    return note, Verifier(parse_checkpoint(note.text).origin, key)


def prove_event(replica: Replica, event_id: bytes, under: Note | None = None) -> InclusionProof:
    """Build an inclusion proof under the newest checkpoint, or under the note `under` with its cosignatures."""
    located = replica.get_event(replica.find_event(event_id))
    name, position, size = located.zone, located.position, located.span.size

    def is_checkpointed(zone: ZoneState) -> bool:
        if zone.head.checkpointed_size < size or zone.head.verdicts_recorded < _count_derived_verdicts(zone, size):
            return False
        return (
            _find_verdict_position(ZoneTree(replica.log, replica.index.get_zone(name)), position) or 0
        ) < zone.head.checkpointed_size

    if under is None and not _wait_for_checkpoint(replica, name, is_checkpointed):
        raise Unavailable(
            f"no checkpoint of {name} covers {format_id(event_id)} yet. A zone's last checkpoint is covered only after"
            " further events; for any other event, check that `ledger serve` is running."
        )
    with replica.open_view(name) as zone:
        tree = ZoneTree(replica.log, zone)
        note, key = (under, _find_checkpoint_key(tree, under)) if under else _require_checkpoint(tree)
        proof = _build_inclusion_proof(tree, position, note, key)
    check_proof(bytes(proof), replica.home.founder)  # a corrupt index must not yield an invalid proof
    return proof


def prove_zone_consistency(replica: Replica, since: Note) -> ConsistencyProof:
    """Prove that the zone's newest checkpoint extends `since`, which the verifier must already trust."""
    old_head = parse_checkpoint(since.text)
    origin = parse_origin(old_head.origin)
    if origin.ledger_id != replica.home.ledger_id:
        raise InvalidInput(
            f"the checkpoint is of another ledger: {origin.ledger_id.hex()}; expected {replica.home.ledger_id.hex()}"
        )
    note, _ = wait_for_newest_checkpoint(replica, origin.zone)
    new_head = parse_checkpoint(note.text)
    if new_head.origin != old_head.origin:
        raise LostTail(
            f"the checkpoint is of epoch {origin.epoch} of {origin.zone}, which is in epoch"
            f" {parse_origin(new_head.origin).epoch}. No proof crosses a recorded loss."
        )
    with replica.open_view(origin.zone) as zone:
        tree = ZoneTree(replica.log, zone)
        _require_prefix(tree, old_head, new_head.size)
        hashes = tree.build_consistency_proof(old_head.size, new_head.size)
    if old_head.size:
        check_consistency(hashes, old_head.size, old_head.root, new_head.size, new_head.root)
    return ConsistencyProof(old_head.size, hashes, note)


def _wait_for_checkpoint(replica: Replica, name: str, is_covered: Callable[[ZoneState], bool]) -> bool:
    def check_coverage() -> bool:
        with replica.open_view(name) as zone:
            return is_covered(zone)

    return get_backend(replica.home).wait_for_checkpoint(replica, name, check_coverage)


def _require_checkpoint(tree: ZoneTree) -> tuple[Note, bytes]:
    if checkpoint := tree.read_checkpoint():
        return checkpoint
    raise Unavailable(f"zone {tree.zone.name} has no checkpoint yet; check that `ledger serve` is running")


def _require_prefix(tree: ZoneTree, head: TreeHead, size: int) -> None:
    if head.size > size or compute_tree_root(tree.get_node, head.size) != head.root:
        raise LostTail(f"{tree.zone.name} does not start with the {head.size} events that this checkpoint signed")


def _find_checkpoint_key(tree: ZoneTree, note: Note) -> bytes:
    zone, head = tree.zone, parse_checkpoint(note.text)
    if parse_origin(head.origin)[:2] != (zone.ledger_id, zone.name):
        raise InvalidInput(f"the event is in {zone.name}, but the checkpoint is of another zone or ledger")
    _require_prefix(tree, head, zone.size)
    gatekeepers = [Verifier(head.origin, key) for key, grant in zone.grants.items() if grant.role == "gatekeeper"]
    return open_note(note, gatekeepers)[0].verifier.public_key


def _build_inclusion_proof(tree: ZoneTree, position: int, note: Note, checkpoint_key: bytes) -> InclusionProof:
    size = parse_checkpoint(note.text).size
    roots = tree.zone.roots.get("")
    assert roots, "a zone with a checkpoint has been opened"
    grants: dict[bytes, IncludedEvent] = {}

    def build_included_event(position: int) -> IncludedEvent:
        if position >= size:
            raise InvalidInput(
                f"the checkpoint of {size} events does not cover position {position}, where the event, its verdict"
                " or a signer's latest grant is; use a later one"
            )
        span, batch = tree.read_batch(position)
        add_grant(batch.header.key)
        index, hashes = position - span.position, [hash_leaf(each.data) for each in batch.encoded]
        excerpt = BatchExcerpt(
            envelope=read_envelope(batch.record).data,
            data=batch.encoded[index].data,
            index=index,
            path=prove_inclusion(make_node_reader(hashes), index, len(hashes)),
        )
        return IncludedEvent(excerpt=excerpt, position=position, path=prove_inclusion(tree.get_node, position, size))

    def add_grant(key: bytes) -> None:
        if key not in roots.keys and key not in grants:
            grants[key] = build_included_event(
                _get_grant_position(tree.zone, key)
            )  # an enroller's own grant goes in first

    add_grant(checkpoint_key)
    event, verdict_position = build_included_event(position), _find_verdict_position(tree, position)
    verdict = None if verdict_position is None else build_included_event(verdict_position)
    extra = {
        "founder": roots.founder,
        "successions": [each.model_dump() for each in roots.successions],
        "event": event["excerpt"],
        "verdict": verdict,
        "grants": list(grants.values()),
    }
    return InclusionProof(PROOF_SCHEMA.dumps(extra), position, event["path"], note)


def _get_grant_position(zone: ZoneState, key: bytes) -> int:
    """Return the position of the latest grant of `key`. All grants of a key have the same role and principal."""
    grant = zone.grants.get(key)
    position = zone.storage.find_position(grant.id) if grant else None
    if position is None:
        raise NotFound(f"the index of {zone.name} lacks a signer's grant; run `ledger doctor`")
    return position


def _count_derived_verdicts(zone: ZoneState, size: int) -> int:
    """Return the number of verdicts derived from the first `size` events."""

    def get_size_at(number: int) -> int:
        derived = zone.verdicts.get(number)
        return derived.size if derived else 0

    return bisect_right(range(zone.head.verdicts_derived), size, key=get_size_at)


def _find_verdict_position(tree: ZoneTree, position: int) -> int | None:
    """Return the position of the verdict on the event at `position`, or None if the event has none.

    Reads only up to the last verdict on that event's batch, and skips verdicts that differ from the derived ones.
    """
    zone, (span, request) = tree.zone, tree.read_batch(position)
    numbers = range(_count_derived_verdicts(zone, span.position), _count_derived_verdicts(zone, span.size))
    if not numbers:
        return None
    leaf = request.leaves[position - span.position]
    for later_span, batch in tree.read_batches(span.size, zone.size):
        for event_position, (event, data, _) in enumerate(batch.encoded, later_span.position):
            derived = zone.verdicts.get(event.number) if isinstance(event, Verdict) else None
            if isinstance(event, Verdict) and derived and derived.hash == hash_leaf(data):
                if event.request_hash == leaf:
                    return event_position
                if event.number == numbers[-1]:
                    return None
    raise Unavailable(f"the event's verdict is not in the log of {zone.name} yet; check that `ledger serve` is running")
