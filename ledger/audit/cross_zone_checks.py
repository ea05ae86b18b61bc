"""Checks that span several zones, and assembly of the audit report.

One changed record invalidates every later one. Each zone therefore reports only the first problem of each kind,
starting with the record that most likely caused them. Assertions about a zone that is already known to be damaged
are not reported against the zones that make them.
"""

from collections.abc import Iterable

from ledger.audit.replay import Replay
from ledger.audit.report import Problem, Report
from ledger.audit.tree_head_assertions import TreeHeadAssertion, find_fact_error
from ledger.core.coordinates import ROOT_DIRECTORY, get_directory_zone, get_level_numbers
from ledger.core.crypto.keys import format_key
from ledger.core.format.events import Listing

_DISCARD_DESCRIPTIONS = {
    "malformed": "a record here was changed, or was never signed",
    "misplaced": "a record here was signed for another zone or ledger",
    "repeat": "a record here duplicates an earlier one",
    "gap": "a record is missing or out of order: the one here does not follow its writer's previous record",
    "unknown_key": "a record here is signed by a key that has no grant",
    "revoked_key": "a record here is signed by a revoked key",
    "forbidden": "a record here contains an event that its writer's role may not sign",
}
_DAMAGE_KINDS = frozenset(
    {"missing_zone", "wrong_opening", "wrong_root", "bad_checkpoint", "wrong_verdict", "cut_tail", "rewritten"}
)


def build_report(replay: Replay, root: bytes, external_heads: Iterable[TreeHeadAssertion] = ()) -> Report:
    """Run the cross-zone checks. `external_heads` are the assertions that come from outside the log."""
    return _CrossZoneVerifier(replay, root).verify_zones(external_heads)


