"""This host's private key files. A key is replaced only after the log has granted its successor."""

from contextlib import closing, suppress

from ledger.admin import grants
from ledger.core import coordinates
from ledger.errors import InvalidInput, NotFound
from ledger.signing.keyring import Keyring, Passphrase, PrivateKey, resolve_passphrase
from ledger.storage.calls import CallStore
from ledger.storage.home import Home
from ledger.storage.replica import Replica

HUMAN_ROLES = ("root", "approver", "auditor")  # their keys have a passphrase by default


def create_key(home: Home, name: str, *, protected: bool, passphrase: Passphrase = None) -> bytes:
    """Create this host's key for `name` unless it exists, and return its public key."""
    return _create_key_if_missing(home.keyring, name, None, protected, passphrase)


def create_next_key(
    home: Home, name: str, *, protected: bool, passphrase: Passphrase = None, secret: bytes | None = None
) -> bytes:
    """Create the key that will replace this host's key for `name` unless it exists, and return its public key.

    The current key's secret is copied only if that key has no passphrase: only agents use the secret, and a lost
    passphrase must not prevent a rotation.
    """
    keyring = home.keyring
    if keyring.has_key(name):
        if keyring.pending.has_key(name) and keyring.pending.get_public_key(name) == keyring.get_public_key(name):
            keyring.promote_key(name)  # finish an interrupted promotion
        if keyring.is_protected(name):
            protected = True
        else:
            secret = secret or keyring.get_secret(name)
            if coordinates.is_agent(name):
                _preserve_note_secret(home, name)
    return _create_key_if_missing(keyring.pending, name, secret, protected, passphrase)


def switch_key(replica: Replica, name: str) -> bytes:
    """Replace this host's key for `name` with its granted next key, and return the new public key."""
    keyring = replica.home.keyring
    with keyring.lock_keys():
        if not keyring.pending.has_key(name):
            raise NotFound(f"this host has no next key for {name}; create one with `ledger key new {name} --next`")
        key = keyring.pending.get_public_key(name)
        if not any(each.grant.key == key and each.is_active for each in grants.read_grant_history(replica, name)):
            raise InvalidInput(f"the next key of {name} is not granted yet; see `ledger key rotate --public-key`")
        keyring.promote_key(name)
    return key


def change_passphrase(keyring: Keyring, name: str, old: Passphrase, new: Passphrase, *, remove: bool = False) -> None:
    if coordinates.is_agent(name) and not remove:
        raise InvalidInput(f"agent {name} runs unattended, so its key takes no passphrase; protect it with a Signer")
    with keyring.lock_keys():
        old_passphrase = resolve_passphrase(name, old) if keyring.is_protected(name) else None
        key = keyring.load_key(name, old_passphrase)
        new_passphrase = None if remove else resolve_passphrase(name, new, new=True)
        if new_passphrase is not None and new_passphrase == old_passphrase:
            raise InvalidInput("the new passphrase equals the old one; without a terminal, set LEDGER_NEW_PASSPHRASE")
        keyring.save_key(name, key, new_passphrase, replace=True)


def _preserve_note_secret(home: Home, agent: str) -> None:
    """The call store's notes may be keyed by a secret that only the outgoing key can derive."""
    with closing(CallStore(home.path)) as store:
        store.get_note_secret(agent, home.keyring.load_unprotected_key(agent))


def _create_key_if_missing(
    keyring: Keyring, name: str, secret: bytes | None, protected: bool, passphrase: Passphrase
) -> bytes:
    if not keyring.has_key(name):
        new_passphrase = resolve_passphrase(name, passphrase, new=True) if protected else None
        with suppress(FileExistsError):  # another process created the key first
            keyring.save_key(name, PrivateKey(secret=secret), new_passphrase)
    return keyring.get_public_key(name)
