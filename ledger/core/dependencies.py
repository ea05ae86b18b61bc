"""Reads the dependencies that an event declares."""

from ledger.core.format.events import (
    Event,
    Evidence,
    Experience,
    Proposal,
    Reference,
    ToolCall,
    ToolImport,
    ToolRegistration,
)


def get_dependencies(event: Event) -> list[Reference]:
    if isinstance(event, Proposal | Experience):
        return event.dependencies
    if isinstance(event, ToolImport | ToolCall):
        return [event.tool]
    if isinstance(event, ToolRegistration):
        return event.dossier.built_on
    return event.context.dependencies if isinstance(event, Evidence) and event.context else []
