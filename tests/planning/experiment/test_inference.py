"""The expected values come from manual calculation and from published t and F tables."""

import pytest

from ledger.planning.experiment import inference
from ledger.planning.experiment.measures import count_rounds_to_cooperation

OFF, ON = False, True


def test_mean_sd_and_interval():
    result = inference.estimate_mean([1, 2, 3, 4, 5])
    margin = 2.7764 * 0.5**0.5  # t(0.975, 4) × √(2.5 / 5)
    assert (result.mean, result.sd, result.low, result.high) == pytest.approx(
        (3, 2.5**0.5, 3 - margin, 3 + margin), abs=1e-3
    )


def test_two_way_anova():
    # Cell means 2, 4, 6 and 12, each with variance 1: sums of squares 108, 48 and 12, and a residual of 8 (df = 8).
    terms = inference.run_anova(
        {(OFF, OFF): [1, 2, 3], (OFF, ON): [3, 4, 5], (ON, OFF): [5, 6, 7], (ON, ON): [11, 12, 13]}
    )
    assert {name: term.f for name, term in terms.items()} == pytest.approx(
        {"gates": 108, "zones": 48, "interaction": 12}
    )
    assert terms["interaction"].partial_eta_squared == pytest.approx(12 / 20)
    assert terms["interaction"].p == pytest.approx(0.00852, abs=1e-5)


def test_cohens_d_and_welchs_test():
    result = inference.compute_contrast([3, 4, 5, 6, 7], [1, 2, 3, 4, 5])
    assert (result.difference, result.d) == pytest.approx((2, 1.2649), abs=1e-4)
    assert (result.low, result.high) == pytest.approx((-0.0930, 2.6228), abs=1e-3)
    assert result.p == pytest.approx(0.0805, abs=1e-4)  # t = 2 with df = 8


def test_zero_variance_gives_undefined_statistics():
    assert inference.compute_contrast([1, 1], [0, 0]) == inference.Contrast(1)
    terms = inference.run_anova({(gates, zones): [gates, gates] for gates in (0, 1) for zones in (0, 1)})
    assert [term.p for term in terms.values()] == [None] * 3


def test_bonferroni_multiplies_p_and_caps_at_one():
    assert [inference.apply_bonferroni(p, 20) for p in (0.001, 0.2, None)] == [pytest.approx(0.02), 1, None]


def test_slope_estimate_and_interval():
    result = inference.estimate_slope([1, 2, 3, 4, 5], [2, 4, 5, 4, 5])
    assert (result.mean, result.high) == pytest.approx((0.6, 0.6 + 3.1824 * 0.08**0.5), abs=1e-3)


@pytest.mark.parametrize(
    ("shares", "expected"),
    [([1, 1, 1], 1), ([0.5, 1, 0.75, 1, 1, 1], 4), ([1, 1, 1, 0.5], None), ([0.5, 0.5, 1, 1], None)],
)
def test_cooperation_counts_only_if_sustained_until_last_round(shares, expected):
    assert count_rounds_to_cooperation(shares) == expected
