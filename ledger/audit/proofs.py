"""Verifies the proof of one event offline, against a root public key.

The chain of trust leads from the root key through successions and grants to the keys that signed the checkpoint, the
event and its verdict. Every event in the proof, grants included, must be signed by its batch's key and be included
in the checkpoint's tree.
"""

from io import BytesIO
from typing import Any, NamedTuple, TypedDict

from ledger.core import coordinates
from ledger.core.crypto.keys import derive_ledger_id, format_key
from ledger.core.crypto.merkle import hash_leaf
from ledger.core.crypto.merkle_proofs import check_inclusion
from ledger.core.crypto.notes import (
    Note,
    Origin,
    TreeHead,
    Verifier,
    normalize_text_file,
    open_note,
    parse_checkpoint,
    parse_origin,
)
from ledger.core.crypto.proof_files import INCLUSION_HEADER, parse_inclusion_proof
from ledger.core.entries import convert_to_json, format_timestamp
from ledger.core.format.avro import Schema
from ledger.core.format.events import KINDS, SIGNERS, Event, Grant, Succession, Verdict
from ledger.core.format.fields import MAX_ITEMS
from ledger.core.format.ids import format_id
from ledger.core.format.records import Header, compute_zone_leaves, read_envelope, read_event, reject_later_format
from ledger.core.rules.admission import make_root_grant, verify_successions
from ledger.errors import BadEvidence

PROOF_SCHEMA = Schema("proof.v1")
MAX_GRANTS = 4  # the signer's and its enroller's, and two gatekeepers'


class BatchExcerpt(TypedDict):
    """One encoded event, its batch's envelope, and its inclusion path within the batch."""

    envelope: bytes
    data: bytes
    index: int
    path: list[bytes]


class IncludedEvent(TypedDict):
    """An excerpt, and its inclusion path in the zone's tree."""

    excerpt: BatchExcerpt
    position: int
    path: list[bytes]


class VerifiedProof(NamedTuple):
    origin: Origin
    head: TreeHead
    note: Note  # the checkpoint, with any cosignatures, which are not checked here
    checkpoint_signer: Grant
    position: int
    event: Event
    claimed_time: int
    signer: Grant
    verdict: Verdict | None

    def row(self) -> dict[str, Any]:
        return {
            "ledger": self.origin.ledger_id.hex(),
            "zone": self.origin.zone,
            "epoch": self.origin.epoch,
            "size": self.head.size,
            "root": self.head.root.hex(),
            "checkpoint_key": format_key(self.checkpoint_signer.key),
            "position": self.position,
            "id": format_id(self.event.id),
            "kind": KINDS[type(self.event)],
            "signer": self.signer.principal,
            "role": self.signer.role,
            "key": format_key(self.signer.key),
            "claimed_time": format_timestamp(self.claimed_time),
            "event": convert_to_json(self.event.model_dump(exclude={"id"})),
            "verdict": convert_to_json(self.verdict.model_dump()) if self.verdict else None,
        }


class _VerifiedEvent(NamedTuple):
    event: Event
    leaf: bytes
    header: Header
    signer: Grant


def is_proof(first_bytes: bytes) -> bool:
    return normalize_text_file(first_bytes[:64]).startswith(INCLUSION_HEADER.encode())


