import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ledger
from ledger.core.format.events import Home
from ledger.core.ownership import find_home_zone
from ledger.planning.patterns import MAX_PATTERNS, build_ownership_patterns
from tests.planning.workloads import (
    PLANET,
    Z2,
    Z3,
    add_agents,
    make_clusters,
    run_cli_json,
    run_cluster_workload,
    run_edit,
)
from tests.support.harness import ZONE, Harness, run_cli

ZONES = [f"{PLANET}.Z{number}" for number in range(1, 5)]
EMPTY_HOMES = [Home(zone=zone, owns=[]) for zone in ZONES]


def count_results_under_map(directory, set_map, rounds=25):
    """Run the workload after `set_map` has set the ownership map, and count the results by refusal reason."""
    with Harness(directory) as harness:
        agents = add_agents(harness, 8, zones=PLANET)
        set_map(harness, agents)
        return run_cluster_workload(agents, make_clusters(), rounds, seed=2)


def make_fixed_map_setter(groups):
    def set_map(harness, _):
        for zone in ZONES[1:]:
            harness.admin.add_zone(zone)
        harness.admin.set_boundaries(dict(zip(ZONES, groups, strict=True)))

    return set_map


def apply_proposed_map(harness, agents):
    run_cluster_workload(agents, make_clusters(), 20, seed=1)
    (result,) = run_cli_json(harness, "partition", "--zones", 4, "--allow-spanning", "--apply")
    assert len(result["zones"]) == 4


def test_proposed_partition_performs_as_well_as_planted_partition(tmp_path):
    names = sorted(name for group in make_clusters() for name in group)
    random.Random(3).shuffle(names)
    map_setters = {
        "random": make_fixed_map_setter([names[start::4] for start in range(4)]),
        "planted": make_fixed_map_setter(make_clusters()),
    }
    results = {
        name: count_results_under_map(tmp_path / name, set_map)
        for name, set_map in (map_setters | {"proposed": apply_proposed_map}).items()
    }
    assert results["proposed"]["wrong_zone"] <= 0.1 * results["random"]["wrong_zone"]
    assert results["proposed"]["done"] >= results["planted"]["done"] > results["random"]["done"]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(st.dictionaries(st.text("ab/", min_size=1, max_size=5), st.sampled_from(ZONES)), max_size=3))
def test_patterns_route_every_name_to_its_target_zone(maps):
    homes = EMPTY_HOMES
    for target_zones in maps:
        homes = build_ownership_patterns(homes, target_zones, Counter(list(target_zones)), ZONES)
        assert {name: find_home_zone(homes, name) for name in target_zones} == target_zones


def test_patterns_are_prefixes_with_exceptions_up_to_max_patterns():
    target_zones = {f"{kind}/{number}": zone for kind, zone in (("order", Z2), ("stock", Z3)) for number in range(500)}
    homes = build_ownership_patterns(EMPTY_HOMES, target_zones | {"order/250": Z3}, Counter(list(target_zones)), ZONES)
    assert [home.owns for home in homes] == [[], ["order/*"], ["order/250", "stock/*"], []]

    rng = random.Random(1)
    target_zones = {f"{rng.getrandbits(64):x}": rng.choice(ZONES) for _ in range(6000)}
    busy_names = list(target_zones)[:50]
    homes = build_ownership_patterns(
        EMPTY_HOMES, target_zones, dict.fromkeys(target_zones, 1) | dict.fromkeys(busy_names, 100), ZONES
    )
    assert sum(len(home.owns) for home in homes) == MAX_PATTERNS
    assert all(find_home_zone(homes, name) == target_zones[name] for name in busy_names)


def edit_resources(agent, *kinds, count=4):
    return [run_edit(agent, f"{kind}/{number}") for kind in kinds for number in range(count)]


def get_owner(result, name):
    return find_home_zone([Home(zone=each["zone"], owns=each["owns"]) for each in result["zones"]], name)


