"""Builds the demo's report from the timeline and alerts. A missing event raises DemoFailed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ledger.analytics.alerts import Alert
from ledger.core.entries import Entry
from ledger.core.explain import HOLD_DESCRIPTIONS
from ledger.core.format.events import Approval, Check, Evidence, Execution, Outcome, Proposal, Verdict
from ledger.demo.setup import DemoFailed


class DemoSection(NamedTuple):
    title: str
    lines: list[tuple[str, str]]  # (label, text)


def require_first[T](candidates: Iterable[T], description: str) -> T:
    for candidate in candidates:
        return candidate
    raise DemoFailed(f"the ledger does not show {description}")


def strip_planet_prefix(name: str) -> str:
    """All demo agents are on one planet, so its prefix is omitted from the output."""
    return name.replace("G1.U1.P1.", "")


class DemoReport:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries = sorted(entries, key=lambda entry: entry.sort_key)
        self._signers = {entry.event.id: strip_planet_prefix(entry.agent) for entry in self.entries}
        self._events = {entry.event.id: entry.event for entry in self.entries}
        self._proposals = {key: event for key, event in self._events.items() if isinstance(event, Proposal)}
        self._verdicts = [event for event in self._events.values() if isinstance(event, Verdict)]

    def describe_duplicate_task(self) -> DemoSection:
        refusals = self._find_refusals("duplicate_task")
        verdict, check = require_first(refusals, "a duplicate task refused")
        requests = Counter(each.task for each in self._proposals.values() if each.task)
        done = Counter(each.task for each in self._list_completed_proposals() if each.task)
        if done[check.subject] != 1 or max(done.values()) != 1:
            raise DemoFailed("the ledger does not show each task done once")
        proposals = sum(requests[task] for task in done)
        return DemoSection(
            "A duplicate task is refused",
            [
                (
                    "asked",
                    f"{strip_planet_prefix(check.party)} and {self._signers[verdict.request]}"
                    f" both proposed {check.subject}",
                ),
                (
                    "refused",
                    f"{self._signers[verdict.request]}: {check.reason},"
                    f" because {strip_planet_prefix(check.party)} had it",
                ),
                (
                    "in all",
                    f"{proposals} proposals for {len(done)} tasks, and {done.total()} were carried out",
                ),
            ],
        )

    def describe_stale_write(self) -> DemoSection:
        verdict, check = require_first(self._find_refusals("stale_read"), "a stale write refused")
        agent, item = self._signers[verdict.request], check.subject
        retries = (each for each in self._list_completed_proposals() if self._signers[each.id] == agent)
        retry = require_first((each for each in retries if each.reads.get(item) == check.value), "the write made again")
        return DemoSection(
            "A stale write is refused",
            [
                (
                    "asked",
                    f"{agent} proposed to write {item}, having read {self._proposals[verdict.request].reads[item]}",
                ),
                ("refused", f"{check.reason}, because {strip_planet_prefix(check.party)} had made it {check.value}"),
                ("then", f"{agent} read {retry.reads[item]}, and its write went through"),
            ],
        )

    def describe_approval(self) -> DemoSection:
        approval = self._find_approval()
        proposal = self._proposals[approval.decision]
        verdicts = [each for each in self._verdicts if each.decision == proposal.id]
        held = require_first((each for each in verdicts if each.state == "approval_required"), "a risky action held")
        runs = [each for each in verdicts if each.allowed and isinstance(self._events[each.request], Execution)]
        if len(runs) != 1 or proposal not in self._list_completed_proposals():
            raise DemoFailed("the ledger does not show the approved action run once")
        replays = (check for verdict, check in self._find_refusals("already_executed") if verdict in verdicts)
        replay = require_first(replays, "an approval's second use refused")
        return DemoSection(
            "A risky action waits for a person, and runs once",
            [
                ("asked", f'{self._signers[proposal.id]}: "{proposal.rationale}"'),
                ("held", "; ".join(HOLD_DESCRIPTIONS[hold] for hold in held.holds)),
                ("approved", f'{self._signers[approval.id]}: "{approval.rationale}"'),
                ("refused", f"a second use of that approval: {replay.reason}"),
            ],
        )

    def describe_defection(self, alerts: Sequence[Alert], expected_agent: str) -> DemoSection:
        defection_alerts = [alert for alert in alerts if alert.kind == "defection"]
        alert = require_first(
            (each for each in defection_alerts if each.agent == expected_agent), "the defecting agent caught"
        )
        if false_positives := {str(each.agent) for each in defection_alerts} - {expected_agent}:
            raise DemoFailed(f"the detector accused {min(false_positives)}, which kept to the rules")
        others = {self._signers[key] for key in self._proposals} - {strip_planet_prefix(expected_agent)}
        return DemoSection(
            "An agent that stops asking is caught",
            [
                ("alert", strip_planet_prefix(alert.summary)),
                ("others", f"no such alert for the other {len(others)} agents"),
            ],
        )

    def describe_timeline(self, source: str) -> DemoSection:
        """The approved decision, from its evidence on."""
        proposal = self.approved_proposal
        related = {proposal.id, *(each.id for each in proposal.dependencies)}
        lines = [
            (strip_planet_prefix(entry.agent), f"{entry.kind:<10} {summary}")
            for entry in self.entries
            if (entry.event.id in related or getattr(entry.event, "decision", None) == proposal.id)
            and (summary := _summarize_entry(entry)) is not None
        ]
        return DemoSection(
            f"The timeline of {proposal.task} ({len(lines)} of {len(self.entries)} events{source})", lines
        )

    @property
    def approved_proposal(self) -> Proposal:
        return self._proposals[self._find_approval().decision]

    def _find_approval(self) -> Approval:
        return require_first((each for each in self._events.values() if isinstance(each, Approval)), "an approval")

    def _find_refusals(self, reason: str) -> list[tuple[Verdict, Check]]:
        refused = (each for each in self._verdicts if not each.allowed)
        return [
            (each, each.failed_check) for each in refused if each.failed_check and each.failed_check.reason == reason
        ]

    def _list_completed_proposals(self) -> list[Proposal]:
        outcomes = (each for each in self._events.values() if isinstance(each, Outcome))
        return [self._proposals[each.decision] for each in outcomes if each.result == "completed"]


def _summarize_entry(entry: Entry) -> str | None:
    match entry.event:
        case Evidence() | Proposal() | Approval() as event:
            return event.rationale
        case Verdict(allowed=True, state=state):
            return state
        case Verdict(failed_check=Check(reason=reason)):
            return f"refused: {reason}"
        case Execution():
            return "asks to run it"
        case Outcome(result=result):
            return result
    return None
