"""Health checks of this host: its disk, index files and key files."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil

from ledger.admin.zones import get_roots
from ledger.backends import get_backend
from ledger.backends.diagnosis import REBUILD_REMEDY, Diagnosis, check_database_file, make_failure, make_warning
from ledger.core import coordinates
from ledger.errors import LedgerError
from ledger.storage.home import Home
from ledger.storage.replica import Replica

_WARNING_FREE_BYTES, _MIN_FREE_BYTES = 2**30, 2**26
_NETWORK_FILE_SYSTEMS = ("nfs", "nfs4", "cifs", "smb3", "smbfs", "9p", "fuse.sshfs")


def check_disk(home: Home) -> Iterator[Diagnosis]:
    mounts = [each for each in psutil.disk_partitions(all=True) if home.path.is_relative_to(each.mountpoint)]
    if mounts and (file_system := max(mounts, key=lambda each: len(each.mountpoint)).fstype) in _NETWORK_FILE_SYSTEMS:
        remedy = "Move it to a local disk; to share a ledger between hosts, use Kafka."
        yield make_failure(
            "disk", f"{home.path} is on {file_system}, where a second host would corrupt SQLite's files", remedy
        )
    if (free_bytes := shutil.disk_usage(home.path).free) < _WARNING_FREE_BYTES:
        make_diagnosis = make_failure if free_bytes < _MIN_FREE_BYTES else make_warning
        yield make_diagnosis(
            "disk", f"{free_bytes // 2**20} MiB is free under {home.path}", "Free space, or writes will fail."
        )


def check_index_files(home: Home, deep: bool) -> Iterator[Diagnosis]:
    for path in list_index_files(home):
        yield from check_database_file("index_files", path, path.name, REBUILD_REMEDY, deep=deep)


def list_index_files(home: Home) -> list[Path]:
    pattern = home.get_index_path("*")
    return sorted(pattern.parent.glob(pattern.name))


def check_keys(replica: Replica, zones: list[str]) -> Iterator[Diagnosis]:
    home, keyring = replica.home, replica.home.keyring
    granted, revoked = set(), set()
    for name in filter(coordinates.is_directory, zones):
        with replica.index.open_transaction():
            directory = replica.fold_new_records(name)
            granted |= {key for key, _ in directory.grants.items()}
            revoked |= {key for key, _ in directory.revoked.items()}
    with replica.index.open_transaction():
        root_keys = get_roots(replica.fold_new_records(home.directories[0])).keys

    needs_gatekeeper_key = not get_backend(home).has_server
    if needs_gatekeeper_key and not keyring.has_key("gatekeeper"):
        yield make_failure("keys", "the gatekeeper's key is missing", "Put keys/gatekeeper.key back from a backup.")
    for name in keyring.pending.list_names():
        yield make_warning("keys", f"the rotation of {name} is unfinished", f"Run `ledger key rotate {name}` again.")
    for name in keyring.list_names():
        try:
            path, key = keyring.get_path(name), keyring.get_public_key(name)
        except LedgerError as error:
            yield make_failure(
                "keys", str(error), f"Put the file back from a backup, or run `ledger key revoke {name}`."
            )
            continue
        if path.stat().st_mode & 0o077:
            yield make_failure(
                "keys", f"other users can read {path}", "Run chmod 600 on it. If it was read, rotate it."
            )
        if key == root_keys[-1] and not keyring.is_protected(name):
            remedy = "Any agent that can read files here can use it. Run `ledger key passphrase root`."
            yield make_warning("keys", "the root key has no passphrase", remedy)
        is_required = name == "root" or (name == "gatekeeper" and needs_gatekeeper_key)
        if key in revoked:
            remedy = "Copy the current key here, or delete the file."
            yield (make_failure if is_required else make_warning)(
                "keys", f"the key {name} in this home is revoked", remedy
            )
        elif key not in granted:
            remedy = "Have an operator grant it, or delete the file."
            yield (make_failure if is_required else make_warning)(
                "keys", f"the key {name} in this home is not granted", remedy
            )
