"""Feeds the records of the assigned zones to a Faust agent, which runs a `Processor` in a thread of its own."""

import asyncio
import signal
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterable, Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

from ledger.backends.kafka.liveness import ProcessorHeartbeat
from ledger.backends.kafka.log import require_kafka_log
from ledger.backends.kafka.reader import TopicFollower
from ledger.errors import Unavailable
from ledger.monitor.processor import Message, Processor
from ledger.storage.home import Home
from streams.app import App
from streams.membership import Membership

_POLL_SECONDS = 0.1
_FETCH_WAIT_MS = 500
_BATCH_BYTES = 2_000_000


class Batch(NamedTuple):
    records: dict[str, list[tuple[int, bytes]]]  # offsets and records, by zone
    polled_at: float  # on the monotonic clock


async def run_worker(home: Home, on_ready: Callable[[], None]) -> None:
    """Run one worker until SIGTERM or SIGINT, and raise its first error of any kind.

    Args:
        home: The ledger's home, with the processor's key.
        on_ready: Called once, when the worker has caught up with its first assignment.
    """
    await _Worker(home, on_ready).run()


class _Worker:
    def __init__(self, home: Home, on_ready: Callable[[], None]) -> None:
        self._home = home
        self._on_ready = on_ready
        self._loop = asyncio.get_running_loop()
        self._executor = ThreadPoolExecutor(1, "processor")
        self._done: asyncio.Future[None] = self._loop.create_future()
        self._stop = threading.Event()
        self._zones: frozenset[str] | None = None

    async def run(self) -> None:
        self._processor = await self._call_in_thread(Processor, self._home, self._send_messages)
        self._log = require_kafka_log(self._home.open_log())
        self._membership, self._heartbeat = Membership(self._log), ProcessorHeartbeat(self._log)
        self._app: Any = App(self._log.get_topic_name("streams"))
        self._batches: Any = self._app.channel(maxsize=1)
        self._app.agent(self._batches, name="reduce")(self._consume_batches)
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(signal_number, self._request_stop)
        jobs = (self._run_app, self._read_batches, lambda: asyncio.to_thread(self._membership.run, self._stop))
        tasks = [asyncio.create_task(self._run_job(job)) for job in jobs]
        try:
            await self._done
            await self._call_in_thread(self._processor.publish_due_messages, float("inf"))
        finally:
            self._stop.set()
            await self._call_in_thread(self._processor.close)
            await self._app.stop()
            for task in tasks:
                task.cancel()
            self._log.close()

    async def _consume_batches(self, batches: AsyncIterable[Batch]) -> None:
        async for batch in batches:
            await self._call_or_stop(self._process_batch, batch)

    def _process_batch(self, batch: Batch) -> None:
        for zone, records in batch.records.items():
            self._processor.process_records(zone, records)
        self._processor.publish_due_messages(batch.polled_at)
        self._heartbeat.send_if_due(len(self._zones or ()))  # from this thread, so that a stuck processor sends none

    async def _read_batches(self) -> None:
        with (
            closing(TopicFollower(self._log.cluster, wait_ms=_FETCH_WAIT_MS)) as tail,
            ThreadPoolExecutor(1, "tail") as thread,
        ):
            while not self._done.done():
                if (zones := self._membership.zones) is not None and zones != self._zones:
                    if (offsets := await self._call_or_stop(self._processor.assign_zones, zones)) is None:
                        return
                    await self._loop.run_in_executor(thread, self._follow_zones, tail, offsets)
                self._membership.discover_zones(self._processor.listed_zones)
                batch = await self._loop.run_in_executor(thread, _poll_batch, tail)
                if batch.records or self._processor.has_pending_messages or self._heartbeat.is_due:
                    await self._batches.put(batch)

    def _follow_zones(self, tail: TopicFollower, offsets: dict[str, int]) -> None:
        previous = self._zones or frozenset()
        for zone in previous - offsets.keys():
            tail.remove_topic(self._log.get_topic_name(zone))
        tail.add_topics([(zone, self._log.get_topic_name(zone), offsets[zone]) for zone in offsets.keys() - previous])
        if self._zones is None:
            self._on_ready()
        self._zones = frozenset(offsets)

    def _send_messages(self, messages: Sequence[Message]) -> None:
        producer = self._log.get_producer()
        for delivery in [producer.send(topic, value, key) for topic, key, value in messages]:
            delivery.result()

    async def _call_or_stop[T](self, function: Callable[..., T], *arguments: Any) -> T | None:
        """Any error ends the worker. Left to Faust, the agent would restart and skip the records."""
        try:
            return None if self._done.done() else await self._call_in_thread(function, *arguments)
        except Exception as error:
            self._request_stop(error)
            return None

    async def _call_in_thread[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return await self._loop.run_in_executor(self._executor, function, *arguments)

    async def _run_job(self, job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
        except Exception as error:
            self._request_stop(error)

    async def _run_app(self) -> None:
        await self._app.start()
        while not self._app.crashed:  # a crash only sets this flag
            await asyncio.sleep(1)
        raise Unavailable(f"Faust stopped: {self._app.crash_reason!r}")

    def _request_stop(self, error: Exception | None = None) -> None:
        if self._done.done():
            return
        if error:
            self._done.set_exception(error)
        else:
            self._done.set_result(None)


def _poll_batch(tail: TopicFollower) -> Batch:
    """Wait up to `_POLL_SECONDS` for a record, then take those that have arrived, up to about `_BATCH_BYTES`."""
    records: dict[str, list[tuple[int, bytes]]] = defaultdict(list)
    byte_count = 0
    while byte_count < _BATCH_BYTES and (consumed := tail.poll(0 if records else _POLL_SECONDS)):
        for zone, offset, record, error in consumed:
            if error:
                raise error
            records[zone].append((offset, record))
            byte_count += len(record)
    return Batch(records, time.monotonic())
