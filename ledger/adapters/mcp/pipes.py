"""Reads and writes lines under asyncio. Threads do the I/O, which works for pipes, files and terminals alike."""

import asyncio
import threading
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from typing import IO


async def read_lines(stream: IO[bytes], limit: int = -1) -> AsyncIterator[bytes]:
    """Yield the lines of `stream`, each truncated to `limit` bytes."""
    loop, queue = asyncio.get_running_loop(), asyncio.Queue[bytes](1)

    def enqueue_lines() -> None:
        with suppress(RuntimeError, CancelledError):  # the loop has ended
            while True:
                line = rest = stream.readline(limit)
                while len(rest) == limit and not rest.endswith(b"\n"):
                    rest = stream.readline(limit)
                asyncio.run_coroutine_threadsafe(queue.put(line), loop).result()
                if not line:
                    return

    threading.Thread(target=enqueue_lines, daemon=True).start()
    while line := await queue.get():
        yield line


class LineWriter:
    """Writes whole lines, in the order given. Errors are ignored: the reader detects a closed peer."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._thread = ThreadPoolExecutor(1)

    async def write(self, line: bytes) -> None:
        await asyncio.shield(asyncio.wrap_future(self._thread.submit(self._write_blocking, line)))

    async def close(self) -> None:
        with suppress(OSError):
            await asyncio.wrap_future(self._thread.submit(self._stream.close))

    def _write_blocking(self, line: bytes) -> None:
        with suppress(OSError, ValueError):
            self._stream.write(line)
            self._stream.flush()
