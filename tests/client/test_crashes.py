"""Processes that die, fork or share a key, and disks that fill."""

import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import ledger
from ledger.core.format.events import Outcome
from tests.support.harness import A1, wait_until
from tests.support.sdk import (
    TIMEOUT_SECONDS,
    ChildProcess,
    assert_execution_refused,
    assert_refused,
    assert_verifies,
    execute_decision,
    get_head,
    process_context,
    read_events,
    read_rationales,
    run_concurrently,
)


def crash_after_effect(home):
    with ledger.connect(home).agent(A1).propose("pay", rationale="Due", task="pay/1").execute():
        os.kill(os.getpid(), signal.SIGKILL)


def time_out_after_effect(home):
    with ledger.connect(home) as client, client.agent(A1).propose("pay", rationale="Due", task="pay/1").execute():
        raise TimeoutError


@pytest.mark.parametrize(("failure_mode", "error"), [(crash_after_effect, EOFError), (time_out_after_effect, OSError)])
def test_unknown_outcome_is_unsettled_and_alerted_and_never_run_again(any_store_ledger, failure_mode, error):
    any_store_ledger.set_policy(lease_seconds=0.3)
    with pytest.raises(error):
        ChildProcess(failure_mode, any_store_ledger.home).wait_for_result()
    (unsettled,) = wait_until(any_store_ledger.client.unsettled)
    with assert_refused("duplicate_task") as caught:
        any_store_ledger.second_agent.propose("pay", rationale="Due", task="pay/1")
    assert "settle" in str(caught.value)
    assert_execution_refused(any_store_ledger.first_agent.decision(unsettled.id), "already_executed")
    assert [(alert.kind, alert.agent) for alert in any_store_ledger.client.alerts()] == [("unknown_outcome", A1)]

    any_store_ledger.reviewer.settle(unsettled, happened=False)
    execute_decision(any_store_ledger.second_agent.propose("pay", rationale="Due", task="pay/1"))


def append_from_threads(barrier, home, name):
    with ledger.connect(home) as client, ThreadPoolExecutor(4) as pool:
        agent = client.agent(A1)
        barrier.wait()
        list(pool.map(lambda number: agent.record(f"{name}/{number}", wait=number % 2 == 0), range(20)))


def test_processes_and_threads_share_key_across_restarts_without_discards(any_store_ledger):
    for names in ("abc", "def"):
        run_concurrently(append_from_threads, [(any_store_ledger.home, name) for name in names])
    assert sorted(read_rationales(any_store_ledger)) == sorted(
        f"{name}/{number}" for name in "abcdef" for number in range(20)
    )
    assert get_head(any_store_ledger).discard_count == 0
    assert_verifies(any_store_ledger)


def write_until_killed(home, name, confirmed):
    agent = ledger.connect(home).agent(A1)
    for number in count():
        agent.record(f"{name}/{number}", output="x" * 20_000)
        confirmed.value = number + 1


def test_confirmed_events_survive_sigkill_exactly_once(any_store_ledger):
    expected = set()
    for name in "abc":
        confirmed = process_context.RawValue("i", 0)
        with ChildProcess(write_until_killed, any_store_ledger.home, name, confirmed):
            wait_until(lambda confirmed=confirmed: confirmed.value >= 5)
        expected |= {f"{name}/{number}" for number in range(confirmed.value)}
    any_store_ledger.first_agent.record("afterwards")
    recorded = read_rationales(any_store_ledger)
    assert expected <= set(recorded)
    assert len(recorded) == len(set(recorded))
    assert_verifies(any_store_ledger)


def write_on_full_disk(home):
    confirmed, errors = [], []
    with ledger.connect(home) as client:
        agent = client.agent(A1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, resource.RLIM_INFINITY))
        for number in range(20):
            try:
                agent.record(str(number), output=os.urandom(100_000))
                confirmed.append(str(number))
            except ledger.Unavailable as error:
                errors.append(str(error))
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        agent.record("room again")
    return [*confirmed, "room again"], errors


def test_full_disk_gives_a_clear_error_and_loses_nothing_confirmed(any_store_ledger):
    confirmed, errors = ChildProcess(write_on_full_disk, any_store_ledger.home).wait_for_result()
    assert errors or any_store_ledger.bootstrap  # a Kafka client's own disk does not hold the log
    assert all("disk" in error for error in errors)
    assert read_rationales(any_store_ledger) == confirmed
    assert_verifies(any_store_ledger)


FORK_SCRIPT = """
import os, sys, threading, ledger

agent = ledger.connect(sys.argv[1]).agent(sys.argv[2])
stop = threading.Event()

def record_until_stopped():
    while not stop.is_set():
        agent.record("busy")

busy = threading.Thread(target=record_until_stopped)
with agent.propose("work", rationale="Due", task="parent").execute():
    busy.start()
    for exit_process in (os._exit, sys.exit):
        agent.record("buffered", wait=False)
        if (child := os.fork()) == 0:
            with agent.propose("work", rationale="Due").execute():
                agent.record("child")
            exit_process(0)
        status = os.waitpid(child, 0)[1]
        stop.set()
        assert status == 0, (exit_process, status)
busy.join()
agent.record("left in the buffer at exit", wait=False)
"""


def test_forked_child_does_not_affect_parent_buffer_or_decision(any_store_ledger):
    subprocess.run([sys.executable, "-c", FORK_SCRIPT, any_store_ledger.home, A1], check=True, timeout=TIMEOUT_SECONDS)
    recorded = sorted(each for each in read_rationales(any_store_ledger) if each != "busy")
    assert recorded == ["buffered", "buffered", "child", "child", "left in the buffer at exit"]
    assert [outcome.result for outcome in read_events(any_store_ledger, Outcome)] == ["completed"] * 3
    assert_verifies(any_store_ledger)


def test_lease_is_renewed_while_the_block_runs(any_store_ledger):
    any_store_ledger.set_policy(lease_seconds=3)
    decision = any_store_ledger.first_agent.propose("work", rationale="Long", writes=["doc"])
    with decision.execute():
        time.sleep(3.5)
        with assert_refused("resource_held"):
            any_store_ledger.second_agent.propose("edit", rationale="Typo", writes=["doc"])
    assert decision.state == "completed"
