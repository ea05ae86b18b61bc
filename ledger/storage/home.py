"""A ledger's home: the directory that identifies the ledger, and holds this host's keys and index.

ledger.json   the pinned root key, and how to reach Kafka if the log is there
keys/         private keys
log.db        the log and payloads, if embedded
instance      an empty file, by whose inode log.db detects that it was copied
index/        indexes, which can be deleted
seen/         each zone's high-water mark
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from platformdirs import user_state_path

from ledger.core.coordinates import ROOT_DIRECTORY, parse_zone
from ledger.core.crypto.keys import derive_ledger_id, format_key, parse_key
from ledger.errors import InvalidInput, Misconfigured, NotFound
from ledger.signing.keyring import Keyring
from ledger.storage import index_file
from ledger.storage.files import write_private_file
from ledger.storage.high_water_marks import HighWaterMarkStore
from ledger.storage.log import Log

FORMAT = 1
DEFAULT_DIRECTORY = ".ledger"
DEFAULT_TIMEOUT = 30.0

HomePath = str | os.PathLike[str] | None
KafkaSettings = Mapping[str, Any]


class LogFactory(Protocol):
    """The part of a backend that this layer uses. `ledger.backends.interface.Backend` is the whole."""

    def open_log(self, home: Home, *, new: bool = False) -> Log:
        """Open the log of `home` without reading it. With `new`, the log is being created."""


@dataclass(frozen=True)
class Home:
    """A ledger's settings, and the paths of its files on this host."""

    path: Path
    founder: bytes  # the first root key
    kafka: KafkaSettings | None = field(default=None, repr=False)  # librdkafka settings; may hold a password
    passphrases: bool = True
    timeout: float = DEFAULT_TIMEOUT  # seconds to wait for the broker or the gatekeeper
    directories: tuple[str, ...] = (ROOT_DIRECTORY,)  # where listing all zones starts; ACLs may restrict it

    @classmethod
    def find(cls, path: HomePath = None) -> Home:
        """Read the home at `path`, else at $LEDGER_HOME, else the nearest `.ledger`.

        Raises:
            NotFound: There is no `ledger.json` there.
            Misconfigured: It is unreadable or invalid.
        """
        explicit_path = path or os.environ.get("LEDGER_HOME")
        if explicit_path:
            directory = Path(explicit_path).expanduser().resolve()
            candidates = [directory, directory / DEFAULT_DIRECTORY]
        else:
            candidates = [parent / DEFAULT_DIRECTORY for parent in (Path.cwd(), *Path.cwd().parents)]
        for candidate in candidates:
            if os.path.exists(candidate / "ledger.json"):  # noqa: PTH110 (Path.exists raises without permission)
                return cls._read_config(candidate.resolve())
        location = f"in {candidates[0]}" if explicit_path else "here or in any parent directory"
        raise NotFound(f"there is no ledger {location}; make one with `ledger init`, or set LEDGER_HOME")

    @staticmethod
    def resolve_new_path(path: HomePath = None) -> Path:
        """Return the path for a new home. Raises InvalidInput unless it is absent or an empty directory."""
        directory = Path(path or os.environ.get("LEDGER_HOME") or DEFAULT_DIRECTORY).expanduser().resolve()
        if (directory / "ledger.json").exists():
            raise InvalidInput(f"{directory} already holds a ledger")
        if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
            raise InvalidInput(f"{directory} is not an empty directory; name a new one for the ledger's home")
        return directory

    @cached_property
    def ledger_id(self) -> bytes:
        return derive_ledger_id(self.founder)

    @cached_property
    def keyring(self) -> Keyring:
        return Keyring(self.path / "keys")

    @cached_property
    def high_water_marks(self) -> HighWaterMarkStore:
        path_hash = sha256(os.fsencode(self.path)).hexdigest()[:16]  # a copy of the home has separate marks
        return HighWaterMarkStore([self.path / "seen", get_state_directory() / self.ledger_id.hex() / path_hash])

    def get_index_path(self, name: str) -> Path:
        return self.path / "index" / f"{name}.{index_file.FORMAT}.db"

    def override_settings(self, kafka: KafkaSettings | None = None, timeout: float | None = None) -> Home:
        if kafka and self.kafka is None:
            raise InvalidInput(f"the ledger in {self.path} is embedded, so it takes no Kafka settings")
        if timeout is not None and not 0 < timeout <= 86_400:
            raise InvalidInput(f"timeout must be above 0 and at most 86,400 seconds, got {timeout}")
        settings = None if self.kafka is None else {**self.kafka, **(kafka or {})}
        return replace(self, kafka=settings, timeout=timeout or self.timeout)

    def load_backend(self) -> LogFactory:
        """Choose the store. Backends are plug-ins, loaded by name, so an embedded ledger never imports Kafka."""
        package = "sqlite" if self.kafka is None else "kafka"
        backend: LogFactory = import_module(f"ledger.backends.{package}.backend").BACKEND
        return backend

    def open_log(self, *, new: bool = False) -> Log:
        return self.load_backend().open_log(self, new=new)

    def create_directory(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self.path.chmod(0o700)
        (self.path / ".gitignore").write_text("*\n")  # keys and payloads must not be committed by accident

    def save_config(self) -> None:
        config = {"format": FORMAT, "root": format_key(self.founder), "passphrases": self.passphrases}
        text = json.dumps(
            config | {"directories": self.directories, "kafka": self.kafka and dict(self.kafka)}, indent=2
        )
        write_private_file(self.path / "ledger.json", f"{text}\n".encode())

    @classmethod
    def _read_config(cls, directory: Path) -> Home:
        config_path = directory / "ledger.json"
        try:
            config = json.loads(config_path.read_bytes())
            if config["format"] != FORMAT:
                raise Misconfigured(
                    f"{config_path} has format {config['format']}, and this release reads format {FORMAT}"
                )
            kafka = None if config["kafka"] is None else {**config["kafka"], **read_kafka_environment()}
            directories = tuple(map(parse_zone, config.get("directories", [ROOT_DIRECTORY])))
            return cls(
                directory, parse_key(config["root"]), kafka, bool(config["passphrases"]), directories=directories
            )
        except KeyError as error:
            raise Misconfigured(f"{config_path} lacks the setting {error}") from error
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise Misconfigured(f"cannot read {config_path}: {error}") from error


def read_kafka_environment() -> dict[str, str]:
    """LEDGER_KAFKA_SASL_PASSWORD sets `sasl.password`, and so on."""
    prefix = "LEDGER_KAFKA_"
    variables = ((name.removeprefix(prefix), value) for name, value in os.environ.items() if name.startswith(prefix))
    return {name.lower().replace("_", "."): value for name, value in variables}


def get_state_directory() -> Path:
    return Path(os.environ.get("LEDGER_STATE_DIR") or user_state_path("evidence-ledger"))


def parse_kafka_settings(kafka: str | KafkaSettings | None) -> KafkaSettings | None:
    """Return librdkafka settings, given those or a bootstrap address."""
    settings = {"bootstrap.servers": kafka} if isinstance(kafka, str) else kafka
    if settings is not None and not settings.get("bootstrap.servers"):
        raise InvalidInput("name the broker as HOST:PORT, or in the setting bootstrap.servers")
    return settings
