"""A live stream of items, read with `for` or `async for` until it is closed."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from typing import Self

POLL_SECONDS = 0.1
type BatchGenerator[T] = Generator[Sequence[T]]  # yields new items, or an empty batch after about POLL_SECONDS


class Feed[T]:
    """A live stream for one reader at a time. Any thread may call `close`, which ends the reader's loop."""

    def __init__(self, batches: BatchGenerator[T]) -> None:
        self._batches = batches
        self._buffer: deque[T] = deque()
        self._lock = threading.Lock()
        self._is_closed = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if (item := self.poll(float("inf"))) is None:
            raise StopIteration
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while not self._is_closed:
            if self._buffer:
                return self._buffer.popleft()
            await asyncio.to_thread(self._fetch_batch)  # if this is cancelled, its items stay in `_buffer`
        raise StopAsyncIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)

    def poll(self, timeout: float) -> T | None:
        """Wait for the next item.

        Args:
            timeout: The approximate maximum wait, in seconds.

        Returns:
            The item, or None if the wait timed out or the feed is closed.

        Raises:
            LedgerError: The log or the topic cannot be read.
        """
        deadline = time.monotonic() + timeout
        while not self._buffer and not self._is_closed:
            self._fetch_batch()
            if time.monotonic() >= deadline:
                break
        return self._buffer.popleft() if self._buffer and not self._is_closed else None

    def close(self) -> None:
        """End the feed, and release its connections."""
        self._is_closed = True
        with self._lock:
            self._batches.close()

    def _fetch_batch(self) -> None:
        with self._lock:
            try:
                self._buffer += next(self._batches)
            except StopIteration:
                self._is_closed = True
