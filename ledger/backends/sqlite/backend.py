"""The `Backend` for SQLite."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import islice
from typing import Final, cast

from ledger.backends.diagnosis import Check, check_database_file
from ledger.backends.interface import POLL_INTERVAL_SECONDS, Backend
from ledger.backends.sqlite import copies
from ledger.backends.sqlite.channel import EmbeddedChannel
from ledger.backends.sqlite.log import SqliteLog
from ledger.gatekeeper.local_queries import LocalStateReader
from ledger.storage.home import Home
from ledger.storage.log import Log
from ledger.storage.replica import Replica

LOG_FILE_NAME = "log.db"


class PollingChangeWatcher:
    def __init__(self, log: Log) -> None:
        self._log = log

    def wait_for_changes(self, offsets: Mapping[str, int]) -> set[str]:
        time.sleep(POLL_INTERVAL_SECONDS)
        return {zone for zone, offset in offsets.items() if not self._is_last_offset(zone, offset)}

    def close(self) -> None:
        pass

    def _is_last_offset(self, zone: str, offset: int) -> bool:
        return [stored_offset for stored_offset, _ in islice(self._log.read(zone, offset), 2)] == [offset]


class SqliteBackend:
    name: Final = "embedded"
    has_server = False
    is_log_in_home = True
    open_subscription = None

    def open_log(self, home: Home, *, new: bool = False) -> SqliteLog:
        return SqliteLog(home.path / LOG_FILE_NAME, new=new)

    def open_state_reader(self, replica: Replica) -> LocalStateReader:
        return LocalStateReader(replica)

    def open_channel(self, replica: Replica, state_reader: LocalStateReader) -> EmbeddedChannel:
        return EmbeddedChannel(replica)

    def open_change_watcher(self, log: Log) -> PollingChangeWatcher:
        return PollingChangeWatcher(log)

    def run_maintenance(self, home: Home, log: Log, zone: str) -> bool:
        if not home.keyring.has_key("gatekeeper"):
            return False
        replica = Replica(home, log)  # the shared index, whose lock serializes the writers
        with closing(replica.index):
            EmbeddedChannel(replica).run_maintenance(zone)
        return True

    def wait_for_checkpoint(self, replica: Replica, zone: str, is_checkpointed: Callable[[], bool]) -> bool:
        if not is_checkpointed() and replica.home.keyring.has_key("gatekeeper"):  # an auditor's copy has no keys
            EmbeddedChannel(replica).run_maintenance(zone, checkpoint=True)
        return is_checkpointed()

    def reserve_store(self, log: Log) -> AbstractContextManager[None]:
        return nullcontext()

    def set_copied_size(self, home: Home, log: Log, zone: str, copied_size: int) -> None:
        copies.set_copied_size(cast(SqliteLog, log), home.path, zone, copied_size)

    def check_store(self, home: Home, *, deep: bool) -> Generator[Check]:
        remedy = "Keep a copy of the home, put log.db back from a backup, then run `ledger verify`."
        diagnoses = check_database_file("log", home.path / LOG_FILE_NAME, "the log", remedy, deep=deep)
        yield Check("log", "the log passes SQLite's integrity check", diagnoses, is_prerequisite=True)

    def check_services(self, replica: Replica, known_zones: list[str], stored_zones: list[str]) -> Iterator[Check]:
        return iter(())

    def repair_store(self, log: Log, zones: list[str]) -> list[str]:
        return []


BACKEND: Backend = SqliteBackend()
