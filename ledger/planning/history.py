"""A planet's ownership map and latest requests: the input of estimates, replays and partitions."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

from ledger.audit.query import Query
from ledger.audit.timeline import timeline
from ledger.client.client import Book
from ledger.core import coordinates
from ledger.core.entries import Entry
from ledger.core.format.events import Evidence, Grant, Home, Proposal, Verdict
from ledger.core.ownership import find_home_zone
from ledger.core.policy import Policy
from ledger.core.rules.checks import list_names
from ledger.core.rules.tuning import has_open_approvals
from ledger.errors import InvalidInput, NotFound

DEFAULT_WINDOW = 20_000  # events

_REQUEST_KINDS = (
    "proposal",
    "approval",
    "execution",
    "renewal",
    "outcome",
    "cancellation",
    "settlement",
    "change",
    "inquiry",
)


class NameUsage(NamedTuple):
    """The names that one proposal or work report used. The first name determines its zone."""

    agent: str
    names: list[str]
    task: str | None = None


class RecordedVerdict(NamedTuple):
    verdict: Verdict
    time: int


@dataclass(frozen=True)
class History:
    planet: str
    homes: list[Home]
    has_pending_handover: bool  # a hand-over to `homes` is unfinished
    policies: dict[str, Policy]
    zones_with_approvals: list[str]  # the zones with a decision that awaits approval, or is approved and has not run
    grants: dict[str, Grant]  # the latest of each principal
    entries: list[Entry]  # in causal order
    is_whole_log: bool

    @cached_property
    def recorded_verdicts(self) -> dict[bytes, RecordedVerdict]:
        """The first verdict on each request."""
        timed_events = ((entry.event, entry.time) for entry in reversed(self.entries))
        return {
            event.request: RecordedVerdict(event, time) for event, time in timed_events if isinstance(event, Verdict)
        }

    @cached_property
    def usages(self) -> list[NameUsage]:
        return [usage for entry in self.entries if (usage := get_name_usage(entry))]

    @cached_property
    def get_owner(self) -> Callable[[str], str]:
        """A cached function from a name to its owner zone under the current map."""
        return cache(partial(find_home_zone, self.homes))

    @cached_property
    def loads(self) -> dict[str, int]:
        """The number of `usages` that the current map routes to each zone that owns names."""
        counts = Counter(self.get_owner(usage.names[0]) for usage in self.usages)
        return {home.zone: counts[home.zone] for home in self.homes if home.owns or home is self.homes[0]}

    def list_compatible_zones(self, zone: str) -> list[str]:
        """Return the zones whose policy equals that of `zone` except for strength and model. Names move only there."""
        return [
            name
            for name, policy in self.policies.items()
            if _strip_strength_and_model(policy) == _strip_strength_and_model(self.policies[zone])
        ]


def read_history(client: Book, planet: str | None = None, window: int = DEFAULT_WINDOW) -> History:
    """Read the last `window` requests and verdicts, and up to `window` evidence events from the same period."""
    if window < 1:
        raise InvalidInput(f"window must be at least 1 event, not {window}")
    planet = _resolve_planet(client, planet)
    replica = client.connection.replica
    with replica.open_view(coordinates.get_directory_zone(planet)) as directory:
        territory = directory.territories.get(planet)
        keys = [key for _, key in directory.principals.items()]
        grants = {grant.principal: grant for key in keys if (grant := directory.grants.get(key))}
    if territory is None:
        raise NotFound(f"planet {planet} has a zone whose creation was interrupted; repeat `ledger zone add`")
    policies, approving = {}, []
    for home in territory.homes:
        with replica.open_view(home.zone) as zone:
            policies[home.zone] = zone.policy
            approving += [home.zone] * has_open_approvals(zone)

    read_latest = partial(timeline, client.current(planet), last=window, newest_first=True)
    requests = list(read_latest(Query(planet, kinds=[*_REQUEST_KINDS, "verdict"])))
    start = (requests[-1].lamport, ()) if len(requests) == window else None
    evidence = list(read_latest(Query(planet, kinds=["evidence"]), after=start))
    entries = sorted([*requests, *filter(get_name_usage, evidence)], key=lambda entry: entry.sort_key)
    whole_log = max(len(requests), len(evidence)) < window
    moving = bool(territory.moving_from)
    return History(planet, territory.homes, moving, policies, approving, grants, entries, whole_log)


def get_name_usage(entry: Entry) -> NameUsage | None:
    match entry.event:
        case Proposal(task=task, reads=reads, writes=writes):
            names = list_names(task, reads, writes)
        case Evidence(context=report) if report and not report.imported_from and (report.task or report.writes):
            task, names = report.task, list_names(report.task, report.reads, report.writes)
        case _:
            return None
    return NameUsage(entry.agent, names, task) if names else None


def list_planets(client: Book, pattern: str = "*") -> list[str]:
    return list(dict.fromkeys(map(coordinates.get_planet, client.zones(pattern))))


def _resolve_planet(client: Book, pattern: str | None) -> str:
    matches = list_planets(client, pattern or "*")
    if not matches:
        raise NotFound(f"no zone matches {pattern or '*'}; see `ledger zone list`")
    if len(matches) > 1:
        raise InvalidInput(f"expected one planet, but {len(matches)} match: {', '.join(matches[:10])}")
    return matches[0]


def _strip_strength_and_model(policy: Policy) -> Policy:
    return policy.model_copy(update={"strength": 0.0, "model": Policy().model})
