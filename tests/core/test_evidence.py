"""Reported work, audits, and facts from other zones."""

import pytest

from ledger.core.fold_result import ConflictDetected, EventInvalidated, FindingRecorded, OutputScored
from ledger.core.format import events as e
from tests.core.simulator import OTHER_ZONE, START_TIME, ZONE, A, B, Simulator, get_reason, make_empty_zone


def invalidate_event(sim, event_id):
    return sim.send_request("auditor", e.Finding, target=event_id, judgement="invalid")


def send_facts(sim, about, *standings, lamport=0):
    sim.send_events(A, inquiry := sim.make_event(e.Inquiry, about=about))
    fields = {"inquiry": inquiry.id, "about": about, "size": 1, "root": bytes(32), "lamport": lamport}
    return [sim.send_events("gatekeeper", sim.make_event(e.Fact, standing=each, **fields)) for each in standings]


def test_notes_imports_and_reports_of_gated_work_are_not_scored():
    sim = Simulator()
    done = sim.run_decision(A, task="t", writes=["doc"], versions={"doc": "v1"})
    sim.record_evidence(A, "")
    sim.record_evidence(A, "", task="t", writes={"doc": "v0"}, imported_from="trace")
    sim.record_evidence(A, decision=done.decision, task="t", writes={"doc": "v1"})
    assert (len(sim.list_signals(OutputScored)), sim.list_signals(ConflictDetected), sim.get_version("doc")) == (
        1,
        [],
        "v1",
    )


def test_ungated_work_counts_as_conflict_and_completes_task():
    sim = Simulator()
    pending = sim.propose(A, task="t")
    # Citing another agent's decision does not count as gated.
    sim.record_evidence(B, decision=pending.decision, task="t", writes={"doc": "v2"})
    assert [(each.agent, each.unprevented) for each in sim.list_signals(ConflictDetected)] == [(B, True)]
    assert (sim.list_signals(OutputScored)[-1].defect, sim.get_version("doc")) == ("skipped_gate", "v2")
    assert get_reason(sim.execute(pending)) == "duplicate_task"


def test_undeclared_write_in_outcome_counts_as_skipped_gate():
    sim = Simulator()
    sim.propose(B, writes=["doc"])
    sim.run_decision(A, versions={"doc": "v2"})
    assert (sim.list_signals(OutputScored)[-1].defect, sim.list_signals(ConflictDetected)[0].kind) == (
        "skipped_gate",
        "resource_held",
    )


def test_report_cannot_write_names_of_another_zone():
    sim = Simulator()
    sim.record_evidence(A, task="theirs/t", writes={"theirs/doc": "v2"})
    assert (sim.list_signals(ConflictDetected)[0].kind, sim.zone.tasks, sim.zone.versions) == ("wrong_zone", {}, {})


def test_invalidation_propagates_to_existing_and_later_dependents():
    sim = Simulator()
    done = e.Reference(id=sim.run_decision(A).decision, zone=ZONE)
    derived, independent = sim.record_evidence(B, dependencies=[done]), sim.record_evidence(B)
    pending = sim.propose(B, dependencies=[derived])
    invalidate_event(sim, done.id)
    later = sim.record_evidence(B, dependencies=[independent, derived])
    assert sim.list_signals(ConflictDetected) == []
    also_missing = sim.record_evidence(B, dependencies=[e.Reference(id=sim.next_id(), zone=ZONE), derived])
    assert {each.event for each in sim.list_signals(EventInvalidated)} == {
        done.id,
        derived.id,
        pending.decision,
        later.id,
        also_missing.id,
    }
    assert [each.kind for each in sim.list_signals(ConflictDetected)] == ["missing_evidence"]
    assert get_reason(sim.execute(pending)) == get_reason(sim.propose(A, dependencies=[done])) == "missing_evidence"


def test_invalidated_decision_cannot_execute():
    sim = Simulator()
    granted = sim.propose(A)
    invalidate_event(sim, granted.decision)
    assert get_reason(sim.execute(granted)) == "invalidated"


def test_invalidation_of_long_dependency_chain_is_iterative():
    sim = Simulator()
    chain = [sim.make_evidence()]
    for _ in range(1500):
        chain.append(sim.make_evidence(dependencies=[e.Reference(id=chain[-1].id, zone=ZONE)]))
    sim.send_events(A, *chain)
    invalidate_event(sim, chain[0].id)
    assert len(sim.list_signals(EventInvalidated)) == len(chain)


def test_finding_requires_target_and_flags_refused_proposal():
    sim = Simulator()
    assert get_reason(invalidate_event(sim, sim.next_id())) == "missing_evidence"
    refused = sim.propose(A, task="theirs/t")
    sim.send_request("auditor", e.Finding, target=refused.decision, judgement="sound")
    assert sim.list_signals(FindingRecorded) == [FindingRecorded(A, refused.decision, "sound", refused=True)]


def test_first_fact_determines_remote_standing_and_advances_lamport_time():
    sim = Simulator()
    about = e.Reference(id=sim.next_id(), zone=OTHER_ZONE)
    assert get_reason(sim.propose(A, dependencies=[about])) == "missing_evidence"
    first, second = send_facts(sim, about, "stands", "missing", lamport=2 * START_TIME)
    assert (first.span.lamport > 2 * START_TIME, second.repeats) == (True, [second.span.position])
    assert get_reason(sim.propose(A, dependencies=[about])) == "ok"


def test_gatekeeper_answers_inquiry_from_source_zone():
    sim = Simulator()
    sim.send_events(A, sim.make_event(e.Inquiry, about=e.Reference(id=sim.next_id(), zone=OTHER_ZONE)))
    sim.run_gatekeeper(source=make_empty_zone)
    assert [status.standing for status in sim.zone.facts.values()] == ["missing"]
    assert sim.zone.head.open_inquiry_count == 0


def test_stale_fact_does_not_revert_invalidation():
    sim = Simulator()
    about = e.Reference(id=sim.next_id(), zone=OTHER_ZONE)
    send_facts(sim, about, "stands")
    derived = sim.record_evidence(A, dependencies=[about])
    send_facts(sim, about, "invalidated")
    send_facts(sim, about, "stands")
    assert sim.list_signals(EventInvalidated) == [EventInvalidated(derived.id)]
    assert get_reason(sim.propose(A, dependencies=[about])) == "missing_evidence"


def test_invalidation_of_same_id_in_another_zone_has_no_local_effect():
    sim = Simulator()
    local = sim.record_evidence(A)
    sim.record_evidence(B, dependencies=[local])
    send_facts(sim, e.Reference(id=local.id, zone=OTHER_ZONE), "invalidated")
    assert sim.list_signals(EventInvalidated) == []


@pytest.mark.parametrize("zone", [ZONE, "G2.U1.P1.Z1"])
def test_inquiry_to_own_zone_or_another_galaxy_is_refused(zone):
    sim = Simulator()
    assert get_reason(sim.send_request(A, e.Inquiry, about=e.Reference(id=sim.next_id(), zone=zone))) == "out_of_reach"
