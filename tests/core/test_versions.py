from io import BytesIO
from random import Random

import pytest

from ledger.core.fold import fold_record
from ledger.core.fold_result import AcceptedBatch, Discard
from ledger.core.format import events as e
from ledger.core.format.records import (
    MAX_RECORD_BYTES,
    SIGNATURE_CONTEXT,
    count_fitting_events,
    dump_event,
    encode_event,
    load_event,
    open_record,
    read_envelope,
    read_event,
    reject_later_format,
)
from ledger.core.format.versions import FORMATS
from ledger.core.rules import RULES_VERSION
from ledger.errors import Misconfigured
from tests.core.arbitrary import EventGenerator
from tests.core.simulator import INPUT, A, B, Simulator, get_key, get_reason, make_empty_zone

CONVERSATION = b"c" * 32
UNKNOWN_MARKER = b"\xc3\x01" + bytes(8)


def make_proposal(sim, **fields):
    return sim.make_event(e.Proposal, action="act", input_hash=INPUT, **fields)


def replay_log(sim):
    zone = make_empty_zone()
    steps = [fold_record(zone, record) for record in sim.log]
    assert not any(step.problems for step in steps if isinstance(step, AcceptedBatch))
    return zone


def test_pinned_markers_match_the_schema_files():
    assert [each.marker for each in FORMATS.values()] == [each.schema.marker for each in FORMATS.values()]
    assert len({each.marker for each in FORMATS.values()}) == RULES_VERSION


def test_each_format_only_appends_to_the_older_ones():
    newest = FORMATS[RULES_VERSION]
    for older in FORMATS.values():
        assert older.branches.items() <= newest.branches.items()
        assert older.get_record_schema("Header") == newest.get_record_schema("Header")
        for kind in older.branches:
            older.list_additions(kind.wire_name)  # raises TypeError for any other difference


@pytest.mark.parametrize("kind", e.SIGNERS, ids=lambda kind: kind.wire_name)
def test_event_round_trips_in_its_oldest_format_and_every_later_one(kind):
    generator = EventGenerator(Random(1), Simulator())
    for event in (generator.generate_value(kind) for _ in range(5)):
        for version in range(encode_event(event).version, RULES_VERSION + 1):
            encoded = encode_event(event, version)
            assert read_event(BytesIO(encoded.data), version) == load_event(dump_event(encoded)) == event


def test_event_is_refused_by_a_format_that_lacks_its_field():
    sim = Simulator()
    proposal = make_proposal(sim, conversation=CONVERSATION)
    assert (encode_event(make_proposal(sim)).version, encode_event(proposal).version) == (1, 2)
    with pytest.raises(Misconfigured, match=r"Proposal\.conversation .* `ledger upgrade`"):
        encode_event(proposal, 1)


def test_batch_takes_the_newest_format_among_its_events():
    sim = Simulator()
    events = [make_proposal(sim), sim.make_evidence(), make_proposal(sim, conversation=CONVERSATION)]
    signed = sim.sign_batch(A, *events)
    opened = open_record(signed.record)
    assert (opened, opened.version, opened.events) == (signed, 2, events)


def test_batch_length_counts_the_bytes_that_conversion_adds():
    sim = Simulator()
    older = encode_event(make_proposal(sim, rationale="x" * 200))
    encoded = [encode_event(make_proposal(sim, conversation=CONVERSATION)), *[older] * 4000]
    record = sim.make_writer(A).sign_batch(encoded[: count_fitting_events(encoded)], 0).record
    assert MAX_RECORD_BYTES - 2000 < len(record) <= MAX_RECORD_BYTES


@pytest.mark.parametrize("form", ["batch", "bytes", "misplaced", "truncated"])
def test_record_of_an_unadopted_version_is_discarded_as_an_unknown_format(form):
    sim = Simulator(version=1)
    writer = sim.make_writer(A, "G1.U1.P1.Z9") if form == "misplaced" else sim.make_writer(A)
    batch = writer.sign_batch([encode_event(make_proposal(sim, conversation=CONVERSATION))], sim.now)
    step = sim.append_record({"bytes": batch.record, "truncated": batch.record[:-5]}.get(form, batch))
    assert step == Discard("malformed", "the record is not in the format record.v1")
    sim.send_as_root(e.RulesUpgrade, rules=2)
    sim.run_gatekeeper(seal=True)
    assert replay_log(sim).head == sim.zone.head


def test_zone_cannot_be_opened_in_a_later_format():
    sim = Simulator()
    opening = sim.make_event(e.Opening, rules=2, founder=get_key("root").public_key, successions=[])
    assert isinstance(
        fold_record(make_empty_zone(), sim.make_writer("root").sign_batch([encode_event(opening, 2)], 0)), Discard
    )


def test_verdicts_pending_across_upgrade_are_recorded_in_their_own_format():
    sim = Simulator(version=1)
    (before,) = sim.send_events(A, make_proposal(sim)).verdicts
    sim.send_as_root(e.RulesUpgrade, rules=2)
    (after,) = sim.send_events(B, make_proposal(sim, conversation=CONVERSATION)).verdicts
    sim.run_gatekeeper()
    assert [open_record(record).encoded for record in sim.log[-2:]] == [[before], [after]]
    assert (before.version, after.version) == (1, 2)
    assert replay_log(sim).head.verdicts_recorded == 2


def test_upgrade_keeps_approvals_and_accepts_a_batch_signed_before_it():
    sim = Simulator(version=1, strength=0.4)
    pending = sim.propose(A, risk=0.9)
    sim.approve(pending)
    signed = sim.sign_batch(B, sim.make_evidence())
    sim.send_as_root(e.RulesUpgrade, rules=2)
    sim.send_as_root(e.PolicyChange, policy=sim.zone.policy)
    assert isinstance(sim.append_record(signed), AcceptedBatch)
    assert get_reason(sim.execute(pending)) == "ok"


def test_later_format_outside_a_log_requires_newer_release():
    sim = Simulator()
    with pytest.raises(Misconfigured, match="upgrade evidence-ledger"):
        load_event(UNKNOWN_MARKER + encode_event(sim.make_evidence()).data)
    envelope = read_envelope(sim.sign_batch(A, sim.make_evidence()).record).data
    body = UNKNOWN_MARKER + envelope[10:-64]
    reject_later_format(body + envelope[-64:])  # a damaged marker is left for the signature check to report
    with pytest.raises(Misconfigured, match="upgrade evidence-ledger"):
        reject_later_format(body + get_key(A).sign(SIGNATURE_CONTEXT + body))
