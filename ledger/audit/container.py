"""The export format: an Avro container file of schemas/export.v1.avsc whose last row has a signed manifest.

Nothing depends on the container's header, blocks or codec, so any Avro tool may rewrite the same rows.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import fastavro
from pydantic import BaseModel, ValidationError

from ledger.audit.report import Report
from ledger.core.coordinates import ZONE_REGEX
from ledger.core.crypto.keys import Signer, is_valid_signature
from ledger.core.format.avro import Schema
from ledger.errors import BadEvidence

ROW_SCHEMA = Schema("export.v1")
SIGNATURE_CONTEXT = b"evidence-ledger export v1\n"
AVRO_MAGIC = b"Obj\x01"

_ZONE_PATTERN = re.compile(ZONE_REGEX)


class SignedManifest(NamedTuple):
    manifest: str
    key: bytes
    signature: bytes


class Entry(NamedTuple):
    zone: str
    record: bytes
    payloads: bytes | None = None
    closing: SignedManifest | None = None


class ZoneEntry(BaseModel):
    size: int
    root: str
    records: int
    digest: str


class Manifest(BaseModel):
    format: Literal[1] = 1
    ledger: str
    zones: dict[str, ZoneEntry]
    digest: str


class RowDigests:
    """Incremental hashes of each zone's records, and of all rows with their payloads."""

    def __init__(self) -> None:
        self.record_counts: dict[str, int] = defaultdict(int)
        self._zone_hashes = defaultdict[str, Any](sha256)
        self._file_hash = sha256()

    def add_entry(self, entry: Entry) -> None:
        record_hash = sha256(entry.record).digest()
        self.record_counts[entry.zone] += 1
        self._zone_hashes[entry.zone].update(record_hash)
        payload_hash = b"\x00" if entry.payloads is None else b"\x01" + sha256(entry.payloads).digest()
        self._file_hash.update(entry.zone.encode() + b"\n" + record_hash + payload_hash)

    def build_manifest(self, ledger_id: bytes, report: Report) -> Manifest:
        zones = {
            name: ZoneEntry(
                size=zone.size,
                root=zone.root.hex(),
                records=self.record_counts[name],
                digest=self._zone_hashes[name].hexdigest(),
            )
            for name, zone in report.zones.items()
        }
        return Manifest(ledger=ledger_id.hex(), zones=zones, digest=self._file_hash.hexdigest())


def sign_manifest(manifest: Manifest, signer: Signer) -> SignedManifest:
    text = manifest.model_dump_json()
    return SignedManifest(text, signer.public_key, signer.sign(SIGNATURE_CONTEXT + text.encode()))


def verify_manifest(closing: SignedManifest) -> Manifest:
    """Verify the signature and parse the manifest. The caller checks that `closing.key` is authorized."""
    if len(closing.key) != 32 or not is_valid_signature(
        closing.key, closing.signature, SIGNATURE_CONTEXT + closing.manifest.encode()
    ):
        raise BadEvidence("the manifest's signature is invalid")
    try:
        return Manifest.model_validate_json(closing.manifest)
    except ValidationError as error:
        raise BadEvidence("the manifest is not in a format that this release reads") from error


def write_entries(file: BinaryIO, entries: Iterable[Entry]) -> None:
    rows = (entry._asdict() | {"closing": entry.closing and entry.closing._asdict()} for entry in entries)
    fastavro.writer(file, ROW_SCHEMA.parsed, rows, sync_interval=2**18)


def read_entries(path: Path) -> Iterator[Entry]:
    with path.open("rb") as file:
        if file.read(len(AVRO_MAGIC)) != AVRO_MAGIC:
            raise BadEvidence("the file is not an export: it is not an Avro container")
        file.seek(0)
        try:
            yield from map(_parse_entry, fastavro.reader(file))
        except Exception as error:  # the file selects the schema and the codec, so decoding can raise any exception
            raise BadEvidence("the file is truncated or damaged, or its rows do not match the export schema") from error


def is_container(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(AVRO_MAGIC)) == AVRO_MAGIC


def _parse_entry(row: Any) -> Entry:
    closing = SignedManifest(**row["closing"]) if row.get("closing") else None
    entry = Entry(row["zone"], row["record"], row.get("payloads"), closing)
    has_valid_types = isinstance(entry.record, bytes) and isinstance(entry.payloads, bytes | None)
    if not (has_valid_types and _ZONE_PATTERN.fullmatch(entry.zone)) or (
        closing and list(map(type, closing)) != [str, bytes, bytes]
    ):
        raise ValueError("the row does not match the export schema")
    return entry
