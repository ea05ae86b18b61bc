"""A ledger that is restored from an export or a copy keeps every guard."""

import json
import re
import shutil
from contextlib import ExitStack, closing

import pytest

import ledger
from ledger.audit.archive import export
from ledger.audit.restore import restore
from ledger.core.format.ids import format_id
from ledger.signing.keyring import PrivateKey
from ledger.storage.home import Home
from tests.admin.keys.support import find_files_containing, make_unique_text
from tests.support.harness import A1, A2, ZONE, GatekeeperThread, run_cli, wait_until


@pytest.fixture
def switch_host(tmp_path, monkeypatch):
    """Return a function that switches to an empty state directory, which has no high-water marks."""
    return lambda: monkeypatch.setenv("LEDGER_STATE_DIR", str(tmp_path / make_unique_text()))


@pytest.fixture(params=["embedded", "kafka"])
def target_broker(request):
    return request.getfixturevalue("bootstrap") if request.param == "kafka" else None


@pytest.fixture
def open_home():
    """Connect to a home, with a gatekeeper if it is on Kafka."""
    with ExitStack() as stack:

        def connect(path):
            if (home := Home.find(path)).kafka:
                gatekeeper = GatekeeperThread(home)
                gatekeeper.start()
                gatekeeper.ready_event.wait()
                stack.callback(gatekeeper.stop)
            return stack.enter_context(ledger.connect(path))

        yield connect


def propose_refund(agent):
    return agent.propose("refund", rationale="Paid twice", input=900, task="refund/17", risk=0.9, key="call-1")


def run_refund(client):
    with propose_refund(client.agent(A1)).execute():
        pass


def export_ledger(harness):
    export(harness.client.home, path := harness.home.parent / "export.avro", payloads=True)
    return path


def copy_keys(harness):
    return shutil.copytree(harness.home / "keys", harness.home.parent / "backup" / "keys")


@pytest.fixture
def approved_id(embedded):
    refund = propose_refund(embedded.first_agent)
    embedded.reviewer.approve(refund.id)
    return refund.id


def test_restore_voids_open_grants(embedded, approved_id, target_broker, tmp_path, switch_host, open_home):
    file, keys = export_ledger(embedded), copy_keys(embedded)
    run_refund(embedded.client)
    switch_host()
    home, _ = restore(file, tmp_path / "new", keys=keys, kafka=target_broker)
    client = open_home(home.path)
    with pytest.raises(ledger.Refused, match="log_lost"):
        run_refund(client)
    assert [each.id for each in client.unsettled()] == [approved_id]
    with client.agent(A1).propose("ship", rationale="Ready").execute():
        pass
    assert client.verify().ok


def test_final_restore_keeps_open_grants(embedded, approved_id, target_broker, tmp_path, open_home):
    home, report = restore(
        export_ledger(embedded), tmp_path / "new", keys=embedded.home, kafka=target_broker, final=True
    )
    assert (report.applied, report.manual_steps) == ([], [])
    client = open_home(home.path)
    run_refund(client)
    wait_until(lambda: client.request(approved_id).state == "completed")


def test_final_is_ignored_if_old_home_has_later_events(embedded, approved_id, tmp_path, switch_host):
    file = export_ledger(embedded)
    run_refund(embedded.client)
    switch_host()
    assert (
        "--final was ignored" in run_cli(tmp_path / "new", "restore", file, "--keys", embedded.home, "--final").stdout
    )
    with ledger.connect(tmp_path / "new") as client:
        with pytest.raises(ledger.LostTail):
            client.agent(A1).decision(approved_id)
        client.admin().record_loss(ZONE, "Restored")
        with pytest.raises(ledger.Refused, match="log_lost"):
            run_refund(client)
        assert client.verify().ok


def test_manually_copied_keys_do_not_make_open_grants_valid(embedded, approved_id, tmp_path):
    home, _ = restore(export_ledger(embedded), tmp_path / "new")
    shutil.copytree(embedded.home / "keys", home.path / "keys")
    with ledger.connect(home.path) as client, pytest.raises(ledger.Refused, match="log_lost"):
        run_refund(client)


def test_restore_to_kafka_needs_the_root_key_to_void_grants(embedded, approved_id, bootstrap, tmp_path):
    file, keys, root = export_ledger(embedded), copy_keys(embedded), embedded.client.home.founder
    (keys / "root.key").unlink()
    with pytest.raises(ledger.InvalidInput, match="takes the root key"):
        restore(file, tmp_path / "new", keys=keys, root=root, kafka=bootstrap)
    with pytest.raises(ledger.InvalidInput, match="signer has the key"):
        restore(file, tmp_path / "new", keys=keys, root=root, kafka=bootstrap, signer=PrivateKey())
    signer = embedded.client.home.keyring.load_key("root")
    home, _ = restore(file, tmp_path / "new", keys=keys, root=root, kafka=bootstrap, signer=signer)
    with ledger.connect(home.path) as client:
        assert [each.id for each in client.unsettled()] == [approved_id]


@pytest.mark.parametrize("names", [None, ["ledger.json", "keys", "log.db"]])
def test_copied_home_refuses_open_grants_until_confirmed(embedded, approved_id, tmp_path, switch_host, names):
    embedded.client.close()
    ignore = names and (lambda path, entries: set(entries) - set(names) if path == str(embedded.home) else [])
    backup = shutil.copytree(str(embedded.home), tmp_path / "backup", ignore=ignore)
    shutil.rmtree(embedded.home)
    shutil.copytree(backup, embedded.home)
    switch_host()
    with ledger.connect(embedded.home) as client:
        with pytest.raises(ledger.Refused, match="this home is a copy"):
            run_refund(client)
        with pytest.raises(ledger.Refused, match="this home is a copy"):
            client.agent(A1).decision(approved_id).cancel()
        with client.agent(A1).propose("ship", rationale="Ready").execute():
            pass
        assert run_cli(embedded.home, "zone", "confirm-final").exit_code == 0
        run_refund(client)
        assert client.request(approved_id).state == "completed"


