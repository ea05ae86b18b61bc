"""An agent's history of goals and syntheses. It is stored in the log, so it survives a restart."""

from collections.abc import Iterable

from ledger.client.agent import EventReference, Recorded
from ledger.client.blocking import Agent
from ledger.client.principal_client import build_event
from ledger.client.wait_strategy import run_sync
from ledger.core.format.events import Reference
from ledger.core.format.events.tool_events import Experience, Milestone
from ledger.core.format.fields import MAX_NAME_LENGTH
from ledger.core.format.ids import parse_id
from ledger.core.tool_state import SynthesisHistoryEntry, ToolTables

_MAX_LESSON_LENGTH = 2000  # characters


class SynthesisHistoryStore:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent.inner

    def record_milestone(
        self,
        subject: str,
        milestone: Milestone,
        lesson: str = "",
        depends_on: Iterable[EventReference] = (),
        attempts: int = 0,
    ) -> Recorded:
        zone, causes = self._agent.zone, [Reference(id=parse_id(each.id), zone=each.zone) for each in depends_on]
        fields = {
            "milestone": milestone,
            "attempts": attempts,
            "lesson": lesson[:_MAX_LESSON_LENGTH],
            "dependencies": causes,
        }
        experience = build_event(Experience, subject=subject[:MAX_NAME_LENGTH], **fields)
        run_sync(self._agent.sync_dependencies(zone, causes))
        run_sync(self._agent.send_event(zone, experience))
        return Recorded(experience.event.id, zone)

    def get_recent_entries(self, subject: str) -> list[SynthesisHistoryEntry]:
        """Return the most recent entries for `subject`, oldest first."""
        with self._agent.connection.replica.open_view(self._agent.zone) as zone:
            history = ToolTables(zone).histories.get(f"{self._agent.name} {subject[:MAX_NAME_LENGTH]}")
            return list(history.entries) if history else []

    def get_failure_feedback(self, subject: str) -> list[str]:
        return [
            each.lesson
            for each in self.get_recent_entries(subject)
            if each.milestone in ("exhausted", "sent_back", "failed")
        ]

    def compute_mean_attempt_count(self) -> float:
        """The mean number of attempts that a synthesis has taken in this zone."""
        with self._agent.connection.replica.open_view(self._agent.zone) as zone:
            counts = dict(ToolTables(zone).counters.items())
        return 1 + counts.get("retries", 0) / max(counts.get("validated", 0) + counts.get("exhausted", 0), 1)
