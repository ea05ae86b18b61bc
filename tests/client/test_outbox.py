"""Buffering, and writes that fail, are interrupted or lose their acknowledgement."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ledger
from ledger.client import outbox
from ledger.core.format.events import Proposal
from tests.support.harness import A1, wait_until
from tests.support.sdk import (
    assert_refused,
    assert_verifies,
    execute_decision,
    get_channel,
    read_batches,
    read_events,
    read_rationales,
)


def inject_write_failures(harness, *failures):
    """Fail the next writes. Each of `failures` is (whether the write reaches the log, the exception to raise)."""
    channel, pending = get_channel(harness), list(failures)
    submit = channel.submit_batch

    def submit_or_fail(batch, bundles, verdict_futures):
        if not pending:
            return submit(batch, bundles, verdict_futures)
        reaches_log, error = pending.pop(0)
        if reaches_log:
            submit(batch, bundles, {})
        raise error

    channel.submit_batch = submit_or_fail


class MutableSigner:
    def __init__(self, key):
        self.public_key, self.sign = key.public_key, key.sign


@pytest.mark.parametrize("reaches_log", [True, False])
def test_retry_after_lost_acknowledgement_records_event_once(any_store_ledger, reaches_log):
    any_store_ledger.first_agent.record("before")
    inject_write_failures(
        any_store_ledger, (reaches_log, ledger.Unconfirmed("no answer")), (False, ledger.Unavailable("still down"))
    )
    with pytest.raises(ledger.Unconfirmed):
        any_store_ledger.first_agent.record("in doubt")
    with pytest.raises(ledger.Unavailable, match="still down"):
        any_store_ledger.first_agent.record("never sent")
    any_store_ledger.first_agent.record("after")
    assert read_rationales(any_store_ledger) == ["before", "in doubt", "after"]
    assert_verifies(any_store_ledger)


def test_buffered_events_are_retried_after_failure(any_store_ledger):
    inject_write_failures(any_store_ledger, (False, ledger.Unavailable("down")), (False, OSError("odd")))
    any_store_ledger.first_agent.record("buffered", wait=False)

    def try_flush():
        try:
            any_store_ledger.first_agent.flush()
        except ledger.Unavailable:
            return False
        return True

    wait_until(try_flush)
    assert read_rationales(any_store_ledger) == ["buffered"]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ledger.Unconfirmed])
def test_abandoned_proposal_releases_its_task(any_store_ledger, error):
    inject_write_failures(any_store_ledger, (True, error()))
    with pytest.raises((KeyboardInterrupt, ledger.NoVerdict)):
        any_store_ledger.first_agent.propose("work", rationale="Due", task="t1")
    any_store_ledger.first_agent.flush()
    execute_decision(any_store_ledger.second_agent.propose("work", rationale="Due", task="t1"))
    assert len(read_events(any_store_ledger, Proposal)) == 2


def test_retried_batch_receives_its_verdicts(embedded):
    """One thread is interrupted while it sends another's request."""
    agent = embedded.first_agent.inner
    request = ledger.client.principal_client.build_event(
        ledger.core.format.events.Change, resource="doc", version="v", replaces=None
    )
    queued = outbox.QueuedEvent(agent.zone, request, None, outbox.Future(), outbox.Future())
    agent.outbox.put(queued)
    inject_write_failures(embedded, (True, KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        embedded.first_agent.record("interrupted")
    embedded.first_agent.flush()
    assert queued.verdict.result(0).allowed


def test_failed_outcome_write_raises_unconfirmed_and_is_retried(any_store_ledger):
    decision = any_store_ledger.first_agent.propose("work", rationale="Due")
    with pytest.raises(ledger.Unconfirmed, match="Do not run it again"), decision.execute():
        inject_write_failures(any_store_ledger, (False, ledger.Unavailable("down")))
    any_store_ledger.first_agent.flush()
    assert decision.state == "completed"


def test_failing_or_invalid_signer_writes_nothing(any_store_ledger):
    key = any_store_ledger.client.home.keyring.load_key(A1)
    signer = MutableSigner(key)
    agent = any_store_ledger.client.agent(A1, signer=signer)
    agent.record("before")
    signer.sign = lambda _: 1 / 0
    with pytest.raises(ledger.Unavailable, match=r"signer .* failed"):
        agent.record("unsigned")
    with assert_refused("unavailable"):
        asyncio.run(ledger.AsyncBook(any_store_ledger.client).agent(A1, signer=signer).propose("work", rationale="Due"))
    signer.sign = lambda _: bytes(64)
    with pytest.raises(ledger.Misconfigured, match="signature"):
        agent.record("wrongly signed")
    signer.sign = key.sign
    agent.record("after")
    assert read_rationales(any_store_ledger) == ["before", "after"]
    assert not read_events(any_store_ledger, Proposal)


def test_buffered_events_keep_their_order_and_share_batches(any_store_ledger):
    with ledger.connect(any_store_ledger.home) as client:
        agent = client.agent(A1)
        for number in range(3000):
            agent.record(str(number), wait=False)
    assert read_rationales(any_store_ledger) == list(map(str, range(3000)))
    assert max(len(batch.ids) for batch in read_batches(any_store_ledger)) > 50


def test_full_buffer_blocks_caller(any_store_ledger, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_BUFFERED_EVENTS", 10)
    channel, unblocked, accepted = get_channel(any_store_ledger), threading.Event(), []
    submit = channel.submit_batch
    channel.submit_batch = lambda *arguments: unblocked.wait() and submit(*arguments)
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(
            lambda: [accepted.append(any_store_ledger.first_agent.record(str(n), wait=False)) for n in range(100)]
        )
        try:
            wait_until(lambda: len(accepted) >= 10)
            with pytest.raises(TimeoutError):
                writing.result(0.2)
            assert len(accepted) <= 20  # one batch in flight, and one buffer
        finally:
            unblocked.set()
    any_store_ledger.first_agent.flush()
    assert read_rationales(any_store_ledger) == list(map(str, range(100)))


def test_flush_reports_refused_buffered_events(any_store_ledger):
    any_store_ledger.admin.revoke_keys(A1)
    any_store_ledger.first_agent.record("too late", wait=False)
    with assert_refused("not_authorized"):
        any_store_ledger.first_agent.flush()


def test_closed_client_raises_invalid_input(any_store_ledger):
    with ledger.connect(any_store_ledger.home) as client:
        agent = client.agent(A1)
        agent.record("open")
    with pytest.raises(ledger.InvalidInput, match="closed"):
        agent.record("closed")


def test_large_queued_payloads_are_split_across_bundles(embedded, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_BUFFERED_BYTES", 2500)

    async def record_concurrently():
        async with ledger.connect_async(embedded.client.home.path) as client:
            agent = client.agent(A1)
            with agent.outbox._send_lock:
                tasks = [asyncio.create_task(agent.record("Large", output="x" * 1000)) for _ in range(7)]
                await asyncio.sleep(0)
            await asyncio.gather(*tasks)

    asyncio.run(record_concurrently())
    assert [len(batch.ids) for batch in read_batches(embedded) if batch.has_only_notes] == [3, 3, 1]


def test_program_exits_while_daemon_thread_keeps_recording(embedded):
    program = f"""
import asyncio, threading, time, ledger
async def record():
    agent = ledger.connect_async({str(embedded.home)!r}).agent({A1!r})
    while True:
        await agent.record("Seen")
        started.set()
        await asyncio.sleep(0.01)
started = threading.Event()
threading.Thread(target=asyncio.run, args=[record()], daemon=True).start()
started.wait()
"""
    subprocess.run([sys.executable, "-c", program], timeout=60, check=True, stderr=subprocess.DEVNULL)
