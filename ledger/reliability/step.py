"""A step is a function of one argument that can be called blocking or awaited, whichever kind it wraps."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any

from ledger.client.wait_strategy import BlockingWaiter, WaitStrategy, run_sync
from ledger.errors import InvalidInput

type Function[A, B] = Callable[[A], Awaitable[B]] | Callable[[A], B]


class ExecutionMode:
    """How the caller waits. Blocking, steps run in turn; under asyncio, independent ones run at once."""

    def __init__(self, *, on_loop: bool) -> None:
        self.on_loop = on_loop
        self.wait_strategy: WaitStrategy = BlockingWaiter()
        if on_loop:
            from ledger.client.asyncio_waiter import AsyncioWaiter  # blocking programs do not pay for importing asyncio

            self.wait_strategy = AsyncioWaiter()

    async def call_function(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if isinstance(function, Step):
            return await function.body(self, *arguments)
        is_coroutine_function = inspect.iscoroutinefunction(function)
        result = (
            function(*arguments)
            if is_coroutine_function
            else await self.wait_strategy.run_blocking(function, *arguments)
        )
        if not inspect.isawaitable(result):
            return result
        if not self.on_loop:
            getattr(result, "close", lambda: None)()
            raise InvalidInput(f"{get_step_name(function)} is a coroutine function, so use `await step.run(value)`")
        return await result

    async def gather_results[B](self, calls: Iterable[Callable[[], Coroutine[Any, Any, B]]]) -> list[B]:
        if not self.on_loop:
            return [await call() for call in calls]
        import asyncio

        tasks = [asyncio.ensure_future(call()) for call in calls]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:  # if one task failed, the other results are not needed
                task.cancel()


class Step[A, B]:
    """A composable function. Call it to block, or await `run`. `contract` describes it in words."""

    def __init__(self, body: Callable[..., Coroutine[Any, Any, B]], contract: str) -> None:
        self.body = body
        self.contract = contract  # what it does and promises, for people

    def __call__(self, value: A, *more: Any) -> B:
        return run_sync(self.body(ExecutionMode(on_loop=False), value, *more))

    async def run(self, value: A) -> B:
        """Run the step on `value` under asyncio, and return its output."""
        return await self.body(ExecutionMode(on_loop=True), value)

    def then[C](self, next_step: Function[B, C]) -> Step[A, C]:
        """Return a step that passes this step's output to `next_step`."""

        async def run_step(mode: ExecutionMode, value: A) -> C:
            result: C = await mode.call_function(next_step, await self.body(mode, value))
            return result

        return Step(run_step, f"{self.contract}, then {get_step_name(next_step)}")

    def __repr__(self) -> str:
        return f"<Step: {self.contract}>"


def get_step_name(function: object) -> str:
    return function.contract if isinstance(function, Step) else getattr(function, "__name__", type(function).__name__)
