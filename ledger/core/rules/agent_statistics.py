"""Per-agent statistics: the rates of complete evidence and of unprevented conflicts."""

from collections.abc import Iterable
from typing import cast, get_args

from ledger.core.fold_result import ConflictDetected, ConflictKind, Defect, OutputScored
from ledger.core.format.events import Check
from ledger.core.rule_context import RuleContext
from ledger.core.rules import breaker
from ledger.core.state import OUTPUT_WINDOW, AgentStatistics

_CONFLICT_KINDS = get_args(ConflictKind)


def score_output(context: RuleContext, agent: str, event_id: bytes, *, complete: bool, gated: bool) -> None:
    statistics = context.zone.agent_statistics.get(agent) or AgentStatistics()
    statistics.complete = [*statistics.complete, complete][-OUTPUT_WINDOW:]
    statistics.conflicted = [*statistics.conflicted, False][-OUTPUT_WINDOW:]
    context.zone.agent_statistics.put(agent, statistics)
    defect: Defect | None = "skipped_gate" if not gated else None if complete else "incomplete_evidence"
    context.emit_signal(OutputScored(agent, event_id, complete, defect))


def count_conflict(
    context: RuleContext, agent: str, event_id: bytes, checks: Iterable[Check | None], *, unprevented: bool
) -> bool:
    """Count the first conflict in `checks`, and return whether there was one."""
    kinds = [check.reason for check in checks if check and not check.passed and check.reason in _CONFLICT_KINDS]
    if not kinds or (kinds[0] == "wrong_zone" and not unprevented):  # a refused misrouted request is no conflict
        return False
    context.emit_signal(ConflictDetected(agent, event_id, cast(ConflictKind, kinds[0]), unprevented))
    if unprevented:
        breaker.count_unprevented_conflict(context, agent, event_id)
    statistics = context.zone.agent_statistics.get(agent)
    if unprevented and statistics and False in statistics.conflicted:
        newest_clean_index = len(statistics.conflicted) - 1 - statistics.conflicted[::-1].index(False)
        statistics.conflicted[newest_clean_index] = True
        context.zone.agent_statistics.put(agent, statistics)
    return True
