"""Creating a home, either for a new ledger or for an existing ledger on Kafka."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from ledger.admin.event_writer import AdminEventWriter
from ledger.core.coordinates import GLOBAL_SCOPE, ROOT_DIRECTORY, is_directory
from ledger.core.crypto.keys import Signer, parse_key
from ledger.core.format.events import Event, Grant, Opening, Role
from ledger.core.rules import RULES_VERSION
from ledger.errors import InvalidInput, NotFound
from ledger.signing.keyring import Passphrase, PrivateKey, resolve_passphrase, wrap_signer
from ledger.storage import clock
from ledger.storage.home import (
    DEFAULT_TIMEOUT,
    Home,
    HomePath,
    KafkaSettings,
    parse_kafka_settings,
    read_kafka_environment,
)
from ledger.storage.replica import Replica

_SERVICE_ROLES: tuple[Role, ...] = ("gatekeeper", "processor")


def create_ledger(
    path: HomePath = None,
    *,
    kafka: str | KafkaSettings | None = None,
    passphrase: Passphrase = None,
    passphrases: bool = True,
    root: Signer | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Home:
    """Create a ledger and its home.

    Args:
        path: The home directory. The default is `$LEDGER_HOME`, or else `./.ledger`.
        kafka: A bootstrap address or librdkafka settings. With None, the log is stored in SQLite.
        passphrase: The passphrase of the new root key.
        passphrases: Whether the keys of the root, approvers and auditors get a passphrase.
        root: An external signer to use as the root key, instead of a key file.
        timeout: Seconds to wait for the store.

    Returns:
        The new home.

    Raises:
        InvalidInput: `path` is in use, or a required passphrase is missing.
        Unavailable: The broker does not respond.
    """
    directory = Home.resolve_new_path(path)
    settings = parse_kafka_settings(kafka)
    root_passphrase = resolve_passphrase("root", passphrase, new=True) if passphrases and root is None else None
    signer = wrap_signer(root or PrivateKey())
    home = Home(directory, signer.public_key, settings, passphrases, timeout)

    with _create_home_directory(home):
        if root is None and isinstance(signer, PrivateKey):
            home.keyring.save_key("root", signer, root_passphrase)
        _open_root_directory(home.override_settings(read_kafka_environment() if settings else None), signer)
        home.save_config()  # last, so that a home with a settings file is complete
    return Home.find(directory).override_settings(timeout=timeout)


def join_ledger(path: HomePath = None, *, root: str, kafka: str | KafkaSettings, passphrases: bool = True) -> Home:
    """Create a home, with no private keys, for an existing ledger on Kafka.

    Args:
        path: The home directory. The default is `$LEDGER_HOME`, or else `./.ledger`.
        root: The ledger's initial root public key, even if it has been rotated since.
        kafka: A bootstrap address or librdkafka settings.
        passphrases: Whether approvers' and auditors' keys that are created in this home get a passphrase.

    Returns:
        The new home.

    Raises:
        InvalidInput: `path` is in use, or `root` is not a public key.
        NotFound: This client can read no ledger that was created with `root`.
    """
    home = Home(Home.resolve_new_path(path), parse_key(root), parse_kafka_settings(kafka), passphrases)
    with _create_home_directory(home), closing(Replica(home.override_settings(read_kafka_environment()))) as replica:
        visible = list(filter(is_directory, replica.log.list_zones()))
        directories = (ROOT_DIRECTORY,) if ROOT_DIRECTORY in visible else tuple(visible)
        with replica.index.open_transaction():
            directories = tuple(name for name in directories if replica.sync_zone(name).size)
        if not directories:
            raise NotFound(
                "this cluster shows no ledger that was created with that root key. Pass the key that `ledger init`"
                " printed, even if it was rotated since, and check this client's ACLs"
            )
        replace(home, directories=directories).save_config()
    return Home.find(home.path)


@contextmanager
def _create_home_directory(home: Home) -> Iterator[None]:
    """Create the directory of `home`, and delete its contents if the block fails."""
    existed = home.path.exists()
    home.create_directory()
    try:
        yield
    except FileExistsError:
        raise InvalidInput(f"another process is creating a ledger in {home.path}") from None
    except BaseException:
        shutil.rmtree(home.path)
        if existed:
            home.path.mkdir(exist_ok=True)
        raise


def _open_root_directory(home: Home, root: Signer) -> None:
    events: list[Event] = [
        Opening(id=clock.generate_id(), rules=RULES_VERSION, founder=root.public_key, successions=[])
    ]
    for role in _SERVICE_ROLES:
        home.keyring.save_key(role, key := PrivateKey())
        events.append(
            Grant(id=clock.generate_id(), key=key.public_key, role=role, principal=role, scope=[GLOBAL_SCOPE])
        )
    replica = Replica(home, home.open_log(new=True))
    try:
        replica.log.create_zone(ROOT_DIRECTORY)
        AdminEventWriter(replica, root).write(ROOT_DIRECTORY, events)
    finally:
        replica.close()
