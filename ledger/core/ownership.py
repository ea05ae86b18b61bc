"""Every task key and resource name of a planet has one home zone."""

from collections.abc import Sequence

from ledger.core.format.events import Home


def find_home_zone(homes: Sequence[Home], name: str) -> str:
    """Return the zone that owns `name`.

    That is the zone whose matching pattern has the most literal characters, or the older zone on a tie. If no pattern
    matches, it is the first zone.
    """
    best_zone, best_length = homes[0].zone, -1
    for home in homes:
        if home.owns and (length := home.patterns.get_match_length(name)) > best_length:
            best_zone, best_length = home.zone, length
    return best_zone
