"""Each test modifies a ledger's records, and verifies them in a new home that has no high-water marks."""

import pytest

from ledger.audit.verify import verify_ledger
from ledger.core.format.events import (
    Anchor,
    Approval,
    Evidence,
    Fact,
    Grant,
    Handover,
    Opening,
    Proposal,
    Verdict,
)
from ledger.core.format.records import encode_event, open_record
from ledger.core.rules import RULES_VERSION
from ledger.errors import BadEvidence
from ledger.signing.keyring import PrivateKey
from ledger.storage import clock
from tests.audit.logs import (
    AUDIT_ZONE,
    DIRECTORY_ZONE,
    SECOND_ZONE,
    add_checkpoint_record,
    count_events,
    create_home_from_logs,
    create_populated_home,
    find_first_event,
    flip_bits,
    get_problem_locations,
    read_logs,
    sign_record,
)
from tests.support.harness import A1, ZONE


@pytest.fixture
def logs(home):
    return read_logs(home)


@pytest.fixture
def verify_copy(home, logs, tmp_path):
    return lambda store=None: verify_ledger(create_home_from_logs(logs, home.founder, tmp_path / "planted", store))


def test_unmodified_copy_verifies(logs, verify_copy, store):
    report = verify_copy(store)
    assert (report.problems, report.notices, report.unsealed, report.discarded) == ([], [], 0, 0)
    assert report.events == sum(map(count_events, logs.values()))
    assert report.verdicts == 4


def test_edited_record_is_located(logs, verify_copy, store):
    index, position, _ = find_first_event(logs[ZONE], Evidence)
    logs[ZONE][index] = logs[ZONE][index].replace(b"paid twice", b"paid once!")
    report = verify_copy(store)
    assert get_problem_locations(report)[0] == ("unnoted_record", ZONE, position)
    assert "changed" in report.problems[0].detail
    assert len(report.problems) <= 4
    assert {problem.zone for problem in report.problems} == {ZONE}


def test_inserted_record_with_unknown_key_is_located(home, logs, verify_copy, store):
    index, position, evidence = find_first_event(logs[ZONE], Evidence)
    logs[ZONE].insert(index, sign_record(home, ZONE, PrivateKey(), evidence))
    assert get_problem_locations(verify_copy(store)) == [("unnoted_record", ZONE, position)]


def test_inserted_record_with_agent_key_causes_wrong_verdict(home, logs, verify_copy):
    index, position, evidence = find_first_event(logs[ZONE], Evidence)
    logs[ZONE].insert(index, sign_record(home, ZONE, A1, evidence.model_copy(update={"id": clock.generate_id()})))
    assert get_problem_locations(verify_copy())[0] == ("wrong_verdict", ZONE, position + 3)


def test_duplicated_record_is_located(logs, verify_copy):
    index, position, _ = find_first_event(logs[ZONE], Evidence)
    logs[ZONE].insert(index, logs[ZONE][index])
    assert get_problem_locations(verify_copy()) == [("unnoted_record", ZONE, position + 1)]


def test_removed_record_is_located(logs, verify_copy, store):
    index, position, _ = find_first_event(logs[ZONE], Evidence)
    del logs[ZONE][index]
    report = verify_copy(store)
    assert get_problem_locations(report)[0] == ("unnoted_record", ZONE, position)
    assert "missing" in report.problems[0].detail


def test_removed_verdict_is_detected_without_anchors(logs, verify_copy):
    index, _, _ = find_first_event(logs[ZONE], Verdict)
    del logs[ZONE][index]
    del logs[AUDIT_ZONE][find_first_event(logs[AUDIT_ZONE], Anchor)[0] :]
    assert {problem.zone for problem in verify_copy().problems} == {ZONE}


def test_reordered_records_are_located(logs, verify_copy, store):
    index, position, _ = find_first_event(logs[ZONE], Evidence)
    logs[ZONE][index : index + 2] = logs[ZONE][index + 1], logs[ZONE][index]
    assert get_problem_locations(verify_copy(store))[0] == ("unnoted_record", ZONE, position)


