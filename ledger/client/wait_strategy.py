"""The only difference between the blocking SDK and the asyncio one: how they wait."""

import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, suppress
from types import TracebackType
from typing import Any, Protocol

from ledger.client.outbox import Outbox
from ledger.errors import LedgerError


class WaitStrategy(Protocol):
    async def run_blocking[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a function that may block."""

    async def wait_until_durable(self, outbox: Outbox, written: Future[None]) -> None:
        """Send the queued events of `outbox`, and wait until `written` reports that one is durable."""

    async def wait_for_result[T](self, future: Future[T], timeout: float) -> T: ...

    async def sleep(self, seconds: float) -> None: ...


class BlockingWaiter:
    """These coroutines block and never suspend, so `run_sync` can run any coroutine that awaits only them."""

    async def run_blocking[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)

    async def wait_until_durable(self, outbox: Outbox, written: Future[None]) -> None:
        with suppress(LedgerError):  # `written` says what the failure means for this event
            outbox.send_queued_events(until=written)
        written.result()

    async def wait_for_result[T](self, future: Future[T], timeout: float) -> T:
        return future.result(timeout)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class SyncContextManager[T]:
    """Adapts an asynchronous context manager that never suspends to a plain `with`."""

    def __init__(self, inner: AbstractAsyncContextManager[T]) -> None:
        self._inner = inner

    def __enter__(self) -> T:
        return run_sync(self._inner.__aenter__())

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        run_sync(self._inner.__aexit__(kind, error, traceback))


def run_sync[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, without an event loop."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking call tried to suspend")