def test_renamed_home_is_not_a_copy(embedded, approved_id, tmp_path):
    embedded.client.close()
    with ledger.connect(embedded.home.rename(tmp_path / "renamed")) as client:
        run_refund(client)
        assert client.request(approved_id).state == "completed"


def change_after_export(harness):
    """Return the export, and a value that was erased after it."""
    value = make_unique_text()
    note = harness.first_agent.record("Seen", input=value)
    file = export_ledger(harness)
    harness.admin.revoke_keys(A2)
    harness.admin.revoke_keys("reviewer")
    harness.admin.rotate_key(A1)
    harness.admin.erase_event(note.id)
    harness.admin.rotate_root()
    harness.set_policy(approval_threshold=0.1)
    return file, value


def assert_changes_hold(client, old_grants):
    assert {(each.principal, each.key) for each in client.admin().list_grants()} == old_grants
    assert client.admin().get_policy(ZONE).approval_threshold == 0.1
    assert client.show(format_id(next(client.timeline(kinds=["evidence"])).event.id)).input.status == "erased"
    with pytest.raises(ledger.Refused, match="revoked"):
        client.agent(A2).propose("ship", rationale="Ready")
    client.agent(A1).propose("ship", rationale="Ready")
    assert client.verify().ok


def get_active_keys(harness):
    return {(each.principal, each.key) for each in harness.admin.list_grants()}


@pytest.mark.parametrize("lost", ["nothing", "store", "index"])
def test_restore_applies_later_changes_from_old_home(any_store_ledger, tmp_path, switch_host, lost):
    (file, value), active_keys = change_after_export(any_store_ledger), get_active_keys(any_store_ledger)
    if any_store_ledger.gatekeeper:
        any_store_ledger.gatekeeper.stop()
    any_store_ledger.client.close()
    if lost == "index":
        shutil.rmtree(any_store_ledger.home / "index")
    elif lost == "store" and any_store_ledger.bootstrap:
        with closing(any_store_ledger.client.home.open_log()) as log:
            for deletion in (
                log.topics.get().admin.delete_topics([log.get_topic_name(name) for name in log.list_zones()]).values()
            ):
                deletion.result()
    elif lost == "store":
        (any_store_ledger.home / "log.db").unlink()
    switch_host()
    result = run_cli(tmp_path / "new", "restore", file, "--keys", any_store_ledger.home)
    assert f"revoke a key of {A2}" in result.stdout, result.output
    assert find_files_containing(value, tmp_path / "new") == []
    with ledger.connect(tmp_path / "new") as client:
        if (
            lost == "store" and any_store_ledger.bootstrap
        ):  # the gatekeeper wrote records that the old index does not have
            for zone in re.findall(r"Note: (\S+) went on", result.stdout):
                client.admin().record_loss(zone, "Restored")
        assert_changes_hold(client, active_keys)


def test_restore_to_kafka_applies_later_changes_from_old_home(embedded, bootstrap, tmp_path, open_home):
    file, _ = change_after_export(embedded)
    home, _ = restore(file, tmp_path / "new", keys=embedded.home, kafka=bootstrap)
    assert_changes_hold(open_home(home.path), get_active_keys(embedded))


def test_zone_with_lost_work_stays_stopped_and_keeps_revocations(embedded, tmp_path):
    file, value = change_after_export(embedded)
    embedded.client.agent(A1).record("Later work")
    home, _ = restore(file, tmp_path / "new", keys=embedded.home)
    assert find_files_containing(value, home.path) == []
    with ledger.connect(home.path) as client:
        with pytest.raises(ledger.LostTail):
            client.agent(A1).record("Seen")
        client.admin().record_loss(ZONE, "Restored")
        assert_changes_hold(client, get_active_keys(embedded))


def test_older_home_does_not_undo_the_export(embedded, tmp_path):
    embedded.client.close()
    backup = shutil.copytree(embedded.home, tmp_path / "backup")
    run_cli(embedded.home, "zone", "set", ZONE, "--strength", 0.9)
    home, report = restore(export_ledger(embedded), tmp_path / "new", keys=backup)
    with ledger.connect(home.path) as client:
        assert (client.admin().get_policy(ZONE).strength, report.applied) == (0.9, [])


def test_restore_lists_manual_steps(embedded, tmp_path, switch_host):
    file = export_ledger(embedded)
    embedded.admin.rotate_key(A1)
    embedded.admin.add_zone("G1.U1.P1.Z2", owns="refund/*")
    switch_host()

    def get_manual_steps(keys):
        result = run_cli(tmp_path / make_unique_text(), "restore", file, "--keys", keys, "--json")
        return " ".join(json.loads(result.stdout)["manual_steps"])

    steps = get_manual_steps(copy_keys(embedded))
    assert all(text in steps for text in (f"rotate the key of {A1}", "revocation", "erasure"))
    assert "add the zone G1.U1.P1.Z2 again" in get_manual_steps(embedded.home)


def test_restore_copies_every_call_state_file(embedded, tmp_path):
    for name in ("calls.secret", "calls.2.db-wal", "calls.2.db-shm"):
        (embedded.home / name).write_text(name)
    home, _ = restore(export_ledger(embedded), tmp_path / "new", keys=embedded.home)
    (copy,) = home.path.glob("calls.*")
    assert (copy.read_text(), copy.stat().st_mode & 0o777) == ("calls.secret", 0o600)
