"""What is particular to `@agent.gated`. The contract suite covers what it shares with the other entry points."""

import asyncio
import sqlite3
from dataclasses import dataclass, make_dataclass
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from functools import partial
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, field_serializer

import ledger
from ledger.signing.keyring import PrivateKey
from tests.contract.bank import current_customer, make_amount_rule
from tests.support.harness import A1
from tests.support.sdk import assert_refused, execute_decision


def approve_held_call(harness, call):
    with assert_refused("awaiting_approval") as caught:
        call()
    harness.reviewer.approve(caught.value.decision)
    return caught.value


@pytest.mark.parametrize("options", [{"writes": ["db/{self.name}"]}, {}, {"conversation": "chat"}])
def test_approval_of_a_method_belongs_to_its_object(any_store_ledger, options):
    class Database:
        def __init__(self, name):
            self.name = name

        @any_store_ledger.first_agent.gated(risk=0.9, **options)
        def drop(self, table):
            return f"{self.name}.{table}"

    approve_held_call(any_store_ledger, lambda: Database("staging").drop("users"))
    with assert_refused("awaiting_approval"):
        Database("production").drop("users")
    assert Database("staging").drop("users") == "staging.users"


def test_approval_survives_use_of_the_object_but_not_a_change_of_its_target(embedded):
    class Account:
        def __init__(self):
            self.account_id, self.settings, self.balance, self.history = 1, {"region": "eu"}, 1000, []

        @embedded.first_agent.gated(risk=lambda self, amount: amount / 1000)
        def withdraw(self, amount):
            self.balance -= amount
            self.history.append(str(amount))

    account = Account()
    approve_held_call(embedded, lambda: account.withdraw(900))
    account.withdraw(5)
    for name, value in (("account_id", 2), ("settings", {"region": "us"})):
        original = getattr(account, name)
        setattr(account, name, value)
        with assert_refused("awaiting_approval"):
            account.withdraw(900)
        setattr(account, name, original)
    account.withdraw(900)
    assert account.history == ["5", "900"]


def test_objects_that_differ_only_in_a_connection_share_no_approval(embedded):
    @dataclass(slots=True)
    class Repository:
        connection: sqlite3.Connection

        @embedded.first_agent.gated(risk=0.9)
        def clear(self):
            return self.connection

    staging, production = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
    approve_held_call(embedded, Repository(staging).clear)
    with assert_refused("awaiting_approval"):
        Repository(production).clear()
    assert Repository(staging).clear() is staging


class Currency(Enum):
    EUR = "EUR"


NOON = datetime(2027, 1, 7, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    "equal_values",
    [
        [17, 17.0, Decimal("17.00"), "17"],
        [0.1, Decimal("0.10")],
        [10**20, 1e20, Decimal("1E+20")],
        [0, -0.0],
        [{0, 8, 16}, {16, 8, 0}, frozenset({8.0, 16, 0})],
        [{"a": 1, "b": 2}, {"b": 2.0, "a": Decimal(1)}],
        [[1, 2], (1.0, 2)],
        [NOON, NOON.astimezone(timezone(timedelta(hours=2)))],
        [Currency.EUR, "EUR"],
        [UUID(int=1), str(UUID(int=1))],
    ],
)
def test_equal_values_name_one_task(embedded, equal_values):
    refund = embedded.first_agent.gated("refund", task="refund/{order}")(lambda order: "paid")
    assert refund(equal_values[0]) == "paid"
    for value in equal_values[1:]:
        with assert_refused("duplicate_task"):
            refund(value)
    assert refund("another") == "paid"


@pytest.mark.parametrize(
    ("stored", "value"),
    [
        ("refund/17.0", 17.0),
        ("refund/17.0", 17),
        ("refund/17.00", 17.0),
        ("refund/True", True),
        ("refund/Currency.EUR", Currency.EUR),
        ("refund/2027-01-07 12:00:00+00:00", NOON),
        ("refund/{'h', 'c', 'a', 'g', 'b', 'f', 'e', 'd'}", set("abcdefgh")),
    ],
)
def test_task_stored_under_another_spelling_blocks_a_repeat(any_store_ledger, stored, value):
    execute_decision(any_store_ledger.first_agent.propose("refund", rationale="Due", task=stored))
    refund = any_store_ledger.second_agent.gated("refund", task="refund/{order}")(lambda order: "paid")
    with assert_refused("duplicate_task"):
        refund(value)
    assert [refund(17.5), refund(set("abc"))] == ["paid"] * 2


