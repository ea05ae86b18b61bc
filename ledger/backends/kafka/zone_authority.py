"""Which keys a client trusts in a zone that it does not fold.

The client keeps a `ZoneState` with only the keys of the root, the gatekeepers and the tuners, the revocations and the
territory. It starts as a copy from the galaxy's directory, and the core's own admission and governance rules then
apply the zone's new records.
"""

from typing import Any, cast

from ledger.core import coordinates
from ledger.core.fold import RULES
from ledger.core.fold_result import AcceptedBatch, Discard
from ledger.core.format.events import Event, Grant, Revocation, RootRotation, Territory
from ledger.core.format.records import Batch
from ledger.core.rule_context import RuleContext
from ledger.core.rules import RULES_VERSION
from ledger.core.rules.admission import admit_batch, can_write_zone
from ledger.core.state import Span, Storage, WriterPosition, ZoneState
from ledger.gatekeeper.channel import make_unknown_zone_error

_UNKNOWN_SPAN = Span(0, 0, b"", 0, 0, "")  # a client knows no positions, and no rule that it runs decides by them


class _MemoryTable(dict[Any, Any]):
    put = dict.__setitem__
    delete = dict.__delitem__


class _MemoryStorage:
    """The part of `Storage` that admission and the governance rules use."""

    def get_table(self, name: str, key: type, row: type) -> _MemoryTable:
        return _MemoryTable()


class ZoneAuthority:
    """One thread calls `apply_batch`; any thread may read."""

    def __init__(self, directory: ZoneState, zone: str) -> None:
        """Copy the keys of `zone` from `directory`. Raises NotFound if it does not list the zone."""
        roots = directory.roots.get("")
        if roots is None or directory.listings.get(zone) is None:
            raise make_unknown_zone_error(zone)
        self._planet = coordinates.get_planet(zone)
        self._state = state = ZoneState(directory.ledger_id, zone, cast(Storage, _MemoryStorage()))
        state.head.rules_version = RULES_VERSION  # the zone's version is unknown, so every known format is admitted
        state.roots.put("", roots)
        for key, grant in directory.grants.items():
            if self._is_relevant(grant):
                state.grants.put(key, grant)
        for key, position in directory.revoked.items():
            state.revoked.put(key, position)
        self.set_territory(directory.territories.get(self._planet))

    @property
    def territory(self) -> Territory | None:
        return self._state.territories.get(self._planet)

    def set_territory(self, territory: Territory | None) -> None:
        self._state.territories.put(self._planet, cast(Territory, territory))

    def is_revoked(self, key: bytes) -> bool:
        return self._state.revoked.get(key) is not None

    def has_active_grant(self, key: bytes) -> bool:
        """Return whether `key` is the root's, a gatekeeper's or a tuner's, and is not revoked."""
        return self._state.get_active_grant(key) is not None

    def apply_batch(self, batch: Batch) -> Grant | None:
        """Apply the governance events of `batch`, and return its author's grant; None if admission discards it.

        Raises:
            Misconfigured: The batch adopts a version of the rules that this release does not know.
        """
        author = self._state.get_active_grant(batch.header.key)
        # A rotation reaches the directory first, so the copy may already include the one that starts this batch.
        has_known_rotation = author is not None and author.role == "root" and batch.kinds[0] is RootRotation
        if not has_known_rotation:
            author = self._admit_batch(batch)
        if author and author.role != "gatekeeper":
            context = RuleContext(self._state, AcceptedBatch(batch, _UNKNOWN_SPAN, []), author)
            for event in batch.events[has_known_rotation:]:
                if self._is_relevant(event) and (rule := RULES[type(event)]):
                    rule(context, event)
        return author

    def _admit_batch(self, batch: Batch) -> Grant | None:
        """Run admission without its check of the writer's chain, which began before the client started reading."""
        header, chains = batch.header, self._state.writers
        chains.put(header.key + header.writer, WriterPosition(header.sequence, header.previous))
        try:
            admission = admit_batch(self._state, batch)
        finally:
            chains.delete(header.key + header.writer)
        return None if isinstance(admission, Discard) else admission

    def _is_relevant(self, event: Event) -> bool:
        """Replaying any relevant event is harmless, which matters because the writer's chain is not checked."""
        if isinstance(event, Grant):
            return event.role in ("root", "gatekeeper", "tuner") and can_write_zone(event, self._state.name)
        return isinstance(event, Revocation | RootRotation | Territory)


def is_gatekeeper_grant(grant: Grant | None, zone: str) -> bool:
    return grant is not None and grant.role == "gatekeeper" and can_write_zone(grant, zone)
