"""The tools under test, and their policy. Effects go to a file, so that a server in another process can cause them."""

import json
from contextvars import ContextVar
from ipaddress import IPv4Address
from pathlib import Path
from uuid import UUID, uuid4

from pydantic import BaseModel, Field, HttpUrl, SecretStr

APPROVAL_THRESHOLD = 100.0

current_customer = ContextVar("current_customer")  # tools take the customer from their context, not from an argument


def make_amount_rule(action, attribute="amount"):
    condition = {"attribute": attribute, "operator": ">", "value": APPROVAL_THRESHOLD}
    return {"action": action, "when": [condition], "approvals": 1}


POLICY = {
    "tools": [
        {"name": "get_order", "effect": "read", "reads": ["order/{order}"]},
        {"name": "refund", "task": "refund/{order}", "writes": ["order/{order}"]},
        {"name": "close_account", "risk": 0.9},
        {"name": "deploy", "when": {"environment": "production"}, "risk": 0.9},
        {"name": "deploy", "when": {"force": "true"}, "risk": 0.9},
    ],
    "rules": [make_amount_rule("refund"), make_amount_rule("pay"), make_amount_rule("transfer", "request.amount")],
}


class TransferRequest(BaseModel):
    amount: float
    id: UUID = Field(default_factory=uuid4)


class Bank:
    def __init__(self, path):
        self.path = Path(path)
        self.path.touch()

    @property
    def effects(self):
        """Each is the customer, the tool's name, and its arguments."""
        return [tuple(json.loads(line)) for line in self.path.read_text().splitlines()]

    def record_effect(self, tool, *arguments, fail=False):
        """Return a receipt that names the customer and the effect's number."""
        customer = current_customer.get()
        with self.path.open("a") as file:
            print(json.dumps([customer, tool, *arguments]), file=file)
        if fail:
            raise TimeoutError("the bank did not reply")
        return f"receipt {len(self.effects)} for {customer}"

    def make_tools(self):
        def get_order(order: int) -> str:
            """Look an order up."""
            return f"order {order} is paid"

        def get_account() -> str:
            """Show the customer's account."""
            return self.record_effect("get_account")

        def close_account(refund_balance: bool) -> str:
            """Close the customer's account."""
            return self.record_effect("close_account", refund_balance)

        def refund(order: int, amount: float, fail: bool = False) -> str:
            """Pay an order back."""
            return self.record_effect("refund", order, amount, fail=fail)

        def pay(amount: float, fail: bool = False) -> str:
            """Pay the customer."""
            return self.record_effect("pay", amount, fail=fail)

        def deploy(environment: str = "production", force: bool = False) -> str:
            """Deploy the service."""
            return self.record_effect("deploy", environment, force)

        def transfer(request: TransferRequest) -> str:
            """Transfer money."""
            request = TransferRequest.model_validate(request)
            return self.record_effect("transfer", request.amount, str(request.id))

        def notify(url: HttpUrl, token: SecretStr, address: IPv4Address, counts: dict[int, int]) -> str:
            """Send a notification."""
            return self.record_effect("notify", str(url), token.get_secret_value(), str(address), counts[1])

        return [get_order, get_account, close_account, refund, pay, deploy, transfer, notify]
