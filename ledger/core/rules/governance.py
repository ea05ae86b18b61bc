"""The rules for operators' events: keys, policy, ownership of names, losses and erasures."""

from ledger.core.coordinates import get_planet
from ledger.core.format.events import (
    ClockReset,
    Erasure,
    Grant,
    Handover,
    Listing,
    Loss,
    Opening,
    PolicyChange,
    Revocation,
    RootRotation,
    RulesUpgrade,
    Territory,
)
from ledger.core.rule_context import RuleContext
from ledger.core.rules import breaker, locks
from ledger.core.rules.outcomes import void_open_decisions
from ledger.core.state import ActivePolicy, LockOwner, ResourceVersion, RootKeyChain, ZoneState


def apply_opening(context: RuleContext, opening: Opening) -> None:
    adopt_rules_version(context, opening)
    _install_root(context, RootKeyChain(opening.founder, opening.successions))


def adopt_rules_version(context: RuleContext, event: Opening | RulesUpgrade) -> None:
    context.zone.head.rules_version = max(context.zone.head.rules_version, event.rules)


def apply_root_rotation(context: RuleContext, rotation: RootRotation) -> None:
    if roots := context.zone.roots.get(""):
        _install_root(context, RootKeyChain(roots.founder, [*roots.successions, *rotation.successions]))


def _install_root(context: RuleContext, roots: RootKeyChain) -> None:
    zone = context.zone
    zone.roots.put("", roots)
    _store_grant(zone, context.author)
    for retired_key in roots.keys[:-1]:
        if retired_key != context.author.key and zone.revoked.get(retired_key) is None:
            zone.revoked.put(retired_key, context.position)


def apply_listing(context: RuleContext, listing: Listing) -> None:
    if context.zone.listings.get(listing.zone) is None:
        context.zone.listings.put(listing.zone, listing)


def apply_grant(context: RuleContext, grant: Grant) -> None:
    """A key's first role and principal are permanent. The root may grant it again to change the other fields."""
    zone, previous = context.zone, context.zone.grants.get(grant.key)
    if previous and (
        context.author.role != "root" or (previous.role, previous.principal) != (grant.role, grant.principal)
    ):
        return
    if context.author.role != "root" and zone.principals.get(grant.principal):  # enrolled earlier in the same batch
        return
    _store_grant(zone, grant)
    zone.principals.put(grant.principal, grant.key)


def _store_grant(zone: ZoneState, grant: Grant) -> None:
    zone.grants.put(grant.key, grant)
    if grant.key not in (keys := zone.principal_keys.get(grant.principal) or []):
        zone.principal_keys.put(grant.principal, [*keys, grant.key])


def apply_revocation(context: RuleContext, revocation: Revocation) -> None:
    """Ignore the root's revocation of itself, which would leave the zone without a root key."""
    if revocation.key != context.author.key and context.zone.revoked.get(revocation.key) is None:
        context.zone.revoked.put(revocation.key, context.position)


def apply_policy_change(context: RuleContext, change: PolicyChange) -> None:
    if change.policy != context.zone.policy:
        context.zone.policies.put("", ActivePolicy(change.policy, context.event_hash))
        breaker.close_if_disabled(context)


def apply_territory(context: RuleContext, territory: Territory) -> None:
    planet = get_planet(territory.homes[0].zone)
    current = context.zone.territories.get(planet)
    if current is None or territory.version > current.version:
        context.zone.territories.put(planet, territory)


def apply_handover(context: RuleContext, handover: Handover) -> None:
    """Apply only during a transfer. Afterwards it would overwrite newer state."""
    territory = context.zone.territories.get(get_planet(context.zone.name))
    if territory is None or not territory.moving_from:
        return
    for carried in handover.carried:
        if carried.version is None:
            context.zone.tasks.put(carried.name, LockOwner(carried.agent, carried.event))
        else:
            context.zone.versions.put(carried.name, ResourceVersion(carried.version, carried.agent, carried.event))


def apply_loss(context: RuleContext, loss: Loss) -> None:
    if loss.epoch > context.zone.head.epoch:
        context.zone.head.epoch = loss.epoch
        context.zone.losses.put(context.position, loss)
        void_open_decisions(context)


def apply_clock_reset(context: RuleContext, _reset: ClockReset) -> None:
    zone = context.zone
    zone.head.now = zone.head.checkpointed_at = context.claimed_time
    breaker.restart_cooldown(zone)
    for key, _ in list(zone.deadlines.items()):
        decision = zone.decisions.get(key[8:])
        if decision and decision.deadline and decision.deadline > zone.head.now + decision.lease:
            locks.start_lease(zone, decision)
            zone.decisions.put(decision.id, decision)


def apply_erasure(context: RuleContext, erasure: Erasure) -> None:
    head = context.zone.head
    for event_id in erasure.events:
        context.zone.erased.put(event_id, context.position)
    if erasure.before is not None:
        head.erased_before = max(min(erasure.before, context.position), head.erased_before or 0)