def test_record_moved_between_zones_is_located(logs, verify_copy, store):
    logs[DIRECTORY_ZONE].insert(1, logs[ZONE].pop(find_first_event(logs[ZONE], Evidence)[0]))
    report = verify_copy(store)
    assert get_problem_locations(report)[0] == ("unnoted_record", DIRECTORY_ZONE, 1)
    assert {problem.zone for problem in report.problems} == {DIRECTORY_ZONE, ZONE}


def test_record_from_another_ledger_is_located(logs, verify_copy, store, tmp_path):
    foreign = read_logs(create_populated_home(tmp_path / "other"))[ZONE]
    index, position, _ = find_first_event(logs[ZONE], Evidence)
    logs[ZONE].insert(index, foreign[find_first_event(foreign, Evidence)[0]])
    report = verify_copy(store)
    assert get_problem_locations(report) == [("unnoted_record", ZONE, position)]
    assert "another zone or ledger" in report.problems[0].detail


def test_missing_zone_is_detected(logs, verify_copy, store):
    del logs[ZONE]
    assert get_problem_locations(verify_copy(store)) == [("missing_zone", ZONE, 0)]


def test_replaced_zone_is_detected(home, logs, verify_copy):
    opening = Opening(id=clock.generate_id(), rules=RULES_VERSION, founder=home.founder, successions=[])
    logs[ZONE] = [sign_record(home, ZONE, "root", opening)]
    assert get_problem_locations(verify_copy()) == [("wrong_opening", ZONE, 0)]


def test_zone_removed_from_directory_is_detected(logs, verify_copy):
    del logs[DIRECTORY_ZONE][1:]
    assert get_problem_locations(verify_copy()) == [("unlisted_zone", ZONE, 0)]


def test_interrupted_zone_opening_verifies_with_notice(home, logs, verify_copy):
    opening = Opening(id=clock.generate_id(), rules=RULES_VERSION, founder=home.founder, successions=[])
    logs[SECOND_ZONE] = [sign_record(home, SECOND_ZONE, "root", opening)]
    report = verify_copy()
    assert report.ok
    assert SECOND_ZONE in report.notices[0]


def test_wrong_verdict_with_valid_signature_is_detected(home, logs, verify_copy, store):
    index, position, verdict = find_first_event(logs[ZONE], Verdict)
    forged = verdict.model_copy(update={"state": "approved", "holds": []})
    logs[ZONE] = add_checkpoint_record(home, ZONE, [*logs[ZONE][:index], sign_record(home, ZONE, "gatekeeper", forged)])
    assert ("wrong_verdict", ZONE, position) in get_problem_locations(verify_copy(store))


def test_truncated_log_is_detected_by_anchor(logs, verify_copy, store):
    del logs[ZONE][-3:]
    assert get_problem_locations(verify_copy(store)) == [("cut_tail", ZONE, count_events(logs[ZONE]))]


def test_rewritten_log_is_detected_by_anchor(home, logs, verify_copy, store):
    index, _, evidence = find_first_event(logs[ZONE], Evidence)
    replacements = [
        evidence.model_copy(update={"id": clock.generate_id(), "rationale": "All is well"}) for _ in range(30)
    ]
    logs[ZONE] = add_checkpoint_record(home, ZONE, [*logs[ZONE][:index], sign_record(home, ZONE, A1, *replacements)])
    (problem,) = verify_copy(store).problems
    assert (problem.kind, problem.zone) == ("bad_anchor", AUDIT_ZONE)
    assert ZONE in problem.detail


def test_forged_anchor_is_detected(home, logs, verify_copy):
    position, (_, _, anchor) = count_events(logs[AUDIT_ZONE]), find_first_event(logs[AUDIT_ZONE], Anchor)
    logs[AUDIT_ZONE].append(sign_record(home, AUDIT_ZONE, "gatekeeper", anchor.model_copy(update={"root": bytes(32)})))
    assert get_problem_locations(verify_copy()) == [("bad_anchor", AUDIT_ZONE, position)]


def test_forged_handover_is_detected(home, logs, verify_copy):
    position = count_events(logs[ZONE])
    handover = Handover(id=clock.generate_id(), source=AUDIT_ZONE, size=1, root=bytes(32), carried=[])
    logs[ZONE].append(sign_record(home, ZONE, "root", handover))
    assert get_problem_locations(verify_copy()) == [("bad_handover", ZONE, position)]


