"""Defers the passphrase prompt until a command's arguments are validated."""

from contextlib import AbstractContextManager

from ledger.admin import Admin
from ledger.admin.event_writer import AdminEventWriter
from ledger.client.client import Book
from ledger.signing.keyring import PrivateKey


class InteractiveAdmin(Admin):
    """Prompts for the passphrase in `open_writer`, which Admin calls after validation and before taking a lock."""

    def __init__(self, client: Book, key: str = "root") -> None:
        self._key = _LockedKey(client, key)
        super().__init__(client.connection.replica, self._key, lambda: client.connection.process_state.channel)

    def open_writer(self) -> AbstractContextManager[AdminEventWriter]:  # type: ignore[override]
        self._key.unlock_key()
        return super().open_writer()


class _LockedKey:
    def __init__(self, client: Book, name: str) -> None:
        self._keyring, self._name = client.home.keyring, name
        self._key: PrivateKey | None = None
        self.public_key = self._keyring.get_public_key(name)

    def unlock_key(self) -> PrivateKey:
        self._key = self._key or self._keyring.load_key(self._name)
        return self._key

    def sign(self, message: bytes) -> bytes:
        return self.unlock_key().sign(message)
