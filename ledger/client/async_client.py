"""The client under asyncio."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import wraps
from itertools import islice
from types import TracebackType
from typing import TYPE_CHECKING, Any, Concatenate, Self

from ledger.client.agent import AsyncAgent
from ledger.client.approver import AsyncApprover
from ledger.client.asyncio_waiter import AsyncioWaiter
from ledger.client.client import Book, connect
from ledger.core.crypto.keys import Signer
from ledger.core.entries import Entry
from ledger.signing.keyring import Passphrase
from ledger.storage.home import HomePath, KafkaSettings

if TYPE_CHECKING:
    from ledger.monitor import Alert
    from ledger.queries.dependents import Dependent


def connect_async(
    home: HomePath = None, *, kafka: KafkaSettings | None = None, timeout: float | None = None
) -> AsyncBook:
    """Open an existing ledger for `async with`. The arguments and errors are those of `connect`."""
    return AsyncBook(connect(home, kafka=kafka, timeout=timeout))


def _make_threaded[**P, T](
    method: Callable[Concatenate[Book, P], T],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call_in_thread(self: AsyncBook, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, self.blocking, *args, **kwargs)

    return call_in_thread


class AsyncBook:
    """`Book`, with methods that are awaited."""

    def __init__(self, client: Book) -> None:
        self.blocking = client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        await self.close()

    def agent(self, coordinate: str, *, signer: Signer | None = None) -> AsyncAgent:
        return self.blocking.agent(coordinate, signer=signer).inner.with_wait_strategy(AsyncioWaiter())

    def approver(self, name: str, passphrase: Passphrase = None, *, signer: Signer | None = None) -> AsyncApprover:
        return self.blocking.approver(name, passphrase, signer=signer).inner.with_wait_strategy(AsyncioWaiter())

    async def timeline(self, *, last: int | None = None, **filters: Any) -> AsyncIterator[Entry]:
        entries = await asyncio.to_thread(self.blocking.timeline, last=last, **filters)
        while page := await asyncio.to_thread(list, islice(entries, 1000)):
            for entry in page:
                yield entry

    async def dependents(self, id: str) -> list[Dependent]:
        return await asyncio.to_thread(lambda: list(self.blocking.dependents(id)))

    async def alerts(self, pattern: str = "*", *, follow: bool = False) -> AsyncIterator[Alert]:
        """`async for` over the alerts so far; with `follow`, also over all that come."""
        if follow:
            async with await asyncio.to_thread(lambda: self.blocking.alerts(pattern, follow=True)) as feed:
                async for alert in feed:
                    yield alert
        else:
            for alert in await asyncio.to_thread(lambda: self.blocking.alerts(pattern)):
                yield alert

    close = _make_threaded(Book.close)
    zones = _make_threaded(Book.zones)
    approvals = _make_threaded(Book.approvals)
    unsettled = _make_threaded(Book.unsettled)
    request = _make_threaded(Book.request)
    live_timeline = _make_threaded(Book.live_timeline)
    show = _make_threaded(Book.show)
    metrics = _make_threaded(Book.metrics)
    verify = _make_threaded(Book.verify)