def test_forged_fact_is_detected(tmp_path):
    def cite_across_zones(harness):
        harness.admin.add_zone(SECOND_ZONE)
        harness.add_agent(f"{SECOND_ZONE}.A1").record("Agreed", depends_on=[harness.first_agent.record("Seen")])

    home = create_populated_home(tmp_path / "original", cite_across_zones)
    assert verify_ledger(home).ok
    logs = read_logs(home)
    position, (_, _, fact) = count_events(logs[SECOND_ZONE]), find_first_event(logs[SECOND_ZONE], Fact)
    for field, forged_value in {
        "standing": "invalidated",
        "lamport": fact.lamport - 1,
        "root": bytes(32),
        "size": 1,
    }.items():
        forged = sign_record(home, SECOND_ZONE, "gatekeeper", fact.model_copy(update={field: forged_value}))
        tampered_home = create_home_from_logs(
            logs | {SECOND_ZONE: [*logs[SECOND_ZONE], forged]}, home.founder, tmp_path / field
        )
        assert get_problem_locations(verify_ledger(tampered_home)) == [("bad_fact", SECOND_ZONE, position)], field


@pytest.mark.parametrize(
    ("kind", "change"), [(Verdict, {"allowed": False}), (Approval, {"answer": "reject"}), (Proposal, {"risk": 0.1})]
)
def test_modified_event_field_is_located(logs, verify_copy, kind, change):
    index, position, event = find_first_event(logs[ZONE], kind)
    before, after = encode_event(event).data, encode_event(event.model_copy(update=change)).data
    assert before != after
    logs[ZONE][index] = logs[ZONE][index].replace(before, after)
    assert get_problem_locations(verify_copy())[0] == ("unnoted_record", ZONE, position)


def test_replaced_approver_key_is_located(home, logs, verify_copy):
    index, position, _ = find_first_event(logs[ZONE], Approval)
    reviewer, other = home.keyring.get_public_key("reviewer"), home.keyring.get_public_key(A1)
    logs[ZONE][index] = logs[ZONE][index].replace(reviewer, other)
    assert get_problem_locations(verify_copy())[0] == ("unnoted_record", ZONE, position)


def test_verdict_approval_and_grant_signed_by_agent_are_discarded_and_reported(home, logs, verify_copy, store):
    size = count_events(logs[ZONE])
    forged = [sign_record(home, ZONE, A1, find_first_event(logs[ZONE], kind)[2]) for kind in (Verdict, Approval, Grant)]
    logs[ZONE] = add_checkpoint_record(home, ZONE, [*logs[ZONE], *forged])
    report = verify_copy(store)
    zone = report.zones[ZONE]
    assert report.ok
    assert (zone.discarded, zone.unnoted) == (3, 0)
    assert [(discard.position, discard.reason, discard.principal) for discard in zone.discards] == [
        (size, "forbidden", A1)
    ] * 3


def test_events_after_last_checkpoint_are_unsealed(home, logs, verify_copy):
    evidence = find_first_event(logs[ZONE], Evidence)[2].model_copy(update={"id": clock.generate_id()})
    logs[ZONE] += [sign_record(home, ZONE, A1, evidence), b"junk"]
    report = verify_copy()
    assert report.ok
    assert (report.unsealed, report.zones[ZONE].unnoted) == (1, 1)


def test_change_to_any_byte_of_any_record_is_detected(home, logs, tmp_path):
    """Every changed record fails to decode. The fold treats all of those alike, so one audit per record suffices."""
    assert verify_ledger(home).ok
    for zone, records in logs.items():
        for index, record in enumerate(records):
            for offset in range(len(record)):
                for bits in (0x01, 0x80):
                    with pytest.raises(BadEvidence):
                        open_record(flip_bits(record, offset, bits))
            changed = [*records[:index], flip_bits(record, len(record) // 2), *records[index + 1 :]]
            tampered_home = create_home_from_logs(logs | {zone: changed}, home.founder, tmp_path / f"{zone}-{index}")
            (tampered_home.path / "seen").symlink_to(home.path / "seen")
            assert ("unnoted_record", zone, count_events(records[:index])) in get_problem_locations(
                verify_ledger(tampered_home)
            )
