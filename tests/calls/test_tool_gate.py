import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from unittest.mock import AsyncMock, Mock

import pytest

import ledger
from ledger.adapters.gate import ToolCall, ToolGate
from ledger.policy_file import read_policy
from tests.adapters.frameworks.support import POLICY, break_store, write_as_other_agent
from tests.support.harness import A1, ZONE, run_cli

OTHER_ZONE = "G1.U1.P1.Z2"
ALL_HELD = {"unlisted_tool_risk": 0.9}


def try_call(gate, name="refund", id=None, conversation="", **arguments):
    """Return "ran", or the reason of the refusal."""
    try:
        with gate.permit(ToolCall(name, arguments, id, conversation)) as run:
            run.output = "done"
    except ledger.Refused as refusal:
        return refusal.reason
    return "ran"


def approve_all(harness):
    for request in harness.client.approvals():
        harness.reviewer.approve(request.id)


def count_events(harness, kind):
    return len(list(harness.client.timeline(kinds=[kind])))


def test_approval_allows_one_run_under_any_call_id(any_store_ledger):
    any_store_ledger.set_policy(**ALL_HELD)
    gate = ToolGate(any_store_ledger.first_agent)
    assert [try_call(gate, id=id, order=1) for id in "ab"] == ["awaiting_approval"] * 2
    approve_all(any_store_ledger)
    assert try_call(gate, id="a", order=2) == "input_changed"
    with ThreadPoolExecutor(4) as pool:
        outcomes = pool.map(lambda id: try_call(gate, id=id, order=1), "abab")
    assert sorted(outcomes) == ["already_executed"] * 3 + ["ran"]
    assert count_events(any_store_ledger, "proposal") == 1
    assert try_call(gate, id="c", order=1) == "awaiting_approval"
    assert try_call(gate, id="b", order=1) == "already_executed"
    approve_all(any_store_ledger)
    assert try_call(gate, id="d", order=1) == "ran"
    assert any_store_ledger.client.verify().ok


def test_call_identity_depends_on_id_content_and_task(any_store_ledger):
    any_store_ledger.set_policy(tools=[{"name": "pay", "task": "pay/{order}"}])
    gate = ToolGate(any_store_ledger.first_agent)
    assert [try_call(gate, "book", "same", seat=seat) for seat in (1, 2, 1)] == ["ran", "ran", "already_executed"]
    assert [try_call(gate, name, id, seat=3) for name, id in zip(("book", "cancel", "book"), "abc", strict=True)] == [
        "ran"
    ] * 3
    assert [try_call(gate, "pay", order=order, by=by) for order, by in ((17, "card"), ("17", "cash"))] == [
        "ran",
        "duplicate_task",
    ]
    assert try_call(gate, "pay", by="card") == "invalid_call"


def test_concurrent_equal_held_calls_share_one_request(any_store_ledger, monkeypatch):
    any_store_ledger.set_policy(**ALL_HELD)
    gate = ToolGate(any_store_ledger.first_agent)
    barrier = threading.Barrier(3, timeout=30)
    monkeypatch.setattr("ledger.calls.path.refuse_unsettled_retry", lambda *_: barrier.wait())  # just before proposing
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: try_call(gate), range(3))) == ["awaiting_approval"] * 3
    assert len(any_store_ledger.client.approvals()) == 1


def test_crashed_call_blocks_retry_but_running_call_does_not(any_store_ledger):
    gate = ToolGate(any_store_ledger.first_agent)
    with gate.permit(ToolCall("refund", {})):
        assert try_call(gate) == "ran"
    crash_script = f"""
import os, ledger
from ledger.adapters.gate import ToolCall, ToolGate
with ToolGate(ledger.connect({str(any_store_ledger.home)!r}).agent({A1!r})).permit(ToolCall("refund", {{}})):
    os._exit(9)
"""
    assert subprocess.run([sys.executable, "-c", crash_script]).returncode == 9
    assert [try_call(gate), try_call(gate, id="new"), try_call(gate, order=2)] == ["unknown_outcome"] * 2 + ["ran"]


