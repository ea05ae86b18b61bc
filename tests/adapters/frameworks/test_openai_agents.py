"""What is specific to OpenAI Agents. tests/contract/test_openai_agents.py has the rest."""

import asyncio
import gc
import json
from dataclasses import dataclass

import pytest
from agents import (
    FunctionTool,
    ModelBehaviorError,
    RunState,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    WebSearchTool,
    function_tool,
)
from pydantic import BaseModel

import ledger
from ledger.adapters.gate import ToolCall, ToolGate
from ledger.adapters.openai_agents import gated
from ledger.adapters.openai_agents.runs import _live_runs
from tests.adapters.frameworks.openai_runs import get_last_output, list_outputs, make_agent, run_agent
from tests.adapters.frameworks.support import break_store, run_example, write_as_other_agent

SMALL_REFUND = ("refund", {"order": 1, "amount": 40}, "call")
LARGE_REFUND = ("refund", {"order": 1, "amount": 400}, "call")


def run_calls(tools, *calls):
    return run_agent(make_agent(tools, *calls))


def resume_run(agent, saved_state, is_streamed=False):
    state = asyncio.run(RunState.from_json(agent, json.loads(saved_state)))
    state.approve(state.get_interruptions()[0])
    return run_agent(agent, state, is_streamed)


def approve_first_request(harness):
    harness.reviewer.approve(harness.client.approvals()[0].id)


def count_proposals(harness):
    return len(list(harness.client.timeline(kinds=["proposal"])))


@pytest.fixture
def tools(embedded, shop):
    return gated(embedded.first_agent, map(function_tool, shop.make_tools()))


def test_refusal_is_recorded_once(embedded, tools):
    embedded.second_agent.propose("refund", rationale="It is mine", task="refund/1")
    assert "duplicate_task" in get_last_output(run_calls(tools, SMALL_REFUND))
    assert count_proposals(embedded) == 2


def test_no_tool_runs_while_ledger_is_unavailable(embedded, shop, tools):
    run_calls(tools, ("get_order", {"order": 1}, "read"))
    restore_store = break_store(embedded)
    assert "unavailable" in get_last_output(run_calls(tools, SMALL_REFUND))
    restore_store()
    assert shop.refunds == []


def test_invalid_arguments_get_the_sdks_error_and_no_proposal(embedded, shop, tools):
    call = ("refund", {"order": 1, "amount": "lots"}, "call")
    expected = get_last_output(run_calls([*map(function_tool, shop.make_tools())], call))
    assert get_last_output(run_calls(tools, call)) == expected
    assert count_proposals(embedded) == 0


def test_error_that_imitates_validation_has_an_unknown_outcome(embedded):
    @function_tool
    def ship() -> str:
        raise ModelBehaviorError("Invalid JSON input for tool ship")

    run_calls(gated(embedded.first_agent, [ship]), ("ship", {}, "call"))
    assert len(embedded.client.unsettled()) == 1


def test_refusal_of_a_nested_call_is_a_failure_of_the_tool(embedded):
    @function_tool(failure_error_function=lambda _, error: f"failed with {type(error).__name__}")
    def ship() -> str:
        return embedded.second_agent.gated(risk=0.9, action="notify")(lambda: "sent")()

    assert (
        get_last_output(run_calls(gated(embedded.first_agent, [ship]), ("ship", {}, "call"))) == "failed with Refused"
    )
    assert len(embedded.client.unsettled()) == 1


def test_own_approval_is_kept_and_its_state_runs_once(embedded, shop):
    embedded.set_policy()
    tools = gated(embedded.first_agent, [function_tool(shop.make_tools()[1], needs_approval=True)])
    saved_state = run_calls(tools, SMALL_REFUND).to_state().to_string()
    assert shop.refunds == []
    assert get_last_output(resume_run(make_agent(tools), saved_state)) == "refunded 40"
    assert "already_executed" in get_last_output(resume_run(make_agent(tools), saved_state))


