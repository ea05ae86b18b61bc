"""`@agent.gated(...)`: every call of a function becomes a decision."""

import functools
import hmac
import inspect
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from string import Formatter
from typing import Any, cast

from ledger.calls.arguments import encode_comparable, list_argument_bindings, to_recordable
from ledger.calls.bindings import compute_binding_digest
from ledger.calls.call import ToolCall
from ledger.calls.objects import HeldObjects
from ledger.calls.path import CallRun, PendingCall
from ledger.calls.planning import CallPlan, CallValues
from ledger.calls.templates import combine_spellings, format_name, format_value, list_stored_spellings
from ledger.client import arguments
from ledger.client.agent import AsyncAgent
from ledger.client.principal_client import convert_unavailable_to_refusal
from ledger.client.retry_keys import RetryKey, encode_keyed_call
from ledger.client.wait_strategy import BlockingWaiter, SyncContextManager, WaitStrategy
from ledger.core import coordinates
from ledger.core.decision_states import has_ended
from ledger.core.format import values
from ledger.core.rules.checks import list_names
from ledger.errors import InvalidInput, LedgerError, Refused

_NAME_OPTIONS = ("task", "key", "subject", "batch", "reads", "writes", "conversation")
_RECEIVERS = ("self", "cls")


def make_decorator[F: Callable[..., Any]](
    agent: AsyncAgent, action: str | None, timeout: float | None, options: Mapping[str, Any]
) -> Callable[[F], F]:
    """Validate the arguments of `agent.gated`, and return its decorator."""
    try:
        proposal_options = {name: value for name, value in options.items() if name != "conversation"}
        inspect.signature(agent.propose).bind("action", **{"rationale": "", **proposal_options}, input=None)
    except TypeError as error:
        raise InvalidInput(f"gated takes the options of propose, other than input: {error}") from None
    if not isinstance(action, str | None):
        raise InvalidInput("write @agent.gated() or @agent.gated('action', ...), with the brackets")
    arguments.parse_timeout(timeout)

    def decorate(function: F) -> F:
        if not callable(function) or not (action or hasattr(function, "__name__")):
            raise InvalidInput("gated takes a function; give the action's name if the function has none")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidInput("a generator cannot be gated: its body would run after the decision had ended")
        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        gate = _FunctionGate(agent.with_wait_strategy(_make_waiter(is_async)), function, action, timeout, options)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            bound = gate.signature.bind(*args, **kwargs)
            async with gate.execute(bound) as run:
                run.output = gate.check_result(await function(*bound.args, **bound.kwargs))
                return run.output

        def call_blocking(*args: Any, **kwargs: Any) -> Any:
            bound = gate.signature.bind(*args, **kwargs)
            with SyncContextManager(gate.execute(bound)) as run:
                run.output = gate.check_result(function(*bound.args, **bound.kwargs))
                return run.output

        return cast(F, functools.wraps(function)(call_async if is_async else call_blocking))

    return decorate


