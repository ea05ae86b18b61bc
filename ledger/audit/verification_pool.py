"""Verifies and decodes records in parallel worker processes.

The calling process folds the records, and decodes chunks itself whenever it would otherwise wait. The workers are
plain subprocesses, because `multiprocessing` would either fork a process that has threads and Kafka clients, or
import the caller's script again.
"""

import gc
import os
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple

from ledger.core.format.records import Batch, Header, open_record
from ledger.errors import BadEvidence, Unavailable

CHUNK_RECORDS = 200
CHUNK_BYTES = 2**18
CHUNKS_BEFORE_WORKERS = 3  # decoding a smaller log takes less time than starting a worker
MAX_WORKERS = 7  # one fold cannot keep up with more
_CHUNKS_PER_WORKER = 3  # keeps a worker busy while the caller folds


class Row(NamedTuple):
    zone: str
    offset: int
    record: bytes


DecodedRow = tuple[Row, Batch | bytes]  # an invalid record stays as bytes, for the fold to discard


@dataclass
class _Job:
    rows: list[Row]
    worker: _Worker | None = None  # None unless a worker is decoding the rows
    decoded: Iterable[DecodedRow] = ()


def decode_rows(rows: Iterable[Row]) -> Generator[DecodedRow]:
    """Yield each row with its decoded batch, in order. Reads ahead by a few chunks for each worker."""
    chunks, jobs = _split_into_chunks(rows), deque[_Job]()
    for chunk in islice(chunks, CHUNKS_BEFORE_WORKERS):
        yield from _decode_chunk(chunk)
    if (first_chunk := next(chunks, None)) is None:
        return
    with ExitStack() as stack:
        worker_count = min((os.cpu_count() or 1) - 1, MAX_WORKERS)
        workers = [stack.enter_context(closing(_Worker())) for _ in range(worker_count)]
        jobs.append(_Job(first_chunk, decoded=_decode_chunk(first_chunk)))
        while True:
            for worker in workers:
                worker.collect_results()
            can_queue = len(jobs) < (worker_count + 2) * _CHUNKS_PER_WORKER
            free_worker = next((worker for worker in workers if worker.has_capacity), None)
            can_fold = jobs and jobs[0].worker is None
            if can_queue and (free_worker or not can_fold) and (next_chunk := next(chunks, None)):
                jobs.append(
                    free_worker.submit_chunk(next_chunk)
                    if free_worker
                    else _Job(next_chunk, decoded=_decode_chunk(next_chunk))
                )
            elif not jobs:
                return
            elif busy_worker := jobs[0].worker:
                busy_worker.collect_results(wait=True)
            else:
                yield from jobs.popleft().decoded


class _Worker:
    def __init__(self) -> None:
        self._pipe, child_pipe = Pipe()
        with child_pipe:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import run_worker; run_worker()"],
                stdin=child_pipe.fileno(),
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0,  # Ctrl-C is for the parent
            )
        self._jobs = deque(_Job([]) for _ in range(_CHUNKS_PER_WORKER))  # completed by the worker's readiness messages

    @property
    def has_capacity(self) -> bool:
        return len(self._jobs) < _CHUNKS_PER_WORKER

    def submit_chunk(self, rows: list[Row]) -> _Job:
        self._jobs.append(job := _Job(rows, self))
        with _translate_pipe_errors():
            self._pipe.send([row.record for row in rows])
        return job

    def collect_results(self, *, wait: bool = False) -> None:
        with _translate_pipe_errors():
            while self._jobs and (wait or self._pipe.poll()):
                job, results, wait = self._jobs.popleft(), self._pipe.recv(), False
                job.worker, job.decoded = None, map(_rebuild_batch, job.rows, results, strict=False)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()


@contextmanager
def _translate_pipe_errors() -> Iterator[None]:
    try:
        yield
    except EOFError, OSError:
        raise Unavailable("a signature verification worker exited before it had finished") from None


def run_worker() -> None:
    """Run a worker process. Receiving, decoding and sending overlap, so that neither side blocks on a full pipe."""
    pipe, decoder, sender = Connection(0), ThreadPoolExecutor(1), ThreadPoolExecutor(1)

    def send_result(fields: Future[list[Any]]) -> None:
        try:
            pipe.send(fields.result())
        except BaseException:
            os._exit(1)

    sys.setswitchinterval(1e-4)
    gc.freeze()
    try:
        for _ in range(_CHUNKS_PER_WORKER):
            pipe.send([])
        while True:
            sender.submit(
                send_result, decoder.submit(lambda records: list(map(_decode_batch_fields, records)), pipe.recv())
            )
    finally:
        os._exit(0)  # the parent closed the pipe


def _decode_chunk(rows: list[Row]) -> list[DecodedRow]:
    return [(row, _try_decode_record(row.record) or row.record) for row in rows]


def _rebuild_batch(row: Row, fields: tuple[Any, ...] | None) -> DecodedRow:
    return row, Batch(row.record, Header._make(fields[0]), *fields[1:]) if fields else row.record


def _decode_batch_fields(record: bytes) -> tuple[Any, ...] | None:
    """Return a batch's fields without its events, which cost more to pickle than to decode again on demand."""
    if (batch := _try_decode_record(record)) is None:
        return None
    return (
        tuple(batch.header),
        batch.digest,
        batch.ids,
        batch.leaves,
        batch.kinds,
        batch.has_only_notes,
        batch.version,
    )


def _try_decode_record(record: bytes) -> Batch | None:
    try:
        return open_record(record)
    except BadEvidence:
        return None


def _split_into_chunks(rows: Iterable[Row]) -> Iterator[list[Row]]:
    chunk, byte_count = [], 0
    for row in rows:
        chunk.append(row)
        byte_count += len(row.record)
        if len(chunk) >= CHUNK_RECORDS or byte_count >= CHUNK_BYTES:
            yield chunk
            chunk, byte_count = [], 0
    if chunk:
        yield chunk
