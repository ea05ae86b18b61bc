"""Opening zones, and copying grants and revocations from a directory to its zones."""

from collections.abc import Iterator, Sequence

from ledger.admin.event_writer import AdminEventWriter
from ledger.admin.upgrade import upgrade_zone
from ledger.core import coordinates
from ledger.core.format.events import Event, Grant, Listing, Opening, Revocation, RootRotation
from ledger.core.state import RootKeyChain, ZoneState
from ledger.errors import Misconfigured
from ledger.storage import clock


def open_zone(writer: AdminEventWriter, name: str, first_events: Sequence[Event] = ()) -> None:
    """Open the zone `name` and list it in its directory, which is opened first if necessary. Idempotent."""
    replica, parent = writer.replica, coordinates.get_directory_zone(name)
    if parent != coordinates.ROOT_DIRECTORY:
        open_zone(writer, parent)
    if replica.is_listed(name):
        return
    replica.log.create_zone(name)
    with replica.index.open_transaction():
        if not replica.sync_zone(name).size:
            directory = replica.sync_zone(
                parent
            )  # its version keeps a ledger that is not upgraded readable by old hosts
            roots, version = get_roots(directory), directory.head.rules_version
            opening = Opening(
                id=clock.generate_id(), rules=version, founder=roots.founder, successions=roots.successions
            )
            writer.write(name, [opening])
        writer.write(name, first_events)  # before any agent's grant, so that no proposal meets the default policy
        copy_keys(writer, name)
        digest = replica.get_event_at(replica.sync_zone(name), 0).batch.digest
        writer.write(parent, [Listing(id=clock.generate_id(), zone=name, opening=digest)])
        # A grant, revocation or upgrade that ran concurrently, before the listing, has skipped this zone.
        copy_keys(writer, name)
        upgrade_zone(writer, name, replica.sync_zone(parent).head.rules_version)


def copy_keys(writer: AdminEventWriter, name: str) -> None:
    """Bring a zone up to date with its directory's root, grants and revocations."""
    replica = writer.replica
    with replica.index.open_transaction():
        missing = list(
            iterate_missing_key_events(replica.sync_zone(coordinates.get_directory_zone(name)), replica.sync_zone(name))
        )
        writer.write(name, missing)


def iterate_missing_key_events(directory: ZoneState, zone: ZoneState) -> Iterator[Event]:
    """Yield the root rotations, grants and revocations that `directory` has for `zone` and that `zone` lacks."""
    if successions := get_roots(directory).successions[len(get_roots(zone).successions) :]:
        yield RootRotation(id=clock.generate_id(), successions=successions)
    for key, grant in list(directory.grants.items()):
        if (
            grant.role == "root"
            or not coordinates.reaches_zone(grant.scope, zone.name)
            or zone.revoked.get(key) is not None
        ):
            continue
        if directory.revoked.get(key) is not None:
            yield Revocation(id=clock.generate_id(), key=key, rationale=f"Revoked in {directory.name}")
        elif not is_same_grant(zone.grants.get(key), grant):
            yield grant.model_copy(update={"id": clock.generate_id()})


def is_same_grant(first: Grant | None, second: Grant) -> bool:
    return first is not None and first.model_copy(update={"id": second.id}) == second


def get_roots(zone: ZoneState) -> RootKeyChain:
    roots = zone.roots.get("")
    if roots is None:
        raise Misconfigured(f"zone {zone.name} has no opening record; run `ledger verify`")
    return roots