class _CrossZoneVerifier:
    def __init__(self, replay: Replay, root: bytes) -> None:
        self._replay = replay
        self._root = root
        self._problems: dict[str, dict[str, Problem]] = {}  # by zone, then kind
        self._notices: list[str] = []

    def verify_zones(self, external_heads: Iterable[TreeHeadAssertion]) -> Report:
        replay = self._replay
        keys = self._get_root_keys(ROOT_DIRECTORY)
        if keys and self._root not in keys and not replay.get_zone(ROOT_DIRECTORY).state.head.discard_count:
            detail = f"the key {format_key(self._root)} is not a current or former root key of this ledger"
            return Report(self._root, problems=[Problem("wrong_root", ROOT_DIRECTORY, 0, detail)])

        listings = replay.get_listings()
        for zone in replay.zones.values():
            for problem in zone.summary.problems.values():
                self._add_problem(problem)
        self._check_zone(ROOT_DIRECTORY, None)
        for name, listing in listings.items():
            self._check_zone(name, listing)
        for assertion in external_heads:
            self._check_assertion(assertion, assertion.zone, None)
        for name in list(replay.zones):
            self._check_zone_assertions(name)
        for name in replay.get_unlisted_zones():
            self._check_unlisted_zone(name)

        nonempty_zones = sorted(
            (name for name, zone in replay.zones.items() if zone.state.cursor), key=get_level_numbers
        )
        problems = [
            problem
            for name in sorted(self._problems, key=get_level_numbers)
            for problem in self._get_ordered_problems(name)
        ]
        zones = {name: replay.get_zone(name).build_report() for name in nonempty_zones}
        return Report(self._root, zones, problems, list(dict.fromkeys(self._notices)))

    def _check_zone(self, name: str, listing: Listing | None) -> None:
        zone = self._replay.get_zone(name)
        keys, directory_keys = self._get_root_keys(name), self._get_root_keys(ROOT_DIRECTORY)
        if not zone.state.size:
            defect = "has no valid opening record" if zone.state.cursor else "has no records"
            return self._add_problem(Problem("missing_zone", name, 0, f"the zone is listed, but its log {defect}"))
        if listing and listing.opening != zone.summary.opening_digest:
            self._add_problem(
                Problem(
                    "wrong_opening", name, 0, f"the first record is not the one that {get_directory_zone(name)} lists"
                )
            )
        if any(zone_key != directory_key for zone_key, directory_key in zip(keys, directory_keys, strict=False)):
            self._add_problem(Problem("wrong_root", name, 0, "the zone's root keys differ from the root directory's"))
        elif self._root not in keys:
            self._add_problem(
                Problem("wrong_root", name, zone.state.size, "the zone's root was never rotated to the given root key")
            )
        return None

    def _check_unlisted_zone(self, name: str) -> None:
        directory = get_directory_zone(name)
        if directory in self._problems or (ROOT_DIRECTORY in self._problems and not self._is_listed(directory)):
            return
        if self._replay.get_zone(name).summary.has_agent_events:
            self._add_problem(
                Problem("unlisted_zone", name, 0, f"the zone has agent events, but {directory} does not list it")
            )
        else:
            self._notices.append(f"{name} is not listed and has no agent events; adding it may have been interrupted")

    def _check_zone_assertions(self, name: str) -> None:
        assertions, start = self._replay.get_zone(name).assertions, 0
        while (entry := next(assertions.items(start), None)) is not None:
            number, (position, assertion) = entry
            if self._check_assertion(assertion, name, position):
                assertions.delete(number)
            start = number + 1
            self._replay.index.count_cached_events(1)

    def _check_assertion(self, assertion: TreeHeadAssertion, asserting_zone: str, position: int | None) -> bool:
        """Return whether `assertion` is true. If it is false, add a problem unless a recorded loss covers it."""
        zone = self._replay.get_zone(assertion.zone)
        state = zone.state
        source = assertion.description + ("" if asserting_zone == assertion.zone else f" in {asserting_zone}")
        if assertion.matches_zone(state):
            if error_message := assertion.fact and find_fact_error(assertion.fact, state):
                self._add_problem(Problem("bad_fact", asserting_zone, position, error_message))
            return not error_message

        if self._is_damaged(assertion.zone):
            return False
        if zone.has_covering_loss(assertion):
            self._notices.append(f"{assertion.zone} no longer matches {source}; a recorded loss covers the difference")
        elif not state.size:
            detail = f"the zone has no events; expected {assertion.size}, according to {source}"
            self._add_problem(Problem("missing_zone", assertion.zone, 0, detail))
        elif state.size < assertion.size:
            detail = f"the log has {state.size} events; expected {assertion.size}, according to {source}"
            self._add_problem(Problem("cut_tail", assertion.zone, state.size, detail))
        elif asserting_zone == assertion.zone and assertion.source not in ("fact", "anchor", "handover"):
            detail = f"the first {assertion.size} events do not match {source}"
            self._add_problem(Problem("rewritten", assertion.zone, assertion.size - 1, detail))
        else:
            detail = f"{assertion.description} does not match the first {assertion.size} events of {assertion.zone}"
            self._add_problem(Problem(f"bad_{assertion.source}", asserting_zone, position, detail))
        return False

    def _get_ordered_problems(self, name: str) -> list[Problem]:
        problems, state = self._problems[name], self._replay.get_zone(name).state
        first_unnoted = state.discards.get(state.head.noted_discard_count + 1)
        if first_unnoted and (self._is_damaged(name) or "unnoted_record" in problems):
            problems.pop("unnoted_record", None)
            detail = f"{_DISCARD_DESCRIPTIONS[first_unnoted.sample.reason]}, and no gatekeeper noted it"
            problems = {
                "unnoted_record": Problem("unnoted_record", name, first_unnoted.sample.position, detail)
            } | problems
        return sorted(problems.values(), key=lambda problem: problem.position or 0)

    def _is_damaged(self, name: str) -> bool:
        """Return whether a problem already shows that the events of zone `name` differ from those written."""
        return not _DAMAGE_KINDS.isdisjoint(self._problems.get(name, {}))

    def _is_listed(self, directory: str) -> bool:
        return self._replay.get_zone(ROOT_DIRECTORY).state.listings.get(directory) is not None

    def _get_root_keys(self, name: str) -> list[bytes]:
        roots = self._replay.get_zone(name).state.roots.get("")
        return roots.keys if roots else []

    def _add_problem(self, problem: Problem) -> None:
        self._problems.setdefault(problem.zone or "", {}).setdefault(problem.kind, problem)
