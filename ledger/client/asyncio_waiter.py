"""Waiting under asyncio. Writes go through the outbox's thread, so tasks that ask together share a batch."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from ledger.client.outbox import Outbox


class AsyncioWaiter:
    async def run_blocking[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.to_thread(function, *arguments)

    async def wait_until_durable(self, outbox: Outbox, written: Future[None]) -> None:
        outbox.schedule_send(immediately=True)
        await _make_waiter(written)
        written.result()

    async def wait_for_result[T](self, future: Future[T], timeout: float) -> T:
        if not future.done():
            waiter = _make_waiter(future)
            timer = waiter.get_loop().call_later(timeout, _release_waiter, waiter)
            try:
                await waiter
            finally:
                timer.cancel()
        return future.result(0)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class _LoopNotifier:
    """Wakes a loop from another thread: once for all the futures that a batch finishes, not once for each."""

    def __init__(self) -> None:
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._is_scheduled = False

    def notify_waiter(self, waiter: asyncio.Future[None], _finished: object) -> None:
        if waiter.done():
            return
        self._waiters.append(waiter)
        if not self._is_scheduled:
            self._is_scheduled = True
            with suppress(RuntimeError):  # the loop has closed
                waiter.get_loop().call_soon_threadsafe(self._release_waiters)

    def _release_waiters(self) -> None:
        self._is_scheduled = False
        while self._waiters:
            _release_waiter(self._waiters.popleft())


_notifiers: WeakKeyDictionary[asyncio.AbstractEventLoop, _LoopNotifier] = WeakKeyDictionary()


def _make_waiter(future: Future[Any]) -> asyncio.Future[None]:
    """Unlike `wrap_future`, cancelling the task leaves the future alone: the write goes on, and may yet succeed."""
    loop = asyncio.get_running_loop()
    waiter, notifier = loop.create_future(), _notifiers.get(loop) or _notifiers.setdefault(loop, _LoopNotifier())
    future.add_done_callback(partial(notifier.notify_waiter, waiter))
    return waiter


def _release_waiter(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
