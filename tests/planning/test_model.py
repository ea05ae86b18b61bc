import json
import math
import subprocess
import sys

import pytest

from ledger.planning import dynamics
from ledger.planning.model import (
    Model,
    compute_frontier,
    compute_sensitivities,
    find_equilibria,
    forecast,
    iter_grid_forecasts,
    predict_rounds_to_cooperation,
)
from tests.support.harness import run_cli


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Model(8).compute_conflicts(), "3.2"),
        (Model(8).compute_conflicts(13), "0.246"),
        (Model(8, base=1).compute_defecting_throughput(), "6.4"),
        (Model(12, base=1).compute_defecting_throughput(), "8.4"),
        (Model(8, base=1).compute_peak_agents(), "20.0"),
        (Model(8, base=10).compute_efficiency(1), "6.78"),
        (Model(8, base=10).compute_efficiency(13), "9.494"),
        (Model(8).compute_exact_optimal_zones(), "12.65"),
        (Model(8).optimal_zones(), "13.0"),
        (Model(50, base=1).compute_efficient_share(Model(50).optimal_zones()), "0.937"),
        (Model(4).compute_min_strength(1), "0.2526"),
        (Model(4).compute_min_strength(4), "0.3094"),
        (Model(4).compute_min_strength(16), "0.3270"),
        (Model(8).compute_completion(0), "0.44"),
        (Model(8).compute_completion(0.4, 13), "0.9742"),
        (Model(8).compute_completion(0.5, 16), "0.9825"),
        (predict_rounds_to_cooperation(0.45), "10.2"),
    ],
)
def test_model_matches_reference_values(value, expected):
    assert f"{value:.{len(expected.partition('.')[2])}f}" == expected


def test_optimal_cost_matches_formula_and_practical_zone_count_is_capped():
    model = Model(8)
    assert model.compute_cost(model.compute_exact_optimal_zones()) == pytest.approx(2 * 8 * math.sqrt(0.05 * 0.02))
    assert (model.compute_practical_zones(), model.compute_practical_zones(3)) == (8, 3)


def test_mutual_defection_is_two_player_equilibrium():
    assert find_equilibria({"CC": (3, 3), "CD": (1, 4), "DC": (4, 1), "DD": (2, 2)}) == ["DD"]


def test_payoffs_and_thresholds_agree():
    model = Model(8)
    assert model.compute_payoffs(6, 0.5) == pytest.approx((3.4 - 1.1 * 0.05 * 4 / 8, 4 - 1.1 * 0.05 * 3 - 0.85))
    assert model.compute_gain(model.compute_min_strength(2), 2) == pytest.approx(0)
    assert model.compute_min_strength() < model.compute_stable_strength() < model.compute_dominant_strength()
    for margin, dominant in ((1e-6, True), (-1e-6, False)):
        payoffs = [model.compute_payoffs(k, model.compute_dominant_strength() + margin) for k in range(1, 9)]
        assert all(cooperate > defect for cooperate, defect in payoffs) == dominant


def test_thresholds_are_classified_and_not_clamped():
    unneeded, infeasible = forecast(Model(4, base=0.5), 0), forecast(Model(4, base=40), 1)
    assert (unneeded.gate, unneeded.min_strength < 0) == ("no gate needed", True)
    assert (infeasible.gate, infeasible.min_strength > 1, infeasible.rounds_to_cooperation) == (
        "infeasible",
        True,
        None,
    )
    assert Model(100).compute_completion(0) == 0


def test_dynamics_converge_to_cooperation_only_under_strong_gate():
    constant = Model(8, alpha=0)
    strength = (0.45 + 0.6 - 0.1) / 1.5
    shares = dynamics.simulate_replicator(constant, strength)
    assert shares[10] < 0.99 < shares[11]
    model = Model(8)
    assert (dynamics.simulate_best_response(model, 0.5)[-1], dynamics.find_basin_threshold(model, 0.5)) == (1, 0)
    assert (dynamics.simulate_best_response(model, 0.1)[-1], dynamics.find_basin_threshold(model, 0.1)) == (0, None)
    assert dynamics.simulate_replicator(model, 0.1)[-1] < 0.01


def test_frontier_contains_exactly_the_non_dominated_points():
    pareto_points, candidates = (
        compute_frontier(Model(8)),
        [point for point in iter_grid_forecasts(Model(8)) if point.gain > 0],
    )
    assert len(pareto_points) > 2
    for point in candidates:
        other_points = [other for other in pareto_points if other != point]
        is_dominated = any(
            other.throughput >= point.throughput and other.completion >= point.completion for other in other_points
        )
        assert is_dominated == (point not in pareto_points)


def test_sensitivities_match_analytic_derivatives():
    changes = compute_sensitivities(Model(8), 0.5, 4)
    assert (
        changes["alpha"]["optimal_zones"]
        == pytest.approx(0.005 * 12.649, rel=1e-3)
        == -changes["kappa"]["optimal_zones"]
    )
    assert changes["base"]["min_strength"] == pytest.approx(0.01 * 0.6 / 1.7, rel=1e-3)


def test_plan_runs_without_ledger_or_planning_extra(tmp_path):
    code = "import sys; sys.modules.update(dict.fromkeys(['scipy', 'numpy', 'matplotlib', 'pymetis']));"
    arguments = "plan --agents 8 --alpha 0.05 --kappa 0.02 --zones 13 --strength 0.4 --json"
    command = [sys.executable, "-c", code + "from ledger.cli import main; main()", *arguments.split()]
    result = json.loads(subprocess.run(command, capture_output=True, check=True, cwd=tmp_path).stdout)
    assert (result["optimal_zones"], round(result["completion"], 4), result["basis"]) == (13, 0.9742, "predicted")
    assert result["min_strength"] == Model(8).compute_min_strength(13)


def test_plan_writes_three_charts(tmp_path):
    result = run_cli(tmp_path, "plan", "--agents", 8, "--base", 40, "--plots", tmp_path / "charts")
    assert "infeasible" in result.output
    assert [path.read_bytes()[:4] for path in (tmp_path / "charts").iterdir()] == [b"\x89PNG"] * 3


@pytest.mark.parametrize(
    "invalid_option", ["--agents 0", "--alpha nan", "--kappa 0", "--zones 0", "--strength 2", "--base inf"]
)
def test_plan_error_names_invalid_parameter(tmp_path, invalid_option):
    result = run_cli(tmp_path, "plan", "--agents", 8, *invalid_option.split())
    assert (result.exit_code, invalid_option.split()[0][2:] in result.output) == (2, True)
