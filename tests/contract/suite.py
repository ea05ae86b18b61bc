"""What every entry point must do, on both stores.

An entry point's test class sets `driver_class`, and inherits `Contract` and each further class that applies to it.
"""

import pytest

from tests.contract.driver import Customer
from tests.contract.interleaving import Interleaving


def write_resource(harness, resource):
    with harness.second_agent.propose("edit", rationale="It was wrong", writes=[resource]).execute():
        pass


class Contract:
    driver_class = None

    def test_allowed_call_runs_and_is_recorded(self, alice, bank, reviewer, order):
        assert "receipt 1 for alice" in alice.call("refund", order=order, amount=40).result
        assert bank.effects == [("alice", "refund", order, 40)]
        (decision,) = reviewer.list_proposals()
        assert (decision.state, decision.input.value["amount"]) == ("completed", 40)

    def test_task_runs_once_however_its_value_is_typed(self, alice, bob, bank, order):
        alice.call("refund", order=order, amount=40)
        for equal_order in (order, float(order), str(order)):
            assert "duplicate_task" in bob.call("refund", order=equal_order, amount=41).result
        assert len(bank.effects) == 1

    def test_held_call_runs_once_and_only_after_approval(self, alice, bank, reviewer, order):
        held = alice.call("refund", order=order, amount=400)
        assert held.is_held
        assert held.resume().is_held
        assert bank.effects == []
        (request,) = reviewer.list_pending()
        reviewer.approve(request)
        assert "receipt 1" in held.resume().result
        assert any(reason in held.resume().result for reason in ("already_executed", "duplicate_task"))
        assert bank.effects == [("alice", "refund", order, 400)]

    def test_approval_is_usable_only_by_its_conversation(self, alice, bob, bank, reviewer):
        alice_turn = alice.call("close_account", "call_0", refund_balance=True)
        (request,) = reviewer.list_pending()
        reviewer.approve(request)
        assert bob.call("close_account", "call_0", refund_balance=True).is_held
        assert bob.call("close_account", refund_balance=True).is_held
        assert (bank.effects, len(reviewer.list_pending())) == ([], 1)
        assert "for alice" in alice_turn.resume().result
        assert bank.effects == [("alice", "close_account", True)]

    def test_approval_is_usable_under_a_new_id_and_an_equal_value(self, alice, bank, reviewer):
        assert alice.call("pay", amount=400).is_held
        assert alice.call("pay", amount=400.0).is_held
        (request,) = reviewer.list_pending()
        reviewer.approve(request)
        assert "receipt 1" in alice.call("pay", amount=400.0).result
        assert alice.call("pay", amount=400).is_held
        assert len(bank.effects) == 1

    def test_approval_is_not_usable_with_other_arguments(self, alice, bank, reviewer):
        held = alice.call("pay", amount=400)
        reviewer.approve(reviewer.list_pending()[0])
        changed = held.resume(amount=4000)
        assert changed.is_held or "input_changed" in changed.result
        assert bank.effects == []
        alice.call("pay", amount=400)
        assert bank.effects == [("alice", "pay", 400)]

    def test_reused_call_id_is_not_a_replay(self, alice, bob):
        results = [customer.call("get_account", "get_account:0").result for customer in (alice, bob, alice)]
        for result, expected in zip(results, ("1 for alice", "2 for bob", "3 for alice"), strict=True):
            assert expected in result

    def test_rejection_stands_for_its_conversation_with_the_reason(self, alice, bob, bank, reviewer):
        held = alice.call("pay", amount=400)
        reviewer.reject(reviewer.list_pending()[0], "The account is frozen")
        for turn in (held.resume(), alice.call("pay", amount=400), alice.call("pay", amount=400.0)):
            assert "rejected" in turn.result
            assert "The account is frozen" in turn.result
        assert reviewer.list_pending() == []
        assert bob.call("pay", amount=400).is_held
        assert bank.effects == []

    def test_failed_task_stays_taken(self, alice, bank, reviewer, order):
        alice.call("refund", order=order, amount=40, fail=True)
        assert len(reviewer.list_unsettled()) == 1
        assert "may have taken effect" in alice.call("refund", order=order, amount=40).result
        assert len(bank.effects) == 1

    def test_unknown_outcome_blocks_only_its_own_retry_until_settled(self, alice, bob, bank, reviewer):
        alice.call("pay", amount=40, fail=True)
        assert "unknown_outcome" in alice.call("pay", amount=40.0, fail=True).result
        (request,) = reviewer.list_unsettled()
        bob.call("pay", amount=40, fail=True)
        reviewer.settle(request, happened=False)
        alice.call("pay", amount=40, fail=True)
        assert [customer for customer, *_ in bank.effects] == ["alice", "bob", "alice"]

    def test_guards_outlast_key_rotation_and_restart(self, alice, bank, reviewer, rotate_key):
        alice.call("pay", amount=40, fail=True)
        approved, _ = alice.call("pay", amount=400), alice.call("pay", amount=500)
        first, second = reviewer.list_pending()
        reviewer.approve(first)
        reviewer.reject(second, "Too much")
        rotate_key()
        assert "unknown_outcome" in alice.call("pay", amount=40, fail=True).result
        assert "Too much" in alice.call("pay", amount=500).result
        assert "receipt 2" in approved.resume().result
        assert len(bank.effects) == 2

    @pytest.mark.parametrize("seed", range(2))
    def test_interleaved_conversations(self, seed, driver, reviewer, rotate_key, order_numbers):
        Interleaving(seed, driver, reviewer, rotate_key, [next(order_numbers) for _ in range(3)]).run(step_count=60)


