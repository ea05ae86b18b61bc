from math import exp

import pytest

from ledger.analytics import game_model
from ledger.analytics.detector import compute_alternative_rates
from tests.monitor.detection import compute_median_delay, count_false_alarms


def test_false_alarm_rate_is_at_most_one_in_100_000():
    assert count_false_alarms(0.02, 1_000_000) <= 10


@pytest.mark.parametrize(("rate", "limit"), [(0.15, 50), (0.30, 20), (0.60, 8)])
def test_median_detection_delay_is_within_limit(rate, limit):
    assert compute_median_delay(0.02, rate, 300) <= limit


@pytest.mark.parametrize(("zones", "expected"), [(1, 0.2526), (4, 0.3094), (16, 0.3270)])
def test_minimum_strength_increases_with_zone_count(zones, expected):
    assert game_model.compute_min_strength(0.05 * 4 / zones, 0.15, 4) == pytest.approx(expected, abs=5e-5)


def test_expected_defection_matches_formula_without_overflow():
    assert game_model.compute_expected_defection(0.5, 0.3) == pytest.approx(
        0.02 + 0.98 / (1 + exp(7 * (0.5 / 0.3 - 1)))
    )
    assert game_model.compute_expected_defection(0.5, -1) == game_model.compute_expected_defection(1, 1e-300) == 0.02


def test_conflict_alternatives_multiply_odds():
    assert [q / (1 - q) for q in compute_alternative_rates(0.2)] == pytest.approx([0.5, 1, 2])
