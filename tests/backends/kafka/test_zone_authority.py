"""A running Kafka client, which does not fold its zone, trusts the same keys and territory as the fold."""

from ledger.backends.kafka.zone_authority import ZoneAuthority
from ledger.core import coordinates
from ledger.core.format.events import Bounds, Grant, Revocation, RootRotation
from ledger.core.format.records import open_record
from ledger.signing.keyring import PrivateKey
from ledger.storage import clock
from tests.support.harness import A1, ZONE
from tests.support.sdk import OTHER_ZONE, read_batches, sign_record


def copy_authority(harness):
    with harness.client.connection.replica.open_view(coordinates.get_directory_zone(ZONE)) as directory:
        return ZoneAuthority(directory, ZONE)


def test_running_client_follows_boundary_moved_by_tuner(any_store_ledger):
    any_store_ledger.admin.add_zone(OTHER_ZONE)
    agent = any_store_ledger.add_agent(f"{ZONE}.A3", zones="G1")
    bounds = Bounds(min_strength=0.4, max_strength=0.6, boundaries=True)
    any_store_ledger.admin.grant_role("tuner", "tuner", coordinates.get_planet(ZONE), bounds=bounds)
    assert agent.record("Before", writes={"a/1": "v1"}).zone == ZONE

    any_store_ledger.client.admin(key="tuner").set_zone(OTHER_ZONE, owns="a/*")
    agent.record("Read back after the move")
    assert agent.record("After", writes={"a/1": "v2"}).zone == OTHER_ZONE


def test_root_rotation_is_applied_whether_or_not_directory_copy_includes_it(embedded):
    keyring, earlier_copy = embedded.client.home.keyring, copy_authority(embedded)
    old_root, gatekeeper = keyring.get_public_key("root"), keyring.get_public_key("gatekeeper")
    embedded.admin.rotate_key("root")
    (rotation,) = [batch.events[0] for batch in read_batches(embedded) if RootRotation in batch.kinds]
    record = sign_record(
        embedded, "root", rotation, Revocation(id=clock.generate_id(), key=gatekeeper, rationale="Stolen")
    )

    for authority in (earlier_copy, copy_authority(embedded)):
        assert authority.has_active_grant(gatekeeper)
        assert authority.apply_batch(open_record(record)).role == "root"
        assert authority.has_active_grant(keyring.get_public_key("root"))
        assert not authority.has_active_grant(old_root)
        assert not authority.has_active_grant(gatekeeper)


def test_only_root_can_grant_gatekeeper_role(embedded):
    authority, key = copy_authority(embedded), PrivateKey().public_key
    grant = Grant(id=clock.generate_id(), key=key, role="gatekeeper", principal="standby", scope=["G1"])
    for principal in (A1, "gatekeeper", "root"):
        authority.apply_batch(open_record(sign_record(embedded, principal, grant)))
        assert authority.has_active_grant(key) == (principal == "root")
