import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import ledger
from ledger.core.crypto.keys import format_key
from tests.admin.keys.support import run_cli_checked
from tests.support.harness import ZONE, run_cli

A3 = f"{ZONE}.A3"


class FakeKms:
    """A signer that does not expose its private key."""

    def __init__(self):
        self._key = Ed25519PrivateKey.generate()
        self.public_key = self._key.public_key().public_bytes_raw()
        self.is_faulty = False

    def sign(self, message):
        return self._key.sign(message + b"!" * self.is_faulty)


def test_agent_is_enrolled_and_rotated_without_copying_its_private_key(kafka, tmp_path):
    remote_home = tmp_path / "host"
    run_cli_checked(remote_home, "join", "--root", kafka.client.root_key, "--kafka", kafka.bootstrap)
    run_cli_checked(kafka.home, "agent", "add", A3, "--public-key", run_cli_checked(remote_home, "key", "new", A3))
    assert "not on this host" in run_cli(kafka.home, "key", "rotate", A3).stderr
    with ledger.connect(remote_home) as client:
        old = client.agent(A3)
        old.record("From afar")
        next_key = run_cli_checked(remote_home, "key", "new", A3, "--next")
        assert "not granted yet" in run_cli(remote_home, "key", "switch", A3).stderr
        run_cli_checked(kafka.home, "key", "rotate", A3, "--public-key", next_key)
        run_cli_checked(remote_home, "key", "switch", A3)
        assert client.agent(A3).propose("ship", rationale="Ready").state == "approved"
        with pytest.raises(ledger.Refused, match="not_authorized"):
            old.record("With the old key")
        assert client.home.keyring.list_names() == [A3]
    assert not kafka.client.home.keyring.has_key(A3)


def test_join_with_wrong_root_key_leaves_no_files(bootstrap, tmp_path):
    result = run_cli(tmp_path / "host", "join", "--root", format_key(FakeKms().public_key), "--kafka", bootstrap)
    assert (result.exit_code, "no ledger" in result.stderr) == (2, True)
    assert not (tmp_path / "host").exists()


def test_enroller_can_only_add_agents_in_its_scope(embedded):
    embedded.admin.add_zone("G1.U1.P1.Z2")
    run_cli_checked(embedded.home, "key", "grant", "enroller", "fleet", "--scope", ZONE, "--profile", "support")
    fleet = embedded.client.admin(key="fleet")
    assert fleet.add_agent(A3) == fleet.add_agent(A3)
    embedded.client.agent(A3).record("Enrolled")
    embedded.admin.revoke_keys(A3)
    key_names = embedded.client.home.keyring.list_names()

    for unauthorized_call in (
        lambda: fleet.add_agent("G1.U1.P1.Z2.A1"),
        lambda: fleet.add_agent(f"{ZONE}.A4", zones="G1"),
        lambda: fleet.add_agent(f"{ZONE}.A4", profile="finance"),
        lambda: fleet.add_agent(A3),
        lambda: fleet.add_approver("friend", ZONE),
        lambda: fleet.revoke_keys("reviewer"),
        lambda: fleet.rotate_key(f"{ZONE}.A1"),
        lambda: fleet.rotate_key("root"),
    ):
        with pytest.raises(ledger.Refused, match="not_authorized"):
            unauthorized_call()
    assert (embedded.client.home.keyring.list_names(), embedded.client.home.keyring.pending.list_names()) == (
        key_names,
        [],
    )


def test_processes_enrol_concurrently(any_store_ledger):
    any_store_ledger.admin.grant_role("enroller", "fleet", ZONE)
    program = (
        "import ledger, sys; client = ledger.connect(sys.argv[1]);"
        " client.admin(key='fleet').add_agent(sys.argv[2]); client.agent(sys.argv[2]).record('Enrolled')"
    )
    names = [f"{ZONE}.A{number}" for number in (3, 3, 4, 5)]
    processes = [subprocess.Popen([sys.executable, "-c", program, any_store_ledger.home, name]) for name in names]
    assert [process.wait() for process in processes] == [0] * len(names)
    assert sorted(each.agent for each in any_store_ledger.client.timeline() if each.kind == "evidence") == names
    assert any_store_ledger.client.verify().ok


def test_invalid_kms_signature_is_never_acknowledged_or_written(any_store_ledger):
    kms = FakeKms()
    any_store_ledger.admin.add_agent(A3, public_key=format_key(kms.public_key))
    agent = any_store_ledger.client.agent(A3, signer=kms)
    kms.is_faulty = True
    with pytest.raises(ledger.Misconfigured, match="does not verify"):
        agent.record("Badly signed")
    kms.is_faulty = False
    agent.record("Well signed")
    assert [each.event.rationale for each in any_store_ledger.client.timeline() if each.kind == "evidence"] == [
        "Well signed"
    ]
    with any_store_ledger.client.connection.replica.open_view(ZONE) as zone:
        assert zone.head.discard_count == 0


def test_root_key_in_kms_can_be_rotated_to_another_kms(tmp_path):
    first, second = FakeKms(), FakeKms()
    with ledger.create(tmp_path / "home", root=first) as client:
        admin = client.admin(signer=first)
        admin.add_zone(ZONE)
        second.is_faulty = True
        with pytest.raises(ledger.Misconfigured, match="does not verify"):
            admin.rotate_root(second)
        second.is_faulty = False
        assert admin.rotate_root(second) == admin.rotate_root(second) == format_key(second.public_key)
        admin.add_agent(A3)
        assert not client.home.keyring.has_key("root")
        assert client.verify().ok
