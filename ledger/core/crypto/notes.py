"""C2SP signed notes, checkpoints and cosignatures (c2sp.org/signed-note, /tlog-checkpoint, /tlog-cosignature).

    note      = text ‖ "\\n" ‖ signature line…
    line      = "— " ‖ key name ‖ " " ‖ base64(key id ‖ signature) ‖ "\\n"
    key id    = SHA-256(key name ‖ "\\n" ‖ type ‖ public key)[:4]
    verifier  = key name ‖ "+" ‖ hex(key id) ‖ "+" ‖ base64(type ‖ public key)

`parse_note` only splits a note. Its text is untrusted until `open_note` has verified a trusted key's signature.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

from ledger.core.coordinates import ZONE_REGEX
from ledger.core.crypto.checkpoints import format_checkpoint, format_origin
from ledger.core.crypto.keys import Signer, is_valid_signature
from ledger.core.format.events import Checkpoint
from ledger.errors import BadEvidence, InvalidInput

ED25519 = 0x01
COSIGNATURE = 0x04
MAX_NOTE_BYTES = 200_000  # the specification requires space for 16 post-quantum signatures
MAX_SIGNATURES = 100

_NAME_REGEX = r"[^\s+\x00-\x1f\ud800-\udfff]+"
_SIGNATURE_LINE = re.compile(rf"— ({_NAME_REGEX}) (\S+)")
_VERIFIER = re.compile(rf"({_NAME_REGEX})\+([0-9a-f]{{8}})\+(\S+)")
_ORIGIN = re.compile(rf"evidence-ledger/([0-9a-f]{{32}})/({ZONE_REGEX})/(0|[1-9][0-9]{{0,18}})")


class Verifier(NamedTuple):
    """A named public key. `str` returns the verifier key format that other C2SP tools accept."""

    name: str
    public_key: bytes
    type: int = ED25519

    @property
    def key_id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + bytes([self.type]) + self.public_key).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{b64encode(bytes([self.type]) + self.public_key).decode()}"


class Signature(NamedTuple):
    name: str
    key_id: bytes
    data: bytes


class Note(NamedTuple):
    """A text and its signatures. `bytes` returns the serialized signed note."""

    text: bytes
    signatures: tuple[Signature, ...] = ()

    def __bytes__(self) -> bytes:
        lines = (f"— {each.name} {b64encode(each.key_id + each.data).decode()}\n" for each in self.signatures)
        return self.text + b"\n" + "".join(lines).encode()

    def copy_with_signature(self, verifier: Verifier, signature: bytes) -> Note:
        """Return a copy with `signature`, which replaces any previous signature by `verifier`."""
        added = Signature(verifier.name, verifier.key_id, signature)
        return Note(self.text, (*(each for each in self.signatures if each[:2] != added[:2]), added))


class VerifiedSignature(NamedTuple):
    """A signature that verified. `time` is a cosignature's timestamp in POSIX seconds, and otherwise None."""

    verifier: Verifier
    time: int | None


class TreeHead(NamedTuple):
    """The fields of a checkpoint's text."""

    origin: str
    size: int
    root: bytes


class Origin(NamedTuple):
    ledger_id: bytes
    zone: str
    epoch: int


def sign_note(note: Note, name: str, signer: Signer) -> Note:
    return note.copy_with_signature(Verifier(parse_key_name(name), signer.public_key), signer.sign(note.text))


def cosign_note(note: Note, name: str, signer: Signer, time: int) -> Note:
    """Add a cosignature: at `time`, this is the origin's largest consistent tree that `signer` has observed."""
    signature = time.to_bytes(8) + signer.sign(_build_cosignature_message(note.text, time))
    return note.copy_with_signature(Verifier(parse_key_name(name), signer.public_key, COSIGNATURE), signature)


def open_note(note: Note, verifiers: Iterable[Verifier]) -> list[VerifiedSignature]:
    """Verify and return the signatures by `verifiers`. Signatures by other keys are ignored.

    Raises:
        BadEvidence: None of `verifiers` signed the note, or a signature by one of them is invalid.
    """
    verified = [
        _check_signature(note.text, signature.data, verifier)
        for verifier in verifiers
        for signature in note.signatures
        if signature[:2] == (verifier.name, verifier.key_id)
    ]
    if not verified:
        raise BadEvidence("the note is not signed by a trusted key")
    return verified


def build_checkpoint_note(ledger_id: bytes, zone: str, checkpoint: Checkpoint, key: bytes) -> Note:
    """Build the signed note from a Checkpoint event. `key` is the signer of the event's batch."""
    origin = format_origin(ledger_id, zone, checkpoint.epoch)
    text = format_checkpoint(origin, checkpoint.size, checkpoint.root)
    return Note(text).copy_with_signature(Verifier(origin, key), checkpoint.signature)


