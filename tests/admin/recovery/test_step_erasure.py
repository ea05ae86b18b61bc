"""Erasing a decision reaches every step that was recorded with `decision=`."""

import json

import pytest

from ledger.core.format.events import Erasure
from ledger.core.format.ids import parse_id
from ledger.storage import clock
from ledger.storage.log import LAST_KEY
from tests.admin.keys.support import locate_event, make_unique_text, read_input
from tests.audit.logs import append_records, sign_record
from tests.support.harness import ZONE, run_cli, wait_until

OTHER_ZONE = "G1.U1.P2.Z1"
SUBJECT = "customer/17"


def is_stored(harness, value):
    log = harness.client.connection.replica.log
    keys = [(zone, key) for zone in harness.client.zones() for key in log.list_bundle_keys(zone, b"", LAST_KEY)]
    return any(value.encode() in (log.read_bundle(zone, key) or b"") for zone, key in keys)


def run_refund(harness, step_output):
    refund = harness.first_agent.propose("refund", rationale="Paid twice", input=make_unique_text(), subject=SUBJECT)
    with refund.execute() as run:
        step = harness.first_agent.record("Looked up", decision=refund, input="address", output=step_output)
        run.output = make_unique_text()
    return refund, step


@pytest.mark.parametrize("by_subject", [True, False])
def test_steps_are_erased_in_every_zone_and_on_arrival(any_store_ledger, by_subject):
    any_store_ledger.admin.add_zone(OTHER_ZONE)
    remote_agent = any_store_ledger.add_agent(f"{OTHER_ZONE}.A1")
    local, remote, late_local, late_remote, unrelated = (make_unique_text() for _ in range(5))
    refund, step = run_refund(any_store_ledger, local)
    remote_agent.record("Checked", decision=refund, output=remote, zone=OTHER_ZONE)
    any_store_ledger.first_agent.record("Depends on it", depends_on=[refund], output=unrelated)

    result = run_cli(any_store_ledger.home, "erase", *(["--subject", SUBJECT] if by_subject else [refund.id]), "--json")
    assert [is_stored(any_store_ledger, value) for value in (local, remote, unrelated)] == [False, False, True]
    assert [each["zone"] for each in json.loads(result.stdout)["erased"]] == [ZONE, OTHER_ZONE]
    assert read_input(any_store_ledger, step) is None

    late_step = any_store_ledger.first_agent.record("Followed up", decision=refund, input=late_local)
    remote_agent.record("Followed up", decision=refund, output=late_remote, zone=OTHER_ZONE)
    assert read_input(any_store_ledger, late_step) is None
    wait_until(lambda: not is_stored(any_store_ledger, late_local) and not is_stored(any_store_ledger, late_remote))
    assert any_store_ledger.client.verify().ok


def test_erasure_that_lists_only_the_decision_covers_its_steps(embedded):
    value, home = make_unique_text(), embedded.client.home
    refund, step = run_refund(embedded, value)
    erasure = Erasure(id=clock.generate_id(), events=[parse_id(refund.id)], before=None, rationale="Asked")
    append_records(home, ZONE, sign_record(home, ZONE, "root", erasure))
    assert read_input(embedded, step) is None
    assert run_cli(embedded.home, "erase", "--status").exit_code == 1
    assert run_cli(embedded.home, "erase", "--wait").exit_code == 0
    assert not is_stored(embedded, value)


def test_subject_reaches_steps_after_retention_has_erased_the_proposal(embedded):
    value, home = make_unique_text(), embedded.client.home
    _, step = run_refund(embedded, value)
    expiry = Erasure(
        id=clock.generate_id(), events=[], before=locate_event(embedded, step).position, rationale="Expired"
    )
    append_records(home, ZONE, sign_record(home, ZONE, "root", expiry))
    run_cli(embedded.home, "erase", "--wait")
    assert is_stored(embedded, value)
    embedded.admin.erase_subject(SUBJECT)
    assert not is_stored(embedded, value)


@pytest.mark.parametrize("options", [[], ["--dry-run"], ["--wait"]])
def test_subject_without_a_match_exits_1(embedded, options):
    run_refund(embedded, make_unique_text())
    result = run_cli(embedded.home, "erase", "--subject", "Customer/17", *options, "--json")
    assert (result.exit_code, json.loads(result.stdout)["gone"]) == (1, False)
    assert "must match exactly" in result.stderr


def test_dry_run_lists_the_events_and_needs_no_key(any_store_ledger):
    value = make_unique_text()
    refund, step = run_refund(any_store_ledger, value)
    (erased,) = any_store_ledger.admin.erase_subject(SUBJECT, dry_run=True)
    assert any_store_ledger.admin.erase_event(refund.id, dry_run=True).events == [refund.id, step.id]
    any_store_ledger.client.home.keyring.get_path("root").unlink()
    result = run_cli(any_store_ledger.home, "erase", "--subject", SUBJECT, "--dry-run")
    assert (result.exit_code, len(erased.events)) == (0, 3)
    assert all(event_id in result.stdout for event_id in erased.events)
    assert is_stored(any_store_ledger, value)
    assert "erasure" not in {entry.kind for entry in any_store_ledger.client.timeline()}
