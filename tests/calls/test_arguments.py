"""Generated defaults and formatted strings, as a tool gate sees them."""

import time
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field

from ledger.adapters.gate import ToolCall, ToolGate
from ledger.calls.json_schema import apply_schema_as_json, has_generated_default
from tests.support.sdk import assert_refused


class Payment(BaseModel):
    amount: float
    currency: str = "EUR"
    id: UUID = Field(default_factory=uuid4)
    nonce: SecretStr = Field(default_factory=lambda: SecretStr(uuid4().hex))

    @computed_field
    def age(self) -> float:
        return time.monotonic()


def permit_payment(gate, *, is_nested, **raw):
    payment = Payment(**raw)
    arguments, raw = ({"payment": payment}, {"payment": raw}) if is_nested else (dict(payment), raw)
    return gate.permit(ToolCall("pay", arguments, raw_arguments=raw))


@pytest.mark.parametrize("is_nested", [False, True])
def test_respelled_retry_with_generated_defaults_is_the_same_call(embedded, is_nested):
    gate = ToolGate(embedded.first_agent)
    with pytest.raises(TimeoutError), permit_payment(gate, is_nested=is_nested, amount=5):
        raise TimeoutError
    with assert_refused("unknown_outcome"), permit_payment(gate, is_nested=is_nested, amount="5.00", currency="EUR"):
        pass
    with permit_payment(gate, is_nested=is_nested, amount=5, id=str(uuid4())):
        pass


@pytest.mark.parametrize("is_nested", [False, True])
def test_generated_secret_and_computed_field_need_one_approval(embedded, is_nested):
    embedded.set_policy(unlisted_tool_risk=0.9)
    gate = ToolGate(embedded.first_agent)
    with assert_refused("awaiting_approval") as caught, permit_payment(gate, is_nested=is_nested, amount=5):
        pass
    embedded.reviewer.approve(caught.value.decision)
    with permit_payment(gate, is_nested=is_nested, amount=5) as run:
        received = dict(run.arguments["payment"]) if is_nested else run.arguments
        assert received["id"] == run.input.get("payment", run.input)["id"]


def test_rejection_stands_after_its_input_is_erased(embedded):
    embedded.set_policy(unlisted_tool_risk=0.9)
    gate, call = ToolGate(embedded.first_agent), ToolCall("pay", {"amount": 5})
    with assert_refused("awaiting_approval") as caught, gate.permit(call):
        pass
    embedded.reviewer.reject(caught.value.decision)
    embedded.admin.erase_event(caught.value.decision)
    with assert_refused("rejected"), gate.permit(call):
        pass


def test_formats_of_a_schema_name_one_task_and_hide_a_secret(embedded):
    class Parameters(BaseModel):
        order: UUID
        token: SecretStr
        environment: Annotated[str, Field(default_factory=lambda: "production")]
        note: str | None = None

    schema, order = Parameters.model_json_schema(), str(uuid4())
    assert [name for name in Parameters.model_fields if has_generated_default(schema, [name])] == ["environment"]
    embedded.set_policy(tools=[{"name": "pay", "task": "pay/{order}"}])
    first, second = (
        ToolCall("pay", apply_schema_as_json({"order": spelling, "token": "not-a-real-token"}, schema))
        for spelling in (order.upper(), order)
    )
    with ToolGate(embedded.first_agent).permit(first) as run:
        assert (run.arguments["order"], run.arguments["token"]) == (order.upper(), "not-a-real-token")
        assert "not-a-real" not in repr(run.input)
    with assert_refused("duplicate_task"), ToolGate(embedded.first_agent).permit(second):
        pass
