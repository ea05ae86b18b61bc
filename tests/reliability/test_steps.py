import asyncio
import json
import operator

import pytest

import ledger
from ledger.core.policy import StageRule, Stages
from ledger.reliability import (
    BudgetExhausted,
    Exhausted,
    Judgement,
    Trial,
    best_threshold,
    compose,
    compute_retry_lift,
    conforms_to,
    decompose,
    fold,
    grounded_in,
    inject_faults,
    integrate,
    map_over,
    verify_and_retry,
)
from tests.support.harness import run_cli


def double(number):
    return number * 2


def is_double(number, output):
    return output == number * 2


@pytest.fixture(params=["blocking", "asyncio"])
def run_step(request):
    return lambda step, value: step(value) if request.param == "blocking" else asyncio.run(step.run(value))


def test_steps_compose(run_step):
    assert run_step(compose(range, map_over(double)).then(fold(operator.add, 100)), 4) == 112


def test_subtasks_run_in_dependency_order(run_step):
    step = decompose(
        lambda _: {"c": ["a", "b"], "b": ["a"], "a": []}, lambda name, results: "".join(results.values()) + name
    )
    assert run_step(step, None) == {"a": "a", "b": "ab", "c": "aabc"}


@pytest.mark.parametrize(("plan", "cause"), [({"a": ["b"], "b": ["a"]}, "cycle"), ({"a": ["b"]}, "not one of its")])
def test_invalid_plan_is_rejected_before_any_subtask_runs(plan, cause):
    with pytest.raises(ledger.InvalidInput, match=cause):
        decompose(lambda _: plan, lambda *_: pytest.fail("ran"))(None)


def test_tied_vote_has_multiple_leaders(run_step):
    assert run_step(integrate([double, double, str]), 2).leaders == [4]
    tie = run_step(integrate([double, str]), 2)
    assert (tie.leaders, tie.share) == ([4, "2"], 0.5)


def test_independent_coroutines_run_concurrently_and_require_await():
    barrier = asyncio.Barrier(3)

    async def wait_at_barrier(_):
        return await barrier.wait()

    assert sorted(asyncio.run(map_over(wait_at_barrier).run("abc"))) == [0, 1, 2]
    with pytest.raises(ledger.InvalidInput, match=r"await step\.run"):
        map_over(wait_at_barrier)("abc")


def test_rejection_refines_input_and_verifier_receives_original(run_step):
    verified_step = verify_and_retry(
        double, lambda value, output: Judgement(output > 4 * value, "more"), refine=lambda _, attempt: attempt.output
    )
    result = run_step(verified_step, 1)
    assert (result.output, [each.input for each in result.attempts]) == (8, [1, 2, 4])


def test_exhausted_result_is_falsy_and_has_no_output(run_step):
    verified_step = verify_and_retry(str, is_double, budget=2)
    result = run_step(verified_step, 1)
    assert isinstance(result, Exhausted)
    assert (bool(result), hasattr(result, "output"), len(result.attempts)) == (False, False, 2)
    with pytest.raises(BudgetExhausted, match="str, checked by is_double at 1, in up to 2 attempts"):
        run_step(verified_step.or_raise().then(pytest.fail), 1)


def test_threshold_drops_only_with_relax():
    assert not verify_and_retry(double, lambda *_: 0.7, threshold=0.9)(1)
    assert verify_and_retry(double, lambda *_: 0.7, threshold=0.9, relax=0.1)(1).attempts[-1].number == 3


def test_only_named_exceptions_are_retried_and_none_is_accepted():
    with pytest.raises(ValueError, match="invalid literal"):
        verify_and_retry(int, is_double)("x")
    assert not verify_and_retry(int, is_double, threshold=0, retry_on=(ValueError,))("x")


@pytest.mark.parametrize("score", ["yes", None, 7, float("nan")])
def test_invalid_verifier_result_is_rejected(score):
    with pytest.raises(ledger.InvalidInput, match="a verifier must return"):
        verify_and_retry(double, lambda *_: score)(1)


