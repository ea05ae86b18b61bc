import json
from itertools import count

import pytest

import ledger
from ledger.admin.event_writer import AdminEventWriter
from ledger.backends.kafka.server.clock_check import GatekeeperDisabledError
from ledger.core.crypto.keys import format_key
from ledger.signing.keyring import Keyring
from tests.support.harness import A1, A2, ZONE, Harness, run_cli, wait_until


class Crash(BaseException):
    pass


def get_active_keys(client, name):
    """Return the unrevoked keys of the principal `name`, as one set for each zone that has a grant for it."""
    replica, key_sets = client.connection.replica, []
    for zone in replica.list_zones():
        with replica.open_view(zone) as state:
            if keys := [key for key, grant in list(state.grants.items()) if grant.principal == name]:
                key_sets.append({key for key in keys if state.get_active_grant(key)})
    return key_sets


def inject_crash(patch, step):
    """Raise Crash at the `step`-th point before or after a write to the log or the keyring."""
    steps = count()

    def wrap_with_crash(action):
        def call_with_crash(*arguments, **options):
            if next(steps) == step:
                raise Crash
            action(*arguments, **options)
            if next(steps) == step:
                raise Crash

        return call_with_crash

    for owner, name in ((AdminEventWriter, "write"), (Keyring, "save_key"), (Keyring, "promote_key")):
        patch.setattr(owner, name, wrap_with_crash(getattr(owner, name)))


def test_rotation_keeps_earlier_events_valid_and_refuses_old_key(any_store_ledger):
    first = any_store_ledger.first_agent.propose("refund", rationale="Paid twice", key="call-1")
    assert run_cli(any_store_ledger.home, "key", "rotate", A1).exit_code == 0

    with pytest.raises(ledger.Refused, match="not_authorized"):
        any_store_ledger.first_agent.record("With the old key")
    renewed = any_store_ledger.client.agent(A1)
    assert renewed.propose("refund", rationale="Paid twice", key="call-1").id == first.id
    with renewed.decision(first.id).execute():
        pass
    assert any_store_ledger.client.verify().ok


def test_revoked_key_is_refused_and_principal_can_get_new_key(any_store_ledger):
    before = any_store_ledger.first_agent.record("Before")
    old = any_store_ledger.client.home.keyring.get_public_key(A1)
    assert run_cli(any_store_ledger.home, "key", "revoke", A1).exit_code == 0
    with pytest.raises(ledger.Refused, match="not_authorized"):
        any_store_ledger.first_agent.record("After")
    with pytest.raises(ledger.InvalidInput, match="revoked"):
        any_store_ledger.admin.add_agent(A1, public_key=format_key(old))

    any_store_ledger.add_agent(A1).record("With a new key", depends_on=[before])
    rows = map(json.loads, run_cli(any_store_ledger.home, "key", "list", "--all", "--json").stdout.splitlines())
    assert [(row["revoked"], row["held_here"]) for row in rows if row["name"] == A1] == [(True, False), (False, True)]
    assert any_store_ledger.client.verify().ok


def test_revoking_an_approver_voids_their_unused_approval(any_store_ledger):
    refund = any_store_ledger.first_agent.propose("refund", rationale="Paid twice", risk=0.9)
    any_store_ledger.reviewer.approve(refund.id)
    any_store_ledger.admin.revoke_keys("reviewer")
    with pytest.raises(ledger.Refused), refund.execute():
        pytest.fail("ran on a revoked approval")


def test_ledger_accepts_work_after_root_and_gatekeeper_rotation(any_store_ledger):
    any_store_ledger.first_agent.record("Before")
    old_admin = any_store_ledger.client.admin()
    any_store_ledger.admin.rotate_key("root")
    any_store_ledger.admin.rotate_key("gatekeeper")
    if any_store_ledger.gatekeeper:
        wait_until(lambda: not any_store_ledger.gatekeeper.is_alive())
        with pytest.raises(GatekeeperDisabledError):
            any_store_ledger.gatekeeper.stop()
        any_store_ledger.start_gatekeeper()

    with any_store_ledger.first_agent.propose("refund", rationale="Paid twice").execute():
        pass
    with pytest.raises(ledger.Refused, match="not_authorized"):
        old_admin.revoke_keys(A2)
    any_store_ledger.client.admin().add_zone("G2.U1.P1.Z1")
    assert any_store_ledger.add_agent("G2.U1.P1.Z1.A1").propose("ship", rationale="Ready").state == "approved"
    assert any_store_ledger.client.verify().ok


@pytest.mark.parametrize("name", [A1, "reviewer", "gatekeeper", "processor", "root"])
def test_rotation_can_be_retried_after_crash_at_any_step(tmp_path, name):
    with Harness(tmp_path / "home") as harness:
        keyring = harness.client.home.keyring
        secret = keyring.load_key(name).secret
        for step in count():
            old = keyring.get_public_key(name)
            with pytest.MonkeyPatch.context() as patch:
                inject_crash(patch, step)
                try:
                    harness.client.admin().rotate_key(name)
                    break
                except Crash:
                    pass
            if name != "root":
                assert all(keyring.get_public_key(name) in keys for keys in get_active_keys(harness.client, name))
            harness.client.admin().rotate_key(name)
            assert keyring.get_public_key(name) != old
            assert all(keys == {keyring.get_public_key(name)} for keys in get_active_keys(harness.client, name))
            assert (keyring.load_key(name).secret, keyring.pending.list_names()) == (secret, [])
        assert step >= 8
        assert harness.client.verify().ok


def test_revocation_covers_interrupted_grant(embedded):
    with pytest.MonkeyPatch.context() as patch:
        inject_crash(patch, 3)
        with pytest.raises(Crash):
            embedded.admin.add_agent(f"{ZONE}.A3")
    assert any(get_active_keys(embedded.client, f"{ZONE}.A3"))
    embedded.admin.revoke_keys(f"{ZONE}.A3")
    assert not any(get_active_keys(embedded.client, f"{ZONE}.A3"))


def test_root_passphrase_survives_rotation_and_can_be_changed(tmp_path):
    home = tmp_path / "home"
    with ledger.create(home, passphrase="first") as client:
        assert run_cli(home, "key", "rotate", "root", env={"LEDGER_PASSPHRASE": "wrong"}).exit_code == 2
        assert run_cli(home, "key", "rotate", "root", env={"LEDGER_PASSPHRASE": "first"}).exit_code == 0
        change = {"LEDGER_PASSPHRASE": "first", "LEDGER_NEW_PASSPHRASE": "second"}
        assert run_cli(home, "key", "passphrase", "root", env=change).exit_code == 0
        with pytest.raises(ledger.InvalidInput, match="passphrase"):
            client.admin("first")
        client.admin("second").add_zone(ZONE)
    assert all(path.stat().st_mode & 0o077 == 0 for path in home.rglob("*.key"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["revoke", "nobody"], "no key was ever granted"),
        (["rotate", "nobody"], "no key was ever granted"),
        (["revoke", "root"], "only rotated"),
        (["new", "../outside"], "cannot name a key"),
        (["grant", "auditor", "audit"], "needs a scope"),
        (["grant", "auditor", "reviewer", "--scope", "G1"], "already the name"),
        (["rotate", A1, "--public-key", ""], "not a public key"),
        (["switch", A1], "no next key"),
    ],
)
def test_invalid_arguments_exit_2_and_name_the_cause(embedded, arguments, cause):
    result = run_cli(embedded.home, "key", *arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
