"""A look-up as it is sent on Kafka: a client's query, and a gatekeeper's signed response.

A response names the hash of the whole query. The nonce alone is not enough, because anyone can reuse it in another one.
"""

import os
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple, Self

from ledger.core.crypto.keys import Signer, is_valid_signature
from ledger.core.format.avro import Schema
from ledger.errors import BadEvidence
from ledger.gatekeeper.lookups import LOOKUPS_BY_KIND, Lookup
from ledger.storage.high_water_marks import HighWaterMark
from ledger.storage.index import IndexedZone
from ledger.storage.log import Cursor

QUERY_SCHEMA = Schema("question.v2")
RESPONSE_SCHEMA = Schema("answer.v1")
MAX_QUERY_BYTES = 5000  # enough for the longest subject
NO_CURSOR = Cursor(-1, bytes(16))

_MAX_MARKS = 4
_SIGNATURE_CONTEXT = b"evidence-ledger answer v1\n"
_EMPTY_SIGNATURE = bytes(64)


class Response(NamedTuple):
    key: bytes  # the signer; the caller checks its grant in the directory
    mark: HighWaterMark
    extends_marks: bool
    result: Any


class Query(NamedTuple):
    data: bytes
    zone: str
    offset: int  # the response must reflect the log up to here
    marks: Sequence[HighWaterMark]  # the client's high-water marks
    lookup: Lookup[Any]
    subject: bytes

    @classmethod
    def create(
        cls, zone: str, offset: int, marks: Sequence[HighWaterMark], lookup: Lookup[Any], subject: bytes
    ) -> Self:
        fields = {"nonce": os.urandom(16), "zone": zone, "offset": offset, "kind": lookup.kind, "subject": subject}
        data = QUERY_SCHEMA.dumps(fields | {"seen": [mark._asdict() for mark in marks]})
        return cls(data, zone, offset, marks, lookup, subject)

    @classmethod
    def parse(cls, data: bytes) -> Self:
        if len(data) > MAX_QUERY_BYTES:
            raise BadEvidence(f"a query has {len(data):,} bytes; expected at most {MAX_QUERY_BYTES:,}")
        fields = QUERY_SCHEMA.loads(data)
        if len(fields["seen"]) > _MAX_MARKS:
            raise BadEvidence(f"a query has {len(fields['seen'])} high-water marks; expected at most {_MAX_MARKS}")
        if fields["kind"] not in LOOKUPS_BY_KIND:
            raise BadEvidence(f"a query has the unknown kind {fields['kind'][:40]!r}")
        marks = [HighWaterMark(**each, cursor=NO_CURSOR) for each in fields["seen"]]
        return cls(data, fields["zone"], fields["offset"], marks, LOOKUPS_BY_KIND[fields["kind"]], fields["subject"])

    @property
    def digest(self) -> bytes:
        return sha256(self.data).digest()

    def sign_response(self, zone: IndexedZone, signer: Signer) -> bytes:
        result = self.lookup.read(zone, self.subject)
        fields = {
            "key": signer.public_key,
            "question": self.digest,
            "zone": zone.name,
            "epoch": zone.head.epoch,
            "size": zone.size,
            "root": zone.head.root,
            **(zone.cursor or NO_CURSOR)._asdict(),
            "extends": all(mark.is_extended_by(zone) for mark in self.marks),
            "found": None if result is None else self.lookup.dump(result),
            "signature": _EMPTY_SIGNATURE,
        }
        body = RESPONSE_SCHEMA.dumps(fields).removesuffix(_EMPTY_SIGNATURE)
        return body + signer.sign(_SIGNATURE_CONTEXT + zone.ledger_id + body)

    def verify_response(self, ledger_id: bytes, message: bytes) -> Response:
        """Raise BadEvidence unless `message` is signed, responds to this query, and covers `offset`."""
        body, signature = message[:-64], message[-64:]
        key = body[len(RESPONSE_SCHEMA.marker) :][:32]
        if not is_valid_signature(key, signature, _SIGNATURE_CONTEXT + ledger_id + body):
            raise BadEvidence("the response's signature is invalid")
        fields = RESPONSE_SCHEMA.loads(message)
        if (fields["question"], fields["zone"]) != (self.digest, self.zone):
            raise BadEvidence("the response is to another query")
        if fields["offset"] < self.offset:
            raise BadEvidence(f"the response is from offset {fields['offset']}; expected at least {self.offset}")
        mark = HighWaterMark(
            fields["epoch"], fields["size"], fields["root"], Cursor(fields["offset"], fields["fingerprint"])
        )
        return Response(key, mark, fields["extends"], fields["found"])
