"""Compresses a target zone for each name into few `owns` patterns: prefixes with exceptions (longest match wins)."""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from os.path import commonprefix

from ledger.core.format.events import Home
from ledger.core.format.fields import MAX_ITEMS
from ledger.core.ownership import find_home_zone

# Limits for a whole map: a hand-over puts two maps in one event, and every client reads the map.
MAX_PATTERNS = 2000
MAX_PATTERN_BYTES = 150_000


def build_ownership_patterns(
    homes: list[Home], target_zones: Mapping[str, str], loads: Mapping[str, int], pool: Sequence[str]
) -> list[Home]:
    """Return `homes` with patterns that route names to `target_zones`, highest load first, within the limits.

    Only names owned by zones in `pool` move, whether or not they are in `target_zones`.
    """
    names, builder = sorted(target_zones), _PatternBuilder(homes, pool)
    for pattern in sorted(pattern for zone in pool for pattern in builder.owns[zone]):
        if pattern.endswith("*") and pattern[:-1] in target_zones:  # the pattern `a` cannot override `a*`
            builder.replace_patterns({pattern}, pattern, target_zones[pattern[:-1]])
    homes = builder.build_homes()
    targets, current = [target_zones[name] for name in names], [find_home_zone(homes, name) for name in names]
    weights = [loads[name] for name in names]
    queue: list[tuple[int, int, int, int]] = []  # ranges of names with a common prefix, by misrouted load

    def enqueue_range(start: int, stop: int, depth: int) -> None:
        if misrouted_load := sum(weights[index] for index in range(start, stop) if targets[index] != current[index]):
            heapq.heappush(queue, (-misrouted_load, start, stop, depth))

    enqueue_range(0, len(names), 0)
    while queue and builder.has_capacity():
        _, start, stop, depth = heapq.heappop(queue)
        if stop - start == 1:
            builder.add_name(names[start], targets[start])
            continue
        common_prefix = commonprefix([names[start], names[stop - 1]])  # noqa: RUF071 (compares characters)
        segment_prefix = common_prefix[: max(map(common_prefix.rfind, "/:")) + 1]
        prefix = segment_prefix if len(segment_prefix) > depth else common_prefix
        zone, majority_count = Counter(targets[start:stop]).most_common(1)[0]
        correct_count = sum(targets[index] == current[index] for index in range(start, stop))
        would_tie = names[start] == prefix and targets[start] != zone
        if majority_count > correct_count + 1 and not would_tie and builder.add_prefix(prefix, zone):
            current[start:stop] = [zone] * (stop - start)
        for branch in _iter_prefix_ranges(names, start, stop, len(common_prefix)):
            enqueue_range(*branch, len(common_prefix))
    return builder.build_homes()


def _iter_prefix_ranges(names: list[str], start: int, stop: int, depth: int) -> Iterator[tuple[int, int]]:
    """Yield the index ranges of the names that share their first `depth` + 1 characters."""
    while start < stop:
        head = names[start][: depth + 1]
        end = bisect_left(names, True, start, stop, key=lambda name: name[: depth + 1] != head)
        yield start, end
        start = end


class _PatternBuilder:
    def __init__(self, homes: list[Home], pool: Sequence[str]) -> None:
        self.owns = {home.zone: set(home.owns) for home in homes}
        self._homes, self._pool = homes, pool
        self._foreign_patterns = [pattern for home in homes if home.zone not in pool for pattern in home.owns]
        self._byte_count = sum(len(pattern.encode()) for home in homes for pattern in home.owns)

    def build_homes(self) -> list[Home]:
        return [Home(zone=zone, owns=sorted(patterns)) for zone, patterns in self.owns.items()]

    def has_capacity(self) -> bool:
        counts = [len(patterns) for patterns in self.owns.values()]
        return sum(counts) < MAX_PATTERNS and max(counts) < MAX_ITEMS and self._byte_count < MAX_PATTERN_BYTES

    def add_name(self, name: str, zone: str) -> None:
        if "*" not in name:  # as a pattern, it would also match other names
            self.replace_patterns({name}, name, zone)

    def add_prefix(self, prefix: str, zone: str) -> bool:
        """Assign `prefix*` to `zone`, unless it could match a name outside the pool. Return whether it was added."""
        if not prefix or "*" in prefix or find_home_zone(self._homes, prefix + "*") not in self._pool:
            return False
        for pattern in self._foreign_patterns:
            head, star, _ = pattern.partition("*")
            if head.startswith(prefix) or (star and prefix.startswith(head)):
                return False
        covered_patterns = {
            pattern for pool_zone in self._pool for pattern in self.owns[pool_zone] if pattern.startswith(prefix)
        }
        self.replace_patterns(covered_patterns, prefix + "*", zone)
        return True

    def replace_patterns(self, old_patterns: set[str], pattern: str, zone: str) -> None:
        for pool_zone in self._pool:
            self._byte_count -= sum(len(dropped.encode()) for dropped in self.owns[pool_zone] & old_patterns)
            self.owns[pool_zone] -= old_patterns
        self.owns[zone].add(pattern)
        self._byte_count += len(pattern.encode())
