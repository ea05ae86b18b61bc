"""Answers an agent's look-ups from the host's index. A backend may subclass this to query a server instead."""

from collections.abc import Iterable

from ledger.core.format.events import Approval, Outcome, Proposal, Reference
from ledger.core.format.ids import format_id
from ledger.core.format.records import Batch, EncodedEvent, require_version
from ledger.core.format.values import NULL_HASH, SALTED_NULL
from ledger.errors import BadEvidence
from ledger.gatekeeper.lookups import ENDING, OUTCOME, RULES, DecisionProgress, EventLocation, Lookup
from ledger.storage import payloads
from ledger.storage.payloads import Payload, Side
from ledger.storage.replica import Replica
from ledger.storage.search import get_decision_id


class LocalStateReader:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self.rules_versions: dict[str, int] = {}  # by zone, the version of the rules as last seen

    def look_up[T](self, zone: str, lookup: Lookup[T], subject: bytes = b"") -> T | None:
        """Run `lookup` on one state of `zone`, which includes all that was written before the call."""
        with self._replica.index.open_transaction(save=False):
            return lookup.read(self._replica.sync_zone(zone), subject)

    def require_version(self, zone: str, version: int, events: Iterable[EncodedEvent]) -> None:
        """Raise Misconfigured unless `zone` has adopted the format `version`, which `events` are in.

        The zone is queried again whenever the cached version is too old, so an upgrade takes effect at once.
        """
        if self.rules_versions.get(zone, 1) < version:
            self.rules_versions[zone] = adopted = self.look_up(zone, RULES) or 0
            require_version(zone, adopted, events)

    def find_event(self, event_id: bytes, near: str) -> Reference:
        """Return the zone of `event_id`, searching zone `near` first and then its galaxy. Raises NotFound."""
        return self._replica.find_event(event_id, near=near)

    def read_proposal(
        self, decision: Reference, progress: DecisionProgress
    ) -> tuple[Proposal, bytes | None, str | None]:
        """Return the signed proposal, with its salted input and its subject unless they are erased or lost."""
        batch, proposal = self._read_event(decision, EventLocation(progress.offset, progress.place), Proposal)
        if proposal.input_hash == NULL_HASH:
            return proposal, SALTED_NULL, None
        payload = None if progress.erased else self._read_payload(batch, progress.offset, proposal, "input")
        salted = payloads.get_verified_value(payload, "input", proposal.input_hash)
        return proposal, salted, payload["subject"] or None if payload and salted else None

    def read_output(self, decision: Reference) -> bytes | None:
        """Return the salted output of a completed decision, unless it is erased or lost."""
        if (location := self.look_up(decision.zone, OUTCOME, decision.id)) is None:
            return None
        batch, outcome = self._read_event(decision, location, Outcome)
        payload = (
            None if outcome.output_hash == NULL_HASH else self._read_payload(batch, location.offset, outcome, "output")
        )
        return payloads.get_verified_value(payload, "output", outcome.output_hash)

    def read_ending_event(self, decision: Reference) -> Approval | Outcome | None:
        """Return the rejection or the outcome that ended `decision`, from its signed record."""
        location = self.look_up(decision.zone, ENDING, decision.id)
        return self._read_event(decision, location, Approval, Outcome)[1] if location else None  # type: ignore[return-value]

    def _read_event[E: Approval | Proposal | Outcome](
        self, decision: Reference, location: EventLocation, *kinds: type[E]
    ) -> tuple[Batch, E]:
        batch = self._replica.read_batch(decision.zone, location.offset)
        event = dict(enumerate(batch.events)).get(location.place)
        is_same_zone = (batch.header.ledger, batch.header.zone) == (self._replica.home.ledger_id, decision.zone)
        if not (is_same_zone and isinstance(event, kinds) and get_decision_id(event) == decision.id):
            raise BadEvidence(f"{decision.zone} has lost a record of {format_id(decision.id)}; run `ledger verify`")
        return batch, event

    def _read_payload(self, batch: Batch, offset: int, event: Proposal | Outcome, side: Side) -> Payload | None:
        return self._replica.read_payload(batch, event, side, refresh=True)
