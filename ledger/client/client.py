"""The client: an open ledger, from which agents, approvers and queries are obtained."""

from collections.abc import Iterator, Mapping
from os import PathLike
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from ledger.backends import get_backend
from ledger.client import approver
from ledger.client.agent import AsyncAgent
from ledger.client.approver import AsyncApprover, Request
from ledger.client.blocking import Agent, Approver
from ledger.client.connection import Connection
from ledger.client.wait_strategy import BlockingWaiter
from ledger.core import coordinates
from ledger.core.crypto.keys import Signer, format_key
from ledger.core.format.ids import parse_id
from ledger.errors import InvalidInput, NotFound
from ledger.signing.keyring import Passphrase
from ledger.storage.home import Home, HomePath, KafkaSettings
from ledger.storage.replica import Replica

if TYPE_CHECKING:
    from ledger.admin import Admin
    from ledger.audit.report import Report
    from ledger.core.entries import Entry
    from ledger.monitor import Alert, Feed, LiveTimelineEntry, Metrics
    from ledger.queries.dependents import Dependent
    from ledger.queries.event_details import EventDetails


def connect(home: HomePath = None, *, kafka: KafkaSettings | None = None, timeout: float | None = None) -> Book:
    """Open an existing ledger.

    Args:
        home: The ledger's home. The default is `$LEDGER_HOME`, or else the nearest `.ledger` directory.
        kafka: librdkafka settings that override those of the home.
        timeout: Seconds to wait for the broker, and again for a verdict. The default is 30.

    Returns:
        The client. Close it, or use it in a `with` statement.

    Raises:
        NotFound: There is no ledger in `home`.
    """
    _check_argument_types(home, kafka, timeout)
    return Book(Home.find(home).override_settings(kafka, timeout))


def create(
    home: HomePath = None,
    *,
    kafka: str | KafkaSettings | None = None,
    passphrase: Passphrase = None,
    passphrases: bool = True,
    root: Signer | None = None,
) -> Book:
    """Create a ledger and open it.

    Args:
        home: A new or empty directory. The default is `$LEDGER_HOME`, or else `.ledger`.
        kafka: A broker's address, or librdkafka settings. Without it, the log is a SQLite file.
        passphrase: Encrypts the root key. The default is `$LEDGER_PASSPHRASE`, or else a prompt.
        passphrases: Whether the keys of the root and of people are encrypted.
        root: A root key that is held elsewhere, instead of a new key file.

    Returns:
        The client.

    Raises:
        InvalidInput: `home` is not empty.
    """
    from ledger.admin import create_ledger

    _check_argument_types(home, None if isinstance(kafka, str) else kafka)
    return Book(create_ledger(home, kafka=kafka, passphrase=passphrase, passphrases=passphrases, root=root))


def _check_argument_types(home: object, kafka: object, timeout: object = None) -> None:
    if not isinstance(home, str | PathLike | None):
        raise InvalidInput(f"home must be a directory path, not {type(home).__name__}")
    if not isinstance(kafka, Mapping | None):
        raise InvalidInput(f"kafka must be a mapping of librdkafka settings, not {type(kafka).__name__}")
    if not isinstance(timeout, int | float | None):
        raise InvalidInput(f"timeout must be a number of seconds, not {type(timeout).__name__}")


