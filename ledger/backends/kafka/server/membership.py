"""Assigning the zones to the gatekeepers that are running.

Serving a zone twice is harmless, so there is no election or fencing. Each zone ranks the gatekeepers by a hash
(rendezvous hashing). A gatekeeper takes a zone if no live peer ranks higher, and releases it only when a higher peer
reports that it serves the zone. A heartbeat counts only if it names its receiver, so an old one cannot be replayed.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import sha256

from ledger.core import coordinates
from ledger.core.crypto.keys import Signer, is_valid_signature
from ledger.core.format.avro import Schema
from ledger.errors import BadEvidence

HEARTBEAT_SCHEMA = Schema("heartbeat.v1")
HEARTBEAT_INTERVAL_SECONDS = 1.0
PEER_TIMEOUT_SECONDS = 3.0  # without a heartbeat, after which a gatekeeper's zones are taken over

_SIGNATURE_CONTEXT = b"evidence-ledger heartbeat v1\n"
_EMPTY_SIGNATURE = bytes(64)


@dataclass
class _Peer:
    key: bytes
    sequence: int
    received_at: float
    shares_zones: bool  # it is willing to, and has received this instance's heartbeats
    served_zones: frozenset[str]
    halted_zones: frozenset[str]


class Membership:
    def __init__(
        self,
        ledger_id: bytes,
        signer: Signer,
        instance_id: bytes,
        is_gatekeeper_key: Callable[[bytes, str | None], bool],
    ) -> None:
        """`is_gatekeeper_key(key, zone)` checks for an unrevoked gatekeeper grant in `zone`, or with None in any."""
        self._signature_context = _SIGNATURE_CONTEXT + ledger_id
        self._signer = signer
        self._instance_id = instance_id
        self._is_gatekeeper_key = is_gatekeeper_key
        self._peers: dict[bytes, _Peer] = {}
        self._sequence = 0
        self.echoed_at = float("-inf")  # when the broker last returned one of this instance's heartbeats

    def build_heartbeat(self, served: Iterable[str], halted: Iterable[str], now: float, *, shares_zones: bool) -> bytes:
        self._sequence += 1
        fields = {
            "key": self._signer.public_key,
            "instance": self._instance_id,
            "sequence": self._sequence,
            "serves": list(served),
            "halted": list(halted),
            "shares": shares_zones,
            "sees": list(self._get_live_peers(now)),
            "signature": _EMPTY_SIGNATURE,
        }
        body = HEARTBEAT_SCHEMA.dumps(fields).removesuffix(_EMPTY_SIGNATURE)
        return body + self._signer.sign(self._signature_context + body)

    def handle_heartbeat(self, message: bytes, now: float) -> None:
        try:
            fields = HEARTBEAT_SCHEMA.loads(message)
        except BadEvidence:
            return
        key, instance_id, peer = fields["key"], fields["instance"], self._peers.get(fields["instance"])
        if peer and (peer.key != key or fields["sequence"] <= peer.sequence):
            return
        signed_bytes = self._signature_context + message[:-64]
        if not self._is_gatekeeper_key(key, None) or not is_valid_signature(key, fields["signature"], signed_bytes):
            return
        if instance_id == self._instance_id:
            self.echoed_at = now
            return
        shares_zones = fields["shares"] and self._instance_id in fields["sees"]
        self._peers[instance_id] = _Peer(
            key, fields["sequence"], now, shares_zones, frozenset(fields["serves"]), frozenset(fields["halted"])
        )

    def count_sharing_peers(self, now: float) -> int:
        return sum(peer.shares_zones for peer in self._get_live_peers(now).values())

    def is_assigned(self, zone: str, now: float, *, is_serving: bool) -> bool:
        """Return whether this instance should serve `zone`.

        Every gatekeeper serves the directories and audit zones, because each needs the keys and writes anchors.
        """
        if not coordinates.is_working_zone(zone):
            return True
        return not any(
            peer.shares_zones
            and (zone in peer.served_zones if is_serving else zone not in peer.halted_zones)
            and _compute_rank(instance_id, zone) > _compute_rank(self._instance_id, zone)
            and self._is_gatekeeper_key(peer.key, zone)
            for instance_id, peer in self._get_live_peers(now).items()
        )

    def _get_live_peers(self, now: float) -> dict[bytes, _Peer]:
        peers = self._peers.items()
        return {instance_id: peer for instance_id, peer in peers if now - peer.received_at < PEER_TIMEOUT_SECONDS}


def _compute_rank(instance_id: bytes, zone: str) -> bytes:
    return sha256(instance_id + zone.encode()).digest()
