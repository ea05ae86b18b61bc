"""Names never move to a weaker policy unless the operator asks for that."""

import pytest

import ledger
from ledger.planning import balance, changes
from ledger.planning.history import read_history
from ledger.planning.tuner import Tuner
from tests.admin.recovery.support import make_refund_rule
from tests.console.support import run_console
from tests.planning.workloads import grant_tuner
from tests.support.harness import ZONE, run_cli

PLANET = "G1.U1.P1"
Z2, Z3 = f"{PLANET}.Z2", f"{PLANET}.Z3"


STRICT = ledger.Policy(
    rules=[make_refund_rule(500)],
    tools=[{"name": "pay", "risk": 0.9}],
    profiles={"default": {"actions": ["refund", "ship"]}},
)


def propose_refund(agent, **options):
    return agent.propose("refund", rationale="Paid twice", attributes={"amount": 90_000}, **options)


@pytest.fixture
def planet_agent(any_store_ledger):
    any_store_ledger.admin.set_zone(ZONE, policy=STRICT)
    return any_store_ledger.add_agent(f"{ZONE}.A3", zones=PLANET)


def test_new_zone_inherits_the_policy_of_its_names(any_store_ledger, planet_agent):
    assert run_cli(any_store_ledger.home, "zone", "add", Z2, "--owns", "refund/*", "--strength", 0.8).exit_code == 0
    refund = propose_refund(planet_agent, task="refund/17")
    assert (refund.zone, refund.state) == (Z2, "approval_required")
    assert any_store_ledger.admin.get_policy(Z2) == STRICT.model_copy(update={"strength": 0.8})


def test_new_zone_without_names_holds_a_proposal_without_names(any_store_ledger, planet_agent):
    any_store_ledger.admin.add_zone(Z2)
    assert propose_refund(planet_agent, zone=Z2).state == "approval_required"


def test_new_planet_inherits_only_from_agents_that_cover_it(embedded):
    embedded.admin.set_zone(ZONE, policy=STRICT)
    agent = embedded.add_agent(f"{ZONE}.A3", zones="G1.U1")
    embedded.admin.add_zone("G1.U1.P2.Z1")
    embedded.admin.add_zone("G1.U2.P1.Z1")
    assert propose_refund(agent, zone="G1.U1.P2.Z1").state == "approval_required"
    assert embedded.admin.get_policy("G1.U2.P1.Z1") == ledger.Policy()


def test_new_zone_inherits_from_current_owner_instead_of_first_zone(embedded):
    embedded.admin.add_zone(Z2, owns="refund/*", policy=STRICT)
    embedded.admin.add_zone(Z3, owns=["refund/eu/*", "order/*"])
    embedded.admin.add_zone(f"{PLANET}.Z4", owns="parcel/*")
    assert [embedded.admin.get_policy(zone) for zone in (Z3, f"{PLANET}.Z4")] == [STRICT, ledger.Policy()]


def test_new_zone_needs_a_policy_if_its_sources_are_incomparable(embedded):
    embedded.admin.set_zone(ZONE, policy=STRICT)
    embedded.admin.add_zone(Z2, owns="deploy/*", policy=ledger.Policy(approval_threshold=0.1))
    with pytest.raises(ledger.InvalidInput, match="--policy"):
        embedded.admin.add_zone(Z3, owns="*/production")
    assert embedded.client.zones() == [ZONE, Z2]


def test_existing_zone_with_weaker_policy_does_not_gain_names(any_store_ledger, planet_agent):
    any_store_ledger.admin.add_zone(Z2, policy=ledger.Policy())
    result = run_cli(any_store_ledger.home, "zone", "set", Z2, "--owns", "refund/*", "--strength", 0.9)
    assert (result.exit_code, "weaker in profiles, rules, tools" in result.stderr) == (2, True), result.output
    assert any_store_ledger.admin.get_policy(Z2) == ledger.Policy()
    with pytest.raises(ledger.InvalidInput, match="weaker"):
        any_store_ledger.admin.set_boundaries({Z2: "refund/*"})
    assert propose_refund(planet_agent, task="refund/17").state == "approval_required"

    assert (
        run_cli(any_store_ledger.home, "zone", "set", Z2, "--owns", "refund/*", "--allow-weaker-policy").exit_code == 0
    )
    assert propose_refund(planet_agent, task="refund/18").state == "approved"


def test_released_names_do_not_fall_back_to_a_weaker_zone(embedded):
    embedded.admin.add_zone(Z2, owns="refund/*", policy=STRICT)
    assert run_cli(embedded.home, "zone", "set", Z2, "--owns-nothing").exit_code == 2
    with pytest.raises(ledger.InvalidInput, match=f"from {Z2} to {ZONE}"):
        embedded.admin.set_zone(Z2, owns="refund/eu/*", policy=STRICT)
    embedded.admin.set_zone(Z2, owns=["refund/*", "order/*"])


def test_explicit_policy_governs_the_names_that_a_zone_gains(embedded):
    embedded.admin.set_zone(ZONE, policy=STRICT)
    embedded.admin.add_zone(Z2, owns="order/*", policy=ledger.Policy())
    embedded.admin.set_zone(Z2, owns="refund/*", policy=ledger.Policy(strength=0.4))
    assert embedded.admin.get_policy(Z2) == ledger.Policy(strength=0.4)


def test_merge_raises_the_strength_of_the_receiving_zone(embedded):
    embedded.admin.add_zone(Z2, owns="idle/*", policy=ledger.Policy(strength=0.9))
    for number in range(balance.MIN_REQUESTS):
        embedded.first_agent.propose("ship", rationale="Ready", task=f"ship/{number}").cancel()
    history = read_history(embedded.client)
    step = balance.select_next_step(history)
    assert (step.kind, step.zone) == ("merge", Z2)
    changes.apply_change(embedded.admin, step.boundaries.change, history.homes)
    assert embedded.admin.get_policy(ZONE).strength == 0.9


def test_planner_applies_nothing_of_a_change_that_weakens(embedded):
    embedded.admin.set_zone(ZONE, policy=STRICT)
    change = changes.PlanetChange(policies={Z2: ledger.Policy()}, owns={Z2: ["refund/*"]})
    with pytest.raises(ledger.InvalidInput, match="weaker"):
        changes.apply_change(embedded.admin, change, read_history(embedded.client).homes)
    assert embedded.client.zones() == [ZONE]


def test_tuner_skips_merge_that_needs_strength_out_of_bounds(embedded):
    grant_tuner(embedded, high=0.6, boundaries=True)
    embedded.admin.add_zone(Z2, owns="idle/*", policy=ledger.Policy(strength=0.9))
    for number in range(balance.MIN_REQUESTS):
        embedded.first_agent.propose("ship", rationale="Ready", task=f"ship/{number}").cancel()
    (merge,) = [
        action
        for action in Tuner(embedded.client, "tuner", required_window_count=1).evaluate_window()
        if action.place == PLANET
    ]
    assert "needs strength 0.9" in merge.held_back


def test_console_does_not_move_names_to_a_weaker_policy(embedded):
    embedded.admin.set_zone(ZONE, policy=STRICT)
    embedded.admin.add_zone(Z2, policy=ledger.Policy())
    change = {"owns": ["refund/*"], "strength": 0.9}
    with run_console(embedded.client.home) as site:
        client = site.create_client("root")
        seen = client.post(f"zones/{Z2}/what-if", json=change).json()["seen"]
        response = client.patch(f"zones/{Z2}", json=change | {"seen": seen})
    assert (response.is_client_error, "weaker" in response.text) == (True, True)
    assert read_history(embedded.client).homes[1].owns == []
