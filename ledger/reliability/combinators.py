"""Ways to make one step out of others."""

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ledger.core.format.values import encode_canonical
from ledger.errors import InvalidInput
from ledger.reliability.step import ExecutionMode, Function, Step, get_step_name


def compose[A, B, C](first: Function[A, B], second: Function[B, C]) -> Step[A, C]:
    """Chain two functions. Use `.then` to add more.

    Args:
        first: Receives the input.
        second: Receives the output of `first`.

    Returns:
        A step that computes `second(first(value))`.
    """

    async def run_step(mode: ExecutionMode, value: A) -> Any:
        return await mode.call_function(first, value)

    return Step[A, B](run_step, get_step_name(first)).then(second)


def map_over[A, B](step: Function[A, B]) -> Step[Iterable[A], list[B]]:
    """Apply a function to each item of an iterable, concurrently under asyncio.

    Args:
        step: The function of one item.

    Returns:
        A step that returns the results in input order.
    """

    async def run_step(mode: ExecutionMode, values: Iterable[A]) -> list[B]:
        return await mode.gather_results(partial(mode.call_function, step, value) for value in values)

    return Step(run_step, f"({get_step_name(step)}) on each")


def fold[B, A](step: Callable[[B, A], Awaitable[B]] | Callable[[B, A], B], start: B) -> Step[Iterable[A], B]:
    """Reduce an iterable to one value.

    Args:
        step: Called as `step(total, item)`; returns the new total.
        start: The initial total.

    Returns:
        A step that returns the final total.
    """

    async def run_step(mode: ExecutionMode, values: Iterable[A]) -> B:
        total = start
        for value in values:
            total = await mode.call_function(step, total, value)
        return total

    return Step(run_step, f"fold with {get_step_name(step)}")


def decompose[A, B, K: Hashable](
    plan: Function[A, Mapping[K, Iterable[K]]],
    solve: Callable[[K, dict[K, B]], Awaitable[B]] | Callable[[K, dict[K, B]], B],
) -> Step[A, dict[K, B]]:
    """Split a goal into subtasks, and solve them in dependency order.

    Args:
        plan: Maps the goal to `{subtask: its dependencies}`.
        solve: Called with a subtask and the results of its dependencies.

    Returns:
        A step that returns each subtask's result. It raises InvalidInput for a cycle or an unknown dependency.
    """

    async def run_step(mode: ExecutionMode, goal: A) -> dict[K, B]:
        dependencies = {subtask: list(needed) for subtask, needed in (await mode.call_function(plan, goal)).items()}
        order, results = _build_sorter(dependencies), dict[K, B]()
        while ready := order.get_ready():
            calls = (
                partial(mode.call_function, solve, each, {need: results[need] for need in dependencies[each]})
                for each in ready
            )
            results |= zip(ready, await mode.gather_results(calls), strict=True)
            order.done(*ready)
        return results

    return Step(run_step, f"plan with {get_step_name(plan)}, then solve each part with {get_step_name(solve)}")


@dataclass(frozen=True)
class Vote[B]:
    """`leaders` holds the answer with the most votes, or all those that tie."""

    leaders: list[B]
    share: float
    answers: list[B]


def integrate[A, B](
    voters: Sequence[Function[A, B]], *, key: Callable[[B], Hashable] = encode_canonical
) -> Step[A, Vote[B]]:
    """Take a vote among several functions.

    Args:
        voters: The functions, each called with the same input.
        key: Answers with equal keys count as the same answer.

    Returns:
        A step that returns a `Vote`.

    Raises:
        InvalidInput: `voters` is empty.
    """
    if not voters:
        raise InvalidInput("voters: expected at least one function, got none")

    async def run_step(mode: ExecutionMode, value: A) -> Vote[B]:
        answers: list[B] = await mode.gather_results(partial(mode.call_function, voter, value) for voter in voters)
        keys = [key(answer) for answer in answers]
        counts = Counter(keys)
        max_count = max(counts.values())
        leaders = [answers[keys.index(each)] for each, count in counts.items() if count == max_count]
        return Vote(leaders, max_count / len(answers), answers)

    return Step(run_step, f"a vote of {', '.join(map(get_step_name, voters))}")


def _build_sorter[K: Hashable](dependencies: Mapping[K, list[K]]) -> TopologicalSorter[K]:
    if unplanned := [need for needed in dependencies.values() for need in needed if need not in dependencies]:
        raise InvalidInput(f"the plan needs {unplanned[0]!r}, which is not one of its subtasks")
    order = TopologicalSorter(dependencies)
    try:
        order.prepare()
    except CycleError as error:
        raise InvalidInput(f"the plan has a cycle: {' → '.join(map(repr, error.args[1]))}") from None
    return order
