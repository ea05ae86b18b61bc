"""Blocks and gated functions, blocking and under asyncio."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import ledger
from ledger.core.format.events import Execution, Outcome, Proposal
from tests.support.harness import A1, wait_until
from tests.support.sdk import (
    TIMEOUT_SECONDS,
    assert_execution_refused,
    assert_refused,
    assert_verifies,
    execute_decision,
    read_batches,
    read_events,
    read_rationales,
)


def run_async_scenario(harness, run_scenario):
    async def connect_and_run():
        async with ledger.connect_async(harness.home) as client:
            return await run_scenario(client, client.agent(A1))

    return asyncio.run(connect_and_run())


def test_any_exception_propagates_unchanged_and_keeps_the_task(any_store_ledger):
    @any_store_ledger.first_agent.gated(task="gated/{task}")
    def raise_error(task):
        raise error

    for kind in (ValueError, StopIteration, StopAsyncIteration, GeneratorExit, KeyboardInterrupt, SystemExit):
        error, task = kind(), kind.__name__
        decision = any_store_ledger.first_agent.propose("work", rationale="Due", task=task)
        with pytest.raises(kind) as in_block, decision.execute():
            raise error
        with pytest.raises(kind) as in_function:
            raise_error(task)
        assert in_block.value is in_function.value is error
        assert decision.state == "failed"
        with assert_refused("duplicate_task"):
            any_store_ledger.second_agent.propose("work", rationale="Due", task=task)
    assert len(any_store_ledger.client.unsettled()) == 12


def test_task_is_freed_by_not_done_repeatable_action_or_settlement(any_store_ledger):
    any_store_ledger.set_policy(rules=[ledger.Rule(action="fetch", repeatable=True)])

    def execute_with_error(action, error):
        decision = any_store_ledger.first_agent.propose(action, rationale="Due", task="t1")
        with pytest.raises(error), decision.execute():
            raise error
        return decision

    execute_with_error("pay", ledger.NotDone)
    execute_with_error("fetch", TimeoutError)
    execute_with_error("pay", TimeoutError).settle(happened=False)
    execute_with_error("pay", TimeoutError).settle(happened=True)
    with assert_refused("duplicate_task"):
        any_store_ledger.first_agent.propose("pay", rationale="Due", task="t1")
    assert any_store_ledger.client.unsettled() == []


def test_execute_waits_for_approval_without_writing_extra_events(any_store_ledger):
    def wait_and_run(decision):
        with decision.execute(timeout=TIMEOUT_SECONDS):
            return "ran"

    one, other = (any_store_ledger.first_agent.propose("pay", rationale="Due", risk=0.9) for _ in range(2))
    with ThreadPoolExecutor() as pool:
        approved, rejected = pool.submit(wait_and_run, one), pool.submit(wait_and_run, other)
        with pytest.raises(TimeoutError):
            approved.result(0.2)
        any_store_ledger.reviewer.approve(one.id)
        any_store_ledger.reviewer.reject(other.id)
    assert (approved.result(), rejected.exception().reason) == ("ran", "rejected")
    assert len(read_events(any_store_ledger, Execution)) == 2


def test_gated_function_runs_once_for_its_task_and_may_start_a_loop(any_store_ledger):
    @any_store_ledger.first_agent.gated(task="refund/{order}", risk=lambda order, amount: amount / 1000, key="{order}")
    def refund(order, amount=40):
        """Pay an order back."""
        return asyncio.run(asyncio.sleep(0, amount))

    assert refund(17) == 40
    with assert_refused("duplicate_task"):
        refund(17, 41)
    with assert_refused("awaiting_approval") as caught:
        refund(18, amount=900)
    request = any_store_ledger.client.request(caught.value.decision)
    assert (request.input, request.proposal.rationale) == ({"order": 18, "amount": 900}, "Pay an order back.")
    any_store_ledger.reviewer.approve(request)
    assert refund(18, amount=900) == 900


def test_generators_and_deferred_coroutines_cannot_be_gated(embedded):
    def generate_values():
        yield

    for function in (generate_values, 5):
        with pytest.raises(ledger.InvalidInput):
            embedded.first_agent.gated()(function)
    with pytest.raises(ledger.InvalidInput, match="brackets"):
        embedded.first_agent.gated(generate_values)
    with pytest.raises(ledger.LedgerError, match="ungated"):
        embedded.first_agent.gated("later")(lambda: asyncio.sleep(0))()


def test_async_client_runs_full_decision_lifecycle(any_store_ledger):
    async def run_scenario(client, agent):
        @agent.gated(task="mail/{to}")
        async def send_mail(to):
            await asyncio.sleep(0)
            return f"sent to {to}"

        async def execute_payment():
            async with decision.execute(timeout=TIMEOUT_SECONDS) as execution:
                execution.versions["order"] = "v2"
                return execution.input

        note = await agent.record("Seen", wait=False)
        decision = await agent.propose("pay", rationale="Due", input=40, writes=["order"], risk=0.9, depends_on=[note])
        assert decision.state == "approval_required"
        payment_task, loaded_decision = asyncio.create_task(execute_payment()), await agent.decision(decision.id)
        await client.approver("reviewer").approve((await client.approvals())[0])
        assert await payment_task == 40
        assert decision.state == await loaded_decision.refresh() == loaded_decision.state == "completed"
        await agent.report_change("order", "v3", replaces=await agent.version("order"))
        assert await send_mail("support") == "sent to support"
        with assert_refused("duplicate_task"):
            await send_mail("support")
        await agent.record("Last", wait=False)

    run_async_scenario(any_store_ledger, run_scenario)
    assert read_rationales(any_store_ledger) == ["Seen", "Last"]
    assert_verifies(any_store_ledger)


def test_concurrent_requests_share_batches(any_store_ledger):
    async def run_scenario(_, agent):
        proposals = (agent.propose("work", rationale="Due", task=f"t{number % 100}") for number in range(200))
        return await asyncio.gather(*proposals, return_exceptions=True)

    results = run_async_scenario(any_store_ledger, run_scenario)
    outcomes = sorted(each.reason if isinstance(each, ledger.Refused) else each.state for each in results)
    assert outcomes == ["approved"] * 100 + ["duplicate_task"] * 100
    assert sum(isinstance(batch.events[0], Proposal) for batch in read_batches(any_store_ledger)) < 100


def test_cancellation_releases_unstarted_decision_and_fails_running_one(any_store_ledger):
    async def run_scenario(_, agent):
        async def start_and_cancel(coroutine, started=None):
            task = asyncio.create_task(coroutine)
            await (started.wait() if started else asyncio.sleep(0))
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

        async def execute_forever(decision):
            async with decision.execute():
                block_entered.set()
                await asyncio.Event().wait()

        block_entered = asyncio.Event()
        await start_and_cancel(agent.propose("work", rationale="Due", task="proposing", zone=agent.zone))
        await start_and_cancel(execute_forever(await agent.propose("work", rationale="Due", task="entering")))
        assert not block_entered.is_set()
        await start_and_cancel(
            execute_forever(await agent.propose("work", rationale="Due", task="running")), block_entered
        )

    run_async_scenario(any_store_ledger, run_scenario)
    for task in ("proposing", "entering"):
        execute_decision(any_store_ledger.second_agent.propose("work", rationale="Due", task=task))
    assert [each.proposal.task for each in any_store_ledger.client.unsettled()] == ["running"]
    assert "CancelledError" in [each.error_type for each in read_events(any_store_ledger, Outcome)]


def test_unused_grant_expires_and_frees_its_task(any_store_ledger):
    any_store_ledger.set_policy(grant_seconds=0.1)
    decision = any_store_ledger.first_agent.propose("work", rationale="Due", task="t1")
    wait_until(lambda: decision.state == "expired")
    assert_execution_refused(decision, "expired")
    any_store_ledger.second_agent.propose("work", rationale="Due", task="t1")