def test_partition_respects_groups_and_changes_nothing_without_apply(embedded):
    edit_resources(embedded.first_agent, "a", "b", "c", "d")
    (result,) = run_cli_json(embedded, "partition", "--zones", 2, "--together", "a/*,d/*", "--apart", "b/*,c/*")
    assert get_owner(result, "a/9") == get_owner(result, "d/9")
    assert get_owner(result, "b/9") != get_owner(result, "c/9")
    assert embedded.client.zones() == [ZONE]
    for invalid_options in (
        "--together a/*,b/* --apart a/*,b/*",
        "--apart a/*,b/*,c/*",
        "--together nothing/*",
        "--step",
    ):
        assert run_cli(embedded.home, "partition", "--zones", 2, *invalid_options.split()).exit_code == 2


def test_agents_can_run_new_tasks_on_moved_names(any_store_ledger):
    jobs = [(any_store_ledger.first_agent, "order", "refund"), (any_store_ledger.second_agent, "stock", "count")]
    for agent, resource, task in jobs:
        for number in range(4):
            run_edit(agent, f"{resource}/{number}", task=f"{task}/{number}")
    output = run_cli(any_store_ledger.home, "partition", "--zones", 5, "--apply").output
    assert "into 2 zones; 5 were requested" in output
    assert "0 verdicts would change" in output
    with ledger.connect(any_store_ledger.home) as client:
        for agent, resource, task in jobs:
            agent = client.agent(agent.name)
            assert run_edit(agent, f"{resource}/7", task=f"{task}/7") == "done"
            assert run_edit(agent, task=f"{task}/1") == "duplicate_task"
        assert {entry.zone for entry in client.timeline(kinds=["outcome"])} == {ZONE, Z2}


def test_names_do_not_move_from_zone_with_different_policy(embedded):
    embedded.admin.add_zone(Z2, owns="a/*/pay", policy=ledger.Policy(approval_threshold=0.1))
    edit_resources(embedded.first_agent, "a/a-long-prefix", "b", "c")
    (result,) = run_cli_json(embedded, "partition", "--zones", 3)
    assert len({get_owner(result, name) for name in ("a/a-long-prefix/1", "b/1", "c/1")} - {Z2}) == 3
    assert get_owner(result, "a/a-long-prefix/9/pay") == Z2


def test_step_merges_idle_zone_then_reuses_it_to_split_hot_spot(embedded):
    embedded.admin.add_zone(Z2, owns="idle/*")
    embedded.admin.add_zone(Z3, owns="calm/*")
    (agent,) = add_agents(embedded, 1, zones=Z3)
    edit_resources(agent, "a", "b", count=20)
    edit_resources(agent, "calm", count=15)
    (merged,) = run_cli_json(embedded, "partition", "--step", "--apply")
    assert (merged["reason"], get_owner(merged, "idle/1")) == (f"{Z2} is idle.", Z3)
    (split,) = run_cli_json(embedded, "partition", "--step", "--apply")
    assert {get_owner(split, "a/1"), get_owner(split, "b/1")} == {ZONE, Z2}
    assert edit_resources(agent, "a", "b", "idle", count=1) == ["done"] * 3
    assert run_cli_json(embedded, "partition", "--step")[0]["reason"] == "The boundaries need no change."


def test_step_moves_zone_count_toward_optimum(embedded):
    run_cluster_workload(add_agents(embedded, 8), make_clusters(size=4), 8, seed=1, cross_cluster_rate=0)
    (result,) = run_cli_json(embedded, "partition", "--step")
    assert result["reason"] == "The model predicts that 4 zones are best, and there are 1."
    assert (len(result["zones"]), result["spanning"]) == (2, 0)


def test_handover_across_planets_is_rejected(embedded):
    with pytest.raises(ledger.InvalidInput, match="one planet"):
        embedded.admin.set_boundaries({ZONE: "a", "G1.U1.P2.Z1": "b"})
