"""Refuses the retry of a call whose effect may have happened.

A call is noted before it runs, and the note is deleted once its outcome is known. A note without a live process
therefore marks an unknown outcome, and only then is the zone asked whether the decision has been settled.
"""

import json
import os
from functools import cache

from ledger.calls.identity import CallIdentity
from ledger.client.connection import Connection
from ledger.client.decision import AsyncDecision
from ledger.core.format.ids import parse_id
from ledger.errors import Refused
from ledger.gatekeeper.lookups import AUTHORIZATION, DECISION


class Attempt:
    """The note of one execution."""

    def __init__(self, connection: Connection, identity: CallIdentity, decision: AsyncDecision) -> None:
        self._store, self._identity, self._decision = connection.call_store, identity, decision
        suffix = os.urandom(8)  # equal calls may run concurrently
        self._keys = [prefix + suffix for prefix in identity.attempt_keys]

    def mark_running(self) -> None:
        self._save(_get_own_process_identity(os.getpid()))

    def mark_unknown(self) -> None:
        self._save(None)

    def mark_suspended(self) -> None:
        self._save(None, self._identity.replay_key.hex())

    def delete(self) -> None:
        self._store.delete(*self._keys)

    def _save(self, *state: object) -> None:
        note = json.dumps([self._decision.zone, self._decision.id, *state])
        self._store.put_all(dict.fromkeys(self._keys, note), expires=False)


def refuse_unsettled_retry(connection: Connection, identity: CallIdentity) -> None:
    """Raise Refused if an equal call may have taken effect, and nobody has settled it."""
    store = connection.call_store
    for key, note in (row for prefix in identity.attempt_keys for row in store.list_by_prefix(prefix)):
        zone, decision_id, process, *suspended_call = json.loads(note)
        if process and process == _get_process_identity(process[0]):
            continue
        if identity.call.resumed and suspended_call == [identity.replay_key.hex()]:
            continue
        previous = connection.state_reader.look_up(zone, DECISION, parse_id(decision_id))
        if previous and (previous.unsettled or (previous.state == "executed" and not previous.repeatable)):
            if (terms := connection.state_reader.look_up(zone, AUTHORIZATION)) and terms.policy.observe:
                return
            raise make_unknown_outcome_refusal(decision_id)
        store.delete(key)


def make_unknown_outcome_refusal(decision_id: str) -> Refused:
    message = (
        "unknown_outcome: This same call was started before and may have taken effect. Do not repeat it:"
        f" a person must find out, then run `ledger settle {decision_id}`."
    )
    return Refused("unknown_outcome", message, decision_id)


def _get_process_identity(pid: int) -> list[float] | None:
    """Return the pid and start time of a live process. The pid alone can be reused."""
    import psutil  # imported here to keep start-up quick

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else [pid, process.create_time()]
    except psutil.Error:
        return None


_get_own_process_identity = cache(_get_process_identity)