def check_proof(data: bytes, root: bytes) -> VerifiedProof:
    """Verify the inclusion proof of an event.

    Args:
        data: The output of `ledger prove ID`.
        root: The trusted root public key: the ledger's first, or a later one.

    Returns:
        The event with its position, signer and verdict, and the checkpoint that covers it.

    Raises:
        BadEvidence: The proof is malformed, or a signature, grant or inclusion path is invalid.
    """
    proof = parse_inclusion_proof(normalize_text_file(data))
    head = parse_checkpoint(proof.checkpoint.text)
    origin, extra = parse_origin(head.origin), PROOF_SCHEMA.loads(proof.extra)
    if len(extra["grants"]) > MAX_GRANTS or len(extra["successions"]) > MAX_ITEMS:
        raise BadEvidence(
            f"the proof has {len(extra['grants'])} grants and {len(extra['successions'])} root rotations;"
            f" expected at most {MAX_GRANTS} and {MAX_ITEMS}"
        )

    roots = _verify_root_keys(
        origin.ledger_id, extra["founder"], [Succession(**each) for each in extra["successions"]], root
    )
    grants = {key: make_root_grant(key, bytes(16)) for key in roots}
    for included in extra["grants"]:
        grant = _require_grant(_verify_event(included, origin, head, grants))
        grants.setdefault(grant.key, grant)

    gatekeepers = [Verifier(head.origin, key) for key, grant in grants.items() if grant.role == "gatekeeper"]
    checkpoint_signer = grants[open_note(proof.checkpoint, gatekeepers)[0].verifier.public_key]
    verified = _verify_event(
        IncludedEvent(excerpt=extra["event"], position=proof.position, path=proof.hashes), origin, head, grants
    )
    verdict = (
        _require_verdict(_verify_event(extra["verdict"], origin, head, grants), verified) if extra["verdict"] else None
    )
    return VerifiedProof(
        origin,
        head,
        proof.checkpoint,
        checkpoint_signer,
        proof.position,
        verified.event,
        verified.header.time,
        verified.signer,
        verdict,
    )


def _verify_root_keys(
    ledger_id: bytes, founder: bytes, successions: list[Succession], trusted_key: bytes
) -> list[bytes]:
    keys = [founder, *(each.key for each in successions)]
    if trusted_key not in keys:
        raise BadEvidence("the proof is of another ledger, or was made before this key became the root")
    if derive_ledger_id(founder) != ledger_id or verify_successions(ledger_id, founder, successions) is None:
        raise BadEvidence("the proof's root keys are not a valid succession from the ledger's first root key")
    return keys


def _verify_event(
    included: IncludedEvent, origin: Origin, head: TreeHead, grants: dict[bytes, Grant]
) -> _VerifiedEvent:
    excerpt, description = included["excerpt"], f"the event at position {included['position']}"
    reject_later_format(excerpt["envelope"])
    envelope = read_envelope(excerpt["envelope"])
    header, event_hash = envelope.header, hash_leaf(excerpt["data"])
    if envelope.data != excerpt["envelope"] or not envelope.has_valid_signature():
        raise BadEvidence(f"the signature on {description} is invalid")
    if (header.ledger, header.zone) != (origin.ledger_id, origin.zone):
        raise BadEvidence(
            f"{description} was signed for another zone or ledger: {header.zone} of {header.ledger.hex()}; expected"
            f" {origin.zone} of {origin.ledger_id.hex()}"
        )
    check_inclusion(excerpt["path"], event_hash, excerpt["index"], header.events, header.events_root)
    (leaf,) = compute_zone_leaves(envelope.digest, [event_hash])
    check_inclusion(included["path"], leaf, included["position"], head.size, head.root)

    stream = BytesIO(excerpt["data"])
    event, signer = read_event(stream, envelope.version), grants.get(header.key)
    if stream.read(1):
        raise BadEvidence(f"unexpected bytes follow {description}")
    if signer is None or signer.role not in SIGNERS[type(event)]:
        raise BadEvidence(f"no grant in the proof lets the signer of {description} sign it")
    return _VerifiedEvent(event, leaf, header, signer)


def _require_grant(verified: _VerifiedEvent) -> Grant:
    grant, author = verified.event, verified.signer
    if not isinstance(grant, Grant) or grant.role == "root":
        raise BadEvidence(
            f"the proof's grants include an event of kind {KINDS[type(grant)]}; expected a grant of a non-root role"
        )
    if author.role == "enroller" and not (
        grant.role == "agent"
        and coordinates.is_agent(grant.principal)
        and any(coordinates.contains_pattern(pattern, grant.principal) for pattern in author.scope)
    ):
        raise BadEvidence(f"the enroller {author.principal} could not grant {grant.principal} the role {grant.role}")
    return grant


def _require_verdict(verified: _VerifiedEvent, request: _VerifiedEvent) -> Verdict:
    if not isinstance(verified.event, Verdict) or verified.event.request_hash != request.leaf:
        raise BadEvidence("the proof's verdict is not a verdict on the proof's event")
    return verified.event
