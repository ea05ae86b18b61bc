"""Coordinates: `G1.U1.P2.Z3.A4` is galaxy, universe, planet, zone and agent.

Number 0 is reserved. `G0.U0.P0.Z0` lists the galaxies, `G1.U0.P0.Z0` lists galaxy 1's zones
and keys, and `G1.U1.P0.Z0` is the audit zone of universe 1.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat

from ledger.errors import InvalidInput

ROOT_DIRECTORY = "G0.U0.P0.Z0"
GLOBAL_SCOPE = "G*"

_NUMBER_REGEX = "(?:0|[1-9][0-9]{0,8})"
_LEVEL_REGEX = rf"(?:{_NUMBER_REGEX}|\*)"
ZONE_REGEX = rf"G{_NUMBER_REGEX}\.U{_NUMBER_REGEX}\.P{_NUMBER_REGEX}\.Z{_NUMBER_REGEX}"
AGENT_REGEX = rf"{ZONE_REGEX}\.A{_NUMBER_REGEX}"
PATTERN_REGEX = (
    rf"G{_LEVEL_REGEX}(?:\.U{_LEVEL_REGEX}(?:\.P{_LEVEL_REGEX}(?:\.Z{_LEVEL_REGEX}(?:\.A{_LEVEL_REGEX})?)?)?)?"
)


def parse_zone(text: str) -> str:
    return _parse_coordinate(text, ZONE_REGEX, "a zone", "G1.U1.P1.Z1")


def parse_agent(text: str) -> str:
    return _parse_coordinate(text, AGENT_REGEX, "an agent's coordinate", "G1.U1.P1.Z1.A1")


def parse_pattern(text: str) -> str:
    """Normalize a coordinate pattern. Trailing levels may be omitted: `G1.U2` matches that whole universe."""
    if text == "*":
        return GLOBAL_SCOPE
    trimmed = text.removesuffix(".*") if isinstance(text, str) else text
    return _parse_coordinate(trimmed, PATTERN_REGEX, "a coordinate pattern", "G1.U*.P9")


def _parse_coordinate(text: str, regex: str, description: str, example: str) -> str:
    if not isinstance(text, str) or not re.fullmatch(regex, text.strip().upper()):
        raise InvalidInput(f"{text!r} is not {description}; write it like {example}")
    return text.strip().upper()


@lru_cache(maxsize=4096)
def get_level_numbers(coordinate: str) -> tuple[int, ...]:
    """Return the number of each level. As a sort key, this puts A2 before A10."""
    return tuple(int(part[1:]) for part in coordinate.split("."))


@lru_cache(maxsize=4096)
def matches_coordinate(pattern: str, coordinate: str) -> bool:
    """Return whether `pattern` and `coordinate` agree on every level that both specify."""
    level_pairs = zip(pattern.split("."), coordinate.split("."), strict=False)
    return all(expected[1] == "*" or expected == actual for expected, actual in level_pairs)


def covers_zone(scope: Iterable[str], zone: str) -> bool:
    """Return whether any pattern in `scope` matches `zone`."""
    return any(map(matches_coordinate, scope, repeat(zone)))


def contains_pattern(outer: str, inner: str) -> bool:
    """Return whether the pattern `outer` matches everything that the pattern `inner` matches."""
    return matches_coordinate(outer, inner) and all(part[1] == "*" for part in outer.split(".")[inner.count(".") + 1 :])


def reaches_zone(scope: Iterable[str], zone: str) -> bool:
    """Return whether a grant with `scope` belongs in the log of `zone`. A directory stores all its galaxy's grants."""
    return covers_zone(scope, get_galaxy(zone) if is_directory(zone) else zone)


def get_galaxy(coordinate: str) -> str:
    return _get_prefix(coordinate, 1)


def get_planet(coordinate: str) -> str:
    return _get_prefix(coordinate, 3)


def get_zone_name(coordinate: str) -> str:
    return _get_prefix(coordinate, 4)


@lru_cache(maxsize=4096)
def _get_prefix(coordinate: str, level_count: int) -> str:
    return ".".join(coordinate.split(".")[:level_count])


def is_directory(zone: str) -> bool:
    return zone.endswith(".U0.P0.Z0")


def is_working_zone(zone: str) -> bool:
    """Return whether `zone` is a zone for agents, and not a directory or an audit zone."""
    return 0 not in get_level_numbers(zone)[:3]


def get_directory_zone(zone: str) -> str:
    """Return the directory zone that lists `zone`."""
    return ROOT_DIRECTORY if is_directory(zone) else f"{get_galaxy(zone)}.U0.P0.Z0"


def get_audit_zone(zone: str) -> str:
    return f"{_get_prefix(zone, 2)}.P0.Z0"


def is_agent(principal: str) -> bool:
    return re.fullmatch(AGENT_REGEX, principal) is not None
