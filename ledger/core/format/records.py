"""Records: a batch of events from one writer, under one signature.

    record   = marker ‖ header ‖ signature ‖ count ‖ event… ‖ 00       (schemas/record.v*.avsc)
    envelope = marker ‖ header ‖ signature
    signed   = SIGNATURE_CONTEXT ‖ marker ‖ header, and the header contains the Merkle root of the events' bytes
    leaf     = hash_leaf(SHA-256(envelope) ‖ hash_leaf(event's bytes)), in the zone's tree

Hashes are always of the stored bytes. Avro has many encodings of one value, so verification never re-encodes.

The marker names the record's format. A zone accepts the format of its own version and all older ones. A writer uses the
oldest format that can hold its events, so it needs the zone's version only if an event uses something newer than
version 1. A verdict is the exception: it is compared by hash, so it keeps the format in which it was derived.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from hashlib import sha256
from io import BytesIO
from itertools import takewhile
from operator import attrgetter
from typing import NamedTuple

from ledger.core.crypto.keys import Signer, is_valid_signature
from ledger.core.crypto.merkle import compute_merkle_root, hash_leaf
from ledger.core.format import avro
from ledger.core.format.events import Event, Evidence, Verdict
from ledger.core.format.versions import FORMATS, EventLayout, get_layout
from ledger.core.rules import RULES_VERSION
from ledger.errors import BadEvidence, InvalidInput, Misconfigured

SIGNATURE_CONTEXT = b"evidence-ledger record v1\n"
NO_PREVIOUS = bytes(32)
MAX_RECORD_BYTES = 900_000  # below Kafka's default message limit, so that any log fits any store
MAX_EVENT_BYTES = 400_000
MAX_BATCH_EVENTS = 4096

_SIGNATURE_BYTES = 64
_MARKER_BYTES = 10
_MARKER_PREFIX = b"\xc3\x01"
_get_version, _get_event, _get_id, _get_context = map(attrgetter, ("version", "event", "id", "context"))


class Header(NamedTuple):
    ledger: bytes
    zone: str
    key: bytes
    writer: bytes
    sequence: int
    previous: bytes
    time: int  # the writer's unverified timestamp, in microseconds
    events: int
    events_root: bytes


class Envelope(NamedTuple):
    """A record's header and signature, parsed but not verified."""

    header: Header
    data: bytes
    version: int

    @property
    def digest(self) -> bytes:
        return sha256(self.data).digest()

    def has_valid_signature(self) -> bool:
        return is_valid_signature(
            self.header.key, self.data[-_SIGNATURE_BYTES:], SIGNATURE_CONTEXT + self.data[:-_SIGNATURE_BYTES]
        )


class EncodedEvent(NamedTuple):
    event: Event
    data: bytes
    version: int = 1  # of the format that `data` is in


@dataclass(slots=True)
class Batch:
    """A record whose signature and events root are verified. Admission decides whether its key is authorized."""

    record: bytes
    header: Header
    digest: bytes
    ids: list[bytes]
    leaves: list[bytes]
    kinds: tuple[type[Event], ...]  # each once, in order of first appearance
    has_only_notes: bool  # all events are evidence without a context, which changes only the tree and needs no rule
    version: int  # of the record's format
    _encoded: list[EncodedEvent] | None = field(default=None, repr=False, compare=False)

    @property
    def encoded(self) -> list[EncodedEvent]:
        if self._encoded is None:
            self._encoded = read_events(self.record, read_envelope(self.record))
        return self._encoded

    @property
    def events(self) -> list[Event]:
        return [*map(_get_event, self.encoded)]


def encode_event(event: Event, version: int | None = None, max_bytes: int = MAX_EVENT_BYTES) -> EncodedEvent:
    """Encode `event` in the format `version`, or by default in the oldest format that can hold it.

    Raises:
        InvalidInput: The event is over `max_bytes`, or contains text that is not valid Unicode.
        Misconfigured: The event uses something that `version` lacks.
    """
    kind = type(event)
    layout = get_layout(kind, version)
    if layout is None or (layout.get_extended_fields and layout.get_extended_fields(event) != layout.defaults):
        layout = _choose_layout(event, version)
    try:
        if type(event) is Verdict:
            data = layout.branch + FORMATS[layout.version].write_verdict(event)
        else:
            is_note = type(event) is Evidence and event.context is None
            fields = vars(event) if is_note else kind.__pydantic_serializer__.to_python(event)
            data = layout.branch + avro.encode_datum(layout.schema, fields)
    except UnicodeEncodeError as error:
        raise InvalidInput("the text is not valid Unicode (it contains a lone surrogate)") from error
    if len(data) > max_bytes:
        raise InvalidInput(f"the event is {len(data):,} bytes; the limit is {max_bytes:,}")
    return EncodedEvent(event, data, layout.version)


def require_version(zone: str, version: int, events: Iterable[EncodedEvent]) -> None:
    """Raise Misconfigured if one of `events` uses something that `zone`, which is at `version`, has not adopted."""
    for each in events:
        if 0 < version < each.version and (feature := FORMATS[version].find_unsupported(each.event)):
            raise make_upgrade_error(feature, f"zone {zone}", version)


