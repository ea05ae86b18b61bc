"""The one definition of a call's identity: the agent, the conversation and the content.

A call has two scopes. Its *owner* is its conversation or, if the program names none, its run. Only the owner can use
an approval, or see a rejection or a result. Guards that merely refuse are wider: without a conversation, a new run
cannot be told from a retry of an old one, so an unsettled call or a stale read applies to all such runs of the agent.
"""

import hmac
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from ledger.calls.arguments import encode_comparable, to_recordable
from ledger.calls.call import ToolCall
from ledger.calls.generated import remove_generated
from ledger.calls.planning import CallPlan
from ledger.client.agent import AsyncAgent
from ledger.client.retry_keys import RetryKey, encode_keyed_call
from ledger.core.format import values
from ledger.errors import InvalidInput


def make_note_key(agent: AsyncAgent, *parts: object) -> bytes:
    """Return the key in the call store of `agent`'s note about `parts`. A part in bytes is canonical JSON already."""
    secret = agent.connection.call_store.get_note_secret(agent.name, agent.signer)
    encoded = b",".join(part if isinstance(part, bytes) else values.encode_canonical(part) for part in parts)
    return hmac.digest(secret, b"[%b]" % encoded, "sha256")


class CallIdentity:
    """The keys under which one call is found again, in the call store and in the log."""

    def __init__(self, agent: AsyncAgent, call: ToolCall) -> None:
        self.call = call
        self._agent = agent
        is_owned_by_run = call.is_bound_to_run or not call.conversation
        self._owner = [call.conversation, call.run] if is_owned_by_run else call.conversation
        self._target = [call.target] if call.target else []
        # An id without a position is an idempotency key, which holds across runs.
        self._replay_scope = call.conversation if call.position is None else self._owner
        self.slot = call.id if call.position is None else [call.position, call.id]

    @cached_property
    def input(self) -> dict[str, Any]:
        """The arguments as the ledger records them."""
        return self.convert_arguments(self.call.arguments)

    @cached_property
    def contents(self) -> list[bytes]:
        """Encodings of the input, any of which makes two calls equal. The last omits generated defaults."""
        arguments, raw = self.call.arguments, self.call.raw_arguments
        forms = [form for form in (remove_generated(arguments, raw), raw) if form is not None and form is not arguments]
        encodings = [encode_comparable(each) for each in (self.input, *map(self.convert_arguments, forms))]
        return [*(each for each in dict.fromkeys(encodings) if each != encodings[-1]), encodings[-1]]

    @cached_property
    def held_keys(self) -> list[bytes]:
        """Find a held or rejected call of the same owner, under any id."""
        return self.make_held_keys(self.call.environment)

    @cached_property
    def attempt_keys(self) -> list[bytes]:
        """Find a call that is running or unsettled."""
        return [self._make_key("attempt", self.call.conversation, content) for content in self.contents]

    @cached_property
    def slot_key(self) -> bytes:
        """Finds the held call that had this position and id, whatever its arguments."""
        return self._make_key("id", self._replay_scope, self.slot)

    @cached_property
    def replay_key(self) -> bytes:
        """Finds the held call that had this position, id and content."""
        return self._make_key("call", self._replay_scope, self.slot, self.contents[-1])

    def make_held_keys(self, environment: str) -> list[bytes]:
        """Return the keys of an equal call that was held in `environment`."""
        suffix = [{"environment": environment}] if environment else []
        return [self._make_key("held", self._owner, content, *suffix) for content in self.contents]

    def make_result_key(self, decision_id: str) -> bytes:
        """Return the key that marks a decision as run by this call's owner."""
        return self._make_key("result", self._owner, decision_id)

    def make_read_keys(self, resource: str) -> list[bytes]:
        """Return the keys of the version of `resource` that this call relies on, the most specific first.

        A run that has not read the resource itself may be continuing from a run, or another agent, that did.
        """
        call, store = self.call, self._agent.connection.call_store
        by_run = make_note_key(self._agent, "read", call.conversation, resource, call.run)
        by_agent = make_note_key(self._agent, "read", call.conversation, resource)
        shared_secret = store.get_secret("reads", lambda: os.urandom(32))
        by_any_agent = hmac.digest(shared_secret, values.encode_canonical([self._owner, resource]), "sha256")
        return [by_run, by_agent, by_any_agent] if call.conversation else [by_run, by_any_agent, by_agent]

    def make_retry_key(self, plan: CallPlan) -> RetryKey | None:
        """Return the key by which the zone recognises a replay, from any host. It does not depend on policy."""
        call = self.call
        if self.slot is None:
            return plan.retry_key
        encodings = [
            values.encode_canonical([self._replay_scope, self.slot, call.name, call.target]) + self.contents[-1]
        ]
        if call.id and (call.resumed or call.position is None):  # the log may hold it under an id alone
            key, (task, writes) = f"{call.conversation}/{call.id}", plan.stored_names
            for arguments in (call.arguments, call.arguments if call.raw_arguments is None else call.raw_arguments):
                with suppress(InvalidInput):
                    input = values.encode_canonical(arguments)
                    encodings.append(encode_keyed_call(key, call.name, task, writes, plan.attributes, input))
        return RetryKey(encodings)

    def convert_arguments(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return `arguments` in recordable form. One that has no such form is represented by its raw value."""
        converted = {}
        for name, value in arguments.items():
            try:
                converted[name] = to_recordable(value, self._agent.digest_secret)
            except InvalidInput as error:
                if self.call.raw_arguments is None or name not in self.call.raw_arguments:
                    raise InvalidInput(f"argument {name!r}: {error}") from None
                converted[name] = to_recordable(self.call.raw_arguments[name], self._agent.digest_secret)
        return converted

    def _make_key(self, kind: str, scope: object, *content: object) -> bytes:
        return make_note_key(self._agent, kind, scope, self.call.name, *content, *self._target)
