"""Previews a change with the model's forecast and a replay of the recorded requests. Nothing is written."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from ledger.client.client import Book
from ledger.client.principal_client import build_model
from ledger.core import coordinates
from ledger.core.entries import Entry
from ledger.core.format.events import Home, Verdict
from ledger.core.format.ids import format_id
from ledger.core.policy import Policy
from ledger.gatekeeper.channel import make_unknown_zone_error
from ledger.planning.changes import PlanetChange
from ledger.planning.history import History, read_history
from ledger.planning.model import Forecast, Model, forecast
from ledger.planning.projection import find_affected_read_tools, project_history
from ledger.planning.replay import ReplayedRequest, replay_history

REPLAY_WINDOW = 4000  # events
CAVEAT = "Agents' reactions are not modelled: each request is judged again as it was made, and none is retried."


@dataclass(frozen=True, slots=True)
class ChangedVerdict:
    """The first verdict of a decision that would differ."""

    request: str
    decision: str | None
    kind: str
    agent: str
    action: str | None
    zone: str
    new_zone: str
    before: str
    after: str


@dataclass(frozen=True, slots=True)
class ZoneForecast:
    zone: str
    agents: int
    before: Forecast | None  # None for a new zone
    after: Forecast

    def row(self) -> dict[str, Any]:
        before = self.before.row() if self.before else None
        return {"zone": self.zone, "agents": self.agents, "before": before, "after": self.after.row()}


@dataclass(frozen=True, slots=True)
class WhatIf:
    """The result of `what_if`.

    Attributes:
        requests: The number of requests replayed.
        whole_log: Whether the window covered the whole log.
        unreproduced: The number of recorded verdicts that the current settings do not reproduce, because the settings
            have changed or the verdict depends on events before the window.
        changes: The first verdict that would differ, for each decision.
        forecasts: The model's predictions for each changed zone.
        approvals_at_risk: The zones where the change could void a pending or unused approval.
        undetermined: The number of decisions that could not be evaluated under the change. `changes` omits them.
        caveat: The replay's limitations, as text.
    """

    requests: int
    whole_log: bool
    unreproduced: int
    changes: list[ChangedVerdict]
    forecasts: list[ZoneForecast]
    approvals_at_risk: list[str]
    undetermined: int = 0
    caveat: str = CAVEAT

    def row(self) -> dict[str, Any]:
        forecasts = [each.row() for each in self.forecasts]
        return {"basis": "simulated"} | asdict(self) | {"forecasts": forecasts}


def what_if(
    client: Book, zone: str, *, policy: Policy | None = None, owns: list[str] | None = None, window: int = REPLAY_WINDOW
) -> WhatIf:
    """Preview the effect of calling `Admin.set_zone` with the same arguments, without writing anything.

    Args:
        client: The open ledger.
        zone: The coordinate of the zone to change.
        policy: The new policy, or None to keep the current one.
        owns: The new ownership patterns, or None to keep the current ones.
        window: How many of the planet's latest requests and verdicts to replay.

    Returns:
        The verdicts that would change, and the model's forecasts.

    Raises:
        InvalidInput: `zone` or `owns` is malformed, or `window` is less than 1.
        NotFound: The zone does not exist.
    """
    zone = coordinates.parse_zone(zone)
    history = read_history(client, zone, window)
    if zone not in history.policies:
        raise make_unknown_zone_error(zone)
    patterns = {} if owns is None else {zone: build_model(Home, zone=zone, owns=list(owns)).owns}
    change, replica = PlanetChange({} if policy is None else {zone: policy}, patterns), client.connection.replica
    before = project_history(replica, history, history.homes, history.policies)
    after = project_history(replica, history, change.compute_homes(history.homes), history.policies | change.policies)
    result = compare_replays(replace(history, entries=before.entries), change, after.entries)

    undetermined = set(map(format_id, after.undetermined))
    read_tools = [] if policy is None else find_affected_read_tools(history.policies[zone], policy)
    return replace(
        result,
        changes=[each for each in result.changes if each.decision not in undetermined],
        undetermined=len(undetermined),
        caveat=_build_caveat(len(undetermined), len(after.assumed), read_tools),
    )


def _build_caveat(undetermined_count: int, assumed_count: int, read_tools: list[str]) -> str:
    sentences = [CAVEAT]
    if undetermined_count:
        sentences.append(
            f"The replay cannot tell what would happen to {undetermined_count:,} of the decisions: their input is"
            " erased, or does not determine what the new rules test."
        )
    if assumed_count:
        sentences.append(
            f"For {assumed_count:,} of the decisions, attributes were taken from the input. A program that calls"
            " `propose` must declare them, because a missing attribute counts as a match."
        )
    if read_tools:
        names = ", ".join(map(repr, read_tools))
        sentences.append(
            f"The replay cannot tell what would happen to calls of {names} that were recorded as evidence."
        )
    return " ".join(sentences)


def compare_replays(history: History, change: PlanetChange, changed_entries: list[Entry] | None = None) -> WhatIf:
    """Replay under the current settings and under `change`, so that every difference is caused by `change`.

    `changed_entries` are the requests as they would be made under the change, if they differ from those in `history`.
    """
    policies = history.policies | change.policies
    grants = {
        name: grant.model_copy(update={"scope": [*grant.scope, *change.list_gained_zones(grant)]})
        for name, grant in history.grants.items()
    }
    before = replay_history(history, history.homes, history.policies, history.grants)
    changed_history = history if changed_entries is None else replace(history, entries=changed_entries)
    after = replay_history(changed_history, change.compute_homes(history.homes), policies, grants)
    changes: dict[bytes, ChangedVerdict] = {}
    for request, old in before.items():
        if (new := after.get(request)) and _format_verdict(new.verdict) != _format_verdict(old.verdict):
            changes.setdefault(old.verdict.decision or request, _make_changed_verdict(old, new))

    agents_before, agents_after = _group_agents_by_zone(before), _group_agents_by_zone(after)
    forecasts = []
    for zone in sorted({*change.policies, *change.owns}, key=coordinates.get_level_numbers):
        current_policy = history.policies.get(zone)
        current_forecast = _forecast_policy(current_policy, len(agents_before[zone])) if current_policy else None
        agents = len(agents_after[zone])
        forecasts.append(ZoneForecast(zone, agents, current_forecast, _forecast_policy(policies[zone], agents)))
    unreproduced = sum(
        _format_verdict(old.verdict) != _format_verdict(history.recorded_verdicts[key].verdict)
        for key, old in before.items()
    )
    affected_zones = {zone for zone in history.policies if policies[zone] != history.policies[zone] or change.owns}
    at_risk = [zone for zone in history.zones_with_approvals if zone in affected_zones]
    return WhatIf(len(before), history.is_whole_log, unreproduced, list(changes.values()), forecasts, at_risk)


def _forecast_policy(policy: Policy, agents: int) -> Forecast:
    game = policy.model
    model = Model(max(agents, 1), game.conflict_coefficient, delta=game.cooperation_cost, base=game.base_throughput)
    return forecast(model, policy.get_strength("validation"))


def _group_agents_by_zone(replayed_requests: Mapping[bytes, ReplayedRequest]) -> dict[str, set[str]]:
    agents_by_zone = defaultdict(set)
    for request in replayed_requests.values():
        if request.entry.kind == "proposal":
            agents_by_zone[request.zone].add(request.entry.agent)
    return agents_by_zone


def _make_changed_verdict(old: ReplayedRequest, new: ReplayedRequest) -> ChangedVerdict:
    return ChangedVerdict(
        request=format_id(old.entry.event.id),
        decision=format_id(old.proposal.id) if old.proposal else None,
        kind=old.entry.kind,
        agent=old.entry.agent,
        action=old.proposal.action if old.proposal else None,
        zone=old.zone,
        new_zone=new.zone,
        before=_format_verdict(old.verdict),
        after=_format_verdict(new.verdict),
    )


def _format_verdict(verdict: Verdict) -> str:
    failed_check, state = verdict.failed_check, verdict.state or "allowed"
    if failed_check is None:
        return state
    return f"{state} despite {failed_check.reason}" if verdict.allowed else f"refused: {failed_check.reason}"