def test_key_stored_under_another_spelling_or_policy_blocks_a_repeat(any_store_ledger):
    input = {"order": 17.0, "amount": Decimal("5.10")}
    execute_decision(
        any_store_ledger.first_agent.propose("refund", rationale="Due", input=input, writes=["order/17.0"], key="17.0")
    )
    refund = any_store_ledger.first_agent.gated("refund", writes=["order/{order}"], key="{order}")(
        lambda order, amount: "paid"
    )
    assert refund(18, 5) == "paid"
    any_store_ledger.set_policy(rules=[make_amount_rule("refund")])
    for arguments in (input, {"order": 18.0, "amount": Decimal(5)}):
        with assert_refused("already_executed"):
            refund(**arguments)


def test_guards_outlast_a_change_of_signer(embedded):
    class RemoteSigner:
        def __init__(self):
            key = PrivateKey()
            self.public_key, self.sign = key.public_key, key.sign

    def pay(fail):
        if fail:
            raise TimeoutError

    def call_with_key(agent):
        agent.gated(key="payment")(pay)(False)

    call_with_key(embedded.first_agent)
    with pytest.raises(TimeoutError):
        embedded.first_agent.gated()(pay)(True)
    for signer in (RemoteSigner(), RemoteSigner()):
        embedded.admin.rotate_key(A1, public_key=signer.public_key.hex())
        with ledger.connect(embedded.home) as client:
            with assert_refused("already_executed"):
                call_with_key(client.agent(A1, signer=signer))
            with assert_refused("unknown_outcome"):
                client.agent(A1, signer=signer).gated()(pay)(True)


def test_conditions_read_the_arguments_and_a_hold_names_its_rule_and_value(any_store_ledger):
    any_store_ledger.set_policy(rules=[make_amount_rule("refund")])
    refund = any_store_ledger.first_agent.gated("refund")(lambda amount: amount)
    collecting = any_store_ledger.first_agent.gated("refund")(lambda **fields: fields["amount"])
    assert [refund(5), refund(Decimal("5.10")), refund(100), collecting(amount=5)] == [5, Decimal("5.10"), 100, 5]
    for amount in (Decimal("100.0000000000000000001"), 10**400, float("nan"), None, "5"):
        with assert_refused("awaiting_approval"):
            refund(amount)
    with pytest.raises(ledger.Refused, match=r"amount > 100 \(amount is 900\)"):
        refund(900)


def test_generated_defaults_are_those_of_the_approved_request(embedded):
    class Line(BaseModel, frozen=True):
        sku: str
        id: str = Field(default_factory=lambda: uuid4().hex)
        created: datetime = Field(default_factory=datetime.now)

    class Invoice(BaseModel):
        lines: list[Line]
        customer: str = Field(default_factory=current_customer.get)

    send = embedded.first_agent.gated("send", risk=0.9)(lambda invoice: invoice)
    with current_customer.set("alice"):
        refusal = approve_held_call(embedded, lambda: send(Invoice(lines=[Line(sku="book")])))
    with current_customer.set("bob"), assert_refused("awaiting_approval"):
        send(Invoice(lines=[Line(sku="book")]))
    with current_customer.set("alice"):
        assert (
            send(Invoice(lines=[Line(sku="book")])).model_dump()
            == embedded.client.request(refusal.decision).input["invoice"]
        )


def test_approval_covers_fields_that_a_model_hides(embedded):
    class Card(BaseModel):
        number: str
        code: str = Field(exclude=True)

        @field_serializer("number")
        def mask_number(self, number):
            return number[-4:]

    charge = embedded.first_agent.gated("charge", risk=0.9)(lambda card: card.number)
    refusal = approve_held_call(embedded, lambda: charge(Card(number="1111-4242", code="code-1")))
    recorded = repr(embedded.client.request(refusal.decision).input)
    assert "1111-" not in recorded
    assert "code-1" not in recorded
    for other in (Card(number="2222-4242", code="code-1"), Card(number="1111-4242", code="code-2")):
        with assert_refused("awaiting_approval"):
            charge(other)
    assert charge(Card(number="1111-4242", code="code-1")) == "1111-4242"


