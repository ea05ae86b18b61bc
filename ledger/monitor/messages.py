"""The messages of the derived topics: Avro single objects, with the schemas in `schemas/`.

Each message ends in its ledger's id, a key and a signature, which covers a context and every byte before it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, Literal, NamedTuple

from ledger.analytics.alerts import Alert
from ledger.analytics.merge import LiveTimelineEntry
from ledger.analytics.metrics import Metrics
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer, is_valid_signature
from ledger.core.entries import Entry
from ledger.core.format import avro
from ledger.core.format.events import KINDS
from ledger.core.format.ids import format_id
from ledger.core.format.records import load_event
from ledger.errors import BadEvidence

Stream = Literal["timeline", "metrics", "alerts"]

ALERT_SCHEMA = avro.Schema("alert.v1")
METRICS_SCHEMA = avro.Schema("metrics.v2")
TIMELINE_SCHEMA = avro.Schema("timeline.v2")

_SIGNATURE_BYTES = 64
_MAX_MESSAGE_BYTES = 500_000  # plus the largest event, still under Kafka's default limit
_ENTRY_OVERHEAD_BYTES = 200  # more than an entry adds to its event and agent
_MAX_AGENTS = 10_000  # in one message, at under 100 bytes each


class MessageSigner(NamedTuple):
    """Encodes and signs a processor's messages."""

    ledger_id: bytes
    signer: Signer

    def sign_alert(self, alert: Alert) -> Alert:
        return replace(alert, key=self.signer.public_key, signature=self.encode_alert(alert)[-_SIGNATURE_BYTES:])

    def encode_alert(self, alert: Alert) -> bytes:
        return self._encode_message(ALERT_SCHEMA, asdict(alert))

    def encode_metrics(self, metrics: Metrics) -> bytes:
        return self._encode_message(METRICS_SCHEMA, asdict(replace(metrics, agents=metrics.agents[:_MAX_AGENTS])))

    def encode_timeline(self, events: Sequence[LiveTimelineEntry]) -> Iterator[bytes]:
        entries, size = [], 0
        for (zone, position, lamport, time, agent, event), data, late in events:
            entries.append(
                {
                    "id": format_id(event.id),
                    "kind": KINDS[type(event)],
                    "lamport": lamport,
                    "zone": zone,
                    "position": position,
                    "time": time,
                    "agent": agent,
                    "late": late,
                    "event": data,
                }
            )
            size += len(data) + 4 * len(agent) + _ENTRY_OVERHEAD_BYTES
            if size >= _MAX_MESSAGE_BYTES:
                yield self._encode_message(TIMELINE_SCHEMA, {"entries": entries})
                entries, size = [], 0
        if entries:
            yield self._encode_message(TIMELINE_SCHEMA, {"entries": entries})

    def _encode_message(self, schema: avro.Schema, fields: dict[str, Any]) -> bytes:
        trailer = {"ledger": self.ledger_id.hex(), "key": self.signer.public_key, "signature": bytes(_SIGNATURE_BYTES)}
        signed = schema.dumps(fields | trailer)[:-_SIGNATURE_BYTES]
        return signed + self.signer.sign(_get_signing_context(schema) + signed)


def decode_alert(message: bytes, ledger_id: bytes) -> Alert:
    fields = _decode_message(ALERT_SCHEMA, message, ledger_id)
    fields.update(events=tuple(fields["events"]), zone=coordinates.parse_zone(fields["zone"]))
    return Alert(**fields)


def decode_timeline(message: bytes, ledger_id: bytes, pattern: str) -> tuple[bytes, list[LiveTimelineEntry]]:
    """Return the key that signed `message`, and its events in the zones that match `pattern`."""
    fields, events = _decode_message(TIMELINE_SCHEMA, message, ledger_id), []
    zones = {name: coordinates.parse_zone(name) for name in {item["zone"] for item in fields["entries"]}}
    for item in fields["entries"]:
        if coordinates.matches_coordinate(pattern, zone := zones[item["zone"]]):
            event = load_event(item["event"])
            entry = Entry(zone, item["position"], item["lamport"], item["time"], item["agent"], event)
            events.append(LiveTimelineEntry(entry, item["event"], item["late"]))
    return fields["key"], events


def _decode_message(schema: avro.Schema, message: bytes, ledger_id: bytes) -> dict[str, Any]:
    """Decode `message`, and verify its signature and ledger. The caller checks that the key is a processor's."""
    fields: dict[str, Any] = schema.loads(message)
    if not is_valid_signature(
        fields["key"], fields["signature"], _get_signing_context(schema) + message[:-_SIGNATURE_BYTES]
    ):
        raise BadEvidence("the message's signature is invalid")
    if (actual_id := fields.pop("ledger")) != ledger_id.hex():
        raise BadEvidence(f"the message is signed for the ledger {actual_id[:64]!r}; expected {ledger_id.hex()}")
    return fields


def _get_signing_context(schema: avro.Schema) -> bytes:
    return f"evidence-ledger {schema.name.replace('.', ' ')}\n".encode()
