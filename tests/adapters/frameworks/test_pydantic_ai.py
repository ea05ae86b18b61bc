"""What is particular to Pydantic AI. tests/contract has what every entry point must do."""

import asyncio
import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from uuid import UUID

import pytest
from mcp.server import MCPServer
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    NativeOutput,
    PromptedOutput,
    RunContext,
    TextOutput,
    Tool,
    ToolOutput,
)
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.output import Choice, Choices

import ledger
from ledger.adapters.pydantic_ai import LedgerGate
from tests.adapters.frameworks.support import break_store, run_example

PRODUCTION_RULE = {"name": "deploy", "when": {"environment": "production"}, "risk": 1}


def build_agent(harness, tool_name, *arguments, **options):
    """The model calls the tool with each of `arguments` in turn, and then repeats the last result."""

    def generate_response(messages, _):
        index = sum(isinstance(message, ModelResponse) for message in messages)
        if index < len(arguments):
            return ModelResponse([ToolCallPart(tool_name, arguments[index], "call_0")])
        return ModelResponse([TextPart(str(messages[-1].parts[-1].content))])

    options = {"output_type": [str, DeferredToolRequests], "retries": 3, **options}
    return Agent(FunctionModel(generate_response), capabilities=[LedgerGate(harness.first_agent)], **options)


def run_agent(agent, **options):
    return asyncio.run(agent.run("go", **options))


def resume_agent(agent, messages):
    results = DeferredToolResults(approvals={"call_0": True})
    return asyncio.run(agent.run(message_history=messages, deferred_tool_results=results))


def approve_all(harness):
    for request in harness.client.approvals():
        harness.reviewer.approve(request.id)


def list_outcomes(harness):
    return [entry.event.result for entry in harness.client.timeline(kinds=["outcome"])]


def test_no_tool_runs_while_ledger_is_unavailable(embedded, shop):
    run_agent(build_agent(embedded, "get_order", {"order": 1}, tools=shop.make_tools()))
    restore_store = break_store(embedded)
    result = run_agent(build_agent(embedded, "refund", {"order": 1, "amount": 40}, tools=shop.make_tools()))
    restore_store()
    assert "unavailable" in result.output
    assert shop.refunds == []


def test_generated_conversation_id_is_still_a_uuid7(embedded):
    assert UUID(run_agent(build_agent(embedded, "none")).conversation_id).version == 7


def test_rules_see_arguments_that_have_become_models_and_paths(embedded):
    class File(BaseModel):
        path: Path

    def delete(file: File, reason: str) -> str:
        return "deleted"

    rule = {"name": "delete", "when": {"file.path": "/etc/*"}, "risk": 1, "task": "rm/{file.path}"}
    embedded.set_policy(tools=[rule])
    arguments = {"file": {"path": "/etc/hosts"}, "reason": ""}
    assert run_agent(build_agent(embedded, "delete", arguments, tools=[delete])).output.approvals
    assert embedded.client.approvals()[0].proposal.task == "rm//etc/hosts"


class Deployment(BaseModel):
    environment: str = "production"


def make_model_tool():
    def deploy(deployment: Deployment) -> str:
        return deployment.environment

    return {"tools": [deploy]}


def make_schema_tool():
    return {"tools": [Tool.from_schema(lambda environment: environment, "deploy", "", Deployment.model_json_schema())]}


def make_mcp_toolset(function=None):
    def deploy(environment: str = "production") -> str:
        return environment

    server = MCPServer("test")
    server.add_tool(function or deploy)
    return {"toolsets": [MCPToolset(server)]}


@pytest.mark.parametrize("make_tools", [make_model_tool, make_schema_tool, make_mcp_toolset])
def test_policy_sees_the_default_of_any_kind_of_tool(make_tools, embedded):
    embedded.set_policy(tools=[PRODUCTION_RULE])
    agent = build_agent(embedded, "deploy", {}, **make_tools())
    held = run_agent(agent)
    assert held.output.approvals
    approve_all(embedded)
    assert "production" in resume_agent(agent, held.all_messages()).output


def test_mcp_tool_that_crashes_is_not_run_again(embedded):
    payments = []

    def pay(amount: int) -> str:
        payments.append(amount)
        raise ConnectionError("the bank did not reply")

    agent = build_agent(embedded, "pay", *[{"amount": 40}] * 2, **make_mcp_toolset(pay))
    assert "unknown_outcome" in run_agent(agent).output
    assert payments == [40]


@pytest.mark.parametrize(("cause", "expected"), [(None, "unknown_outcome"), (ledger.NotDone, "sent")])
def test_retry_runs_only_after_not_done(cause, expected, embedded):
    attempts = []

    def send() -> str:
        attempts.append(True)
        if len(attempts) == 1:
            raise ModelRetry("busy") from cause
        return "sent"

    assert run_agent(build_agent(embedded, "send", {}, {}, tools=[send])).output.startswith(expected)


def test_tool_that_timed_out_is_not_run_again(embedded):
    async def send() -> str:
        await asyncio.Event().wait()

    agent = build_agent(embedded, "send", {}, {}, tools=[Tool(send, timeout=0.05)])
    assert "unknown_outcome" in run_agent(agent).output


def test_tool_that_defers_its_result_has_not_failed(embedded):
    def enqueue() -> str:
        raise CallDeferred({"job": 1})

    assert run_agent(build_agent(embedded, "enqueue", {}, tools=[enqueue])).output.calls
    assert list_outcomes(embedded) == ["completed"]


