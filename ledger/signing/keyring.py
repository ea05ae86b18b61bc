"""Private keys, one file for each principal, readable by their owner only."""

import fcntl
import getpass
import json
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import scrypt
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from nacl.bindings import crypto_sign, crypto_sign_seed_keypair

from ledger.core.crypto.keys import Signer, format_key, is_valid_signature, parse_key
from ledger.errors import InvalidInput, Misconfigured, NotFound, Unavailable
from ledger.storage.files import write_private_file

_BANNER = "PRIVATE KEY of evidence-ledger, version 1. Do not share this file."
_NAME_PATTERN = re.compile(r"\w[\w.@+-]{0,99}")
_NONCE = bytes(12)  # each salt gives a new cipher key, which is used once

Passphrase = str | Callable[[str], str] | None
"""The passphrase, or a function from a key's name to it. With None: $LEDGER_PASSPHRASE, else a terminal prompt."""


class PrivateKey:
    """A `Signer`. `secret` keys the hashes that identify a repeated call, and survives rotation."""

    def __init__(self, seed: bytes | None = None, secret: bytes | None = None) -> None:
        self._seed = seed or os.urandom(32)
        self.public_key, self._key = crypto_sign_seed_keypair(self._seed)
        self.secret = secret or os.urandom(32)

    def sign(self, message: bytes) -> bytes:
        return crypto_sign(message, self._key)[:64]

    def get_private_bytes(self) -> bytes:
        return self._seed + self.secret


class _VerifyingSigner:
    def __init__(self, signer: Signer) -> None:
        self._signer = signer
        self.public_key = signer.public_key  # read once, because a KMS may need a round trip
        if not isinstance(self.public_key, bytes) or len(self.public_key) != 32:
            key = self.public_key
            actual = f"{len(key)} bytes" if isinstance(key, bytes) else type(key).__name__
            raise InvalidInput(f"signer.public_key must be the 32 raw bytes of an Ed25519 key, got {actual}")

    def sign(self, message: bytes) -> bytes:
        try:
            signature = self._signer.sign(message)
        except Exception as error:
            raise Unavailable(f"the signer of {format_key(self.public_key)} failed: {error!r}") from error
        if not isinstance(signature, bytes) or not is_valid_signature(self.public_key, signature, message):
            raise Misconfigured(
                f"the signer of {format_key(self.public_key)} returned a signature that does not verify"
            )
        return signature


def wrap_signer(signer: Signer) -> Signer:
    """Wrap an external `signer` to verify each signature, because writers do not verify their own records."""
    return signer if type(signer) in (PrivateKey, _VerifyingSigner) else _VerifyingSigner(signer)