class ToolRuleContract:
    """For the entry points that follow the policy's tool rules."""

    def test_read_is_evidence(self, alice, shared_ledger, driver, reviewer, order):
        assert "is paid" in alice.call("get_order", order=order).result
        (entry,) = shared_ledger.client.timeline(agent=driver.agent_name, kinds=["evidence"])
        assert shared_ledger.client.show(entry.row()["id"]).input.value == {"order": order}
        assert reviewer.list_proposals() == []

    def test_stale_read_is_refused_until_its_conversation_reads_again(
        self, alice, bob, bank, shared_ledger, rotate_key, order
    ):
        alice.call("get_order", order=order)
        write_resource(shared_ledger, f"order/{order}")
        bob.call("get_order", order=order)
        rotate_key()
        assert "stale_read" in alice.call("refund", order=order, amount=40).result
        alice.call("get_order", order=order)
        alice.call("refund", order=order, amount=40)
        assert len(bank.effects) == 1


class SchemaContract:
    """For the entry points that know a tool's parameters."""

    def test_policy_sees_defaults_and_coerced_values(self, alice, bank, reviewer):
        assert alice.call("deploy").is_held
        assert alice.call("deploy", environment="staging", force="True").is_held
        assert alice.call("pay", amount="400").is_held
        assert reviewer.list_pending()[0].input == {"environment": "production", "force": False}
        assert bank.effects == []
        alice.call("deploy", environment="staging")
        alice.call("pay", amount="40")
        assert bank.effects == [("alice", "deploy", "staging", False), ("alice", "pay", 40)]

    def test_spelling_out_a_default_is_the_same_call(self, alice, bank):
        alice.call("pay", amount=40, fail=True)
        assert "unknown_outcome" in alice.call("pay", amount="40", fail="true").result
        assert len(bank.effects) == 1

    def test_invalid_arguments_leave_the_task_free(self, alice, bank, reviewer, order):
        alice.call("refund", order=order, amount=40, fail="perhaps")
        alice.call("refund", order=order, amount=40)
        assert (bank.effects, reviewer.list_unsettled()) == ([("alice", "refund", order, 40)], [])

    def test_generated_default_needs_one_approval(self, alice, bank, reviewer):
        held = alice.call("transfer", request={"amount": 400})
        (request,) = reviewer.list_pending()
        reviewer.approve(request)
        assert "receipt 1" in held.resume().result
        approved_id = request.input["request"].get("id")  # absent if the tool's own process generates it
        assert approved_id is None or str(approved_id) == bank.effects[0][-1]


class PythonTypeContract:
    """For the entry points whose tools run in the agent's process."""

    def test_typed_arguments_reach_the_tool_and_a_secret_stays_hidden(self, alice, bank, reviewer):
        secret = "sk-not-a-real-key"
        alice.call("notify", url="https://example.com/a", token=secret, address="192.0.2.1", counts={"1": 2})
        assert bank.effects == [("alice", "notify", "https://example.com/a", secret, "192.0.2.1", 2)]
        (decision,) = reviewer.list_proposals()
        assert decision.input.value["url"] == "https://example.com/a"
        assert secret not in repr(decision.input.value)


class UnnamedRunContract:
    """For the entry points on which a program can leave the conversation out."""

    def test_unnamed_runs_share_no_approval_rejection_or_result(self, driver, bank, reviewer):
        first, second, third = (Customer(driver, name, is_named=False) for name in ("alice", "bob", "carol"))
        held = first.call("close_account", refund_balance=True)
        reviewer.approve(reviewer.list_pending()[0])
        assert second.call("close_account", refund_balance=True).is_held
        reviewer.reject(reviewer.list_pending()[0], "Fraud")
        assert third.call("close_account", refund_balance=True).is_held
        assert "1 for alice" in held.resume().result
        assert "2 for alice" in first.call("get_account", "get_account:0").result
        assert "3 for bob" in second.call("get_account", "get_account:0").result

    def test_unnamed_rerun_does_not_repeat_an_unknown_outcome(self, driver, bank):
        customer = Customer(driver, "alice", is_named=False)
        customer.call("pay", amount=40, fail=True)
        driver.restart()
        assert "unknown_outcome" in customer.call("pay", amount=40, fail=True).result
        assert len(bank.effects) == 1


class ReplayContract:
    """For the entry points that resume a call from saved state."""

    def test_replay_of_a_completed_call_gets_its_result(self, alice, bank, reviewer, rotate_key):
        held = alice.call("pay", amount=400)
        reviewer.approve(reviewer.list_pending()[0])
        held.resume()
        rotate_key()
        replayed = held.resume().result
        assert "already_executed" in replayed
        assert "receipt 1 for alice" in replayed
        assert (len(bank.effects), reviewer.list_pending()) == (1, [])

    def test_arguments_edited_on_resuming_are_refused(self, alice, bank, reviewer):
        held = alice.call("pay", amount=400)
        reviewer.approve(reviewer.list_pending()[0])
        assert "input_changed" in held.resume(amount=4000).result
        assert bank.effects == []