@pytest.mark.parametrize(
    "policy",
    [
        {"rules": [{"action": "refund", "repeatable": True}]},
        {"tools": [{"name": "refund", "effect": "read", "risk": 0.1}]},
        {"observe": True},
    ],
)
def test_failed_call_is_repeatable_if_policy_allows(embedded, policy):
    embedded.set_policy(**policy)
    gate = ToolGate(embedded.first_agent)
    with pytest.raises(TimeoutError), gate.permit(ToolCall("refund", {})):
        raise TimeoutError
    assert try_call(gate) == "ran"


def test_call_looks_up_only_its_policy_and_its_reads_and_leaves_no_attempt_note(embedded, monkeypatch):
    embedded.set_policy(tools=[{"name": "look", "effect": "read", "reads": ["a", "b"]}])
    gate, connection = ToolGate(embedded.first_agent), embedded.client.connection
    monkeypatch.setattr(connection.state_reader, "look_up", Mock(wraps=connection.state_reader.look_up))
    monkeypatch.setattr(type(gate.agent), "version", version := AsyncMock(return_value="v1"))
    monkeypatch.setattr(type(gate.agent), "decision", None)
    for position in range(10):
        for name in ("look", "refund"):
            with gate.permit(ToolCall(name, {}, "call_0", "chat", position=str(position))):
                pass
    assert (connection.state_reader.look_up.call_count, version.call_count) == (20, 20)
    with connection.call_store._notes as sql:
        assert sql.execute("SELECT DISTINCT value FROM notes").fetchall() == [("v1",)]


def test_write_from_a_stale_read_is_refused_in_that_conversation(any_store_ledger):
    any_store_ledger.set_policy(**POLICY)
    gate = ToolGate(any_store_ledger.first_agent)
    try_call(gate, "get_order", conversation="early", order=1)
    write_as_other_agent(any_store_ledger, "order/1")
    try_call(gate, "get_order", conversation="late", order=1)
    assert try_call(gate, conversation="early", order=1, amount=1) == "stale_read"
    assert try_call(gate, conversation="late", order=1, amount=1) == "ran"


def test_new_read_resolves_stale_read(embedded):
    read = {"name": "read", "effect": "read", "risk": 0.1, "reads": ["file"]}
    embedded.set_policy(tools=[read, {"name": "write", "writes": ["file"]}])
    gate = ToolGate(embedded.first_agent)
    assert try_call(gate, "write") == "ran"
    write_as_other_agent(embedded, "file")
    assert [try_call(gate, name) for name in ("write", "read", "write", "write")] == ["ran"] * 4
    write_as_other_agent(embedded, "file")
    assert [try_call(gate, name) for name in ("write", "read", "write")] == ["stale_read", "ran", "ran"]


def test_policy_change_is_reported_once(embedded):
    embedded.set_policy(**ALL_HELD)
    gate = ToolGate(embedded.first_agent)
    try_call(gate)
    approve_all(embedded)
    embedded.set_policy(unlisted_tool_risk=0.8)
    assert [try_call(gate), try_call(gate)] == ["policy_changed", "awaiting_approval"]


def test_decision_is_found_by_call_id_without_call_store(embedded, monkeypatch):
    embedded.set_policy(**ALL_HELD)
    monkeypatch.setattr("ledger.storage.calls.CallStore.get", lambda *_: None)
    gate = ToolGate(embedded.first_agent)
    try_call(gate, id="a")
    approve_all(embedded)
    assert [try_call(gate, id="a"), try_call(gate, id="a")] == ["ran", "already_executed"]


def test_profile_limits_read_tools_too(embedded):
    embedded.set_policy(tools=[{"name": "*", "effect": "read"}], profiles={"default": {"actions": ["get_*"]}})
    gate = ToolGate(embedded.first_agent)
    assert [try_call(gate, "get_order"), try_call(gate, "dump_users")] == ["ran", "not_authorized"]


