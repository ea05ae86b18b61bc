"""Which zones a change of an ownership map moves names between, and whether that weakens their policy."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import chain, product
from typing import NamedTuple

from ledger.admin.strictness import find_weaker_settings
from ledger.core.format.events import Home
from ledger.core.globs import matches_glob
from ledger.core.policy import Policy

# The count of literal characters, and the negated zone index. The pattern with the highest rank owns a name.
type _Rank = tuple[int, int]

_FALLBACK_RANK = (-1, 0)  # of the first zone, for names that no pattern matches


class Transfer(NamedTuple):
    source: str
    target: str


class _Entry(NamedTuple):
    zone: str
    pattern: str
    rank: _Rank


def find_transfers(old_map: Sequence[Home], new_map: Sequence[Home]) -> dict[Transfer, str]:
    """Return each pair of zones between which a name may move, with a pattern that matches such a name.

    No pair is omitted. For literal names and prefix patterns, none is spurious either.
    """
    old_entries, new_entries = set(_iterate_entries(old_map)), set(_iterate_entries(new_map))
    rankings = [cache(partial(_get_best_rank, homes)) for homes in (old_map, new_map)]
    transfers: dict[Transfer, str] = {}
    for old, new in chain(
        product(sorted(old_entries - new_entries), sorted(new_entries)),
        product(sorted(old_entries & new_entries), sorted(new_entries - old_entries)),
    ):
        if old.zone == new.zone or not _can_patterns_overlap(old.pattern, new.pattern):
            continue
        # A pattern that matches the text of either one matches every name that they share.
        is_shadowed = any(
            get_rank(pattern) > entry.rank
            for get_rank, entry in zip(rankings, (old, new), strict=True)
            for pattern in (old.pattern, new.pattern)
        )
        if not is_shadowed:
            transfers.setdefault(Transfer(old.zone, new.zone), (old if old.rank > new.rank else new).pattern)
    return transfers


def describe_weakening(transfer: Transfer, pattern: str, source_policy: Policy, target_policy: Policy) -> str | None:
    """Describe how `transfer` weakens the policy of the names that match `pattern`; None if it does not."""
    if not (settings := find_weaker_settings(source_policy, target_policy)):
        return None
    return (
        f"names that match {pattern!r} would move from {transfer.source} to {transfer.target}, whose policy is weaker"
        f" in {', '.join(settings)}"
    )


def _iterate_entries(homes: Sequence[Home]) -> Iterator[_Entry]:
    for index, home in enumerate(homes):
        if index == 0:
            yield _Entry(home.zone, "*", _FALLBACK_RANK)
        for pattern in home.owns:
            yield _Entry(home.zone, pattern, (len(pattern) - pattern.count("*"), -index))


def _get_best_rank(homes: Sequence[Home], name: str) -> _Rank:
    return max((home.patterns.get_match_length(name), -index) for index, home in enumerate(homes))


def _can_patterns_overlap(first: str, second: str) -> bool:
    if "*" not in first or "*" not in second:
        return matches_glob(first, second) or matches_glob(second, first)
    short_prefix, long_prefix = sorted((pattern.partition("*")[0] for pattern in (first, second)), key=len)
    short_suffix, long_suffix = sorted((pattern.rpartition("*")[2] for pattern in (first, second)), key=len)
    return long_prefix.startswith(short_prefix) and long_suffix.endswith(short_suffix)
