"""The `Backend` for Kafka."""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Final

from ledger.backends.diagnosis import Check
from ledger.backends.interface import POLL_INTERVAL_SECONDS, Backend
from ledger.backends.kafka import diagnostics
from ledger.backends.kafka.channel import KafkaChannel
from ledger.backends.kafka.log import KafkaLog, require_kafka_log
from ledger.backends.kafka.remote_queries import RemoteStateReader
from ledger.backends.kafka.subscriptions import KafkaChangeWatcher, KafkaSubscription
from ledger.errors import InvalidInput, LedgerError
from ledger.gatekeeper.local_queries import LocalStateReader
from ledger.storage.home import Home
from ledger.storage.log import Log
from ledger.storage.replica import Replica

CHECKPOINT_TIMEOUT_SECONDS = 10.0  # a running gatekeeper signs a checkpoint every second


class KafkaBackend:
    name: Final = "kafka"
    has_server = True
    is_log_in_home = False
    open_subscription = KafkaSubscription

    def open_log(self, home: Home, *, new: bool = False) -> KafkaLog:
        assert home.kafka is not None
        return KafkaLog(home.ledger_id, home.kafka, home.timeout, home.get_index_path("payloads"))

    def open_state_reader(self, replica: Replica) -> RemoteStateReader:
        return RemoteStateReader(replica)

    def open_channel(self, replica: Replica, state_reader: LocalStateReader) -> KafkaChannel:
        return KafkaChannel(replica, state_reader)

    def open_change_watcher(self, log: Log) -> KafkaChangeWatcher:
        return KafkaChangeWatcher(require_kafka_log(log))

    def run_maintenance(self, home: Home, log: Log, zone: str) -> bool:
        return False

    def wait_for_checkpoint(self, replica: Replica, zone: str, is_checkpointed: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + min(CHECKPOINT_TIMEOUT_SECONDS, replica.home.timeout)
        while not (is_done := is_checkpointed()) and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL_SECONDS)
        return is_done

    @contextmanager
    def reserve_store(self, log: Log) -> Iterator[None]:
        log = require_kafka_log(log)
        topics, prefix = log.topics.get(), f"{log.get_topic_name()}."
        if any(name.startswith(prefix) for name in topics.list_topics()):
            raise InvalidInput(
                f"the broker already has topics of this ledger ({prefix}*), and a restore never overwrites. Use"
                " `ledger join` to reach it; or, if they are left from a restore that was killed, delete them"
            )
        try:
            yield
        except BaseException:
            with suppress(LedgerError), log.cluster.translate_errors(prefix, topics.admin):
                created = [name for name in topics.list_topics() if name.startswith(prefix)]
                for deletion in (topics.admin.delete_topics(created) if created else {}).values():
                    deletion.result()
            raise

    def set_copied_size(self, home: Home, log: Log, zone: str, copied_size: int) -> None:
        pass

    def check_store(self, home: Home, *, deep: bool) -> Generator[Check]:
        with closing(self.open_log(home)) as log:
            diagnoses = diagnostics.check_broker(log, home.directories[0])
            yield Check("broker", "the broker answers, and has this ledger", diagnoses, is_prerequisite=True)
            diagnoses = diagnostics.check_broker_clock(log)
            yield Check("broker_clock", "this machine's clock agrees with the broker's", diagnoses)

    def check_services(self, replica: Replica, known_zones: list[str], stored_zones: list[str]) -> Iterator[Check]:
        log = require_kafka_log(replica.log)
        yield Check("topics", "no topic's settings could lose records", diagnostics.check_topics(log, known_zones))
        diagnoses = diagnostics.check_gatekeeper(replica, stored_zones)
        yield Check("gatekeeper", "no zone is waiting for a gatekeeper", diagnoses)
        yield Check("heartbeats", "a gatekeeper is running", diagnostics.check_heartbeats(log))
        diagnoses = diagnostics.check_processors(log, len(stored_zones))
        yield Check("processors", "a stream processor is working on every zone", diagnoses)

    def repair_store(self, log: Log, zones: list[str]) -> list[str]:
        return diagnostics.repair_topics(require_kafka_log(log), zones)


BACKEND: Backend = KafkaBackend()
