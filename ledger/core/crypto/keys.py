"""Ed25519 public keys, signature verification, and the interface of a private key."""

from hashlib import sha256
from typing import Protocol

from nacl.bindings import crypto_sign_open
from nacl.exceptions import BadSignatureError

from ledger.errors import InvalidInput

_PREFIX = "ed25519:"


class Signer(Protocol):
    """An Ed25519 private key in any storage, such as a file, a KMS or a hardware token."""

    @property
    def public_key(self) -> bytes:
        """The 32-byte public key of RFC 8032."""

    def sign(self, message: bytes) -> bytes:
        """Sign a message.

        Args:
            message: The complete message, not a digest of it.

        Returns:
            The 64-byte Ed25519 signature.
        """


def is_valid_signature(public_key: bytes, signature: bytes, message: bytes) -> bool:
    """Verify with libsodium, which takes 60% of OpenSSL's time and also rejects keys of small order."""
    if (len(public_key), len(signature)) != (32, 64):  # the binding does not check lengths
        return False
    try:
        crypto_sign_open(signature + message, public_key)
    except BadSignatureError:
        return False
    return True


def derive_ledger_id(founder: bytes) -> bytes:
    """Derive a ledger's id from its first root key, so that a reader needs to pin only the id."""
    return sha256(b"evidence-ledger id v1\n" + founder).digest()[:16]


def build_succession_message(ledger_id: bytes, old_root: bytes, new_root: bytes) -> bytes:
    return b"evidence-ledger succession v1\n" + ledger_id + old_root + new_root


def format_key(public_key: bytes) -> str:
    return _PREFIX + public_key.hex()


def parse_key(text: str) -> bytes:
    try:
        public_key = bytes.fromhex(text.strip().removeprefix(_PREFIX))
    except ValueError:
        public_key = b""
    if len(public_key) != 32:
        # The text is not echoed: it may be a private key pasted by mistake.
        raise InvalidInput(f"that is not a public key; one is {_PREFIX} followed by 64 hex digits")
    return public_key
