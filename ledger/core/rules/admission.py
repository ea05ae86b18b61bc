"""Decides whether a record is added to the zone's tree. A discarded record has no effect."""

from collections.abc import Sequence

from ledger.core import coordinates
from ledger.core.crypto.keys import build_succession_message, derive_ledger_id, is_valid_signature
from ledger.core.fold_result import Discard
from ledger.core.format.events import SIGNERS, Event, Grant, Opening, RootRotation, RulesUpgrade, Succession
from ledger.core.format.fields import MAX_TIME
from ledger.core.format.records import NO_PREVIOUS, Batch, describe_wrong_format
from ledger.core.rules import RULES_VERSION
from ledger.core.rules.tuning import find_tuning_violation
from ledger.core.state import WriterPosition, ZoneState
from ledger.errors import Misconfigured


def admit_batch(zone: ZoneState, batch: Batch) -> Grant | Discard:
    """Return the grant that authorizes `batch`, or the reason to discard it."""
    header = batch.header
    if batch.version > (zone.head.rules_version or 1):  # the same discard as from a release that lacks this format
        return Discard("malformed", describe_wrong_format(zone.head.rules_version or 1))
    if header.ledger != zone.ledger_id or header.zone != zone.name:
        destination = f"zone {header.zone[:64]!r}" if header.ledger == zone.ledger_id else "another ledger"
        return Discard("misplaced", f"it was signed for {destination}")

    # Check for a succession first, or an enroller could block it by granting the new root key the agent role.
    author = _find_new_root_grant(zone, batch) or zone.grants.get(header.key)
    if author is None:
        return Discard("unknown_key", "its key has no grant in this zone")
    name = author.principal

    writer = zone.writers.get(header.key + header.writer) or WriterPosition(0, NO_PREVIOUS)
    if 0 <= header.sequence < writer.sequence:
        return Discard("repeat", f"its writer's batch {header.sequence} is already in the log", name)
    if zone.revoked.get(header.key) is not None:
        return Discard("revoked_key", f"the key of {name} was revoked", name)
    if (header.sequence, header.previous) != (writer.sequence, writer.previous):
        return Discard("gap", f"it does not follow its writer's batch {writer.sequence - 1}", name)
    if violation := _find_permission_violation(zone, author, batch):
        return Discard("forbidden", f"{name} {violation}", name)
    return author


def can_write_zone(grant: Grant, zone: str) -> bool:
    if coordinates.is_directory(zone):
        return grant.role in ("root", "gatekeeper", "enroller", "tuner") and coordinates.reaches_zone(grant.scope, zone)
    return coordinates.covers_zone(grant.scope, zone)


def make_root_grant(key: bytes, event_id: bytes) -> Grant:
    return Grant(id=event_id, key=key, role="root", principal="root", scope=[coordinates.GLOBAL_SCOPE])


def verify_successions(ledger_id: bytes, root: bytes, successions: Sequence[Succession]) -> bytes | None:
    """Return the root key at the end of `successions`, or None if a signature by an old or new key is invalid."""
    for succession in successions:
        message = build_succession_message(ledger_id, root, succession.key)
        signatures = ((root, succession.old_signature), (succession.key, succession.new_signature))
        if not all(is_valid_signature(key, signature, message) for key, signature in signatures):
            return None
        root = succession.key
    return root


def _find_new_root_grant(zone: ZoneState, batch: Batch) -> Grant | None:
    """Return a root grant if `batch` opens the zone or rotates its root, with valid successions to the batch's key."""
    if batch.kinds[0] not in (Opening, RootRotation):
        return None
    first_event, roots, key = batch.encoded[0].event, zone.roots.get(""), batch.header.key
    if roots is None and isinstance(first_event, Opening) and derive_ledger_id(first_event.founder) == zone.ledger_id:
        start_key = first_event.founder
    elif roots and isinstance(first_event, RootRotation):
        start_key = roots.keys[-1]
    else:
        return None
    final_key = verify_successions(zone.ledger_id, start_key, first_event.successions)
    return make_root_grant(key, first_event.id) if final_key == key else None


def _find_permission_violation(zone: ZoneState, author: Grant, batch: Batch) -> str | None:
    if not can_write_zone(author, zone.name):
        return "is not granted this zone"
    if author.role in ("root", "gatekeeper") and not 0 <= batch.header.time <= MAX_TIME // 2:
        return f"signed the timestamp {batch.header.time}; expected 0 to {MAX_TIME // 2}"
    for kind in batch.kinds:
        if author.role not in SIGNERS[kind]:
            return f"has the role {author.role}, which may not sign a {kind.wire_name}"
    if author.role in ("root", "enroller"):
        for index, event in enumerate(batch.events):
            if violation := _find_governance_violation(zone, author, event, index):
                return violation
    if author.role == "tuner":
        return next(filter(None, (find_tuning_violation(zone, author, event) for event in batch.events)), None)
    return None


def _find_governance_violation(zone: ZoneState, author: Grant, event: Event, index: int) -> str | None:
    match event:
        case Opening() | RootRotation() if index or ((roots := zone.roots.get("")) and author.key in roots.keys):
            return "may sign an Opening or a RootRotation only as its key's first event in the zone"
        case Opening(rules=0):
            return "opened the zone with rules version 0; expected at least 1"
        case Opening() | RulesUpgrade() if event.rules > RULES_VERSION:
            # Raise before the fold changes any state, so that a retry fails in the same way.
            raise Misconfigured(
                f"zone {zone.name} uses version {event.rules} of the rules and this release knows only"
                f" {RULES_VERSION}; upgrade evidence-ledger"
            )
        case Grant(role="root"):
            return "granted the root role, which only a RootRotation can transfer"
        case Grant() if author.role == "enroller":
            return _find_enrolment_violation(zone, author, event)
    return None


def _find_enrolment_violation(zone: ZoneState, enroller: Grant, grant: Grant) -> str | None:
    if grant.role != "agent" or grant.profile != enroller.profile:
        return "may grant only the agent role, with its own profile"
    if not coordinates.is_agent(grant.principal):
        return "may enrol only under an agent's coordinate"
    requested = [*grant.scope, grant.principal]
    if not all(any(coordinates.contains_pattern(outer, inner) for outer in enroller.scope) for inner in requested):
        return "granted more than its own scope"
    if zone.principals.get(grant.principal) not in (None, grant.key):
        return f"may not give {grant.principal} a second key"
    return None
