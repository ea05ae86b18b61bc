"""The contract between the product and a store. Each backend's module `backend` has one instance, `BACKEND`."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Literal, Protocol

from ledger.backends.diagnosis import Check
from ledger.gatekeeper.channel import Channel
from ledger.gatekeeper.local_queries import LocalStateReader
from ledger.storage.home import Home, LogFactory
from ledger.storage.log import Cursor, Log
from ledger.storage.replica import Replica

POLL_INTERVAL_SECONDS = 0.1


class ChangeWatcher(Protocol):
    """Detects which zones have changed, without folding them."""

    def wait_for_changes(self, offsets: Mapping[str, int]) -> set[str]:
        """Return the zones that no longer end at `offsets`, within about POLL_INTERVAL_SECONDS."""

    def close(self) -> None: ...


class Subscription(Protocol):
    """One stream that stream processors publish, in every galaxy that a pattern matches."""

    def discover_topics(self, recent_count: int | None = None) -> None:
        """Follow each new galaxy from its cursor, else from its last `recent_count` messages, else from its first."""

    def poll_messages[T](self, decode: Callable[[bytes], T]) -> Iterator[T]:
        """Yield the messages that arrive within about POLL_INTERVAL_SECONDS, without those that `decode` rejects."""

    def read_skipped_messages(self, galaxy: str) -> Iterator[bytes]:
        """Yield the messages that `recent_count` skipped, once, after polling has passed the initial messages."""

    def is_granted_processor_key(self, key: bytes, zone: str) -> bool:
        """Return whether `key` has a processor's grant for `zone`."""

    def close(self) -> None: ...


# The arguments are the replica, the stream, the zone pattern, and the cursors by galaxy, which polling advances.
type SubscriptionFactory = Callable[[Replica, str, str, dict[str, Cursor]], Subscription]


class Backend(LogFactory, Protocol):
    """A stateless driver for one kind of store. Every `Log` and `Replica` passed to it was opened by it.

    The same records give the same verdicts on every backend. `Log` and `Channel` state the durability contract.
    """

    @property
    def name(self) -> Literal["embedded", "kafka"]: ...

    @property
    def has_server(self) -> bool:
        """True if `ledger serve` is the gatekeeper; false if each client is, with the home's gatekeeper key."""

    @property
    def is_log_in_home(self) -> bool:
        """True if copying the home copies the log. The backend then detects copies; see `set_copied_size`."""

    @property
    def open_subscription(self) -> SubscriptionFactory | None:
        """None if the store has no stream processors, so that readers derive the streams from the log."""

    def open_state_reader(self, replica: Replica) -> LocalStateReader:
        """Return the look-up client. Each result reflects every write that was acknowledged before the look-up."""

    def open_channel(self, replica: Replica, state_reader: LocalStateReader) -> Channel:
        """Return a channel to the gatekeeper, for use in this process only."""

    def open_change_watcher(self, log: Log) -> ChangeWatcher: ...

    def run_maintenance(self, home: Home, log: Log, zone: str) -> bool:
        """Sign the overdue events of `zone`, and return True; return False if that is left to another process."""

    def wait_for_checkpoint(self, replica: Replica, zone: str, is_checkpointed: Callable[[], bool]) -> bool:
        """Sign or wait for a checkpoint of `zone` until `is_checkpointed()`. Return its last result."""

    def reserve_store(self, log: Log) -> AbstractContextManager[None]:
        """Guard a restore into `log`. If the block raises, whatever it created outside the home is deleted.

        Raises:
            InvalidInput: The store already holds this ledger.
        """

    def set_copied_size(self, home: Home, log: Log, zone: str, copied_size: int) -> None:
        """If `is_log_in_home`, keep decisions at positions below `copied_size` from starting in `home`."""

    def check_store(self, home: Home, *, deep: bool) -> Generator[Check]:
        """Yield the checks to run before the log is read. Run each before requesting the next."""

    def check_services(self, replica: Replica, known_zones: list[str], stored_zones: list[str]) -> Iterator[Check]:
        """Yield the checks of the store's settings and servers. `stored_zones` are those that have a log."""

    def repair_store(self, log: Log, zones: list[str]) -> list[str]:
        """Correct the store's settings without hiding a loss of records, and return the names of what was changed."""