class _FunctionGate:
    """Translates the calls of one decorated function. Without a `conversation`, they own their approvals together."""

    def __init__(
        self,
        agent: AsyncAgent,
        function: Callable[..., Any],
        action: str | None,
        timeout: float | None,
        options: Mapping[str, Any],
    ) -> None:
        self.signature = inspect.signature(function)
        self._agent, self._timeout, self._action = agent, timeout, action or function.__name__
        summary = (inspect.getdoc(function) or f"Call {self._action}").partition("\n")[0]
        self._options = {"rationale": lambda **_: summary, **options}
        self._run, self._held_objects = os.urandom(16).hex(), HeldObjects()
        self._binding = compute_binding_digest(function)
        self._bound_object = getattr(function, "__self__", None)

    @asynccontextmanager
    async def execute(self, bound: inspect.BoundArguments) -> AsyncIterator[CallRun]:
        """Gate one call. Inside the block, `bound` holds the arguments that were approved."""
        complete = inspect.BoundArguments(self.signature, dict(bound.arguments))
        complete.apply_defaults()
        receiver = next(
            (complete.arguments[name] for name in _RECEIVERS if name in complete.arguments), self._bound_object
        )
        run_id = self._run if receiver is None else self._held_objects.get_run(receiver)
        pending = await self._plan_call(complete, run_id, receiver)
        decision, is_rejected = await pending.propose(), False
        if receiver is not None and pending.is_held:
            self._held_objects.add_decision(run_id, receiver, decision.id)

        def is_receiver_unchanged() -> bool:
            return receiver is None or self._held_objects.get_run(receiver) == run_id

        try:
            async with pending.execute(self._timeout, lambda _: "unknown", is_receiver_unchanged) as run:
                changed = {
                    name: value for name, value in run.arguments.items() if value is not complete.arguments[name]
                }
                bound.arguments.update(changed)
                yield run
        except Refused as refusal:
            is_rejected = refusal.reason == "rejected"
            raise
        finally:
            if has_ended(decision.state) and not is_rejected:
                self._held_objects.remove_decision(run_id, decision.id)

    def check_result[T](self, result: T) -> T:
        if inspect.iscoroutine(result):
            result.close()
            raise LedgerError(
                f"{self._action} returned a coroutine, which would run ungated, so its outcome is unknown."
                " Gate an `async def` that awaits it."
            )
        return result

    async def _plan_call(self, bound: inspect.BoundArguments, run_id: str, receiver: object) -> PendingCall:
        agent, parameters = self._agent, bound.arguments
        input = {name: value for name, value in parameters.items() if name not in _RECEIVERS}
        with convert_unavailable_to_refusal():
            formatter = _NameFormatter(agent.digest_secret)
        options = {name: _fill_option(name, value, parameters, formatter) for name, value in self._options.items()}
        task, key, subject = (options.pop(name, None) for name in ("task", "key", "subject"))
        conversation = options.pop("conversation", None)
        reads = arguments.parse_versions(options.get("reads"), "reads")
        writes = arguments.parse_names(options.pop("writes", None), "writes")
        declared = arguments.parse_attributes(options.pop("attributes", None), input)

        content = [task, key, subject, sorted(reads, key=str), sorted(writes, key=str), declared, options.get("zone")]
        call = ToolCall(
            self._action,
            input,
            conversation="" if conversation is None else format_value(to_recordable(conversation, formatter.secret)),
            run=run_id,
            target=encode_comparable(content).decode(),
            environment=repr([self._binding, *list_argument_bindings(input)]),
            is_bound_to_run=receiver is not None,
        )
        with convert_unavailable_to_refusal():
            zone = options.get("zone")
            zone = coordinates.parse_zone(zone) if zone else await agent.choose_zone(list_names(task, reads, writes))
            policy, _ = await agent.wait_strategy.run_blocking(agent.get_policy_and_grant, zone)
        keyword_arguments = ToolCall(self._action, {**bound.kwargs, **input})  # conditions can name what ** collects
        derived = CallValues(keyword_arguments, formatter.secret).derive_attributes(policy, self._action)
        plan = CallPlan(
            risk=options.pop("risk", 0.0),
            task=task,
            writes=writes,
            subject=subject,
            attributes=declared | derived,
            tracks_reads=False,
            stored_tasks=formatter.list_stored_names(self._options.get("task"), parameters),
            retry_key=None if key is None else self._make_retry_key(parameters, input, (key, task, writes), declared),
            binding="" if key is None else self._hash_binding(call.environment, receiver),
            options=options,
        )
        return PendingCall(agent, call, plan)

    def _hash_binding(self, environment: str, receiver: object) -> str:
        """The result is permanent, so it is keyed."""
        binding = environment + compute_binding_digest(receiver)
        return hmac.digest(self._agent.digest_secret, binding.encode(), "sha256")[:16].hex()

    def _make_retry_key(
        self,
        parameters: Mapping[str, Any],
        input: Mapping[str, Any],
        names: tuple[Any, Any, Any],
        attributes: Mapping[str, Any],
    ) -> RetryKey:
        """Cover the names and input in their canonical spelling, and as `str.format` and the caller spelled them."""
        key, task, writes = names
        comparable = encode_comparable(to_recordable(input, self._agent.digest_secret))
        encodings = [encode_keyed_call(key, self._action, task, writes, attributes, comparable)]
        with suppress(InvalidInput):
            key, task, writes = (
                filled
                if callable(option := self._options.get(name))
                else _fill_option(name, option, parameters, _PLAIN)
                for name, filled in zip(("key", "task", "writes"), names, strict=True)
            )
            writes = arguments.parse_names(writes, "writes")
            encodings.append(
                encode_keyed_call(key, self._action, task, writes, attributes, values.encode_canonical(input))
            )
        return RetryKey(encodings)


class _NameFormatter(Formatter):
    """`str.format`, except that a field without a format specification gets its canonical spelling."""

    def __init__(self, secret: bytes, public_template: str | None = None) -> None:
        self.secret, self._template = secret, public_template

    def format_field(self, value: Any, format_spec: str) -> str:
        try:
            recordable = to_recordable(value, self.secret)
        except InvalidInput:  # an attribute of `self` can be any object
            return format(value, format_spec)
        if format_spec:
            return format(value, format_spec)
        return format_name(recordable, self._template) if self._template else format_value(recordable)

    def list_stored_names(self, template: object, parameters: Mapping[str, Any]) -> list[str]:
        if not isinstance(template, str):
            return []
        parts = []
        for literal, field_name, format_spec, conversion in self.parse(template):
            parts.append([literal])
            if field_name is not None:
                value = self.convert_field(self.get_field(field_name, (), parameters)[0], conversion)
                specification = (format_spec or "").format_map(parameters)
                parts.append([format(value, specification)] if specification else list_stored_spellings(value))
        return combine_spellings(parts)


_PLAIN = Formatter()


def _fill_option(option: str, value: Any, parameters: Mapping[str, Any], formatter: Formatter) -> Any:
    """An option may be a function of the call's arguments, or hold templates such as "refund/{order}"."""
    if callable(value):
        return value(**parameters)
    if option == "rationale":
        formatter = _PLAIN
    elif option not in _NAME_OPTIONS:
        return value
    if isinstance(value, Mapping):  # the values are versions, which are compared with the caller's own spelling
        return {
            _fill_option(option, name, parameters, formatter): _fill_option(option, version, parameters, _PLAIN)
            for name, version in value.items()
        }
    if isinstance(value, list | tuple | set):
        return [_fill_option(option, each, parameters, formatter) for each in value]
    try:
        if isinstance(formatter, _NameFormatter) and option in ("task", "reads", "writes") and isinstance(value, str):
            formatter = _NameFormatter(formatter.secret, public_template=value)
        return formatter.vformat(value, (), parameters) if isinstance(value, str) else value
    except InvalidInput:
        raise
    except (LookupError, AttributeError, ValueError, TypeError) as error:
        raise InvalidInput(f"{option}={value!r} does not fit the function's arguments: {error!r}") from None


def _make_waiter(is_async: bool) -> WaitStrategy:
    if not is_async:
        return BlockingWaiter()
    from ledger.client.asyncio_waiter import AsyncioWaiter  # blocking programs do not pay for importing asyncio

    return AsyncioWaiter()