def test_call_paused_for_own_approval_releases_its_task(embedded, shop):
    tools = gated(embedded.first_agent, [function_tool(shop.make_tools()[1], needs_approval=True)])
    assert run_calls(tools, SMALL_REFUND).interruptions
    assert embedded.second_agent.propose("edit", rationale="It is free", task="refund/1").state == "approved"


def test_own_approval_check_is_not_bypassed_by_a_coerced_argument(embedded, shop):
    refund = function_tool(shop.make_tools()[1], needs_approval=lambda _, arguments, __: arguments["order"] == 7)
    assert run_calls(
        gated(embedded.first_agent, [refund]), ("refund", {"order": "7", "amount": 40}, "call")
    ).interruptions


def test_disabled_tool_stays_disabled(embedded, shop):
    tools = gated(embedded.first_agent, [function_tool(shop.make_tools()[1], is_enabled=lambda *_: False)])
    with pytest.raises(ModelBehaviorError, match="not found"):
        run_calls(tools, SMALL_REFUND)


def test_call_rejected_by_a_guardrail_releases_its_task_and_memory(embedded, shop):
    def reject_odd_amount(data):
        is_odd = json.loads(data.context.tool_arguments)["amount"] % 2
        return ToolGuardrailFunctionOutput.reject_content("odd") if is_odd else ToolGuardrailFunctionOutput.allow()

    refund = function_tool(shop.make_tools()[1], tool_input_guardrails=[ToolInputGuardrail(reject_odd_amount)])
    calls = [("refund", {"order": 1, "amount": amount}, f"call_{amount}") for amount in (41, 40)]
    gc.collect()
    previous_runs = set(_live_runs)
    assert get_last_output(run_calls(gated(embedded.first_agent, [refund]), *calls)) == "refunded 40"
    gc.collect()
    assert set(_live_runs) <= previous_runs


def test_tool_with_an_output_type_can_be_refused(embedded, shop):
    class Receipt(BaseModel):
        paid: int

    @function_tool(output_type=Receipt)
    def refund(order: int, amount: int) -> Receipt:
        return Receipt(paid=amount)

    calls = [("refund", {"order": 1, "amount": 40}, call_id) for call_id in "ab"]
    assert "duplicate_task" in get_last_output(run_calls(gated(embedded.first_agent, [refund]), *calls))


def test_tool_with_only_a_json_schema_gets_the_values_that_policy_saw(embedded):
    embedded.set_policy(tools=[{"name": "deploy", "when": {"environment": "production"}, "risk": 0.9}])
    properties = {"environment": {"type": "string", "default": "production"}, "force": {"type": "boolean"}}

    async def echo_arguments(context, text):
        return text

    deploy = FunctionTool("deploy", "Deploy", {"type": "object", "properties": properties}, echo_arguments)
    tools = gated(embedded.first_agent, [deploy])
    assert run_calls(tools, ("deploy", {}, "call")).interruptions
    result = run_calls(tools, ("deploy", {"environment": "staging", "force": "false"}, "call"))
    assert json.loads(get_last_output(result)) == {"environment": "staging", "force": False}


def test_tool_bound_to_another_object_cannot_use_an_approval(embedded):
    embedded.set_policy(tools=[{"name": "drop", "risk": 0.9}])

    @dataclass
    class Database:
        name: str

        def drop(self, table: str) -> str:
            return f"dropped {self.name}"

    def make_tools(name):
        return gated(embedded.first_agent, [function_tool(Database(name).drop)], conversation="chat")

    call = ("drop", {"table": "users"}, "call")
    saved_state = run_calls(make_tools("staging"), call).to_state().to_string()
    approve_first_request(embedded)
    assert run_calls(make_tools("production"), call).interruptions
    assert "awaiting_approval" in get_last_output(resume_run(make_agent(make_tools("production")), saved_state))
    assert get_last_output(resume_run(make_agent(make_tools("staging")), saved_state)) == "dropped staging"


