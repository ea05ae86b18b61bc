"""Event ids are UUIDv7: 16 bytes in the log, and the hyphenated text form elsewhere."""

from hashlib import sha256

from ledger.errors import InvalidInput


def format_id(event_id: bytes) -> str:
    digits = event_id.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def parse_id(text: object) -> bytes:
    try:
        event_id = bytes.fromhex(str(text).replace("-", ""))
    except ValueError:
        event_id = b""
    if len(event_id) != 16:
        raise InvalidInput(f"{text!r} is not an id; ids look like 01942a3e-7b10-7c3d-9f21-5a6b7c8d9e0f")
    return event_id


def derive_id(microseconds: int, seed: bytes) -> bytes:
    """Return a UUIDv7 (RFC 9562, 5.7) whose random bits come from `seed`, so that every replay derives the same id."""
    bits = bytearray((microseconds // 1000 % 2**48).to_bytes(6) + sha256(seed).digest()[:10])
    bits[6] = 0x70 | bits[6] & 0x0F
    bits[8] = 0x80 | bits[8] & 0x3F
    return bytes(bits)