class Keyring:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @property
    def pending(self) -> Keyring:
        """The keyring of new keys that the log has not granted yet."""
        return Keyring(self.directory / "next")

    def list_names(self) -> list[str]:
        return sorted(path.stem for path in self.directory.glob("*.key"))

    @contextmanager
    def lock_keys(self) -> Iterator[None]:
        """Hold the exclusive lock for replacing keys."""
        self.directory.mkdir(mode=0o700, exist_ok=True)
        with (self.directory / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def promote_key(self, name: str) -> None:
        """Overwrite the key `name` with the pending key of that name."""
        write_private_file(self.get_path(name), self.pending.get_path(name).read_bytes(), replace=True)
        self.pending.get_path(name).unlink()

    def get_secret(self, name: str) -> bytes:
        return self.load_unprotected_key(name).secret

    def load_unprotected_key(self, name: str) -> PrivateKey:
        """Load a key that has no passphrase. Unlike `load_key`, this accepts a file that other users can read."""
        private = self._read_key_file(name)[2]
        return PrivateKey(private[:32], private[32:])

    def is_protected(self, name: str) -> bool:
        return bool(self._read_key_file(name)[1])

    def get_path(self, name: str) -> Path:
        return self.directory / f"{validate_key_name(name)}.key"

    def has_key(self, name: str) -> bool:
        return self.get_path(name).exists()

    def save_key(self, name: str, key: PrivateKey, passphrase: str | None = None, *, replace: bool = False) -> None:
        """Write the key file. Raises FileExistsError if it exists and `replace` is false."""
        fields, private = {"public": format_key(key.public_key)}, key.get_private_bytes()
        if passphrase is not None:
            salt = os.urandom(16)
            fields["scrypt_salt"] = salt.hex()
            private = _derive_cipher(passphrase, salt).encrypt(_NONCE, private, None)
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        text = f"{_BANNER}\n{json.dumps(fields | {'private': private.hex()})}\n"
        write_private_file(self.get_path(name), text.encode(), replace=replace)

    def load_key(self, name: str, passphrase: Passphrase = None) -> PrivateKey:
        public, salt, private = self._read_key_file(name)
        if self.get_path(name).stat().st_mode & 0o077:
            raise Misconfigured(f"other users can read {self.get_path(name)}; run chmod 600 on it, or rotate the key")
        if salt:
            try:
                private = _derive_cipher(resolve_passphrase(name, passphrase), salt).decrypt(_NONCE, private, None)
            except InvalidTag:
                raise InvalidInput(f"that is not the passphrase of the key {name!r}") from None
        key = PrivateKey(private[:32], private[32:])
        if key.public_key != public:
            raise Misconfigured(f"{self.get_path(name)} is damaged: its private key does not match its public key")
        return key

    def get_public_key(self, name: str) -> bytes:
        return self._read_key_file(name)[0]

    def _read_key_file(self, name: str) -> tuple[bytes, bytes, bytes]:
        """Return the public key, the scrypt salt (empty without a passphrase), and the private bytes."""
        path = self.get_path(name)
        try:
            fields = json.loads(path.read_text(encoding="utf-8-sig").removeprefix(_BANNER))
            salt, private = bytes.fromhex(fields.get("scrypt_salt", "")), bytes.fromhex(fields["private"])
            if len(private) < 64:
                raise ValueError(f"expected at least 64 private bytes, got {len(private)}")
            return parse_key(fields["public"]), salt, private
        except FileNotFoundError:
            raise NotFound(f"there is no key for {name} in {self.directory}") from None
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise Misconfigured(f"{path} cannot be read as a key file of this release") from error


def validate_key_name(name: str) -> str:
    if not isinstance(name, str) or not _NAME_PATTERN.fullmatch(name):
        raise InvalidInput(f"{name!r} cannot name a key: use up to 100 letters, digits and . _ @ + -")
    return name


def resolve_passphrase(name: str, source: Passphrase, *, new: bool = False) -> str:
    """Return the passphrase of the key `name`. A `new` key prefers $LEDGER_NEW_PASSPHRASE, and prompts twice."""
    if source is None:
        source = (new and os.environ.get("LEDGER_NEW_PASSPHRASE")) or os.environ.get("LEDGER_PASSPHRASE")
    passphrase = source(name) if callable(source) else _prompt_passphrase(name, new) if source is None else source
    if not passphrase:
        raise InvalidInput(f"the passphrase of the key {name!r} cannot be empty")
    return passphrase


def _prompt_passphrase(name: str, new: bool) -> str:
    if not (sys.stdin and sys.stdin.isatty()):
        hint = "; a ledger made with `ledger init --no-passphrase` has none" if new else ""
        raise InvalidInput(f"the key {name!r} needs a passphrase: use a terminal, or set LEDGER_PASSPHRASE{hint}")
    passphrase = getpass.getpass(f"{'New passphrase' if new else 'Passphrase'} for {name}: ")
    if new and passphrase != getpass.getpass("Once more: "):
        raise InvalidInput("the two passphrases differ")
    return passphrase


def _derive_cipher(passphrase: str, salt: bytes) -> ChaCha20Poly1305:
    normalized = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogateescape")
    return ChaCha20Poly1305(scrypt(normalized, salt=salt, n=2**17, r=8, p=1, maxmem=2**28, dklen=32))
