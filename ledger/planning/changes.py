"""A proposed change to one planet, and how it is applied."""

from dataclasses import dataclass, field

from ledger.admin import Admin
from ledger.admin.handover import replace_patterns
from ledger.admin.transfers import describe_weakening, find_transfers
from ledger.core import coordinates
from ledger.core.format.events import Grant, Home
from ledger.core.policy import Policy
from ledger.errors import InvalidInput

_EXTENDED_ROLES = ("agent", "approver", "auditor", "gatekeeper", "processor")


@dataclass(frozen=True)
class PlanetChange:
    policies: dict[str, Policy] = field(default_factory=dict)  # for zones that change policy, and for new ones
    owns: dict[str, list[str]] = field(default_factory=dict)  # all the patterns of each zone whose patterns change
    moves: frozenset[tuple[str, str]] = frozenset()  # (source, target); grants on source are extended to target

    def compute_homes(self, current_homes: list[Home]) -> list[Home]:
        return replace_patterns(current_homes, self.owns)

    def find_weakening(self, homes: list[Home], policies: dict[str, Policy]) -> str | None:
        """Describe a move of names to a weaker policy that this change makes to `homes` and `policies`, if any."""
        new_policies = policies | self.policies
        for transfer, pattern in find_transfers(homes, self.compute_homes(homes)).items():
            source_policy, target_policy = new_policies[transfer.source], new_policies[transfer.target]
            if weakening := describe_weakening(transfer, pattern, source_policy, target_policy):
                return weakening
        return None

    def list_gained_zones(self, grant: Grant) -> list[str]:
        """Return the zones that `grant` must be extended to, so that it still covers the names that move."""
        gained_zones = {target for source, target in self.moves if coordinates.covers_zone(grant.scope, source)}
        missing = (
            zone
            for zone in gained_zones
            if grant.role in _EXTENDED_ROLES and not coordinates.covers_zone(grant.scope, zone)
        )
        return sorted(missing, key=coordinates.get_level_numbers)


def apply_change(admin: Admin, change: PlanetChange, current_homes: list[Home]) -> None:
    """Apply `change`; this is idempotent. Zones and grants precede the move of names, so that no key loses access."""
    current_policies = {home.zone: admin.get_policy(home.zone) for home in current_homes}
    if weakening := change.find_weakening(current_homes, current_policies):
        raise InvalidInput(f"nothing was changed, because {weakening}")
    for zone, policy in change.policies.items():
        if zone in current_policies:
            admin.set_zone(zone, policy=policy)
        else:
            admin.add_zone(zone, policy=policy)
    if change.owns:
        for grant in admin.list_grants(coordinates.get_galaxy(current_homes[0].zone)):
            if gained_zones := change.list_gained_zones(grant):
                admin.widen_grant(grant, gained_zones)
        admin.set_boundaries(change.owns)
