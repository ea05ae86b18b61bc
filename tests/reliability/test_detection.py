import ast
import json
import random

import pytest

import ledger
from ledger.reliability import (
    Trial,
    best_threshold,
    compute_mcnemar_p_value,
    compute_roc_curve,
    measure_detection,
    self_consistency,
    verify_and_retry,
)
from ledger.reliability.detection import compute_roc_area
from ledger.reliability.score_file import read_trials
from tests.support.harness import run_cli
from tests.support.paths import DATA_DIRECTORY

CRUXEVAL = DATA_DIRECTORY / "cruxeval/sample_scored_codellama-7b_temp0.2_output.json"


@pytest.fixture(scope="module")
def questions():
    """Each question's ten answers, and whether the first is right."""
    if not CRUXEVAL.exists():
        pytest.skip("the CRUXEval sample is not beside the checkout")
    data = json.loads(CRUXEVAL.read_bytes())
    return [(answers, data["raw_scored_generations"][name][0]) for name, answers in data["raw_generations"].items()]


@pytest.mark.parametrize(
    ("agreeing", "hits", "false_accepts", "d_prime", "beta"),
    [(5, 259, 379, 0.768, 0.463), (7, 241, 274, 0.978, 0.577), (9, 211, 176, 1.078, 0.872)],
)
def test_self_consistency_on_cruxeval(questions, agreeing, hits, false_accepts, d_prime, beta):
    verified_step = verify_and_retry(next, self_consistency(next, 9), budget=1)
    trials = [Trial(verified_step(iter(answers)).attempts[0].score, correct) for answers, correct in questions]
    detection = measure_detection(trials, agreeing / 9)
    assert (detection.correct, detection.wrong, detection.hits, detection.false_accepts) == (
        282,
        518,
        hits,
        false_accepts,
    )
    assert (round(detection.d_prime.value, 3), round(detection.beta.value, 3), detection.warning) == (
        d_prime,
        beta,
        None,
    )


def test_format_check_on_cruxeval_does_not_detect_correctness(questions):
    def is_valid_expression(answer):
        try:
            return bool(ast.parse(answer.strip(), mode="eval"))
        except SyntaxError:
            return False

    detection = measure_detection(
        [Trial(is_valid_expression(answers[0]), correct) for answers, correct in questions], 1
    )
    assert (detection.false_accepts, detection.d_prime.low > 0) == (
        501,
        True,
    )  # it does catch answers that were cut off
    assert "97% of wrong outputs, so it does not detect correctness" in detection.warning

    one_line = measure_detection(
        [Trial(len(answers[0].strip().splitlines()) == 1, correct) for answers, correct in questions], 1
    )
    assert "includes 0, so it does not detect correctness" in one_line.warning


def test_accepting_everything_is_never_detection():
    assert "every output" in measure_detection([Trial(1, True)] * 100_000 + [Trial(1, False)] * 2, 0.5).warning


def test_confidence_intervals_have_95_percent_coverage():
    generator, covered = random.Random(1), [0, 0]
    for _ in range(400):
        detection = measure_detection(
            [Trial(generator.gauss(correct, 1), correct) for correct in [True, False] * 150], 0.8
        )
        covered[0] += detection.d_prime.low < 1 < detection.d_prime.high
        covered[1] += detection.beta.low < 1.3499 < detection.beta.high  # exp(d′ c), with c = 0.8 - 0.5
    assert all(368 <= count <= 392 for count in covered), covered


def test_roc_curve_matches_each_threshold_and_pairwise_ranking():
    generator = random.Random(2)
    trials = [Trial(round(generator.random() + correct / 3, 1), correct) for correct in [True, False] * 40]
    assert all(point == measure_detection(trials, point.threshold) for point in compute_roc_curve(trials))
    right, wrong = ([each.score for each in trials if each.correct is kind] for kind in (True, False))
    assert compute_roc_area(compute_roc_curve(trials)) == pytest.approx(
        sum((a > b) + (a == b) / 2 for a in right for b in wrong) / 1600
    )
    assert best_threshold(trials, false_accept=20).threshold > best_threshold(trials, false_reject=20).threshold


def test_mcnemar_is_exact():
    assert (compute_mcnemar_p_value(3, 1), compute_mcnemar_p_value(0, 0)) == (pytest.approx(0.625), 1)


@pytest.mark.parametrize(
    "text",
    [
        "score,correct\n0.75,true\n0.25,false\n",
        "\ufeffScores of the night run\r\n\r\nScore;Correct;Note\r\n0,75;YES;a\r\n;;\r\n0,25;no;b\r\n",
        '{"score": 0.75, "correct": true}\n\n{"correct": 0, "score": "0.25"}',
    ],
)
def test_score_file_formats_parse_identically(text, tmp_path):
    (tmp_path / "scores").write_bytes(text.encode())
    assert read_trials(tmp_path / "scores") == [Trial(0.75, True), Trial(0.25, False)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("score;correct\n1,234;1\n", "line 2: the score '1,234'"),
        ("score,correct\n0,75,1\n", "line 2 has more cells"),
        ("score,correct\nnan,1\n", "line 2: the score 'nan'"),
        ("score,correct\n0.5,\n", "line 2: correct is ''"),
        ("points,right\n1,1\n", "no header"),
        ('// scores\n{"score": 1, "correct": true}\n', "does not start with a JSON object"),
        ('[{"score": 1, "correct": true}]', "line 1 is not one JSON object"),
    ],
)
def test_invalid_score_file_error_names_line(text, cause, tmp_path):
    (tmp_path / "scores").write_text(text)
    with pytest.raises(ledger.InvalidInput, match=cause):
        read_trials(tmp_path / "scores")


def test_command_measures_and_plots_score_file(tmp_path):
    (tmp_path / "scores.csv").write_text("score,correct\n" + "0.9,1\n" * 8 + "0.2,1\n" + "0.9,0\n" + "0.2,0\n" * 8)
    arguments = ("reliability", tmp_path / "scores.csv", "--threshold", 0.5, "--plot", tmp_path / "roc.svg", "--json")
    printed = json.loads(run_cli(tmp_path, *arguments).stdout)
    assert (printed["d_prime"], printed["beta"]) == (pytest.approx(2.073, abs=1e-3), pytest.approx(1))
    assert "<svg" in (tmp_path / "roc.svg").read_text()
