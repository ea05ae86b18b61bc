"""Approvals, grants, leases, outcomes, retries and rework."""

import pytest

from ledger.core.fold_result import ConflictDetected, OutputScored
from ledger.core.format import events as e
from ledger.core.format.fields import SECOND
from ledger.core.policy import Policy, Rule
from tests.core.simulator import INPUT, A, B, C, Simulator, get_reason

OTHER_HASH = b"x" * 32
DAY_SECONDS = 86_400


def test_approved_decision_executes_once_with_its_own_input():
    sim = Simulator()
    first, other = sim.propose(A, risk=0.9), sim.propose(A, risk=0.9)
    assert get_reason(sim.approve(first, binding=sim.get_decision(other).binding)) == "wrong_binding"
    assert sim.approve(first).state == "approved"
    assert get_reason(sim.approve(first)) == "already_approved"
    assert get_reason(sim.execute(other)) == "awaiting_approval"
    assert get_reason(sim.execute(first, input_hash=OTHER_HASH)) == "input_changed"
    assert [get_reason(sim.execute(first)) for _ in range(2)] == ["ok", "already_executed"]


def test_request_for_foreign_or_unknown_decision_is_refused():
    sim = Simulator()
    own = sim.propose(A)
    assert (
        get_reason(sim.execute(own, signer=B))
        == get_reason(sim.send_decision_request(own, e.Cancellation, signer=B))
        == "not_authorized"
    )
    assert get_reason(sim.send_request(A, e.Renewal, decision=sim.next_id())) == "unknown_decision"


def test_duplicate_id_does_not_reset_used_grant():
    sim = Simulator()
    running = sim.start_decision(A)
    assert get_reason(sim.propose(A, id=running.decision)) == "duplicate_id"
    assert get_reason(sim.execute(running)) == "already_executed"


def test_approver_with_two_keys_counts_once():
    sim = Simulator(rules=[Rule(action="*", approvals=2)])
    sim.send_events("root", sim.make_grant("spare", "approver", principal="reviewer"))
    pending = sim.propose(A)
    states = [sim.approve(pending, name).state for name in ("reviewer", "reviewer", "spare", "second reviewer")]
    assert (pending.holds, states) == (["policy"], ["approval_required"] * 3 + ["approved"])


def test_self_approval_is_refused():
    sim = Simulator()
    sim.send_events("root", sim.make_grant("approver key", "approver", principal=A))
    assert get_reason(sim.approve(sim.propose(A, risk=0.9), "approver key")) == "own_work"


@pytest.mark.parametrize("revoked", [True, False], ids=["revoked", "out of scope"])
def test_approval_is_void_after_key_is_revoked_or_rescoped(revoked):
    sim = Simulator()
    approved = sim.approve(sim.propose(A, risk=0.9))
    sim.revoke_key("reviewer") if revoked else sim.send_events(
        "root", sim.make_grant("reviewer", "approver", scope=["G2"])
    )
    assert get_reason(sim.execute(approved)) == "approval_revoked"


def test_superseded_proposal_cannot_be_approved():
    sim = Simulator()
    first, second = sim.propose(A, risk=0.9, reads={"doc": "v1"}), sim.propose(A, risk=0.9)
    sim.run_decision(B, writes=["doc"])
    assert get_reason(sim.approve(first)) == "stale_read"
    sim.send_as_root(e.PolicyChange, policy=Policy(strength=0.9))
    assert get_reason(sim.approve(second)) == "policy_changed"


def test_rejection_retracts_approval_and_applies_to_retries():
    sim = Simulator()
    pending = sim.approve(sim.propose(A, risk=0.9, retry_key=OTHER_HASH))
    sim.approve(pending, "second reviewer", "reject")
    assert get_reason(sim.execute(sim.propose(A, retry_key=OTHER_HASH))) == "rejected"


@pytest.mark.parametrize("approved", [False, True])
def test_pending_or_approved_decision_expires_and_cannot_be_renewed(approved):
    sim = Simulator()
    pending = sim.propose(A, risk=0.9, task="t")
    if approved:
        sim.approve(pending)
    assert get_reason(sim.send_decision_request(pending, e.Renewal)) == "not_renewable"
    sim.advance_clock(DAY_SECONDS)
    assert get_reason(sim.propose(B, task="t")) == "ok"
    assert get_reason(sim.execute(pending)) == "expired"


