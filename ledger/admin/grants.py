"""Granting and revoking keys in every zone that their scope covers.

A Kafka client reads the directory once and then follows only its own zone. So revocations and gatekeeper grants, which
a client must not miss, are written to the directory first. Other grants are written there last.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ledger.admin.event_writer import AdminEventWriter
from ledger.admin.zones import is_same_grant, open_zone
from ledger.core import coordinates
from ledger.core.crypto.keys import format_key
from ledger.core.format.events import Grant, Revocation
from ledger.core.state import ZoneState
from ledger.errors import InvalidInput, LedgerError, NotFound, Refused, Unavailable
from ledger.storage import clock
from ledger.storage.replica import Replica


def get_grant_directory(scope: Sequence[str]) -> str:
    """Return the directory that holds the authoritative copy of a grant with `scope`."""
    galaxies = {coordinates.get_galaxy(pattern) for pattern in scope}
    return coordinates.ROOT_DIRECTORY if len(galaxies) > 1 or "G*" in galaxies else f"{galaxies.pop()}.U0.P0.Z0"


class GrantStatus(NamedTuple):
    grant: Grant
    is_active: bool


def get_principal_zone_pattern(principal: str | None) -> str:
    """Return a pattern of the zones that can hold `principal`'s grants: for an agent, only its galaxy."""
    return (
        coordinates.get_galaxy(principal) if principal and coordinates.is_agent(principal) else coordinates.GLOBAL_SCOPE
    )


def read_grant_history(replica: Replica, principal: str | None = None, within: str | None = None) -> list[GrantStatus]:
    """Return all grants, oldest first. A grant is active until every directory that has it has revoked it."""
    statuses: dict[bytes, GrantStatus] = {}
    for name in filter(coordinates.is_directory, replica.list_zones(within or get_principal_zone_pattern(principal))):
        with replica.open_view(name) as directory:
            for key, grant in (
                list(directory.grants.items()) if principal is None else _get_principal_grants(directory, principal)
            ):
                if not (key in statuses and statuses[key].is_active):
                    statuses[key] = GrantStatus(grant, directory.revoked.get(key) is None)
    return sorted(statuses.values(), key=lambda each: each.grant.id)


def list_active_grants(replica: Replica, within: str = coordinates.GLOBAL_SCOPE) -> list[Grant]:
    return [each.grant for each in read_grant_history(replica, within=within) if each.is_active]


def read_revoked_keys(replica: Replica, principal: str) -> set[bytes]:
    """Return the revoked keys of `principal`'s directories, including keys revoked before their grant arrived."""
    revoked: set[bytes] = set()
    for name in filter(coordinates.is_directory, replica.list_zones(get_principal_zone_pattern(principal))):
        with replica.open_view(name) as directory:
            revoked.update(key for key, _ in directory.revoked.items())
    return revoked


def grant_key(writer: AdminEventWriter, grant: Grant) -> None:
    """Write `grant` to every zone in its scope that lacks it. Idempotent."""
    directory_name = get_grant_directory(grant.scope)
    if directory_name != coordinates.ROOT_DIRECTORY and not writer.replica.list_zones(
        coordinates.get_galaxy(directory_name)
    ):
        open_zone(writer, directory_name)
    with writer.replica.open_view(directory_name) as directory:
        existing = directory.grants.get(grant.key)
        if directory.revoked.get(grant.key) is not None:
            raise InvalidInput(f"the key {format_key(grant.key)} was revoked, and cannot be granted again")
    if existing and (existing.role, existing.principal) != (grant.role, grant.principal):
        raise InvalidInput(
            f"the key {format_key(grant.key)} already belongs to the {existing.role} {existing.principal}"
        )

    visited: set[str] = set()
    while remaining := [name for name in _list_covered_zones(writer.replica, grant.scope) if name not in visited]:
        for name in remaining if grant.role == "gatekeeper" else reversed(remaining):
            with writer.replica.open_view(name) as zone:
                if not is_same_grant(zone.grants.get(grant.key), grant):
                    writer.write(name, [grant.model_copy(update={"id": clock.generate_id()})])
        visited.update(remaining)  # list the zones again, in case one was added concurrently


def revoke_keys(writer: AdminEventWriter, principal: str, rationale: str, *, keep: bytes | None = None) -> None:
    """Revoke every key of `principal` except `keep`. A failure in one zone does not stop the writes to the others."""
    scopes_by_key: dict[bytes, set[str]] = defaultdict(set)
    for name in writer.replica.list_zones(
        get_principal_zone_pattern(principal)
    ):  # an interrupted grant is in no directory
        with suppress(LedgerError), writer.replica.open_view(name) as zone:  # the write to that zone reports the error
            for key, grant in _get_principal_grants(zone, principal):
                scopes_by_key[key].update(grant.scope)
    if not scopes_by_key:
        raise NotFound(f"no key was ever granted to {principal}")
    errors = [
        error
        for key in scopes_by_key
        if key != keep
        for error in _revoke_key(writer, key, sorted(scopes_by_key[key]), rationale)
    ]
    if errors:
        raise Unavailable(f"the key is not yet revoked in {len(errors)} zones; fix them and try again. {errors[0]}")


def _get_principal_grants(zone: ZoneState, principal: str) -> list[tuple[bytes, Grant]]:
    grants = map(zone.grants.get, zone.principal_keys.get(principal) or [])
    return [(grant.key, grant) for grant in grants if grant and grant.principal == principal]


def _revoke_key(writer: AdminEventWriter, key: bytes, scope: Sequence[str], rationale: str) -> list[str]:
    visited: set[str] = set()
    errors = []
    while remaining := [name for name in _list_covered_zones(writer.replica, scope) if name not in visited]:
        for name in remaining:
            try:
                with writer.replica.open_view(name) as zone:
                    if zone.revoked.get(key) is None:
                        writer.write(name, [Revocation(id=clock.generate_id(), key=key, rationale=rationale)])
            except LedgerError as error:
                if isinstance(error, Refused) and not visited and name == remaining[0]:
                    raise  # the signer is not authorized in any zone
                errors.append(f"{name}: {error}")
        visited.update(remaining)
    return errors


def _list_covered_zones(replica: Replica, scope: Sequence[str]) -> list[str]:
    """Return the zones that need a grant with `scope`: its own directory, other directories, then the rest."""
    directory_name = get_grant_directory(scope)
    is_global = directory_name == coordinates.ROOT_DIRECTORY
    listed = replica.list_zones(coordinates.GLOBAL_SCOPE if is_global else coordinates.get_galaxy(directory_name))
    covered = [name for name in listed if name == directory_name or coordinates.reaches_zone(scope, name)]
    return sorted(covered, key=lambda name: not coordinates.is_directory(name))
