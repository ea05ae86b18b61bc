"""Which coding sessions are live, in notes that every agent of the checkout shares."""

import hmac
import json
import time
from contextlib import suppress

from ledger.adapters.hook.shell.wrappers import LAUNCHERS, SHELLS, WRAPPERS
from ledger.core.format import values
from ledger.storage.calls import CallStore

_START_TIME_TOLERANCE_SECONDS = 2  # Linux derives a start time from the boot time, which is rounded and drifts


class Sessions:
    """`session` is the one that made this call, and `caller_pid` the process that ran the hook."""

    def __init__(self, store: CallStore, secret: bytes, session: str, caller_pid: int) -> None:
        self.store, self.session = store, session
        self._secret, self._caller_pid = secret, caller_pid

    def make_key(self, *parts: str) -> bytes:
        """Return a call store key that is equal for every agent, unlike the keys of an agent's own notes."""
        return hmac.digest(self._secret, b"evidence-ledger hold v1\n" + values.encode_canonical(parts), "sha256")

    def mark_live(self) -> None:
        self.store.put(self.make_key("harness", self.session), json.dumps([self._find_harness_pid(), time.time()]))

    def mark_ended(self) -> None:
        self.store.delete(self.make_key("harness", self.session))

    def is_live(self, session: str) -> bool:
        import psutil  # slow to import, and needed only for writes

        pid, marked_time = json.loads(self.store.get(self.make_key("harness", session)) or "[null, 0]")
        with suppress(psutil.Error):
            if pid and (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                return bool(
                    process.create_time() < marked_time + _START_TIME_TOLERANCE_SECONDS
                )  # else the pid was reused
        return False

    def _find_harness_pid(self) -> int | None:
        """The nearest process, from the hook's parent up, that is not a shell or a wrapper."""
        import psutil

        with suppress(psutil.Error):
            process: psutil.Process | None = psutil.Process(self._caller_pid)
            while process and process.name() in (*SHELLS, *WRAPPERS, *LAUNCHERS):
                process = process.parent()
            return process.pid if process else None
        return None
