from dataclasses import replace

import pytest

import ledger
from ledger.core.format.events import Home, Territory
from ledger.planning.calibration import recommend_strength
from ledger.planning.tuner import Tuner
from ledger.storage import clock
from tests.planning.workloads import PLANET, Z2, Z3, add_agents, grant_tuner, run_cli_json, run_edit
from tests.support.harness import ZONE, run_cli


def record_unprevented_conflicts(harness, count=20):
    """Report an already completed task `count` times. The proposals give the tuner's window new verdicts."""
    for _ in range(count):
        harness.first_agent.record("Did it", task="again")
        run_edit(harness.first_agent, task="again")


def test_recommended_strength_follows_calibration_rules(embedded):
    (empty_metrics,) = embedded.client.metrics(ZONE)

    def get_recommendation(strength, minimum=0.3, refused=0.0, landed=0.0, **options):
        metrics = replace(
            empty_metrics,
            measured=replace(empty_metrics.measured, attempts=100, false_rejection_rate=refused, landed_rate=landed),
            predicted=replace(empty_metrics.predicted, conflict_rate=0.1),
            gate=replace(empty_metrics.gate, predicted_min_strength=minimum),
        )
        return recommend_strength(metrics, ledger.Policy(strength=strength), **options)

    assert get_recommendation(0.2).recommended == get_recommendation(0.9, reset=True).recommended == 0.45
    assert get_recommendation(0.5, refused=0.05, landed=0.1).recommended == 0.5
    assert [get_recommendation(strength, refused=0.06).recommended for strength in (0.5, 0.42)] == [0.45, 0.405]
    assert [get_recommendation(strength, landed=0.11).recommended for strength in (0.5, 0.95)] == [0.55, 1]
    assert "stricter than honest agents" in get_recommendation(0.95, landed=0.11).warnings[0]
    both = get_recommendation(0.5, refused=0.06, landed=0.11)
    assert (both.recommended, "better verifier or partition" in both.reason) == (0.5, True)
    assert [get_recommendation(0.5, minimum).gate for minimum in (-0.1, 1.1)] == ["no gate needed", "infeasible"]


def test_calibrate_changes_strength_only_with_apply(embedded):
    record_unprevented_conflicts(embedded)
    output = run_cli(embedded.home, "calibrate").output
    assert "0.5 → 0.55" in output
    assert "verdicts would change" in output
    assert embedded.admin.get_policy(ZONE).strength == 0.5
    assert run_cli_json(embedded, "calibrate", "--apply")[0]["applied"]
    assert embedded.admin.get_policy(ZONE).strength == 0.55
    assert run_cli(embedded.home, "calibrate", "G7").exit_code == 2


def test_tuner_key_is_refused_outside_its_bounds(embedded):
    embedded.admin.add_zone(Z2)
    tuner = grant_tuner(embedded)
    forbidden = [
        lambda: tuner.set_zone(ZONE, policy=ledger.Policy(strength=0.7)),
        lambda: tuner.set_zone(ZONE, policy=ledger.Policy(strength=0.3)),
        lambda: tuner.set_zone(ZONE, policy=ledger.Policy(approval_threshold=1.0)),
        lambda: tuner.set_zone(ZONE, policy=ledger.Policy(observe=True)),
        lambda: tuner.set_zone(Z2, owns="a/*"),
        lambda: tuner.add_agent(f"{ZONE}.A9"),
        lambda: tuner.revoke_keys("reviewer"),
        lambda: tuner.add_zone(Z3),
    ]
    for attempt in forbidden:
        with pytest.raises(ledger.Refused):
            attempt()
    tuner.set_zone(ZONE, policy=ledger.Policy(strength=0.6))

    tuner = grant_tuner(embedded, boundaries=True)
    homes = [Home(zone=ZONE, owns=[]), Home(zone=Z2, owns=["a/*"])]
    with pytest.raises(ledger.Refused, match="only by a hand-over"), tuner.open_writer() as event_writer:
        event_writer.write(Z2, [Territory(id=clock.generate_id(), version=4, homes=homes, moving_from=[])])
    embedded.first_agent.propose("edit", rationale="Asked to", risk=0.9)
    with pytest.raises(ledger.Refused, match="void an approval"):
        tuner.set_zone(ZONE, policy=ledger.Policy(strength=0.5))
    assert embedded.client.verify().ok


def test_tuner_waits_for_stable_advice_and_unused_approvals(embedded):
    granted = run_cli(
        embedded.home, *f"tune grant tuner --scope {PLANET} --min-strength 0.4 --max-strength 0.52".split()
    )
    assert granted.exit_code == 0
    tuner = Tuner(embedded.client, "tuner", required_window_count=2)
    record_unprevented_conflicts(embedded)
    assert [
        *tuner.evaluate_window(),
        *tuner.evaluate_window(),
    ] == []  # the second window has no new verdicts, and does not count

    pending_decision = embedded.second_agent.propose("edit", rationale="Asked to", risk=0.9)
    embedded.reviewer.approve(pending_decision.id)
    record_unprevented_conflicts(embedded)
    (blocked_action,) = tuner.evaluate_window()
    assert "void a pending or unused approval" in blocked_action.held_back
    with pending_decision.execute():
        pass
    record_unprevented_conflicts(embedded)
    (action,) = tuner.evaluate_window()
    assert (action.held_back, embedded.admin.get_policy(ZONE).strength) == (None, pytest.approx(0.52))
    assert [entry.agent for entry in embedded.client.timeline(kinds=["policy_change"], last=1)] == ["tuner"]


def test_tuner_splits_only_among_existing_zones_and_grants(any_store_ledger):
    grant_tuner(any_store_ledger, boundaries=True)
    any_store_ledger.admin.add_zone(Z2, owns="calm/*")
    (agent,) = add_agents(any_store_ledger, 1, zones=PLANET)
    for kind, count in (("a", 22), ("b", 22), ("calm", 6)):
        for number in range(count):
            agent.propose("edit", rationale="Asked to", writes=[f"{kind}/{number}"])

    def run_tuner_once():
        (action,) = run_cli_json(any_store_ledger, "tune", "run", "--as", "tuner", "--patience", 1, "--windows", 1)
        return action["held_back"]

    assert "new zone" in run_tuner_once()
    any_store_ledger.admin.add_zone(Z3)
    assert "could not follow" in run_tuner_once()
    for name in (any_store_ledger.first_agent.name, any_store_ledger.second_agent.name):
        any_store_ledger.admin.add_agent(name, zones=PLANET)
    assert run_tuner_once() is None
    assert [each["owns"] for each in run_cli_json(any_store_ledger, "zone", "list")][2] in (["a/*"], ["b/*"])
    assert any_store_ledger.client.verify().ok