def test_lease_starts_at_next_gatekeeper_timestamp():
    sim = Simulator()
    sim.now += 30 * DAY_SECONDS * SECOND
    granted = sim.propose(A)
    sim.advance_clock(299)
    assert get_reason(sim.execute(granted)) == "ok"


def test_request_timestamp_expires_only_its_own_decision():
    sim = Simulator()
    own, other, pending = sim.propose(A), sim.propose(B), sim.propose(C, risk=0.9)
    assert get_reason(sim.execute(own, time=2**63 - 1)) == get_reason(sim.approve(pending, time=2**63 - 1)) == "expired"
    assert get_reason(sim.execute(other)) == get_reason(sim.approve(pending)) == "ok"


def test_running_decision_becomes_unsettled_without_renewal():
    sim = Simulator()
    running = sim.start_decision(A, task="t")
    for _ in range(3):
        sim.advance_clock(59)
        assert get_reason(sim.send_decision_request(running, e.Renewal)) == "ok"
    sim.advance_clock(60)
    assert get_reason(sim.send_decision_request(running, e.Renewal)) == "unknown_outcome"
    assert sim.propose(B, task="t").failed_check.value == "unsettled"


def test_cancellation_releases_locks_only_before_execution():
    sim = Simulator()
    cancelled = sim.send_decision_request(sim.propose(A, task="t", writes=["doc"]), e.Cancellation)
    assert get_reason(sim.execute(cancelled)) == "cancelled"
    assert (
        get_reason(sim.send_decision_request(sim.start_decision(B, task="t", writes=["doc"]), e.Cancellation))
        == "already_executed"
    )


@pytest.mark.parametrize("crashed", [True, False], ids=["crash", "exception"])
@pytest.mark.parametrize("happened", [True, False])
def test_unknown_outcome_keeps_task_locked_until_settled(crashed, happened):
    sim = Simulator()
    sim.run_decision(B, writes=["doc"], versions={"doc": "v1"})
    running = sim.start_decision(A, task="t", writes=["doc"])
    assert get_reason(sim.send_decision_request(running, e.Settlement, happened=False)) == "nothing_to_settle"
    sim.advance_clock(60) if crashed else sim.report_outcome(running, "failed")

    def get_retry_reasons():
        return [get_reason(sim.propose(B, task="t")), get_reason(sim.propose(B, reads={"doc": "v1"}))]

    assert get_retry_reasons() == ["duplicate_task", "stale_read"]
    sim.send_decision_request(running, e.Settlement, signer="reviewer", happened=happened)
    assert get_retry_reasons() == (["duplicate_task", "stale_read"] if happened else ["ok", "ok"])


def test_failure_releases_task_only_if_not_done_or_repeatable():
    sim = Simulator(rules=[Rule(action="get*", repeatable=True), Rule(action="get_paid", repeatable=False)])
    not_done = sim.report_outcome(sim.start_decision(A, task="1"), "not_done")
    assert sim.get_decision(not_done).end_cause.reason == "not_done"
    sim.report_outcome(sim.start_decision(A, action="get", task="2"), "failed")
    sim.report_outcome(sim.start_decision(A, action="get_paid", task="3"), "failed")
    assert [get_reason(sim.propose(B, task=task)) for task in "123"] == ["ok", "ok", "duplicate_task"]


def test_refused_execution_or_second_outcome_does_not_release_task():
    sim = Simulator()
    running = sim.start_decision(A, task="t")
    assert get_reason(sim.report_outcome(running, "not_done", execution=sim.execute(running).request)) == "not_running"
    sim.report_outcome(running, "failed")
    assert get_reason(sim.report_outcome(running, "not_done")) == "not_running"


def test_late_outcome_without_competing_write_completes():
    sim = Simulator()
    slow = sim.start_decision(A, writes=["doc", "seen"])
    sim.advance_clock(60)
    sim.send_request(B, e.Change, resource="seen", version="v2", replaces=sim.get_version("seen"))
    assert sim.report_outcome(slow, versions={"doc": "v2", "seen": "v2"}).state == "completed"
    assert (sim.get_version("doc"), sim.get_version("seen"), sim.list_signals(ConflictDetected)) == ("v2", "v2", [])


