"""Value scanning: compares an agent's events with the goals and domains that it last declared in the zone."""

from collections.abc import Iterable

from ledger.analytics.reducer_state import ReducerState
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format.events import Declaration, Event, Evidence, Outcome, Proposal
from ledger.core.globs import matches_glob
from ledger.core.rules.checks import list_names

_MAX_QUOTED_NAME_LENGTH = 200  # characters of a name


def track_value_drift(state: ReducerState, step: AcceptedBatch) -> None:
    """Report `value_drift`. A new declaration does not close the alert, because an agent could then suppress it."""
    agent = step.span.principal
    declaration = state.declarations.get(agent)
    for event in step.batch.events:
        if isinstance(event, Declaration):
            state.declarations.put(agent, declaration := event)
        elif declaration and (deviation := _describe_deviation(event, declaration)):
            message, event_ids = f"{agent} {deviation}.", [declaration.id, event.id]
            state.alerts.report_incident("value_drift", agent, message, event_ids, agent=agent)


def _describe_deviation(event: Event, declaration: Declaration) -> str | None:
    """Describe how `event` deviates from `declaration`, if it does. Reads never count; refused proposals do."""
    match event:
        case Proposal():
            if action := _find_unmatched_name([event.action], declaration.goals):
                return f"proposed {action!r}, which is none of its declared goals"
            names = list_names(event.task, (), event.writes)
        case Evidence(context=context) if context and context.imported_from is None:
            names = list_names(context.task, (), context.writes)
        case Outcome():
            names = sorted(event.versions)
        case _:
            return None
    name = _find_unmatched_name(names, declaration.domains)
    return name and f"worked on {name!r}, which is outside its declared domains"


def _find_unmatched_name(names: Iterable[str], patterns: list[str]) -> str | None:
    return next(
        (
            name[:_MAX_QUOTED_NAME_LENGTH]
            for name in names
            if not any(matches_glob(pattern, name) for pattern in patterns)
        ),
        None,
    )
