"""Baselines: the same signatures, commits and Kafka round trips without the ledger."""

import io
import os
import sqlite3
import statistics
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from hashlib import sha256
from multiprocessing import get_context
from pathlib import Path

import fastavro
import rfc8785
from confluent_kafka import Consumer, Producer, TopicPartition
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.workload import RATIONALE, make_payload, measure_latencies, measure_seconds
from ledger.backends.kafka.clients import Cluster
from ledger.backends.kafka.topics import LOG_SETTINGS, TopicAdmin
from ledger.core.crypto.keys import is_valid_signature

_MESSAGE = bytes(200)
_FIELDS = {"id": "bytes", "time": "long", "rationale": "string", "input_hash": "bytes", "output_hash": "bytes"}
_EVENT_SCHEMA = fastavro.parse_schema(
    {"name": "Event", "type": "record", "fields": [{"name": name, "type": kind} for name, kind in _FIELDS.items()]}
)


def measure_commit_and_signature(directory: Path) -> float:
    """Return the median microseconds to create and verify one signature and make one synced commit."""
    key = Ed25519PrivateKey.generate()
    public_key = key.public_key()
    with closing(sqlite3.connect(directory / "floor.db", isolation_level=None)) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (row)")

        def sign_and_commit(_: int) -> None:
            public_key.verify(key.sign(_MESSAGE), _MESSAGE)
            connection.execute("INSERT INTO rows VALUES (?)", (_MESSAGE,))

        return statistics.median(measure_latencies(sign_and_commit, 2000))


def measure_signature_checks(library: str) -> float:
    """Return Ed25519 verifications per second with `library`, summed over all cores."""
    core_count = os.cpu_count() or 1
    with ProcessPoolExecutor(core_count, get_context("spawn")) as pool:
        return sum(pool.map(_check_signatures, [library] * core_count))


def measure_two_round_trips(bootstrap: str) -> list[float]:
    """Return sorted microseconds for two produce-to-consume round trips, on a topic with a zone's settings."""
    with create_plain_topic(bootstrap) as (producer, topic):
        settings = {"bootstrap.servers": bootstrap, "group.id": topic, "fetch.wait.max.ms": 100}
        with closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition(topic, 0, 0)])

            def make_two_round_trips(_: int) -> None:
                for _ in range(2):
                    producer.produce(topic, _MESSAGE)
                    assert consumer.poll(30) is not None

            durations = measure_latencies(make_two_round_trips, 1000)
        producer.flush()
        return durations


def measure_signing_producer(bootstrap: str, count: int) -> float:
    """Return events per second for confluent-kafka and fastavro, with one signature per event and `linger.ms=5`."""
    key = Ed25519PrivateKey.generate()
    with create_plain_topic(bootstrap, linger_ms=5) as (producer, topic):

        def produce_events() -> None:
            for number in range(count):
                input_hash, output_hash = (sha256(rfc8785.dumps(value)).digest() for value in make_payload(number))
                event = {"id": uuid.uuid4().bytes, "time": time.time_ns(), "rationale": RATIONALE}
                buffer = io.BytesIO()
                fastavro.schemaless_writer(
                    buffer, _EVENT_SCHEMA, event | {"input_hash": input_hash, "output_hash": output_hash}
                )
                producer.produce(topic, buffer.getvalue() + key.sign(buffer.getvalue()))
            producer.flush()

        return count / measure_seconds(produce_events)


@contextmanager
def create_plain_topic(bootstrap: str, linger_ms: int = 0) -> Iterator[tuple[Producer, str]]:
    topic, topics = f"benchmark.{uuid.uuid4().hex}", TopicAdmin(Cluster({"bootstrap.servers": bootstrap}, 30))
    topics.create_topics({topic: LOG_SETTINGS})
    durability_settings = {"enable.idempotence": True, "acks": "all"}
    producer = Producer({"bootstrap.servers": bootstrap, "linger.ms": linger_ms, **durability_settings})
    try:
        producer.produce(topic, _MESSAGE, partition=0) if linger_ms else producer.list_topics(topic)
        producer.flush()
        yield producer, topic
    finally:
        topics.admin.delete_topics([topic])[topic].result()


def _check_signatures(library: str, count: int = 20_000) -> float:
    key = Ed25519PrivateKey.generate()
    public_key, signature = key.public_key(), key.sign(_MESSAGE)
    verify_signature = (
        public_key.verify if library == "cryptography" else partial(is_valid_signature, public_key.public_bytes_raw())
    )
    return count / measure_seconds(lambda: [verify_signature(signature, _MESSAGE) for _ in range(count)])