class Book:
    """The client of one ledger. Threads can share it, and it works on both sides of a `fork`."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.connection = Connection(home)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        """Wait until buffered events are durable, and close the store."""
        self.connection.close()

    @property
    def id(self) -> str:
        """The ledger's id in hexadecimal. It is a hash of the first root key."""
        return self.home.ledger_id.hex()

    @property
    def root_key(self) -> str:
        """The first public root key. It is all that an auditor has to be given."""
        return format_key(self.home.founder)

    def agent(self, coordinate: str, *, signer: Signer | None = None) -> Agent:
        """Return an agent that can record evidence and propose decisions.

        Args:
            coordinate: The agent's coordinate, such as `G1.U1.P1.Z1.A1`.
            signer: The agent's key, if it is not a file in the home.

        Raises:
            NotFound: The home has no key for `coordinate`.
        """
        name = coordinates.parse_agent(coordinate)
        if signer is None and not self.home.keyring.has_key(name):
            raise NotFound(f"{self.home.path} has no key for {name}; make one with `ledger agent add {name}`")
        return Agent(AsyncAgent(self.connection, BlockingWaiter(), name, signer or self.home.keyring.load_key(name)))

    def approver(self, name: str, passphrase: Passphrase = None, *, signer: Signer | None = None) -> Approver:
        """Return an approver that can answer decisions.

        Args:
            name: The name under which the approver was added.
            passphrase: Decrypts the key file. The default is `$LEDGER_PASSPHRASE`, or else a prompt.
            signer: The approver's key, if it is not a file in the home.

        Raises:
            NotFound: The home has no key for `name`.
            InvalidInput: `passphrase` is wrong.
        """
        signer = signer or self.home.keyring.load_key(name, passphrase)
        return Approver(AsyncApprover(self.connection, BlockingWaiter(), name, signer))

    def admin(self, passphrase: Passphrase = None, *, key: str = "root", signer: Signer | None = None) -> Admin:
        """Return the operator's interface, which manages zones, keys and policy.

        Args:
            passphrase: Decrypts the key file. The default is `$LEDGER_PASSPHRASE`, or else a prompt.
            key: The name of the key to sign with: `root`, or an enroller's.
            signer: That key, if it is not a file in the home.

        Raises:
            NotFound: The home has no key named `key`.
            InvalidInput: `passphrase` is wrong.
        """
        from ledger.admin import Admin

        signer = signer or self.home.keyring.load_key(key, passphrase)
        return Admin(self.connection.replica, signer, lambda: self.connection.process_state.channel)

    def zones(self, pattern: str = "*") -> list[str]:
        """Return the names of the zones that agents work in, and that match `pattern`, such as `G1.U*.P9`."""
        return list(
            filter(coordinates.is_working_zone, self.connection.replica.list_zones(coordinates.parse_pattern(pattern)))
        )

    def approvals(self, pattern: str = "*") -> list[Request]:
        """Return the decisions that wait for approval in the zones that match `pattern`, oldest first."""
        return approver.list_requests(self.current(pattern), coordinates.parse_pattern(pattern))

    def unsettled(self, pattern: str = "*") -> list[Request]:
        """Return the decisions with an unknown outcome in the zones that match `pattern`, oldest first."""
        return approver.list_requests(self.current(pattern), coordinates.parse_pattern(pattern), unsettled=True)

    def request(self, id: str) -> Request:
        """Return the decision with this `id`, as an approver sees it.

        Raises:
            NotFound: No decision has this `id`.
        """
        replica = self.connection.replica
        return approver.load_request(replica, replica.find_event(parse_id(id)))

    def timeline(self, *, last: int | None = None, **filters: Any) -> Iterator[Entry]:
        """Iterate over events in causal order.

        Args:
            last: Return only this many of the newest matching events.
            **filters: Any of `zone`, `agent`, `decision`, `resource`, `task`, `kinds`, `since` and `until`.

        Raises:
            InvalidInput: A filter's value is malformed.
        """
        from ledger.audit.query import Query
        from ledger.audit.timeline import timeline

        query = Query(**filters)
        return timeline(self.current(query.zone), query, last=last)

    def live_timeline(self, pattern: str = "*", *, past: bool = True) -> Feed[LiveTimelineEntry]:
        """Return a feed of the timeline as it grows. On Kafka it comes from the stream processors.

        Args:
            pattern: The zones to include, such as `G1.U1` or `G1.U*.P9`.
            past: Whether the feed starts with earlier events.
        """
        from ledger import monitor

        self.current(pattern)
        return monitor.open_live_timeline(self.home, pattern, past=past)

    def show(self, id: str) -> EventDetails:
        """Return an event with its signer, input and output. For a decision, the result includes its history.

        Raises:
            NotFound: No event has this `id`.
        """
        from ledger.queries.event_details import load_event_details

        self.connection.flush()
        return load_event_details(self.connection.replica, id)

    def dependents(self, id: str) -> Iterator[Dependent]:
        """Iterate over the events that depend on the event with this `id`, directly or not, in any zone.

        Raises:
            NotFound: No event has this `id`.
        """
        from ledger.queries.dependents import find_dependents

        self.connection.flush()
        return find_dependents(self.connection.replica, id)

    def metrics(self, pattern: str = "*", *, window: float = 3600.0) -> list[Metrics]:
        """Return the conflict, evidence and completion rates of each zone.

        Args:
            pattern: The zones to include, such as `G1.U1` or `G1.U*.P9`.
            window: The number of seconds to cover, back from the zone's time.
        """
        from ledger import monitor

        self.current(pattern)
        return monitor.get_metrics(self.home, pattern, window=window)

    @overload
    def alerts(self, pattern: str = "*", *, follow: Literal[False] = False) -> list[Alert]: ...
    @overload
    def alerts(self, pattern: str = "*", *, follow: Literal[True]) -> Feed[Alert]: ...
    def alerts(self, pattern: str = "*", *, follow: bool = False) -> list[Alert] | Feed[Alert]:
        """Return the alerts so far.

        Args:
            pattern: The zones to include, such as `G1.U1` or `G1.U*.P9`.
            follow: Return a feed that also yields each new alert, instead of a list.
        """
        from ledger import monitor

        self.current(pattern)
        return monitor.get_alerts(self.home, pattern, follow=True) if follow else monitor.get_alerts(self.home, pattern)

    def verify(self) -> Report:
        """Check every signature, and derive every verdict again.

        Returns:
            A report. Its `ok` is false if its `problems` lists any.
        """
        from ledger.audit.verify import verify_ledger

        self.connection.flush()
        return verify_ledger(self.home)

    def current(self, pattern: str = "*") -> Replica:
        """Flush buffered events, expire overdue decisions in the zones of `pattern`, and return the replica."""
        self.connection.flush()
        if not get_backend(self.home).has_server:
            for zone in self.zones(pattern):
                self.connection.process_state.channel.run_maintenance(zone)
        return self.connection.replica
