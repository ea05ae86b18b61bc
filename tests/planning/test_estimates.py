import statistics

import pytest

import ledger
from ledger.planning.estimates import estimate_from_ledger
from tests.planning.coverage import measure_coverage
from tests.planning.workloads import Z2, run_cli_json, run_edit
from tests.support.harness import run_cli


def test_alpha_interval_has_about_95_percent_coverage():
    covered = 0
    for alpha in (0.05, 0.2):
        count, estimates = measure_coverage(alpha, 50)
        covered += count
        assert statistics.mean(each.value for each in estimates) == pytest.approx(alpha, rel=0.15)
        spread = statistics.stdev(each.value for each in estimates)
        assert statistics.mean(each.high - each.low for each in estimates) == pytest.approx(2 * 1.96 * spread, rel=0.3)
    assert covered >= 89  # a true 95% falls below this four times in a thousand


def test_unidentifiable_coefficients_are_reported(embedded):
    assert run_cli(embedded.home, "plan").exit_code == 2
    embedded.set_policy(strength=1.0)
    run_edit(embedded.first_agent, "a")
    (result,) = run_cli_json(embedded, "plan")
    assert (result["basis"], result["estimates"]["basis"]) == ("predicted", "measured")
    for name in ("alpha", "beta", "kappa"):
        assert result["estimates"][name]["value"] is None
        assert "cannot identify" in result["estimates"][name]["note"]
    assert "unknown" in run_cli(embedded.home, "plan").output


def test_beta_and_kappa_count_drops_and_cross_zone_requests(embedded):
    embedded.admin.add_zone(Z2, owns="far/*")
    for number in range(8):
        run_edit(embedded.first_agent, f"near/{number}")
    embedded.first_agent.propose("edit", rationale="Asked to").cancel()
    assert run_edit(embedded.first_agent, "far/1") == "wrong_zone"
    result = estimate_from_ledger(embedded.client)
    assert result.beta.value == pytest.approx(1 / (9 * (1 - ledger.Policy().strength)))
    assert result.kappa.value == pytest.approx(1 / (10 * 2))
    assert (result.kappa.low, result.kappa.high) == pytest.approx(
        (0.0253 / 20, 5.572 / 20), rel=1e-3
    )  # Garwood's table
