"""Proofs as text: C2SP tlog-proof for inclusion, and the request body of C2SP tlog-witness for consistency.

Each has header lines, one hash per line, an empty line, and the checkpoint. `bytes` serializes a proof. The `parse_`
functions check only its syntax.
"""

from base64 import b64encode
from typing import NamedTuple

from ledger.core.crypto.notes import Note, parse_base64, parse_hash, parse_note, parse_size
from ledger.errors import BadEvidence

INCLUSION_HEADER = "c2sp.org/tlog-proof@v1"
MAX_PROOF_BYTES = 4_000_000
MAX_HASHES = 63


class InclusionProof(NamedTuple):
    extra: bytes
    position: int
    hashes: list[bytes]
    checkpoint: Note

    def __bytes__(self) -> bytes:
        extra = [f"extra {b64encode(self.extra).decode()}"] if self.extra else []
        return _serialize_proof([INCLUSION_HEADER, *extra, f"index {self.position}"], self.hashes, self.checkpoint)


class ConsistencyProof(NamedTuple):
    old_size: int
    hashes: list[bytes]
    checkpoint: Note

    def __bytes__(self) -> bytes:
        return _serialize_proof([f"old {self.old_size}"], self.hashes, self.checkpoint)


def parse_inclusion_proof(data: bytes) -> InclusionProof:
    lines, checkpoint = _split_proof(data)
    if lines.pop(0) != INCLUSION_HEADER:
        raise BadEvidence(f"the proof does not start with {INCLUSION_HEADER}")
    extra = parse_base64(_pop_header_value(lines, "extra")) if lines and lines[0].startswith("extra ") else b""
    position = parse_size(_pop_header_value(lines, "index"))
    return InclusionProof(extra, position, _parse_hashes(lines), parse_note(checkpoint))


def parse_consistency_proof(data: bytes) -> ConsistencyProof:
    lines, checkpoint = _split_proof(data)
    old_size = parse_size(_pop_header_value(lines, "old"))
    return ConsistencyProof(old_size, _parse_hashes(lines), parse_note(checkpoint))


def _serialize_proof(header: list[str], hashes: list[bytes], checkpoint: Note) -> bytes:
    return b"\n".join([*map(str.encode, header), *map(b64encode, hashes), b"", bytes(checkpoint)])


def _split_proof(data: bytes) -> tuple[list[str], bytes]:
    if len(data) > MAX_PROOF_BYTES:
        raise BadEvidence(f"the proof is over {MAX_PROOF_BYTES:,} bytes")
    preamble, separator, checkpoint = data.partition(b"\n\n")
    if not separator or not preamble.isascii():
        raise BadEvidence("malformed proof: expected ASCII lines, an empty line, and a checkpoint")
    return preamble.decode().split("\n", MAX_HASHES + 3), checkpoint


def _pop_header_value(lines: list[str], label: str) -> str:
    if not lines or not lines[0].startswith(f"{label} "):
        raise BadEvidence(f"the proof lacks its `{label}` line")
    return lines.pop(0).removeprefix(f"{label} ")


def _parse_hashes(lines: list[str]) -> list[bytes]:
    if len(lines) > MAX_HASHES:
        raise BadEvidence(f"the proof has over {MAX_HASHES} hashes")
    return [parse_hash(line) for line in lines]
