"""Assertions that a zone once had a given size and Merkle root, and their comparison with the zone."""

from dataclasses import dataclass
from typing import Literal

from ledger.core.crypto.merkle import EMPTY_ROOT
from ledger.core.format.events import Anchor, Checkpoint, Event, Fact, Handover, Loss
from ledger.core.format.ids import format_id
from ledger.core.state import ZoneState

AssertionSource = Literal["fact", "anchor", "handover", "discarded checkpoint", "checkpoint", "memory"]

_SOURCE_DESCRIPTIONS = {
    "memory": "this machine's stored tree head",
    "checkpoint": "the given checkpoint",
    "anchor": "an anchor",
}


@dataclass(frozen=True, slots=True)
class TreeHeadAssertion:
    source: AssertionSource
    zone: str
    size: int
    root: bytes
    epoch: int | None = None
    time: int = 0  # the signing time; used if `epoch` is None
    fact: Fact | None = None

    @property
    def description(self) -> str:
        return _SOURCE_DESCRIPTIONS.get(self.source, f"a {self.source}")

    def matches_zone(self, zone: ZoneState) -> bool:
        return self.root == (zone.get_root_at(self.size) if self.size else EMPTY_ROOT)

    def is_covered_by(self, loss: Loss, recorded_at: int) -> bool:
        """Return whether this assertion predates `loss` and lies within the size and root that `loss` records."""
        predates_loss = self.time <= recorded_at if self.epoch is None else self.epoch < loss.epoch
        return predates_loss and (
            self.size < loss.lost_size or (self.size, self.root) == (loss.lost_size, loss.lost_root)
        )


def extract_assertion(event: Event, time: int) -> TreeHeadAssertion | None:
    match event:
        case Fact():
            return TreeHeadAssertion("fact", event.about.zone, event.size, event.root, time=time, fact=event)
        case Anchor():
            return TreeHeadAssertion("anchor", event.zone, event.size, event.root, event.epoch)
        case Handover():
            return TreeHeadAssertion("handover", event.source, event.size, event.root, time=time)
    return None


def make_discarded_assertion(checkpoint: Checkpoint, zone: str) -> TreeHeadAssertion:
    """Return the tree head of a checkpoint that was discarded for a gap in its writer's chain.

    Removing one of a gatekeeper's records discards all its later ones, but their checkpoints are still authentic.
    """
    return TreeHeadAssertion("discarded checkpoint", zone, checkpoint.size, checkpoint.root, checkpoint.epoch)


def find_fact_error(fact: Fact, source: ZoneState) -> str | None:
    """Return an error message if the standing or Lamport time of `fact` differs from the `source` zone's."""
    span = source.storage.find_span(fact.size - 1) if fact.size else None
    lamport, standing = span.last_lamport if span else 0, source.get_standing(fact.about.id, fact.size)
    if fact.standing != standing:
        return (
            f"a fact gives {format_id(fact.about.id)} as '{fact.standing}'; expected '{standing}', as in {source.name}"
        )
    if fact.lamport != lamport:
        return f"a fact gives the Lamport time of {source.name} as {fact.lamport}; expected {lamport}"
    return None