def parse_note(data: bytes) -> Note:
    if len(data) > MAX_NOTE_BYTES:
        raise BadEvidence(f"the note is over {MAX_NOTE_BYTES:,} bytes")
    try:
        decoded = data.decode()
    except UnicodeDecodeError as error:
        raise BadEvidence("the note is not UTF-8") from error
    if re.search(r"[\x00-\x09\x0b-\x1f]", decoded):
        raise BadEvidence("the note contains a control character")
    text, separator, signatures = decoded.rpartition("\n\n")
    *lines, trailing_text = signatures.split("\n")
    if not separator or not lines or trailing_text:
        raise BadEvidence("malformed note: expected text, an empty line, and signature lines that end in a newline")
    if len(lines) > MAX_SIGNATURES:
        raise BadEvidence(f"the note has {len(lines)} signatures; the limit is {MAX_SIGNATURES}")
    return Note(f"{text}\n".encode(), tuple(map(_parse_signature, lines)))


def parse_checkpoint(text: bytes) -> TreeHead:
    """Parse a note's text as a checkpoint. Extension lines are ignored."""
    *lines, trailing_text = text.decode(errors="replace").split("\n")
    if len(lines) < 3 or not all(lines) or trailing_text:
        raise BadEvidence("malformed checkpoint: expected an origin line, a size line and a root line")
    return TreeHead(lines[0], parse_size(lines[1]), parse_hash(lines[2]))


def parse_origin(origin: str) -> Origin:
    """Parse the result of `format_origin`."""
    match = _ORIGIN.fullmatch(origin)
    if not match:
        raise BadEvidence(f"the checkpoint's origin is {origin[:100]!r}; expected evidence-ledger/ID/ZONE/EPOCH")
    return Origin(bytes.fromhex(match[1]), match[2], int(match[3]))


def parse_verifier(text: str) -> Verifier:
    """Parse a verifier key. Errors omit `text`, because it may be a private key pasted by mistake."""
    match = _VERIFIER.fullmatch(text.strip())
    key = _decode_base64(match[3]) if match else None
    if not match or not key or len(key) != 33 or key[0] not in (ED25519, COSIGNATURE):
        raise InvalidInput("that is not an Ed25519 verifier key; one is NAME+8 hex digits+44 characters of base64")
    verifier = Verifier(match[1], key[1:], key[0])
    if verifier.key_id.hex() != match[2]:
        raise InvalidInput("the verifier key's id does not match its name and key")
    return verifier


def parse_key_name(name: str) -> str:
    if not re.fullmatch(_NAME_REGEX, name) or len(name) > 255:
        raise InvalidInput("a key's name has 1 to 255 characters, and no spaces or plus signs")
    return name


def parse_size(text: str) -> int:
    if not re.fullmatch("0|[1-9][0-9]{0,18}", text) or int(text) >= 2**63:
        raise BadEvidence(f"invalid size or index {text[:30]!r}: expected a decimal below 2^63 with no leading zeros")
    return int(text)


def parse_hash(text: str) -> bytes:
    if len(digest := parse_base64(text)) != 32:
        raise BadEvidence(f"a hash has {len(digest)} bytes; expected 32")
    return digest


def parse_base64(text: str) -> bytes:
    if (data := _decode_base64(text)) is None:
        raise BadEvidence("a line is not standard base64")
    return data


def normalize_text_file(content: bytes) -> bytes:
    """Remove a byte order mark and trailing blank lines, and convert CRLF to LF. Editors and mail add these."""
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").rstrip() + b"\n"


def _decode_base64(text: str) -> bytes | None:
    """Decode RFC 4648, 4. Return None unless `text` is canonical, so that every changed character is detected."""
    try:
        data = b64decode(text, validate=True)
    except ValueError:
        return None
    return data if b64encode(data).decode() == text else None


def _parse_signature(line: str) -> Signature:
    match = _SIGNATURE_LINE.fullmatch(line)
    if not match or len(data := parse_base64(match[2])) < 5:
        raise BadEvidence("a signature line of the note is malformed")
    return Signature(match[1], data[:4], data[4:])


def _check_signature(text: bytes, signature: bytes, verifier: Verifier) -> VerifiedSignature:
    time = None
    if verifier.type == COSIGNATURE:
        time, signature = int.from_bytes(signature[:8]), signature[8:]
        text = _build_cosignature_message(text, time)
    if (time or 0) >= 2**63 or not is_valid_signature(verifier.public_key, signature, text):
        raise BadEvidence(f"the signature of {verifier.name} on the note is wrong")
    return VerifiedSignature(verifier, time)


def _build_cosignature_message(text: bytes, time: int) -> bytes:
    return b"cosignature/v1\ntime %d\n" % time + text
