"""Admission of records, and verification of gatekeepers' attestations."""

import pytest

from ledger.core.crypto.keys import build_succession_message
from ledger.core.fold import fold_record
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format import events as e
from ledger.core.format.fields import SECOND
from ledger.core.format.records import encode_event
from ledger.core.rules import RULES_VERSION
from ledger.errors import Misconfigured
from ledger.gatekeeper.pending_events import InFlightEvents, PendingEventBuilder
from tests.core.simulator import INPUT, LEDGER, OTHER_ZONE, START_TIME, ZONE, A, B, Simulator, get_key, make_empty_zone

NEW_AGENT = f"{ZONE}.A9"


def get_admission_result(step):
    return "accepted" if isinstance(step, AcceptedBatch) else step.reason


def make_succession(old, new, *, signed_by=None):
    message = build_succession_message(LEDGER, get_key(old).public_key, get_key(new).public_key)
    signatures = {"old_signature": get_key(signed_by or old).sign(message), "new_signature": get_key(new).sign(message)}
    return e.Succession(key=get_key(new).public_key, **signatures)


def make_checkpoint(sim):
    return (
        PendingEventBuilder(get_key("gatekeeper"), make_empty_zone)
        .build_checkpoint_events(sim.zone, InFlightEvents())[-1]
        .event
    )


def send_and_list_problems(sim, *events):
    return [problem.kind for problem in sim.send_events("gatekeeper", *events).problems]


def test_malformed_ungranted_and_misplaced_records_are_discarded():
    sim = Simulator()
    root, note = sim.zone.head.root, [encode_event(sim.make_evidence())]
    misplaced = [
        sim.make_writer(A, zone=OTHER_ZONE).sign_batch(note, 0),
        sim.make_writer(A, ledger=bytes(16)).sign_batch(note, 0),
    ]
    records = [b"", sim.sign_batch("ungranted", sim.make_evidence()), *misplaced]
    assert [get_admission_result(sim.append_record(each)) for each in records] == [
        "malformed",
        "unknown_key",
        "misplaced",
        "misplaced",
    ]
    assert sim.zone.head.root == root


def test_writer_batches_are_accepted_once_and_in_order():
    sim = Simulator()
    first, second = sim.sign_batch(A, sim.make_evidence()), sim.sign_batch(A, sim.make_evidence())
    assert [get_admission_result(sim.append_record(each)) for each in (second, first, first, second)] == [
        "gap",
        "accepted",
        "repeat",
        "accepted",
    ]
    fork = sim.make_writer(A)
    fork.id, fork.sequence, fork.previous = first.header.writer, 2, first.digest
    assert get_admission_result(sim.append_record(fork.sign_batch([encode_event(sim.make_evidence())], 0))) == "gap"


def test_agent_cannot_sign_verdict_approval_or_grant():
    sim = Simulator()
    pending = sim.propose(A, risk=0.9)
    approval = sim.make_event(
        e.Approval, decision=pending.decision, binding=sim.get_decision(pending).binding, answer="approve"
    )
    for event in (pending, approval, sim.make_grant("new approver", "approver"), sim.make_event(e.Relay, falls=0)):
        assert get_admission_result(sim.send_events(B, sim.make_evidence(), event)) == "forbidden"
    assert get_admission_result(sim.send_events("processor", sim.make_evidence())) == "forbidden"


def test_key_is_valid_only_in_scope_and_until_revoked():
    sim = Simulator()
    sim.send_events("root", sim.make_grant(B, "agent", scope=[OTHER_ZONE]))
    assert get_admission_result(sim.send_events(B, sim.make_evidence())) == "forbidden"
    sim.revoke_key(A)
    sim.revoke_key("root")
    assert get_admission_result(sim.send_events("root", sim.make_grant(A, "agent"))) == "accepted"
    assert get_admission_result(sim.send_events(A, sim.make_evidence())) == "revoked_key"


def test_key_role_is_immutable_and_root_role_cannot_be_granted():
    sim = Simulator()
    sim.send_events("root", sim.make_grant(A, "approver"))
    assert sim.zone.grants.get(get_key(A).public_key).role == "agent"
    assert get_admission_result(sim.send_events("root", sim.make_grant("second root", "root"))) == "forbidden"


