"""Finds conflicts in the shared store's access history. It reads no ledger, and shares no code with the gate."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ledger.planning.experiment.store import Access


@dataclass(slots=True)
class AttemptFinding:
    """The anomalies of one finished attempt."""

    task: int = -1
    duplicate: bool = False  # another attempt had finished the task
    stale_read: bool = False  # something it read had changed before it started
    lost_update: bool = False  # it overwrote a version that it had not read
    input_changed_during_run: bool = (
        False  # an input changed while it ran; no conflict, as it serializes before the writer
    )
    read_versions: dict[str, int] = field(default_factory=dict, compare=False)

    @property
    def is_sound(self) -> bool:
        return not (self.stale_read or self.lost_update)

    @property
    def is_conflict(self) -> bool:
        return self.duplicate or not self.is_sound


def check_history(history: Iterable[Access]) -> dict[str, AttemptFinding]:
    write_counts: Counter[str] = Counter()
    attempts: defaultdict[str, AttemptFinding] = defaultdict(AttemptFinding)
    finished: dict[str, AttemptFinding] = {}
    finished_tasks: set[str] = set()

    def has_changed_input(finding: AttemptFinding) -> bool:
        return any(write_counts[name] != version for name, version in finding.read_versions.items())

    for attempt, operation, name in history:
        finding = attempts[attempt]
        match operation:
            case "read":
                finding.read_versions[name] = write_counts[name]
            case "start":
                finding.stale_read = has_changed_input(finding)
            case "write":
                finding.lost_update |= finding.read_versions.pop(name, None) != write_counts[name]
                write_counts[name] += 1
            case "finish":
                finding.task, finding.duplicate = int(name), name in finished_tasks
                finding.input_changed_during_run = not finding.is_conflict and has_changed_input(finding)
                finished[attempt] = attempts.pop(attempt)
                finished_tasks.add(name)
    return finished