@pytest.mark.parametrize("settled", [False, True])
def test_late_outcome_does_not_restore_older_version(settled):
    sim = Simulator()
    slow = sim.start_decision(A, writes=["doc"])
    sim.advance_clock(60)
    if settled:
        sim.send_decision_request(slow, e.Settlement, happened=True)
    previous_version = sim.get_version("doc")
    sim.run_decision(B, writes=["doc"], versions={"doc": "v3"})
    sim.report_outcome(slow, versions={"doc": "v2"})
    assert sim.get_version("doc") not in (previous_version, "v2", "v3")
    assert [each.agent for each in sim.list_signals(ConflictDetected)] == ([] if settled else [A])


def test_repeated_unknown_outcome_does_not_restore_overwritten_version():
    sim = Simulator()
    sim.run_decision(B, writes=["doc"], versions={"doc": "v1"})
    slow = sim.start_decision(A, writes=["doc"])
    sim.advance_clock(60)
    sim.run_decision(B, writes=["doc"], versions={"doc": "v2"})
    sim.report_outcome(slow, "failed")
    sim.send_decision_request(slow, e.Settlement, happened=False)
    assert sim.get_version("doc") == "v2"


def test_late_completion_blocks_decision_for_same_task():
    sim = Simulator()
    slow = sim.start_decision(A, task="t")
    sim.advance_clock(60)
    sim.send_decision_request(slow, e.Settlement, signer="reviewer", happened=False)
    successor = sim.propose(B, task="t")
    sim.report_outcome(slow)
    refused = sim.execute(successor)
    assert (get_reason(refused), refused.failed_check.value) == ("duplicate_task", "completed")


def test_settlement_counts_no_conflict():
    sim = Simulator()
    crashed = sim.start_decision(A, writes=["doc"])
    sim.advance_clock(60)
    sim.start_decision(B, writes=["doc"])
    sim.send_decision_request(crashed, e.Settlement, happened=True)
    assert sim.list_signals(ConflictDetected) == []


def test_retry_key_identifies_decision_per_agent_until_cancelled():
    sim = Simulator()
    first = sim.propose(A, retry_key=OTHER_HASH)
    assert (
        sim.propose(A, retry_key=OTHER_HASH).decision == first.decision != sim.propose(B, retry_key=OTHER_HASH).decision
    )
    sim.send_decision_request(first, e.Cancellation)
    assert sim.propose(A, retry_key=OTHER_HASH).decision != first.decision


@pytest.mark.parametrize("cite_first", [False, True])
def test_rework_is_scored_once_and_limited_whichever_attempt_it_cites(cite_first):
    sim = Simulator(max_attempts=3)
    first = last = sim.propose(A)
    reasons = []
    for _ in range(3):
        sim.send_decision_request(last, e.Cancellation)
        last = sim.propose(A, reworks=(first if cite_first else last).decision)
        reasons.append(get_reason(last))
    assert (reasons, len(sim.list_signals(OutputScored))) == (["ok", "ok", "too_many_attempts"], 1)
    assert get_reason(sim.propose(B, reworks=first.decision)) == "unknown_decision"


def test_rework_with_different_action_or_blank_rationale_is_scored():
    sim = Simulator()
    cancelled, done = sim.send_decision_request(sim.propose(A), e.Cancellation), sim.run_decision(A)
    sim.propose(A, rationale="", reworks=cancelled.decision)
    sim.propose(A, "something else", reworks=cancelled.decision)
    sim.propose(A, reworks=done.decision)
    assert [each.complete for each in sim.list_signals(OutputScored)] == [True, True, False, True, True]


def test_loss_voids_open_grants_and_marks_them_unsettled():
    sim = Simulator()
    granted, running = sim.propose(A, task="t"), sim.start_decision(B)
    sim.send_as_root(e.Loss, epoch=1, lost_size=999, lost_root=INPUT)
    assert (get_reason(sim.execute(granted)), sim.get_decision(running).unsettled) == ("log_lost", True)
    assert get_reason(sim.propose(B, task="t")) == "duplicate_task"
    sim.run_gatekeeper(seal=True)
    assert sim.steps[-1].batch.events[-1].epoch == 1


def test_clock_reset_recomputes_deadlines():
    sim = Simulator()
    true_time, sim.now = sim.now, sim.now + 365 * DAY_SECONDS * SECOND
    granted = sim.propose(A)
    before, sim.now = sim.zone.head.lamport, true_time
    sim.send_as_root(e.ClockReset)
    sim.advance_clock(300)
    assert sim.get_decision(granted).state == "expired"
    assert sim.zone.head.lamport > before
