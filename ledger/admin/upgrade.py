"""Moving zones to a newer version of the format and the rules."""

from typing import NamedTuple

from ledger.admin.event_writer import AdminEventWriter
from ledger.core.format.events import RulesUpgrade
from ledger.core.rules import RULES_VERSION
from ledger.storage import clock


class ZoneUpgrade(NamedTuple):
    """A zone's version before and after an upgrade. They are equal if the zone was already up to date."""

    zone: str
    previous_version: int
    version: int


def upgrade_ledger(writer: AdminEventWriter) -> list[ZoneUpgrade]:
    """Move every zone to the newest version, each directory before its zones.

    A zone that is opened meanwhile either takes its directory's new version or is in the second listing.
    """
    upgrades: dict[str, ZoneUpgrade] = {}
    while remaining := [name for name in writer.replica.list_zones() if name not in upgrades]:
        upgrades |= {name: upgrade_zone(writer, name, RULES_VERSION) for name in remaining}
    return list(upgrades.values())


def upgrade_zone(writer: AdminEventWriter, name: str, version: int) -> ZoneUpgrade:
    """Write a `RulesUpgrade` to the zone `name` if it is at an older version than `version`."""
    with writer.replica.open_view(name) as zone:
        previous_version = zone.head.rules_version
        if previous_version < version:
            writer.write(name, [RulesUpgrade(id=clock.generate_id(), rules=version)])
    return ZoneUpgrade(name, previous_version, max(previous_version, version))
