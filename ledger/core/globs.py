"""Patterns over actions, tasks and resources. `*` matches any sequence; other characters are literal."""

from collections.abc import Sequence


def matches_glob(pattern: str, name: str) -> bool:
    # Not fnmatch: brackets are common in file names, and a verdict must not depend on the Python version.
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    start, end = len(first), len(name) - len(last)
    if start > end or not name.startswith(first) or not name.endswith(last):
        return False
    for literal in middle:
        index = name.find(literal, start, end)
        if index < 0:
            return False
        start = index + len(literal)
    return True


class GlobSet:
    """A set of globs. Literal names and prefixes are looked up by hash; only the other globs are scanned."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._names = {each for each in patterns if "*" not in each}
        self._prefixes = {each[:-1] for each in patterns if each.find("*") == len(each) - 1}
        self._prefix_lengths = sorted({len(prefix) for prefix in self._prefixes}, reverse=True)
        self._other_patterns = [each for each in patterns if "*" in each[:-1]]

    def get_match_length(self, name: str) -> int:
        """Return the largest literal character count of any pattern that matches `name`, or -1 if none matches."""
        if name in self._names:
            return len(name)
        best_length = -1
        for length in self._prefix_lengths:
            if length <= len(name) and name[:length] in self._prefixes:
                best_length = length
                break
        for pattern in self._other_patterns:
            if matches_glob(pattern, name):
                best_length = max(best_length, len(pattern) - pattern.count("*"))
        return best_length
