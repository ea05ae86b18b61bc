"""A seeded random interleaving of conversations, approvals, failures and key changes, checked after every step."""

import random
from collections import Counter
from typing import NamedTuple

from tests.contract.bank import APPROVAL_THRESHOLD
from tests.contract.driver import Customer

CUSTOMER_NAMES = ("alice", "bob", "carol")


class Call(NamedTuple):
    """Equal values of different types give equal calls."""

    customer: str
    tool: str
    order: int | None
    amount: float | None
    fail: bool

    @property
    def needs_approval(self):
        return self.tool != "get_account" and self.amount > APPROVAL_THRESHOLD


class Interleaving:
    def __init__(self, seed, driver, reviewer, rotate_key, orders):
        self.random = random.Random(seed)
        self.driver, self.reviewer, self.rotate_key, self.orders = driver, reviewer, rotate_key, orders
        self.customers = {name: Customer(driver, name) for name in CUSTOMER_NAMES}
        self.held_turns = []  # each with its call
        self.requesters = {}  # by decision id: the call that caused the request, or the unknown outcome
        self.unused_approvals, self.refund_counts = Counter(), Counter()
        self.rejected_calls, self.unsettled_calls = set(), set()
        self.effect_count = 0

    def run(self, step_count):
        steps = {self.make_call: 10, self.resume_turn: 5, self.answer_request: 4, self.settle_outcome: 1}
        for number in range(1, step_count + 1):
            self.random.choices(list(steps), list(steps.values()))[0]()
            if number % 25 == 0:
                self.rotate_key()
        assert self.effect_count > 5

    def make_call(self):
        choose = self.random.choice
        name, tool = choose(CUSTOMER_NAMES), choose(["pay", "pay", "pay", "refund", "get_account"])
        arguments = {}
        if tool != "get_account":
            arguments = {"amount": choose([int, float])(choose([40, 400])), "fail": self.random.random() < 0.2}
        if tool == "refund":
            arguments["order"] = choose([int, float])(choose(self.orders))
        call = Call(name, tool, arguments.get("order"), arguments.get("amount"), arguments.get("fail", False))
        turn = self.check_turn(call, lambda: self.customers[name].call(tool, choose(["id_0", "id_1"]), **arguments))
        if turn.is_held:
            self.held_turns.append((call, turn))

    def resume_turn(self):
        if self.held_turns:
            call, turn = self.random.choice(self.held_turns)
            self.check_turn(call, turn.resume, may_be_replay=self.driver.replays)

    def answer_request(self):
        if requests := self.reviewer.list_pending():
            request = self.random.choice(requests)
            call = self.requesters[request.id]
            if self.random.random() < 0.8:
                self.reviewer.approve(request)
                self.unused_approvals[call] += 1
            else:
                self.reviewer.reject(request, f"Not for {call.customer}")
                self.rejected_calls.add(call)

    def settle_outcome(self):
        if requests := self.reviewer.list_unsettled():
            request = self.random.choice(requests)
            self.reviewer.settle(request, happened=True)
            self.unsettled_calls.discard(self.requesters[request.id])

    def check_turn(self, call, make_turn, *, may_be_replay=False):
        is_blocked = call in self.unsettled_calls or call in self.rejected_calls
        is_allowed = not is_blocked and (not call.needs_approval or self.unused_approvals[call] > 0)
        turn = make_turn()
        effects = self.driver.bank.effects[self.effect_count :]
        self.effect_count += len(effects)

        assert not any(f"for {name}" in (turn.result or "") for name in CUSTOMER_NAMES if name != call.customer), call
        assert [effect[:2] for effect in effects] in ([], [(call.customer, call.tool)]), call
        if effects:
            assert is_allowed, call
            assert call.fail or f"receipt {self.effect_count} for {call.customer}" in turn.result
            self.unused_approvals[call] -= call.needs_approval
            self.refund_counts[call.order] += call.tool == "refund"
            assert self.refund_counts[call.order] <= 1, call
            if call.fail:
                self.unsettled_calls.add(call)
        elif call.tool != "refund" and not may_be_replay:  # another decision may hold a refund's task
            assert not is_allowed, (call, turn.result)
        for request in (*self.reviewer.list_pending(), *self.reviewer.list_unsettled()):
            if request.id not in self.requesters:
                assert call not in self.rejected_calls, call
                self.requesters[request.id] = call
        return turn
