"""The agents' shared store: versioned resources and a task board. It allows and logs every access."""

import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS resources (name TEXT PRIMARY KEY, version INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS board (task INTEGER PRIMARY KEY, state TEXT NOT NULL, id TEXT, zone TEXT);
CREATE INDEX IF NOT EXISTS board_by_state ON board (state);
CREATE TABLE IF NOT EXISTS history (attempt TEXT NOT NULL, operation TEXT NOT NULL, name TEXT NOT NULL);
"""

Operation = Literal["read", "start", "write", "finish"]


class Access(NamedTuple):
    attempt: str
    operation: Operation
    name: str  # a resource; for start and finish, a task's number


class TaskEventReference(NamedTuple):
    """The ledger event of a finished task, which dependent tasks cite."""

    id: str
    zone: str


class SharedStore:
    def __init__(self, path: Path) -> None:
        self._sql = sqlite3.connect(path, isolation_level=None)
        self._sql.executescript(_SCHEMA)

    def close(self) -> None:
        self._sql.close()

    def get_version(self, name: str) -> int:
        row = self._sql.execute("SELECT version FROM resources WHERE name = ?", (name,)).fetchone()
        return int(row[0]) if row else 0

    def read_resource(self, attempt: str, name: str) -> int:
        self._log_access(attempt, "read", name)
        return self.get_version(name)

    def write_resource(self, attempt: str, name: str) -> int:
        """Increment the version of `name` and return it. The last writer wins."""
        self._log_access(attempt, "write", name)
        self._sql.execute(
            "INSERT INTO resources VALUES (?, 1) ON CONFLICT DO UPDATE SET version = version + 1", (name,)
        )
        return self.get_version(name)

    def publish_tasks(self, tasks: Iterable[int]) -> None:
        """Add a batch of tasks to the board, and delete the previous batch's unstarted tasks."""
        self._sql.execute("DELETE FROM board WHERE state = 'open'")
        self._sql.executemany("INSERT INTO board (task, state) VALUES (?, 'open')", ((task,) for task in tasks))

    def list_open_tasks(self) -> list[int]:
        return [task for (task,) in self._sql.execute("SELECT task FROM board WHERE state = 'open' ORDER BY task")]

    def is_drained(self) -> bool:
        return not self._sql.execute("SELECT 1 FROM board WHERE state IN ('open', 'started')").fetchone()

    def get_task_event(self, task: int) -> TaskEventReference | None:
        row = self._sql.execute("SELECT id, zone FROM board WHERE task = ? AND state = 'done'", (task,)).fetchone()
        return TaskEventReference(*row) if row else None

    def start_task(self, attempt: str, task: int) -> None:
        self._log_access(attempt, "start", str(task))
        self._sql.execute("UPDATE board SET state = 'started' WHERE task = ? AND state = 'open'", (task,))

    def finish_task(self, attempt: str, task: int, receipt: TaskEventReference) -> bool:
        """Mark `task` as done, and return whether `attempt` was the first to finish it."""
        self._log_access(attempt, "finish", str(task))
        is_first = self.get_task_event(task) is None
        if is_first:
            self._sql.execute("REPLACE INTO board VALUES (?, 'done', ?, ?)", (task, *receipt))
        return is_first

    def read_history(self) -> list[Access]:
        return [Access(*row) for row in self._sql.execute("SELECT * FROM history ORDER BY rowid")]

    def _log_access(self, attempt: str, operation: Operation, name: str) -> None:
        self._sql.execute("INSERT INTO history VALUES (?, ?, ?)", (attempt, operation, name))