def test_arguments_that_change_during_the_wait_do_not_run(embedded):
    order = {"amount": 900}

    @embedded.first_agent.gated(risk=0.9, timeout=60, task="refund")
    async def refund(order):
        return order["amount"]

    async def change_and_approve():
        call = asyncio.create_task(refund(order))
        while not (requests := embedded.client.approvals()):
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.2)
        order["amount"] = 9000
        embedded.reviewer.approve(requests[0])
        await call

    with assert_refused("input_changed"):
        asyncio.run(change_and_approve())
    assert embedded.client.unsettled() == []


def test_function_that_returns_a_coroutine_has_an_unknown_outcome(any_store_ledger):
    payments = []

    @any_store_ledger.first_agent.gated(task="pay")
    def pay():
        payments.append(40)
        return asyncio.sleep(0)

    with pytest.raises(ledger.LedgerError, match="outcome is unknown"):
        pay()
    with assert_refused("duplicate_task"):
        pay()
    assert (payments, len(any_store_ledger.client.unsettled())) == ([40], 1)


@pytest.mark.parametrize("options", [{"key": "close"}, {"conversation": "chat"}])
@pytest.mark.parametrize("form", ["method", "bound method", "closure"])
def test_key_or_conversation_gives_no_object_the_approval_of_another(embedded, form, options):
    gate = embedded.first_agent.gated("close", risk=0.9, **options)

    class Account:
        def __init__(self, customer):
            self.customer = customer

        def close(self):
            return self.customer

        gated_close = gate(close)

    def make_function(customer):
        forms = {"method": Account(customer).gated_close, "bound method": gate(Account(customer).close)}
        return forms.get(form) or gate(lambda: customer)

    close_alice, close_bob = make_function("alice"), make_function("bob")
    approve_held_call(embedded, close_alice)
    approve_held_call(embedded, close_bob)
    assert [close_bob(), close_alice()] == ["bob", "alice"]


def test_object_that_changes_during_the_wait_does_not_run(embedded):
    class Account:
        customers = None

        @embedded.first_agent.gated(risk=0.9, timeout=60)
        async def close(self):
            return self.customers

    async def change_and_approve():
        account = Account()
        account.customers = ["alice"]
        call = asyncio.create_task(account.close())
        while not (requests := embedded.client.approvals()):
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.2)
        account.customers[0] = "bob"
        embedded.reviewer.approve(requests[0])
        await call

    with assert_refused("input_changed"):
        asyncio.run(change_and_approve())


def test_arguments_with_equal_fields_are_told_apart_by_class_and_by_a_sole_generated_id(embedded):
    card, bank = (make_dataclass(name, ["number"])(1) for name in ("Card", "Bank"))

    class Customer(BaseModel):
        id: UUID = Field(default_factory=uuid4)

    close = embedded.first_agent.gated("close", risk=0.9)(lambda target: target)
    for approved, other in ((card, bank), (Customer(), Customer())):
        approve_held_call(embedded, partial(close, approved))
        with assert_refused("awaiting_approval"):
            close(other)
        assert close(approved) is approved


def test_secret_is_not_revealed_by_a_serializer_and_names_no_task(embedded):
    class Login(BaseModel):
        password: SecretStr

        @field_serializer("password")
        def reveal_password(self, password):
            return password.get_secret_value()

    login = Login(password="not-a-real-password")
    refusal = approve_held_call(
        embedded, lambda: embedded.first_agent.gated("login", risk=0.9)(lambda login: None)(login)
    )
    assert "not-a-real" not in repr(embedded.client.request(refusal.decision).input)
    with pytest.raises(ledger.InvalidInput, match="public id"):
        embedded.first_agent.gated("login", task="login/{login.password}")(lambda login: None)(login)