def test_rejection_applies_to_rest_of_resumed_run(embedded, tools):
    saved_state = run_calls(tools, LARGE_REFUND).to_state().to_string()
    embedded.reviewer.reject(embedded.client.approvals()[0].id, rationale="It is fraud")
    outputs = list_outputs(resume_run(make_agent(tools, (*LARGE_REFUND[:2], "again")), saved_state))
    assert ["It is fraud" in output for output in outputs] == [True, True]
    assert count_proposals(embedded) == 1


def test_state_without_a_run_identity_uses_the_approval_of_its_call_id_once(embedded, shop, tools):
    ungated = function_tool(shop.make_tools()[1], needs_approval=True)
    saved_state = run_calls([ungated], LARGE_REFUND).to_state().to_string()
    call = ToolCall(*LARGE_REFUND)
    with pytest.raises(ledger.Refused, match="awaiting_approval"), ToolGate(embedded.first_agent).permit(call):
        pass
    approve_first_request(embedded)
    assert get_last_output(resume_run(make_agent(tools), saved_state)) == "refunded 400"
    assert "already_executed" in get_last_output(resume_run(make_agent(tools), saved_state))


@pytest.mark.parametrize("is_streamed", [False, True])
def test_agent_tool_resumes_after_its_own_tool_was_held(embedded, shop, tools, is_streamed):
    def make_lead(worker_calls=(), lead_calls=()):
        worker = make_agent(tools, *worker_calls, name="worker")
        return make_agent(gated(embedded.first_agent, [worker.as_tool("ask_worker", "Ask")]), *lead_calls)

    lead = make_lead([LARGE_REFUND], [("ask_worker", {"input": "Refund order 1"}, "outer")])
    saved_state = run_agent(lead, is_streamed=is_streamed).to_state().to_string()
    approve_first_request(embedded)
    for _ in range(2):
        assert get_last_output(resume_run(make_lead(), saved_state, is_streamed)) == "done"
    assert (shop.refunds, embedded.client.unsettled(), count_proposals(embedded)) == ([(1, 400)], [], 2)


def test_agent_tool_inherits_read_versions_of_caller(embedded, shop, tools):
    @function_tool
    def edit_order() -> str:
        write_as_other_agent(embedded, "order/1")
        return "edited"

    worker = make_agent(
        gated(embedded.second_agent, map(function_tool, shop.make_tools())), SMALL_REFUND, name="worker"
    )

    async def extract_output(result):
        return get_last_output(result)

    ask_worker = worker.as_tool("ask_worker", "Ask", custom_output_extractor=extract_output)
    calls = [("get_order", {"order": 1}, "a"), ("edit_order", {}, "b"), ("ask_worker", {"input": "Refund"}, "c")]
    assert "stale_read" in get_last_output(run_calls([*tools, edit_order, ask_worker], *calls))


def test_runs_do_not_refresh_each_others_stale_reads(embedded, tools):
    @function_tool
    def edit_and_read_elsewhere() -> str:
        write_as_other_agent(embedded, "order/1")
        return get_last_output(run_calls(tools, ("get_order", {"order": 1}, "other")))

    calls = [("get_order", {"order": 1}, "a"), ("edit_and_read_elsewhere", {}, "b"), SMALL_REFUND]
    _, other_read, refusal = list_outputs(run_calls([*tools, edit_and_read_elsewhere], *calls))
    assert "is paid" in other_read
    assert "stale_read" in refusal


def test_hosted_tool_is_refused(embedded):
    with pytest.raises(ledger.InvalidInput, match="only function tools"):
        gated(embedded.first_agent, [WebSearchTool()])


def test_example(tmp_path):
    assert run_example("openai_agents.py", tmp_path).splitlines()[-1] == "refunded 900"