def test_detection_sets_step_threshold():
    measured = best_threshold([Trial(0.8, True), Trial(0.6, False)] * 20)
    verified_step = verify_and_retry(double, lambda *_: 0.7, threshold=measured)
    assert not verified_step(1)
    assert "at 0.8" in verified_step.contract
    assert "measured on 40 outputs" in verified_step.contract


def test_schema_and_grounding_verifiers_return_feedback():
    assert conforms_to({"required": ["total"]})(None, {}) == (0, "$: 'total' is a required property")
    grounded = grounded_in(lambda _: ["Order 17 was refunded on Monday, for 40 euros."])
    judgement = grounded(None, "Order 17 was refunded. It was refunded for 400 euros.")
    assert judgement == (0.5, "Not in the sources: It was refunded for 400 euros.")


def test_schema_is_validated_with_its_declared_draft():
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "dependencies": {"total": ["currency"]}}
    assert [conforms_to(schema)(None, each).score for each in ({"total": 1}, {"total": 1, "currency": "EUR"})] == [0, 1]


@pytest.mark.parametrize(("systematic", "errors"), [(False, "random"), (True, "systematic")])
def test_retry_corrects_random_errors_but_not_systematic_errors(systematic, errors):
    verified_step = verify_and_retry(inject_faults(double, str, rate=0.3, systematic=systematic), is_double)
    attempts = [attempt for number in range(400) for attempt in verified_step(number).attempts]
    lift = compute_retry_lift(
        [Trial(each.score, is_double(each.input, each.output), str(each.input)) for each in attempts], 1
    )
    assert lift.errors == errors
    assert 0.24 < lift.first_error_rate < 0.36
    assert (lift.mended, lift.p_value) == (0, 1) if systematic else lift.lift > 0.2 and lift.p_value < 1e-9


def test_attempts_are_linked_evidence_and_gate_checks_score(any_store_ledger, run_step):
    any_store_ledger.set_policy(stages=Stages(validation=StageRule(min_confidence=0.8)))
    scores = iter([0.1, 0.6, 0.9])
    verified_step = verify_and_retry(double, lambda *_: next(scores), threshold=0.5, agent=any_store_ledger.first_agent)
    mediocre, good = run_step(verified_step, 1), run_step(verified_step, 2)

    first = next(any_store_ledger.client.timeline(kinds=["evidence"])).row()
    chain = [each.entry.row()["rationale"] for each in any_store_ledger.client.dependents(first["id"])]
    assert chain == ["<lambda> rejected attempt 1", "Attempt 2 of double", "<lambda> accepted attempt 2"]
    with pytest.raises(ledger.Refused, match="low_quality"):
        any_store_ledger.first_agent.propose("publish", rationale="Checked", **mediocre.support)
    assert any_store_ledger.first_agent.propose("publish", rationale="Checked", **good.support).state == "approved"


def test_command_measures_audited_outcomes(embedded):
    verified_step = verify_and_retry(inject_faults(double, str, rate=0.5), is_double, agent=embedded.first_agent)
    attempts = [attempt for number in range(12) for attempt in verified_step(number).attempts]
    verdicts = {attempt.evidence.id for attempt in attempts}
    outputs = [
        row["id"]
        for entry in embedded.client.timeline(kinds=["evidence"])
        if (row := entry.row())["id"] not in verdicts
    ]
    for attempt, output in zip(attempts, outputs, strict=True):
        embedded.reviewer.judge(output, "sound" if attempt.score else "empty", "Worked it out again")

    printed = json.loads(run_cli(embedded.home, "reliability", "--json").stdout)
    assert (printed["hits"], printed["false_accepts"]) == (sum(each.score for each in attempts), 0)
    assert printed["correct"] + printed["wrong"] == len(attempts)
    assert printed["retry"]["items"] == 12
