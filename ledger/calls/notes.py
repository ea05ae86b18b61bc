"""What the call store says about one call: the decision that it waits for, and the versions that it relies on."""

from collections.abc import Iterable, Mapping

from ledger.calls.identity import CallIdentity
from ledger.client.agent import AsyncAgent
from ledger.client.decision import AsyncDecision
from ledger.core.decision_states import has_ended, has_run
from ledger.errors import Refused


class CallNotes:
    def __init__(self, agent: AsyncAgent, identity: CallIdentity) -> None:
        self._agent, self._identity, self._store = agent, identity, agent.connection.call_store

    async def find_held_decision(self) -> tuple[AsyncDecision | None, bool]:
        """Return the held or rejected decision that this call continues, if any, and whether its content is equal."""
        identity = self._identity
        replayed_id, repeated_id, edited_id = await self._agent.wait_strategy.run_blocking(self._load_decision_ids)
        if replayed_id:
            replayed = await self._agent.decision(replayed_id)
            if has_run(replayed.state) or not has_ended(replayed.state):
                return replayed, True
        if repeated_id:  # a model that was told to wait calls again under a new id
            repeated = await self._agent.decision(repeated_id)
            if not has_run(repeated.state):
                await self._agent.wait_strategy.run_blocking(self.save_held, repeated.id)
                return repeated, True
            self._store.delete(*identity.held_keys, if_value=repeated.id)
        # Frameworks let arguments be edited on resuming. The gate will refuse these as not the ones approved.
        if edited_id and (edited := await self._agent.decision(edited_id)).state == "approved":
            return edited, False
        return None, True

    def save_held(self, decision_id: str) -> str:
        """Return the decision that stands for this call, which is another if an equal call was held first."""
        identity = self._identity
        self._store.put_all(dict.fromkeys(identity.held_keys, decision_id), replace=False)
        first_id = self._store.get_first(reversed(identity.held_keys)) or decision_id
        if identity.slot is not None:
            self._store.put_all(dict.fromkeys([identity.replay_key, identity.slot_key], first_id))
        return first_id

    def was_held(self, decision_id: str) -> bool:
        return self._store.get_first(self._identity.held_keys) == decision_id

    def delete_slot(self) -> None:
        """Let a call with this position and id be proposed again."""
        self._store.delete(self._identity.replay_key, self._identity.slot_key)

    def apply_refusal(self, decision: AsyncDecision, refusal: Refused) -> None:
        """The caller has now been told, so its next call is a new proposal. A person's rejection stands."""
        if refusal.reason == "input_changed":
            self._store.delete(self._identity.slot_key)
        elif refusal.reason == "input_unavailable" or (has_ended(decision.state) and refusal.reason != "rejected"):
            self._store.delete(*self._identity.held_keys, if_value=decision.id)

    def claim_result(self, decision_id: str) -> None:
        """Without a conversation, the log cannot say which run a decision's result belongs to."""
        if not self._identity.call.conversation and self._identity.slot is not None:
            self._store.put(self._identity.make_result_key(decision_id), decision_id)

    def owns_result(self, decision_id: str) -> bool:
        return bool(self._identity.call.conversation or self._store.get(self._identity.make_result_key(decision_id)))

    def get_versions_read(self, resources: Iterable[str]) -> dict[str, str]:
        versions = {name: self._store.get_first(self._identity.make_read_keys(name)) for name in resources}
        return {name: version for name, version in versions.items() if version}

    def save_versions_read(self, versions: Mapping[str, str]) -> None:
        if versions:
            self._store.put_all(
                {key: versions[name] for name in versions for key in self._identity.make_read_keys(name)}
            )

    def _load_decision_ids(self) -> tuple[str | None, str | None, str | None]:
        identity, store = self._identity, self._store
        if identity.call.environment and (stored_id := store.get_first(stored_keys := identity.make_held_keys(""))):
            # A note that was stored without an environment moves to the first one that repeats the call.
            store.put_all(dict.fromkeys(identity.held_keys, stored_id), replace=False)
            store.delete(*stored_keys)
        repeated_id = store.get_first(identity.held_keys)
        if identity.slot is None:
            return None, repeated_id, None
        return store.get(identity.replay_key), repeated_id, store.get(identity.slot_key)
