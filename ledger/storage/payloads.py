"""Inputs and outputs. They stay out of the log, which holds only their salted hashes, so that they can be erased."""

import os
import struct
from collections.abc import Sequence
from typing import Literal, TypedDict

from ledger.core.format import values
from ledger.core.format.avro import Schema
from ledger.core.format.records import Batch
from ledger.errors import BadEvidence
from ledger.storage.log import Bundle, Log

PAYLOADS_SCHEMA = Schema("payloads.v1")

_SALT_BLOCK = struct.Struct(f"{values.SALT_BYTES}s" * 64)
_salts: list[bytes] = []
os.register_at_fork(after_in_child=_salts.clear)

Side = Literal["input", "output"]


class Payload(TypedDict):
    event: bytes
    subject: str
    input: bytes
    output: bytes


def salt_value(value: object) -> tuple[bytes, bytes]:
    """Return the salted encoding of `value` to store, and its hash to log."""
    if value is None:
        return b"", values.NULL_HASH
    salted = _generate_salt() + values.encode_canonical(value)
    return salted, values.hash_salted_value(salted)


def _generate_salt() -> bytes:
    """Salts are generated in bulk, because each system call releases the GIL."""
    while True:
        try:
            return _salts.pop()
        except IndexError:
            _salts.extend(_SALT_BLOCK.unpack(os.urandom(_SALT_BLOCK.size)))


def get_bundle_key(batch: Batch) -> bytes:
    return batch.ids[0] + batch.digest[:16]  # the id sorts keys by time, and the digest makes them unique


def build_bundles(batch: Batch, payloads: Sequence[Payload]) -> list[Bundle]:
    return [Bundle(get_bundle_key(batch), PAYLOADS_SCHEMA.dumps({"payloads": payloads}))] if payloads else []


def read_payloads(log: Log, batch: Batch) -> dict[bytes, Payload]:
    """Return a batch's payloads by event id, not yet checked against the log's hashes."""
    return {
        payload["event"]: payload for payload in parse_bundle(log.read_bundle(batch.header.zone, get_bundle_key(batch)))
    }


def parse_bundle(data: bytes | None) -> list[Payload]:
    """Decode a bundle. Agents write bundles, so one may be malformed; that yields no payloads."""
    try:
        return list(PAYLOADS_SCHEMA.loads(data)["payloads"]) if data else []
    except BadEvidence:
        return []


def zero_payload(payload: Payload) -> Payload:
    """Return `payload` with zeros of the same length, so that the bundle's other payloads keep their offsets."""
    subject, input, output = payload["subject"].encode(), payload["input"], payload["output"]
    return Payload(
        event=payload["event"], subject="\0" * len(subject), input=bytes(len(input)), output=bytes(len(output))
    )


def get_verified_value(payload: Payload | None, side: Side, logged_hash: bytes) -> bytes | None:
    """Return the salted value of `side`, or None if it is missing or its hash is not `logged_hash`."""
    if logged_hash == values.NULL_HASH:
        return values.SALTED_NULL
    return payload[side] if payload and values.hash_salted_value(payload[side]) == logged_hash else None


def parse_salted_value(salted: bytes) -> object:
    return values.decode_canonical(salted[values.SALT_BYTES :])