def test_call_is_routed_to_owning_zone_and_uses_its_policy(any_store_ledger):
    tools = [{"name": "pay", "writes": ["account/{id}"]}, {"name": "look", "effect": "read", "reads": ["account/{id}"]}]
    any_store_ledger.set_policy(tools=tools)
    any_store_ledger.admin.add_zone(
        OTHER_ZONE, owns="account/*", policy=ledger.Policy(tools=[{"name": "pay", "risk": 0.9}])
    )
    outsider, gate = (
        ToolGate(any_store_ledger.first_agent),
        ToolGate(any_store_ledger.add_agent(f"{ZONE}.A3", zones="G1.U1.P1")),
    )
    assert try_call(outsider, "look") == "invalid_call"
    for each, expected in ((outsider, "wrong_zone"), (gate, "awaiting_approval")):
        with each.permit(ToolCall("look", {"id": 1})):
            pass
        with pytest.raises(ledger.Refused, match=expected), each.permit(ToolCall("pay", {"id": 1})):
            pass
    assert [request.zone for request in any_store_ledger.client.approvals()] == [OTHER_ZONE]
    approve_all(any_store_ledger)
    with gate.permit(ToolCall("pay", {"id": 1})):
        pass
    assert any_store_ledger.first_agent.version("account/1")


def test_observe_mode_allows_calls_and_records_failed_checks(any_store_ledger):
    any_store_ledger.set_policy(observe=True, **POLICY)
    gate = ToolGate(any_store_ledger.first_agent)
    assert [try_call(gate, order=1, amount=400), try_call(gate, order=1, amount=400), try_call(gate)] == ["ran"] * 3
    assert "duplicate_task" in run_cli(any_store_ledger.home, "timeline", "--json").stdout


def test_secret_is_stored_only_in_payload_store(embedded, tmp_path):
    embedded.set_policy(**POLICY)
    gate, secret = ToolGate(embedded.first_agent), "sk-not-a-real-key"
    try_call(gate, id="a", order=2, amount=secret, api_key=secret)
    for name in ("get_order", "refund"):
        with suppress(PermissionError), gate.permit(ToolCall(name, {"order": 1, "amount": 1, "api_key": secret})):
            raise PermissionError(f"{secret} has expired")
    entries = list(embedded.client.timeline(zone=ZONE))
    assert count_events(embedded, "evidence") == count_events(embedded, "outcome") == 1
    assert not any(secret in repr(entry.event) for entry in entries)
    assert not any(secret.encode() in file.read_bytes() for file in embedded.home.glob("calls.*"))
    assert embedded.client.approvals()[0].input["api_key"] == secret


def test_call_is_denied_without_gatekeeper(kafka):
    kafka.gatekeeper.stop()
    with ledger.connect(kafka.home, timeout=1) as client:
        assert try_call(ToolGate(client.agent(A1))) == "unavailable"


def test_store_that_fails_after_the_effect_does_not_hide_the_result(embedded, caplog):
    with ledger.connect(embedded.home, timeout=1) as client:
        with ToolGate(client.agent(A1)).permit(ToolCall("refund", {})):
            restore_store = break_store(embedded)
        assert "ran, but its outcome is not yet recorded" in caplog.text
        restore_store()
    assert count_events(embedded, "outcome") == 1


def test_internal_error_denies_call(embedded, monkeypatch):
    monkeypatch.setattr("ledger.adapters.gate.plan_tool_call", lambda *_: 1 / 0)
    assert try_call(ToolGate(embedded.first_agent)) == "unavailable"


def test_async_call_waits_for_its_approval(any_store_ledger):
    any_store_ledger.set_policy(**ALL_HELD)

    async def run_scenario():
        gate, call = ToolGate(any_store_ledger.first_agent, wait=60), ToolCall("refund", {"order": 1}, "a")
        assert (await gate.propose_call(call)).is_held
        approval_task = asyncio.create_task(asyncio.to_thread(approve_all, any_store_ledger))
        async with gate.permit(call) as run:
            await approval_task
            return run.input

    assert asyncio.run(run_scenario()) == {"order": 1}


