"""Trials from a ledger: each scored attempt or decision on which an audit has made a finding."""

import json
from collections import Counter, defaultdict
from typing import Any

from ledger.client.client import Book
from ledger.core.entries import Entry
from ledger.core.format.events import Event, Evidence, Finding, Proposal, Reference
from ledger.core.format.ids import format_id
from ledger.reliability.detection import Trial

DEFAULT_VERIFIER_NAME = "confidence"  # for a score that the agent gave itself


def load_audited_trials(client: Book, zone: str = "*") -> dict[str, list[Trial]]:
    """Return the trials by verifier name. `sound` counts as correct; an attempt's last finding applies."""
    judged: dict[bytes, tuple[Entry, bool]] = {}
    for entry in client.timeline(zone=zone, kinds=["finding"]):
        finding = entry.event
        if not isinstance(finding, Finding) or finding.judgement == "flagged":
            continue
        if scored := _find_scored_entry(client, entry.zone, finding.target):
            judged[scored.event.id] = scored, finding.judgement == "sound"

    trials, attempt_counts = defaultdict(list), Counter[str]()
    for scored, correct in sorted(judged.values(), key=lambda each: each[0].sort_key):
        metadata = _parse_verdict_metadata(scored.event)
        run = str(metadata.get("run"))
        paired = metadata.get("attempt") == attempt_counts[run] + 1  # only while no attempt of the run is unaudited
        attempt_counts[run] += paired
        trial = Trial(getattr(scored.event, "confidence", 0.0), correct, run if paired else None)
        trials[str(metadata.get("verifier", DEFAULT_VERIFIER_NAME))].append(trial)
    return dict(trials)


def _find_scored_entry(client: Book, zone: str, target: bytes) -> Entry | None:
    """Return the event with the score: a verifier's verdict that `target` cites or precedes, else `target` itself."""
    replica = client.connection.replica
    with replica.open_view(zone) as state:
        if state.storage.find_position(target) is None:
            return None
    entry = replica.get_event(Reference(id=target, zone=zone)).entry
    if isinstance(entry.event, Proposal):
        with replica.open_view(zone) as state:
            local_dependencies = [
                each for each in entry.event.dependencies if state.storage.find_position(each.id) is not None
            ]
        cited = (replica.get_event(Reference(id=each.id, zone=zone)).entry for each in local_dependencies)
        entry = next((each for each in cited if _parse_verdict_metadata(each.event)), entry)
    if getattr(entry.event, "confidence", None) is not None:
        return entry
    following = next(client.dependents(format_id(target)), None)
    return following.entry if following and _parse_verdict_metadata(following.entry.event) else None


def _parse_verdict_metadata(event: Event) -> dict[str, Any]:
    if not (isinstance(event, Evidence) and event.context and event.context.metadata and event.confidence is not None):
        return {}
    try:
        metadata = json.loads(event.context.metadata)
    except ValueError, RecursionError:
        return {}
    return metadata if isinstance(metadata, dict) and {"verifier", "attempt"} <= metadata.keys() else {}
