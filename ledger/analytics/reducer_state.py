"""The reducers' state for one zone. It is kept in the zone's storage, so it commits atomically with the position."""

from dataclasses import dataclass, field

from ledger.analytics.alerts import AlertStore
from ledger.analytics.detector import ChangePointDetector
from ledger.core.format.events import Declaration
from ledger.core.state import ZoneState

Counters = dict[str, float]  # counts and sums by name; a missing name means 0


@dataclass(slots=True)
class ZoneSummary:
    pending_counters: Counters = field(default_factory=dict)  # accumulated since the last gatekeeper-signed time
    last_signed_time: int | None = None  # the last gatekeeper-signed time
    active_agent_count: int = 0  # agents with a recent attempt
    oldest_sequence: int = 0  # the lower bound of the keys in `active_agents`
    next_sequence: int = 0
    conflict_detector: ChangePointDetector = field(default_factory=ChangePointDetector)
    conflict_event_ids: list[bytes] = field(default_factory=list)  # the latest events that conflicted
    recent_batches: list[str] = field(default_factory=list)  # the latest batches of tasks
    last_discard_time: int | None = None  # set while a `rejected_records` alert is open
    discard_subjects: list[str] = field(default_factory=list)  # of the open `rejected_records` alerts
    pending_approval_count: int = 0
    next_approval_due_time: int | None = None  # no pending approval is overdue before this time
    load_period_start: int | None = None  # in an audit zone: the start of the load comparison period


@dataclass(slots=True)
class LastAttempt:
    sequence: int
    time: int


@dataclass(slots=True)
class AgentDetectorState:
    """The defection detector and recent outputs of one agent in one zone."""

    detector: ChangePointDetector = field(default_factory=ChangePointDetector)
    recent_defections: list[bool] = field(default_factory=list)  # whether each of its latest outputs defected
    defect_event_ids: list[bytes] = field(default_factory=list)  # the latest outputs that defected
    output_count: int = 0
    last_output_time: int = 0


@dataclass(slots=True)
class BatchProgress:
    """The task counts of one batch."""

    task_count: int = 0
    completed_count: int = 0


@dataclass(slots=True)
class ApprovalWait:
    start_time: int
    due_time: int
    overdue_group: list[bytes] = field(default_factory=list)  # the decisions that share its alert, once it is overdue


class ReducerState:
    def __init__(self, zone: ZoneState) -> None:
        table = zone.storage.get_table
        self.zone = zone
        self.alerts = AlertStore(zone)
        self.summaries = table("summary", str, ZoneSummary)
        self.summary = self.summaries.get("") or ZoneSummary()
        self.buckets = table("buckets", int, Counters)  # by start time
        self.bucket_prefixes = table("bucket_prefixes", int, Counters)  # signed time → its bucket's counters before it
        self.last_attempts = table("last_attempts", str, LastAttempt)  # by active agent
        self.active_agents = table("active_agents", int, str)  # by sequence number of the last attempt
        self.agent_detectors = table("agent_detectors", str, AgentDetectorState)
        self.audit_failures = table("audit_failures", bytes, bool)  # audited event → whether it failed
        self.batches = table("batches", str, BatchProgress)
        self.batch_tasks = table("batch_tasks", str, bytes)  # task → the decision that completed it, or b""
        self.pending_approvals = table("pending_approvals", bytes, ApprovalWait)  # by decision
        self.approval_deadlines = table("approval_deadlines", bytes, bool)  # unreported; key: due time ‖ decision
        self.declarations = table("declarations", str, Declaration)  # by agent
        self.zone_sizes = table("zone_sizes", str, int)  # of each anchored zone, at `load_period_start`

    def increment_counter(self, name: str, amount: float = 1) -> None:
        self.summary.pending_counters[name] = self.summary.pending_counters.get(name, 0) + amount
