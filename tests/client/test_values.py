"""Edge-case values, large values, secrets and invalid arguments."""

import time
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from pydantic import BaseModel, field_serializer

import ledger
from ledger.core.format.events import Evidence, Outcome
from ledger.core.format.ids import format_id
from tests.support.harness import A1
from tests.support.sdk import (
    assert_execution_refused,
    assert_verifies,
    read_events,
    read_rationales,
    read_records,
    read_stored_value,
)


class Order(BaseModel):
    number: int


class Unserializable(BaseModel):
    number: int = 0

    @field_serializer("number")
    def raise_error(self, _):
        raise RuntimeError


NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
SAME_AND_DIFFERENT = [
    ({"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 2, "b": 1}),
    ({"😀": 1, "\ufb33": 2}, {"\ufb33": 2, "😀": 1}, {"😁": 1, "\ufb33": 2}),
    (1e21, 1000e18, 1e22),
    (-0.0, 0, False),
    (2**63, 2**63, 2**63 + 1),
    (float("nan"), float("nan"), None),
    ("a\0b", "a\0b", "a"),
    (b"ab", bytearray(b"ab"), "YWI="),
    (NOON, NOON.astimezone(timezone(timedelta(hours=9))), NOON.replace(tzinfo=None)),
    (Decimal("1.10"), Decimal("1.1"), "1.1"),
    (Order(number=1), {"number": 1}, Order(number=2)),
]


def test_input_comparison_uses_canonical_values(any_store_ledger):
    for value, same, different in SAME_AND_DIFFERENT:
        decision = any_store_ledger.first_agent.propose("use", rationale="Needed", input=value)
        assert_execution_refused(decision, "input_changed", input=different)
        with decision.execute(input=same) as run:
            run.output = value
    assert_verifies(any_store_ledger)


def test_naive_and_aware_times_verify_in_another_time_zone(any_store_ledger, monkeypatch):
    try:
        monkeypatch.setenv("TZ", "JST-9")
        time.tzset()
        any_store_ledger.first_agent.record(
            "Naive", time=datetime(2026, 1, 1, 21), input={"ns": 1_767_268_800_123_456_789}
        )
        precise = any_store_ledger.first_agent.record("Aware", time=NOON, input={"ns": 1_767_268_800_123_456_789})
        monkeypatch.setenv("TZ", "PST8")
        time.tzset()
        assert_verifies(any_store_ledger)
    finally:
        monkeypatch.undo()
        time.tzset()
    assert [each.time for each in read_events(any_store_ledger, Evidence)] == [1_767_268_800_000_000] * 2
    assert read_stored_value(any_store_ledger, precise.id, "input") == {"ns": 1_767_268_800_123_456_789}


def test_20_mb_output_is_recorded_and_a_20_mb_rationale_is_refused_with_the_limit(any_store_ledger):
    large = "0123456789" * 2_000_000
    assert (
        read_stored_value(any_store_ledger, any_store_ledger.first_agent.record("Large", output=large).id, "output")
        == large
    )
    with pytest.raises(ledger.InvalidInput, match=r"rationale.*65,?536"):
        any_store_ledger.first_agent.record(large)
    assert read_rationales(any_store_ledger) == ["Large"]


def test_secret_in_arguments_or_an_exception_stays_out_of_the_permanent_log(any_store_ledger):
    @any_store_ledger.first_agent.gated(key="call")
    def call_api(api_key):
        raise PermissionError(f"{api_key} is not valid")

    any_store_ledger.first_agent.record("Called", input={"key": "sk-SECRET"}, output="sk-SECRET")
    with pytest.raises(PermissionError):
        call_api("sk-SECRET")
    assert b"SECRET" not in b"".join(read_records(any_store_ledger))
    (outcome,) = read_events(any_store_ledger, Outcome)
    assert outcome.error_type == "PermissionError"
    assert "sk-SECRET" in read_stored_value(any_store_ledger, format_id(outcome.id), "output")["message"]


@pytest.mark.parametrize("output", [object(), "\ud800", Unserializable()], ids=["object", "surrogate", "model"])
def test_output_that_cannot_be_encoded_still_completes(embedded, output):
    decision = embedded.first_agent.propose("work", rationale="Due", writes=["doc"])
    with decision.execute() as run:
        run.output, run.versions["doc"] = output, "\ud800"
    assert embedded.first_agent.decision(decision.id).state == "completed"


CYCLIC_LIST = []
CYCLIC_LIST.append(CYCLIC_LIST)
INVALID_ARGUMENTS = {
    "input": ["\ud800", object(), {1: 2}, CYCLIC_LIST, Unserializable()],
    "rationale": [None, 5, b"x", "\ud800"],
    "task": [5, "", "x" * 2000, ["a"], "\ud800"],
    "reads": [["a"], {"a": None}, {1: "v"}, {"a": 1.5}, "a"],
    "writes": [5, [5], [["a"]], b"ab", [""]],
    "confidence": [2, "high", float("nan")],
    "depends_on": [5, [5], ["nonsense"], [None], [object()]],
    "metadata": [5, {"a": object()}, {"a": "x" * 70_000}],
    "subject": [5, "", "\ud800"],
    "zone": [5, "nowhere", "G1.U1.P1.Z9", "G1.U0.P0.Z0"],
}
INVALID_RECORD_ARGUMENTS = {
    **INVALID_ARGUMENTS,
    "type": ["guess", None],
    "time": [5, "noon"],
    "decision": [5, "x"],
    "output": [object()],
}
INVALID_PROPOSE_ARGUMENTS = {
    **INVALID_ARGUMENTS,
    "action": [None, "", 5],
    "risk": [-1, 2, "high", None, float("nan")],
    "attributes": [5, {"a": []}, {1: 1}, {"a": 10**400}],
    "key": [5, "\ud800"],
    "reworks": [5, "x"],
    "batch": [5],
    "conversation": [5, "", "\ud800"],
}


def test_invalid_arguments_raise_ledger_error_before_any_write(any_store_ledger):
    agent = any_store_ledger.first_agent
    calls = [
        (method, required | {name: value})
        for method, required, invalid_arguments in (
            (agent.record, {"rationale": "Fine"}, INVALID_RECORD_ARGUMENTS),
            (agent.propose, {"action": "act", "rationale": "Fine"}, INVALID_PROPOSE_ARGUMENTS),
        )
        for name, values in invalid_arguments.items()
        for value in values
    ]
    for value in (None, 5, "", ["a"], "\ud800"):
        calls += [
            (agent.decision, {"id": value}),
            (agent.version, {"resource": value}),
            (agent.report_change, {"resource": value, "version": "v", "replaces": None}),
            (any_store_ledger.reviewer.approve, {"decision": value}),
            (any_store_ledger.client.agent, {"coordinate": value}),
        ]
    calls += [(any_store_ledger.client.agent, {"coordinate": A1, "signer": "key"}), (agent.gated, {"timeout": "long"})]

    failures = []
    for method, arguments in calls:
        try:
            failures.append((method.__name__, arguments, method(**arguments)))
        except ledger.LedgerError:
            pass
        except Exception as error:
            failures.append((method.__name__, arguments, error))
    assert not failures, ascii(failures)
    agent.record("Still works")
    assert [type(each).__name__ for each in read_events(any_store_ledger, object) if hasattr(each, "input_hash")] == [
        "Evidence"
    ]
    assert not read_events(any_store_ledger, ledger.core.format.events.Inquiry)
