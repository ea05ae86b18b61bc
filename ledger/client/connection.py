"""The resources of a client: the replica, and for each process a channel, outboxes and leases."""

import atexit
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

from ledger.backends import get_backend
from ledger.client.leases import LeaseRenewer
from ledger.client.outbox import Outbox
from ledger.core.crypto.keys import Signer
from ledger.core.format.events import Territory
from ledger.core.ownership import find_home_zone
from ledger.errors import InvalidInput
from ledger.gatekeeper.local_queries import LocalStateReader
from ledger.gatekeeper.lookups import TASK, UNORDERED_MARKER, encode_task_names
from ledger.storage.calls import CallStore
from ledger.storage.fork_safety import PerProcess
from ledger.storage.home import Home
from ledger.storage.replica import Replica


class ProcessState:
    """One process's state for writing. A forked child gets its own, and leaves the parent's buffer to the parent."""

    def __init__(self, replica: Replica, finder: LocalStateReader) -> None:
        self._ledger_id = replica.home.ledger_id
        self.channel = get_backend(replica.home).open_channel(replica, finder)
        self.leases = LeaseRenewer()
        self.territories: dict[str, Territory | None] = {}  # as last seen, by zone
        self.outboxes: dict[bytes, Outbox] = {}

    def get_outbox(self, signer: Signer) -> Outbox:
        key = signer.public_key
        return self.outboxes.get(key) or self.outboxes.setdefault(key, Outbox(self.channel, self._ledger_id, signer))

    def flush(self) -> None:
        with ExitStack() as stack:  # one outbox's failure does not prevent flushing the others
            for outbox in list(self.outboxes.values()):
                stack.callback(outbox.flush)


class Connection:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.replica = Replica(home)
        self.state_reader = get_backend(home).open_state_reader(self.replica)
        self.call_store = CallStore(home.path)
        self._process_state = PerProcess(self._create_process_state)
        self._is_closed = False

    @property
    def process_state(self) -> ProcessState:
        return self._process_state.get()

    def flush(self) -> None:
        if state := self._process_state.value:
            state.flush()

    def find_task(self, zone: str, spellings: Sequence[str]) -> str | None:
        """Return a task of the planet of `zone` that is taken under one of `spellings`, or None."""
        territory, names_by_zone = self.process_state.channel.get_territory(zone), defaultdict(list)
        for name in spellings:
            names_by_zone[
                find_home_zone(territory.homes, name.replace(UNORDERED_MARKER, "")) if territory else zone
            ].append(name)
        tasks = (
            self.state_reader.look_up(owner, TASK, encode_task_names(names)) for owner, names in names_by_zone.items()
        )
        return next(filter(None, tasks), None)

    def close(self) -> None:
        self._is_closed = True
        atexit.unregister(self.close)
        with ExitStack() as stack:
            stack.callback(self.replica.close)
            stack.callback(self.call_store.close)
            if state := self._process_state.pop():
                stack.callback(state.channel.close)
                state.leases.close()
                state.flush()

    def _create_process_state(self) -> ProcessState:
        if self._is_closed:
            raise InvalidInput("this client is closed; connect again")
        atexit.register(self.close)
        return ProcessState(self.replica, self.state_reader)