def make_upgrade_error(feature: str, zone: str, version: int) -> Misconfigured:
    return Misconfigured(
        f"{feature} needs a newer version of the rules, and {zone} is at version {version};"
        f" run `ledger upgrade` to move it to version {RULES_VERSION}"
    )


def read_event(stream: BytesIO, version: int = 1) -> Event:
    """Decode one event of the format `version`. Fields that the format lacks get their defaults."""
    record_format = FORMATS[version]
    kind = record_format.kinds.get(stream.read(1))
    if kind is None:
        raise BadEvidence(f"an event has a union index that record.v{version} does not define")
    try:
        if kind is Verdict:
            return kind.model_validate(record_format.read_verdict(stream))
        return kind.model_validate(avro.read_datum(record_format.get_record_schema(kind.wire_name), stream))
    except avro.DECODE_ERRORS as error:
        raise BadEvidence(f"an event is not a valid {kind.wire_name}") from error


def dump_event(encoded: EncodedEvent) -> bytes:
    """Return an event's bytes for use outside a record: after their format's marker, unless version 1 can read them."""
    event, data, version = encoded
    if version == 1 or (type(event) in FORMATS[1].branches and not FORMATS[1].list_additions(event.wire_name)):
        return data
    return FORMATS[version].marker + data


def load_event(data: bytes) -> Event:
    """Decode the result of `dump_event`. Raises Misconfigured if it is in the format of a later release."""
    if not data.startswith(_MARKER_PREFIX):
        return read_event(BytesIO(data))
    if (version := _find_version(data[:_MARKER_BYTES], RULES_VERSION)) is None:
        raise _make_unknown_format_error("an event")
    return read_event(BytesIO(data[_MARKER_BYTES:]), version)


def read_envelope(record: bytes, max_version: int = RULES_VERSION) -> Envelope:
    if len(record) > MAX_RECORD_BYTES:
        raise BadEvidence(f"the record is {len(record):,} bytes; the limit is {MAX_RECORD_BYTES:,}")
    stream = BytesIO(record)
    if (version := _find_version(stream.read(_MARKER_BYTES), max_version)) is None:
        raise BadEvidence(describe_wrong_format(max_version))
    try:
        fields = avro.read_datum(FORMATS[1].get_record_schema("Header"), stream)  # every format has the same header
    except avro.DECODE_ERRORS as error:
        raise BadEvidence("the record's header does not decode") from error
    header, end = Header._make(fields.values()), stream.tell() + _SIGNATURE_BYTES
    if end > len(record):
        raise BadEvidence(f"the record is truncated: it has {len(record):,} bytes, and its envelope needs {end:,}")
    if not 0 < header.events <= MAX_BATCH_EVENTS:
        raise BadEvidence(f"the record's header declares {header.events:,} events; expected 1 to {MAX_BATCH_EVENTS:,}")
    return Envelope(header, record[:end], version)


def describe_wrong_format(max_version: int) -> str:
    return f"the record is not in the format {' or '.join(f'record.v{each + 1}' for each in range(max_version))}"


def reject_later_format(envelope: bytes) -> None:
    """Raise Misconfigured if `envelope` has a valid signature over a marker that this release does not know.

    This is for an excerpt of a log. A reader of a whole log reads the `RulesUpgrade` first.
    """
    if _find_version(envelope[:_MARKER_BYTES], RULES_VERSION) is None:
        header = read_envelope(FORMATS[1].marker + envelope[_MARKER_BYTES:]).header
        if Envelope(header, envelope, 0).has_valid_signature():
            raise _make_unknown_format_error("a signed record")


def peek_first_kind(record: bytes, envelope: Envelope) -> type[Event] | None:
    """Return the class of the record's first event, without verification, so that a reader can filter records."""
    start = len(envelope.data) + len(_encode_long(envelope.header.events))
    return FORMATS[envelope.version].kinds.get(record[start : start + 1])


def read_events(record: bytes, envelope: Envelope) -> list[EncodedEvent]:
    """Decode the events of a record that the fold has accepted, without verification. Otherwise use `open_record`."""
    stream = BytesIO(record)
    stream.seek(len(envelope.data))
    count = _encode_long(envelope.header.events)
    if stream.read(len(count)) != count:
        raise BadEvidence(f"the record's event count differs from the {envelope.header.events} in its header")
    encoded, start, version = [], stream.tell(), envelope.version
    for _ in range(envelope.header.events):
        event = read_event(stream, version)
        end = stream.tell()
        encoded.append(EncodedEvent(event, record[start:end], version))
        start = end
    if record[start:] != b"\x00":
        raise BadEvidence("the record does not end with one zero byte after its events")
    return encoded


