"""Retry keys: the keyed hashes by which a zone recognises a proposal that is made again."""

import hmac
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ledger.core.format import values
from ledger.errors import InvalidInput


class RetryKey(NamedTuple):
    """The content that a retry key covers: first in its current encoding, then in others that the log may hold."""

    encodings: Sequence[bytes]

    def compute_hashes(self, secrets: Sequence[bytes]) -> list[bytes]:
        """Return the hash for a new proposal, then the hashes under which an earlier one may be stored."""
        return list(dict.fromkeys(hmac.digest(key, each, "sha256") for key in secrets for each in self.encodings))


def encode_keyed_call(
    key: object, action: str, task: str | None, writes: Iterable[str], attributes: Mapping[str, object], input: bytes
) -> bytes:
    """Encode what `key=` is bound to. The versions read are left out: a replay may have seen newer ones.

    Raises:
        InvalidInput: `key` is not a string.
    """
    if not isinstance(key, str):
        raise InvalidInput(f"key must be a string, not {type(key).__name__}")
    return values.encode_canonical([key, action, task, sorted(writes), attributes]) + input