@pytest.mark.parametrize(
    "fields",
    [
        {"role": "approver"}, {"profile": "senior"}, {"scope": ["G1"]}, {"scope": ["G1.U*"]},
        {"principal": "reviewer"}, {"principal": "G1.U2.P1.Z1.A1"}, {"principal": A},
    ],
    ids=str,
)  # fmt: skip
def test_enroller_grants_only_new_agents_within_its_profile_and_scope(fields):
    sim = Simulator()
    assert (
        get_admission_result(sim.send_events("enroller", sim.make_grant(NEW_AGENT, **{"role": "agent", **fields})))
        == "forbidden"
    )
    sim.send_events(
        "enroller", sim.make_grant(NEW_AGENT, "agent"), sim.make_grant("second key", "agent", principal=NEW_AGENT)
    )
    assert [get_admission_result(sim.send_events(name, sim.make_evidence())) for name in (NEW_AGENT, "second key")] == [
        "accepted",
        "unknown_key",
    ]


def test_root_rotation_requires_old_root_and_cannot_be_blocked_by_enroller():
    sim = Simulator()
    forged = sim.make_event(e.RootRotation, successions=[make_succession("root", "new root", signed_by="new root")])
    assert get_admission_result(sim.send_events("new root", forged)) == "unknown_key"
    sim.send_events("enroller", sim.make_grant("new root", "agent", principal=NEW_AGENT))
    rotation = sim.make_event(e.RootRotation, successions=[make_succession("root", "new root")])
    assert [get_admission_result(sim.send_events("new root", rotation)) for _ in range(2)] == ["accepted", "forbidden"]
    assert [
        get_admission_result(sim.send_events(name, sim.make_grant("x", "auditor"))) for name in ("root", "new root")
    ] == [
        "revoked_key",
        "accepted",
    ]


def test_zone_is_opened_once_and_only_by_root():
    sim = Simulator()
    opening = sim.make_event(e.Opening, rules=1, founder=get_key("other root").public_key, successions=[])
    assert get_admission_result(fold_record(make_empty_zone(), sim.sign_batch("other root", opening))) == "unknown_key"
    assert get_admission_result(sim.send_events("root", opening)) == "forbidden"


def test_unknown_rules_version_raises_misconfigured():
    sim = Simulator()
    sim.send_as_root(e.RulesUpgrade, rules=0)
    assert sim.zone.head.rules_version == RULES_VERSION
    upgrade = sim.sign_batch("root", sim.make_event(e.RulesUpgrade, rules=RULES_VERSION + 1))
    for _ in range(2):
        with pytest.raises(Misconfigured, match="upgrade"):
            sim.append_record(upgrade)


@pytest.mark.parametrize("time", [-(2**63), 0, START_TIME + 365 * 86_400 * SECOND, 2**63 - 1])
def test_agent_timestamp_does_not_advance_zone_time(time):
    sim = Simulator()
    before = sim.zone.head.lamport
    assert (sim.send_events(A, sim.make_evidence(), time=time).span.lamport, sim.zone.head.now) == (
        before + 1,
        START_TIME,
    )
    assert get_admission_result(sim.send_events("gatekeeper", sim.make_event(e.Tick), time=2**63 - 1)) == "forbidden"


def test_wrong_or_skipped_verdict_with_valid_signature_is_reported():
    sim = Simulator()
    proposals = [sim.make_event(e.Proposal, action="act", input_hash=INPUT, task="t") for _ in range(2)]
    allowed, refused = (each.event for each in sim.send_events(A, *proposals).verdicts)
    assert (
        send_and_list_problems(sim, refused) == send_and_list_problems(sim, make_checkpoint(sim)) == ["missing_verdict"]
    )
    assert send_and_list_problems(sim, allowed, refused.model_copy(update={"allowed": True})) == ["wrong_verdict"]
    step = sim.send_events("standby", allowed, refused)
    assert (step.problems, step.repeats) == ([], [step.span.position])


def test_checkpoint_requires_matching_history_and_noted_discards():
    sim, other = Simulator(), Simulator(strength=0.9)
    assert send_and_list_problems(sim, make_checkpoint(other)) == ["bad_checkpoint"]
    assert send_and_list_problems(sim, make_checkpoint(sim).model_copy(update={"signature": bytes(64)})) == [
        "bad_checkpoint"
    ]
    sim.append_record(b"junk")
    sim.record_evidence(A)
    assert send_and_list_problems(sim, make_checkpoint(sim)) == ["unnoted_record"]
    assert send_and_list_problems(sim, sim.make_event(e.DiscardNote, count=1, chain=INPUT, samples=[])) == [
        "wrong_note"
    ]
    sim.run_gatekeeper(seal=True)
    assert (sim.zone.head.noted_discard_count, sim.zone.head.checkpointed_size) == (1, sim.zone.size - 2)
