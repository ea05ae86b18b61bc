"""What is specific to CrewAI. test_crewai.py runs this in CrewAI's own environment."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.adapters.frameworks.crewai_runs import make_agent, make_crew, run_crew

# isort: split
from crewai.flow import Flow, start
from crewai.tools import BaseTool, tool
from crewai.tools.tool_failure import ToolFailure

from ledger.adapters.crewai import gated
from tests.adapters.frameworks.support import approve_in_subprocess, break_store, write_as_other_agent
from tests.support.harness import wait_until

LARGE_REFUND = ("refund", {"order": 1, "amount": 400})
SMALL_REFUND = ("refund", {"order": 1, "amount": 40})


class Payout(BaseTool):
    name: str = "pay"
    description: str = "Pay the customer."
    customer: str
    paid: object

    def _run(self, amount: int):
        self.paid.append(self.customer)
        return "paid"


def approve_first_request(harness):
    harness.reviewer.approve(harness.client.approvals()[0].id)


@pytest.fixture
def paid(embedded):
    embedded.set_policy(tools=[{"name": "pay", "risk": 0.9}])
    return []


def test_held_call_blocks_until_it_is_approved(embedded, shop):
    crew = make_crew(make_agent(gated(embedded.first_agent, map(tool, shop.make_tools()), wait=60)))
    with ThreadPoolExecutor() as pool:
        result = pool.submit(run_crew, crew, LARGE_REFUND)
        wait_until(embedded.client.approvals)
        assert shop.refunds == []
        approve_in_subprocess(embedded)
        assert "refunded 400" in result.result()


@pytest.mark.parametrize("conversation", ["", "shared"])
def test_tool_bound_to_another_customer_cannot_use_an_approval(embedded, paid, conversation):
    alice, bob = (
        make_crew(make_agent(gated(embedded.first_agent, [each], wait=0, conversation=conversation)))
        for each in (Payout(customer="alice", paid=paid), Payout(customer="bob", paid=paid))
    )
    run_crew(alice, ("pay", {"amount": 900}))
    approve_first_request(embedded)
    assert "awaiting_approval" in run_crew(bob, ("pay", {"amount": 900}))
    run_crew(alice, ("pay", {"amount": 900}))
    assert paid == ["alice"]


def test_only_the_same_crew_on_equal_inputs_continues_a_run(embedded, paid):
    tools = gated(embedded.first_agent, [Payout(customer="any", paid=paid)], wait=0)
    crew, call = make_crew(make_agent(tools)), ("pay", {"amount": 900})
    run_crew(crew, call, inputs={"customer": "alice"})
    approve_first_request(embedded)
    run_crew(crew, call, inputs={"customer": "bob"})
    run_crew(make_crew(make_agent(tools)), call, inputs={"customer": "alice"})
    assert paid == []
    assert "paid" in run_crew(crew, call, inputs={"customer": "alice"})


def test_agent_kickoffs_in_one_flow_are_separate_runs(embedded, paid):
    agent = make_agent(gated(embedded.first_agent, [Payout(customer="any", paid=paid)], wait=0))
    call = ("pay", {"amount": 900})

    class Support(Flow):
        @start()
        def serve_customers(self):
            agent.llm.steps = [call, lambda: approve_first_request(embedded)]
            agent.kickoff("Alice")
            agent.llm.steps = [call]
            agent.kickoff("Bob")

    Support().kickoff()
    assert (paid, len(embedded.client.approvals())) == ([], 1)


@pytest.mark.parametrize("interruption", ["cancel", "timeout"])
def test_cancelled_kickoff_leaves_its_approval_to_the_rerun(embedded, shop, interruption):
    crew = make_crew(make_agent(gated(embedded.first_agent, map(tool, shop.make_tools()), wait=60)))
    crew.agents[0].llm.steps = [LARGE_REFUND]

    async def interrupt_then_approve():
        is_held = asyncio.ensure_future(asyncio.to_thread(wait_until, embedded.client.approvals))
        with suppress(asyncio.CancelledError, TimeoutError):
            if interruption == "cancel":
                kickoff = asyncio.create_task(crew.akickoff())
                is_held.add_done_callback(lambda _: kickoff.cancel())
                await kickoff
            else:  # the task that ran the kickoff continues
                async with asyncio.timeout(None) as timeout:
                    is_held.add_done_callback(lambda _: timeout.reschedule(0))
                    await crew.akickoff()
        approve_first_request(embedded)
        await asyncio.get_running_loop().shutdown_default_executor()  # joins the tool's thread

    asyncio.run(interrupt_then_approve())
    assert shop.refunds == []
    assert "refunded 400" in run_crew(crew, LARGE_REFUND)
    assert len(list(embedded.client.timeline(kinds=["proposal"]))) == 1


def test_streamed_rerun_uses_its_approval(embedded, shop):
    crew = make_crew(make_agent(gated(embedded.first_agent, map(tool, shop.make_tools()), wait=0)), stream=True)

    def kick_off_streamed(crew, inputs):
        list(crew.kickoff(inputs))

    assert "awaiting_approval" in run_crew(crew, LARGE_REFUND, kick_off=kick_off_streamed)
    approve_first_request(embedded)
    assert "refunded 400" in run_crew(crew, LARGE_REFUND, kick_off=kick_off_streamed)


def test_delegated_worker_inherits_read_versions_of_lead(embedded, shop):
    get_order, refund = map(tool, shop.make_tools())
    lead = make_agent(gated(embedded.first_agent, [get_order]), role="Lead", allow_delegation=True)
    worker = make_agent(gated(embedded.second_agent, [refund]), role="Worker")
    worker.llm.steps = [SMALL_REFUND]
    delegate = ("delegate_work_to_coworker", {"task": "Refund order 1", "context": "None", "coworker": "Worker"})
    steps = [("get_order", {"order": 1}), lambda: write_as_other_agent(embedded, "order/1"), delegate]
    run_crew(make_crew(lead, worker), *steps)
    assert "stale_read" in worker.llm.last_result
    assert shop.refunds == []


def test_text_mode_model_can_repeat_an_approved_call(embedded, shop):
    tools = gated(embedded.first_agent, [tool(max_usage_count=1)(shop.make_tools()[1])], wait=0)
    run_crew(
        make_crew(make_agent(tools, is_native=False)),
        LARGE_REFUND,
        lambda: approve_first_request(embedded),
        LARGE_REFUND,
    )
    assert shop.refunds == [(1, 400)]


def test_retryable_failure_has_an_unknown_outcome_and_the_formatter_is_kept(embedded):
    results = [ToolFailure(message="busy", retryable=True), "sent"]

    class Send(BaseTool):
        def _run(self, to: str):
            return results.pop(0)

        def format_output_for_agent(self, raw_result):
            return f"<{raw_result}>"

    crew = make_crew(make_agent(gated(embedded.first_agent, [Send(name="send", description="Send it")])))
    assert "busy" in run_crew(crew, ("send", {"to": "a"}))
    assert "unknown_outcome" in run_crew(crew, ("send", {"to": "a"}))
    assert "<sent>" in run_crew(crew, ("send", {"to": "b"}))


def test_refusal_of_a_nested_call_is_a_failure_of_the_tool(embedded):
    @tool(max_usage_count=5)
    def ship() -> str:
        """Ship it."""
        return embedded.second_agent.gated(risk=0.9, action="notify")(lambda: "sent")()

    (gated_ship,) = gated(embedded.first_agent, [ship])
    assert "Refused: awaiting_approval" in gated_ship.run().message
    assert (gated_ship.current_usage_count, len(embedded.client.unsettled())) == (1, 1)


def test_refusal_does_not_count_as_a_use(embedded, shop):
    (refund,) = gated(embedded.first_agent, [tool(max_usage_count=1)(shop.make_tools()[1])], wait=0)
    assert "awaiting_approval" in refund.run(order=1, amount=400).message
    approve_first_request(embedded)
    assert refund.run(1, 400) == "refunded 400"
    assert "usage limit" in refund.run(order=2, amount=1).message


def test_cache_entry_of_an_ungated_tool_is_not_used(embedded, shop):
    crew = make_crew(make_agent(gated(embedded.first_agent, map(tool, shop.make_tools()))), cache=True)
    handler = crew.agents[0].tools_handler
    handler.cache.add(tool="refund", input='{"order": 1, "amount": 40}', output="cached")
    assert "refunded 40" in run_crew(crew, SMALL_REFUND)


def test_arun_is_gated(embedded, shop):
    _, refund = gated(embedded.first_agent, map(tool, shop.make_tools(asynchronous=True)))
    assert asyncio.run(refund.arun(order=1, amount=40)) == "refunded 40"
    assert "duplicate_task" in asyncio.run(refund.arun(order=1, amount=40)).message


def test_no_tool_runs_while_ledger_is_unavailable(embedded, shop):
    crew = make_crew(make_agent(gated(embedded.first_agent, map(tool, shop.make_tools()))))
    run_crew(crew, ("get_order", {"order": 1}))
    restore_store = break_store(embedded)
    assert "unavailable" in run_crew(crew, SMALL_REFUND)
    restore_store()
    assert shop.refunds == []