def open_record(record: bytes, max_version: int = RULES_VERSION) -> Batch:
    """Verify and decode an untrusted record, or raise BadEvidence. The signature is verified first."""
    envelope = read_envelope(record, max_version)
    if not envelope.has_valid_signature():
        raise BadEvidence("the record's signature is wrong")
    encoded = read_events(record, envelope)
    hashes = [hash_leaf(each.data) for each in encoded]
    if compute_merkle_root(hashes) != envelope.header.events_root:
        raise BadEvidence("the record's events are not those that were signed")
    return _build_batch(record, envelope, encoded, hashes)


@dataclass(slots=True)
class Writer:
    """Signs a hash chain of batches. Each process has one writer for each key and zone."""

    ledger: bytes
    zone: str
    signer: Signer
    id: bytes
    sequence: int = 0
    previous: bytes = NO_PREVIOUS

    def sign_batch(self, encoded: Sequence[EncodedEvent], time: int) -> Batch:
        # The live fold would accept an oversized Batch, but a replay would discard its bytes.
        if not encoded or count_fitting_events(encoded) < len(encoded):
            raise InvalidInput(
                f"a record holds 1 to {MAX_BATCH_EVENTS:,} events, in under {MAX_RECORD_BYTES:,} bytes;"
                f" got {len(encoded):,} events in {sum(len(each.data) for each in encoded):,} bytes"
            )
        versions = set(map(_get_version, encoded))
        version = max(versions)
        if len(versions) > 1:
            encoded = [_convert_event(each, version) for each in encoded]
        hashes = [hash_leaf(each.data) for each in encoded]
        header = Header(
            self.ledger, self.zone, self.signer.public_key, self.id, self.sequence, self.previous, time,
            len(encoded), compute_merkle_root(hashes),
        )  # fmt: skip
        signed_bytes = FORMATS[version].marker + avro.encode_datum(
            FORMATS[1].get_record_schema("Header"), header._asdict()
        )
        envelope = Envelope(header, signed_bytes + self.signer.sign(SIGNATURE_CONTEXT + signed_bytes), version)
        events = [each.data for each in encoded]
        record = b"".join([envelope.data, _encode_long(len(events)), *events, b"\x00"])
        batch = _build_batch(record, envelope, list(encoded), hashes)
        self.sequence, self.previous = self.sequence + 1, batch.digest
        return batch


def count_fitting_events(encoded: Sequence[EncodedEvent]) -> int:
    """Return the length of the longest prefix of `encoded` that fits in one record."""
    remaining_bytes, count = MAX_RECORD_BYTES - 1000, 0
    for each in encoded:
        remaining_bytes -= len(each.data)
        if remaining_bytes < 0 or count == MAX_BATCH_EVENTS:
            break
        count += 1
    if count < 2 or len(versions := set(map(_get_version, encoded[:count]))) == 1:
        return count
    events, version = encoded[:count], max(versions)
    if any(type(each.event) is Verdict and each.version < version for each in events):  # its hash must not change
        return len(list(takewhile(lambda each: each.version == events[0].version, events)))
    return count_fitting_events([_convert_event(each, version) for each in events])


def compute_zone_leaves(digest: bytes, event_hashes: list[bytes]) -> list[bytes]:
    return [hash_leaf(digest + event_hash) for event_hash in event_hashes]


def _build_batch(record: bytes, envelope: Envelope, encoded: list[EncodedEvent], hashes: list[bytes]) -> Batch:
    digest, events = envelope.digest, [*map(_get_event, encoded)]
    ids, kinds = [*map(_get_id, events)], tuple(dict.fromkeys(map(type, events)))
    leaves = compute_zone_leaves(digest, hashes)
    has_only_notes = kinds == (Evidence,) and not any(map(_get_context, events))
    return Batch(record, envelope.header, digest, ids, leaves, kinds, has_only_notes, envelope.version, encoded)


@cache
def _encode_long(number: int) -> bytes:
    return avro.encode_datum("long", number)


def _choose_layout(event: Event, version: int | None) -> EventLayout:
    """Return the layout in `version`, or in the oldest format that holds `event`. Raises Misconfigured otherwise."""
    for candidate in [version] if version else FORMATS:
        feature = FORMATS[candidate].find_unsupported(event)
        if not feature and (layout := get_layout(type(event), candidate)):
            return layout
    raise make_upgrade_error(feature or event.wire_name, "this zone", candidate)


def _convert_event(encoded: EncodedEvent, version: int) -> EncodedEvent:
    """Return `encoded` in the same or a newer format. A kind without additions has the same bytes in both."""
    event, data, current = encoded
    if current != version and FORMATS[current].list_additions(event.wire_name):
        return encode_event(event, version, MAX_RECORD_BYTES)  # an event at its limit may grow by the new defaults
    return EncodedEvent(event, data, version)


@lru_cache(maxsize=16)
def _find_version(marker: bytes, max_version: int) -> int | None:
    return next((version for version in range(1, max_version + 1) if FORMATS[version].marker == marker), None)


def _make_unknown_format_error(subject: str) -> Misconfigured:
    return Misconfigured(f"{subject} is in a format later than record.v{RULES_VERSION}; upgrade evidence-ledger")
