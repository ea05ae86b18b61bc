"""The blocking SDK: the same coroutines, run to their end on the caller's thread."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate

from ledger.client.agent import AsyncAgent
from ledger.client.approver import AsyncApprover
from ledger.client.decision import AS_PROPOSED, AsyncDecision, Run
from ledger.client.wait_strategy import SyncContextManager, run_sync
from ledger.core.decision_states import DecisionState

type Method[**P, T] = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]


def _make_blocking[**P, T](method: Method[P, T]) -> Callable[Concatenate[Any, P], T]:
    @wraps(method)
    def call_blocking(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_sync(method(self.inner, *args, **kwargs))

    return call_blocking


def _make_blocking_with_decision[**P](method: Method[P, AsyncDecision]) -> Callable[Concatenate[Any, P], Decision]:
    @wraps(method)
    def call_blocking(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> Decision:
        return Decision(run_sync(method(self.inner, *args, **kwargs)))

    return call_blocking


class Execution(SyncContextManager[Run]):
    """`with decision.execute() as run:`"""


class Decision:
    """A proposal that the gate has accepted. It has `id`, `zone` and `action`."""

    def __init__(self, inner: AsyncDecision) -> None:
        self.inner = inner
        self.id, self.zone, self.action = inner.id, inner.zone, inner.action

    def __repr__(self) -> str:
        return repr(self.inner)

    @property
    def state(self) -> DecisionState:
        """The current state, read from the log."""
        return run_sync(self.inner.refresh())

    def execute(self, timeout: float | None = 0, *, input: object = AS_PROPOSED) -> Execution:
        return Execution(self.inner.execute(timeout, input=input))

    execute.__doc__ = AsyncDecision.execute.__doc__
    start = _make_blocking(AsyncDecision.start)
    finish = _make_blocking(AsyncDecision.finish)
    cancel = _make_blocking(AsyncDecision.cancel)
    renew = _make_blocking(AsyncDecision.renew)
    settle = _make_blocking(AsyncDecision.settle)


class Agent:
    """An agent, from `Book.agent`. It has `name` and `zone`."""

    def __init__(self, inner: AsyncAgent) -> None:
        self.inner = inner
        self.name, self.zone, self.gated = inner.name, inner.zone, inner.gated

    record = _make_blocking(AsyncAgent.record)
    propose = _make_blocking_with_decision(AsyncAgent.propose)
    decision = _make_blocking_with_decision(AsyncAgent.decision)
    version = _make_blocking(AsyncAgent.version)
    report_change = _make_blocking(AsyncAgent.report_change)
    declare = _make_blocking(AsyncAgent.declare)
    flush = _make_blocking(AsyncAgent.flush)


class Approver:
    """A person who answers decisions with their own key, from `Book.approver`."""

    def __init__(self, inner: AsyncApprover) -> None:
        self.inner = inner
        self.name = inner.name

    approve = _make_blocking(AsyncApprover.approve)
    reject = _make_blocking(AsyncApprover.reject)
    settle = _make_blocking(AsyncApprover.settle)
    judge = _make_blocking(AsyncApprover.judge)
    acknowledge = _make_blocking(AsyncApprover.acknowledge)