@pytest.mark.parametrize(
    "field", ['task: "refund/{order"', 'writes: ["order/{}"]', 'subject: "{a}}"', 'reads: ["{a b}"]']
)
def test_bad_template_is_an_error_with_its_line(field, tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(f"tools:\n  - name: refund\n    {field}\n")
    with pytest.raises(ledger.InvalidInput, match=r"(?s)(line |:)3\b.*braces hold one argument's name"):
        read_policy(file)


def test_call_with_an_unknown_outcome_is_still_refused_after_the_ledger_has_moved(embedded, tmp_path):
    with pytest.raises(TimeoutError), ToolGate(embedded.first_agent).permit(ToolCall("refund", {})):
        raise TimeoutError
    assert run_cli(embedded.home, "export", tmp_path / "export").exit_code == 0
    assert run_cli(tmp_path / "moved", "restore", tmp_path / "export", "--keys", embedded.home).exit_code == 0
    with ledger.connect(tmp_path / "moved") as client:
        assert try_call(ToolGate(client.agent(A1))) == "unknown_outcome"


def test_gates_without_a_conversation_share_no_approval_or_result(embedded):
    embedded.set_policy(**ALL_HELD)
    first, second = ToolGate(embedded.first_agent), ToolGate(embedded.first_agent)
    try_call(first, id="a")
    approve_all(embedded)
    assert [try_call(second, id="b"), try_call(first, id="c")] == ["awaiting_approval", "ran"]
    for gate, shows_result in ((first, True), (second, False)):
        with (
            pytest.raises(ledger.Refused, match="already_executed") as caught,
            gate.permit(ToolCall("refund", {}, "c")),
        ):
            pass
        assert ("Its result was" in str(caught.value)) == shows_result


def test_decimal_amount_is_compared_as_a_number(embedded):
    embedded.set_policy(**POLICY)
    gate = ToolGate(embedded.first_agent)
    assert try_call(gate, order=1, amount=Decimal("5.10")) == "ran"
    assert try_call(gate, order=Decimal("1.0"), amount=5) == "duplicate_task"
    assert try_call(gate, order=2, amount=Decimal("100.01")) == "awaiting_approval"


def test_replay_is_refused_after_a_change_of_policy(any_store_ledger):
    gate = ToolGate(any_store_ledger.first_agent)
    assert try_call(gate, id="a", order=1, amount=5) == "ran"
    any_store_ledger.set_policy(**POLICY)
    assert try_call(gate, id="a", order=1, amount=5) == "already_executed"


def test_call_stored_under_its_id_alone_is_not_replayed_on_resuming(any_store_ledger):
    with any_store_ledger.first_agent.propose(
        "refund", rationale="Due", input={"order": 1}, key="chat/call_0"
    ).execute():
        pass
    call = ToolCall("refund", {"order": 1, "fee": 0}, "call_0", "chat", position="3", raw_arguments={"order": 1})
    with (
        pytest.raises(ledger.Refused, match="already_executed"),
        ToolGate(any_store_ledger.first_agent).permit(replace(call, resumed=True)),
    ):
        pass
    with ToolGate(any_store_ledger.first_agent).permit(call):
        pass


@pytest.mark.parametrize("has_call_store", [True, False])
def test_suspended_call_keeps_its_task_and_only_its_resumption_runs(any_store_ledger, monkeypatch, has_call_store):
    any_store_ledger.set_policy(**POLICY)
    call = ToolCall("refund", {"order": 1, "amount": 5}, "call_0", "chat", position="1")
    with pytest.raises(InterruptedError), ToolGate(any_store_ledger.first_agent).permit(call, lambda _: "suspended"):
        raise InterruptedError
    assert try_call(ToolGate(any_store_ledger.second_agent), order=1, amount=5) == "duplicate_task"
    if not has_call_store:  # as on another host
        monkeypatch.setattr("ledger.storage.calls.CallStore.get", lambda *_: None)
    resumption = replace(call, resumed=True)
    with pytest.raises(TimeoutError), ToolGate(any_store_ledger.first_agent).permit(resumption):
        raise TimeoutError
    with (
        pytest.raises(ledger.Refused, match="unknown_outcome"),
        ToolGate(any_store_ledger.first_agent).permit(resumption),
    ):
        pass


def test_unknown_outcome_survives_note_purge(embedded, monkeypatch):
    gate = ToolGate(embedded.first_agent)
    with pytest.raises(TimeoutError), gate.permit(ToolCall("refund", {})):
        raise TimeoutError
    store = embedded.client.connection.call_store
    store.put(b"old", "note")
    with monkeypatch.context() as patch:
        patch.setattr("ledger.storage.calls._PURGE_PROBABILITY", 1)
        patch.setattr("ledger.storage.calls.clock", Mock(now=lambda: 2**61))
        store.put(b"new", "note")
        assert store.get(b"old") == "note"
        patch.setattr("ledger.storage.calls.RETAINED_NOTE_COUNT", 1)
        store.put(b"newer", "note")
    assert (store.get(b"old"), try_call(gate)) == (None, "unknown_outcome")