def confirm(ctx: RunContext) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired({"question": "Are you sure?"})
    return "confirmed"


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_tool_that_asks_for_its_own_approval_is_resumed(is_rebuilt, embedded):
    agent = build_agent(embedded, "confirm", {}, tools=[confirm])
    messages = run_agent(agent, conversation_id="1").all_messages()
    if is_rebuilt:  # as the adapters for chat front ends do
        messages = [replace(message, run_id=None, timestamp=datetime.now(UTC)) for message in messages]
    assert resume_agent(agent, messages).output == "confirmed"
    assert embedded.client.unsettled() == []


def test_resuming_a_held_call_does_not_answer_the_tools_own_question(embedded):
    embedded.set_policy(unlisted_tool_risk=1)
    agent = build_agent(embedded, "confirm", {}, tools=[confirm])
    result, reasons = run_agent(agent), []
    for _ in range(3):
        reasons += result.output.metadata["call_0"]
        approve_all(embedded)
        result = resume_agent(agent, result.all_messages())
    assert (reasons, result.output) == (["decision", "question", "decision"], "confirmed")


def test_refusal_of_a_nested_call_is_the_tools_own_failure(embedded):
    def pay() -> str:
        raise ledger.Refused("awaiting_approval", "awaiting_approval: a nested call")

    with pytest.raises(ledger.Refused, match="a nested call"):
        run_agent(build_agent(embedded, "pay", {}, tools=[pay]))
    assert len(embedded.client.unsettled()) == 1


def test_named_agents_in_one_conversation_do_not_share_an_approval(embedded):
    embedded.set_policy(tools=[PRODUCTION_RULE])

    def run_named_agent(name):
        return run_agent(build_agent(embedded, "deploy", {}, name=name, **make_model_tool()), conversation_id="1")

    run_named_agent("shop")
    approve_all(embedded)
    assert run_named_agent("bank").output.approvals
    assert run_named_agent("shop").output == "production"


class Order(BaseModel):
    order: int
    amount: int = 400


class Answer(BaseModel):
    text: str


def make_output_forms(effects):
    """Return, by name, an `output_type` and the model's reply: a tool's name and arguments, or text."""

    def refund(order: int, amount: int = 400) -> str:
        effects.append(order)
        return "refunded"

    async def refund_model(request: Order) -> str:
        return refund(request.order)

    def refund_order(order: int) -> str:
        return refund(order)

    def refund_text(text: str) -> str:
        return refund(int(text))

    def make_member(kind):
        return json.dumps({"result": {"kind": kind, "data": {"order": 1}}})

    choices = Choices({"refund": Choice("Refund", value=lambda: refund(1)), "keep": Choice("Keep")})
    return {
        "function": (refund, ("final_result", {"order": 1})),
        "tool": (ToolOutput(refund), ("final_result", {"order": 1})),
        "named_tool": (ToolOutput(lambda order: refund(order), name="refund"), ("refund", {"order": 1})),
        "list": ([Answer, refund], ("final_result_refund", {"order": 1})),
        "model_argument": (refund_model, ("final_result", {"order": 1})),
        "sole_argument": (refund_order, ("final_result", {"order": 1})),
        "text": (TextOutput(refund_text), "1"),
        "native": (NativeOutput(refund), '{"order": 1}'),
        "prompted_union": (PromptedOutput([Answer, refund]), f"```json\n{make_member('refund')}\n```"),
        "native_union": (NativeOutput([Answer, refund_model]), make_member("Order")),
        "choice": (choices, ("final_result", {"response": "refund"})),
    }


def make_reply_model(reply, on_retry):
    def generate_response(messages, _):
        if len(messages) > 1:
            on_retry(str(messages[-1].parts[-1].content))
        return ModelResponse([TextPart(reply) if isinstance(reply, str) else ToolCallPart(*reply)])

    return FunctionModel(generate_response, profile={"supports_json_schema_output": True})


@pytest.mark.parametrize("form", make_output_forms([]))
def test_output_function_runs_only_after_approval(form, embedded):
    effects, feedback = [], []
    output_type, reply = make_output_forms(effects)[form]

    def approve_on_retry(message):
        feedback.append(("awaiting_approval" in message, list(effects)))
        approve_all(embedded)

    embedded.set_policy(tools=[{"name": "refund*", "risk": 1}])
    agent = Agent(make_reply_model(reply, approve_on_retry), capabilities=[LedgerGate(embedded.first_agent)])
    assert run_agent(agent, output_type=output_type).output == "refunded"
    assert (feedback, effects, list_outcomes(embedded)) == ([(True, [])], [1], ["completed"])


def test_plain_member_of_an_output_union_is_not_a_call(embedded):
    output_type, _ = make_output_forms([])["prompted_union"]
    model = make_reply_model('{"result": {"kind": "Answer", "data": {"text": "no"}}}', None)
    assert run_agent(Agent(model, output_type=output_type, capabilities=[LedgerGate(embedded.first_agent)])).output.text
    assert list(embedded.client.timeline(kinds=["proposal"])) == []


def test_streamed_output_function_runs_once_on_the_complete_output(embedded):
    effects = []

    async def stream_reply(messages, _):
        yield {0: DeltaToolCall("final_result", '{"order": 1')}
        yield {0: DeltaToolCall(json_args="7}")}

    async def collect_outputs():
        output_type, _ = make_output_forms(effects)["tool"]
        agent = Agent(FunctionModel(stream_function=stream_reply), capabilities=[LedgerGate(embedded.first_agent)])
        async with agent.run_stream("go", output_type=output_type) as result:
            return [output async for output in result.stream_output(debounce_by=None)]

    assert (asyncio.run(collect_outputs()), effects) == (["refunded"], [17])
    assert list_outcomes(embedded) == ["completed"]


def test_example(tmp_path):
    assert run_example("pydantic_ai_agent.py", tmp_path).splitlines()[-1] == "refunded 900"
