"""The state of a running gatekeeper, for probes and Prometheus. Other threads only read it."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import cast

from ledger.core.fold_result import ConflictDetected, Discard, FoldResult
from ledger.core.format.events import Verdict

READINESS_TIMEOUT_SECONDS = 5.0
LIVENESS_TIMEOUT_SECONDS = 300.0


@dataclass
class ServerStatus:
    served_zones: tuple[str, ...] = ()
    halted_zones: tuple[str, ...] = ()
    peer_count: int = 0
    active_at: float = field(default_factory=time.monotonic)  # when it last rebalanced its zones
    echoed_at: float = float("-inf")
    counts: Counter[tuple[str, str, str]] = field(default_factory=Counter)  # by counter, zone and label

    @property
    def is_alive(self) -> bool:
        return time.monotonic() - self.active_at < LIVENESS_TIMEOUT_SECONDS

    @property
    def is_ready(self) -> bool:
        """It has caught up, and its own heartbeats come back from the broker."""
        return time.monotonic() - self.echoed_at < READINESS_TIMEOUT_SECONDS

    def count_step(self, zone: str, step: FoldResult) -> None:
        if isinstance(step, Discard):
            self.counts["discards", zone, step.reason] += 1
            return
        self.counts["events", zone, ""] += len(step.batch.ids)
        for encoded in step.verdicts:
            verdict = cast(Verdict, encoded.event)
            failed_check = None if verdict.allowed else verdict.failed_check
            self.counts["verdicts", zone, failed_check.reason if failed_check else "allowed"] += 1
        for signal in step.signals:
            if isinstance(signal, ConflictDetected):
                self.counts["conflicts", zone, "landed" if signal.unprevented else "prevented"] += 1
        for problem in step.problems:
            self.counts["problems", zone, problem.kind] += 1
