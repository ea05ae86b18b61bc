"""Rotating the root key.

The RootRotation is written to the root directory first. It carries the signatures of both keys, so the new key alone
can then copy it to every other zone.
"""

from contextlib import suppress

from ledger.admin import local_keys, zones
from ledger.admin.event_writer import AdminEventWriter
from ledger.core.coordinates import ROOT_DIRECTORY, is_directory
from ledger.core.crypto.keys import Signer, build_succession_message, format_key
from ledger.core.format.events import RootRotation, Succession
from ledger.errors import InvalidInput, LedgerError, Refused, Unavailable
from ledger.signing.keyring import Passphrase, PrivateKey, resolve_passphrase
from ledger.storage import clock
from ledger.storage.replica import Replica


def rotate_root(writer: AdminEventWriter, successor: Signer | None, passphrase: Passphrase) -> None:
    """Rotate the root key and set `writer.signer` to the new one. If a rotation was interrupted, only finish that."""
    replica, keyring = writer.replica, writer.replica.home.keyring
    with keyring.lock_keys():
        root_keys = _get_root_keys(replica, ROOT_DIRECTORY)
        if (
            successor is None
            and keyring.pending.has_key("root")
            and keyring.pending.get_public_key("root") == root_keys[-1]
        ):
            new_passphrase = (
                resolve_passphrase("root", passphrase, new=True) if keyring.pending.is_protected("root") else None
            )
            writer.signer = keyring.pending.load_key("root", new_passphrase)
            keyring.promote_key("root")
        elif successor and successor.public_key == root_keys[-1]:
            writer.signer = successor
        elif writer.signer.public_key != root_keys[-1]:
            raise Refused("not_authorized", "not_authorized: only the current root key can rotate the root key.")
        elif successor:
            _write_rotation(writer, successor)
        elif not _has_outdated_zone(replica, len(root_keys)):
            _write_rotation(writer, _create_next_root_key(writer, passphrase))
            keyring.promote_key("root")
        _propagate_rotation(writer)


def _create_next_root_key(writer: AdminEventWriter, passphrase: Passphrase) -> PrivateKey:
    home = writer.replica.home
    keyring = home.keyring
    protected = home.passphrases or passphrase is not None or (keyring.has_key("root") and keyring.is_protected("root"))
    new_passphrase = resolve_passphrase("root", passphrase, new=True) if protected else None
    secret = writer.signer.secret if isinstance(writer.signer, PrivateKey) else None
    local_keys.create_next_key(home, "root", protected=protected, passphrase=new_passphrase, secret=secret)
    return keyring.pending.load_key("root", new_passphrase)


def _write_rotation(writer: AdminEventWriter, successor: Signer) -> None:
    replica, old_signer, key = writer.replica, writer.signer, successor.public_key
    for name in filter(is_directory, replica.list_zones()):
        with replica.open_view(name) as directory:
            if directory.grants.get(key) or directory.revoked.get(key) is not None:
                raise InvalidInput(f"the key {format_key(key)} was already used in this ledger; expected a new key")
    message = build_succession_message(replica.home.ledger_id, old_signer.public_key, key)
    succession = Succession(key=key, old_signature=old_signer.sign(message), new_signature=successor.sign(message))
    AdminEventWriter(replica, successor).write(
        ROOT_DIRECTORY, [RootRotation(id=clock.generate_id(), successions=[succession])]
    )
    writer.signer = successor
    writer.written_zones.add(ROOT_DIRECTORY)


def _propagate_rotation(writer: AdminEventWriter) -> None:
    errors = []
    listed = [name for name in writer.replica.list_zones() if name != ROOT_DIRECTORY]
    for name in sorted(listed, key=lambda name: not is_directory(name)):
        try:
            zones.copy_keys(writer, name)
        except LedgerError as error:
            errors.append(f"{name}: {error}")
    if errors:
        raise Unavailable(f"{len(errors)} zones still have the old root key; fix them and try again. {errors[0]}")


def _has_outdated_zone(replica: Replica, root_key_count: int) -> bool:
    """Skips unreadable zones, which `_propagate_rotation` reports: they must not block replacing a stolen key."""
    for name in replica.list_zones():
        with suppress(LedgerError):
            if len(_get_root_keys(replica, name)) < root_key_count:
                return True
    return False


def _get_root_keys(replica: Replica, name: str) -> list[bytes]:
    with replica.open_view(name) as zone:
        return zones.get_roots(zone).keys
