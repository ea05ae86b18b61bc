"""Helpers that read and write a log directly, bypassing the SDK, and that run code in child processes."""

import multiprocessing
import os
import sqlite3
import threading
from contextlib import closing, contextmanager, suppress

import pytest

import ledger
from ledger.audit.verify import verify_ledger
from ledger.backends.kafka.server.gatekeeper import GatekeeperServer
from ledger.core.format.ids import format_id
from ledger.core.format.records import Writer, encode_event, open_record
from ledger.storage import clock
from ledger.storage.home import Home
from tests.support.harness import ZONE, wait_until

OTHER_ZONE = "G1.U1.P1.Z2"
TIMEOUT_SECONDS = 60  # seconds; only a failing test waits this long

# The fork server has imported the SDK and has no threads, so children start quickly and safely.
process_context = multiprocessing.get_context("forkserver")
process_context.set_forkserver_preload([__name__, "ledger.client.client", "ledger.backends.kafka.channel"])


class ChildProcess:
    """Runs `function(*arguments)` in a child process, which is killed when the `with` block exits."""

    def __init__(self, function, *arguments):
        self._receiver, sender = process_context.Pipe(duplex=False)
        self.process = process_context.Process(
            target=_run_and_send_result, args=[dict(os.environ), sender, function, arguments], daemon=True
        )
        self.process.start()
        sender.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.join()

    def wait_for_result(self):
        with self:
            assert self._receiver.poll(TIMEOUT_SECONDS), f"the child process sent no result within {TIMEOUT_SECONDS} s"
            result = self._receiver.recv()
        if isinstance(result, Exception):
            raise result
        return result


def _run_and_send_result(environment, sender, function, arguments):
    os.environ.update(environment)
    try:
        sender.send(function(*arguments))
    except Exception as error:
        sender.send(error)


def run_concurrently(function, calls):
    """Run `function(barrier, *call)` in one process per item of `calls`, and return the results."""
    barrier = process_context.Barrier(len(calls), timeout=TIMEOUT_SECONDS)
    return [child.wait_for_result() for child in [ChildProcess(function, barrier, *call) for call in calls]]


def run_gatekeeper(home):
    GatekeeperServer(Home.find(home), every_zone=True).run(threading.Event())


@contextmanager
def assert_refused(reason):
    with pytest.raises(ledger.Refused) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value


def execute_decision(decision, **versions):
    with decision.execute() as execution:
        execution.versions.update(versions)
    return decision


def assert_execution_refused(decision, reason, **options):
    with assert_refused(reason) as caught, decision.execute(**options):
        pytest.fail(f"expected a refusal with reason {reason!r}, but the decision executed")
    return caught.value


def get_log(harness):
    return harness.client.connection.replica.log


def get_channel(harness):
    return harness.client.connection.process_state.channel


def read_records(harness, zone=ZONE):
    return [record for _, record in get_log(harness).read(zone)]


def read_batches(harness, zone=ZONE):
    """Return the distinct batches of `zone` that have a valid signature."""
    valid_batches = []
    for record in dict.fromkeys(read_records(harness, zone)):
        with suppress(ledger.BadEvidence):
            valid_batches.append(open_record(record))
    return valid_batches


def read_events(harness, kind, zone=ZONE):
    return [event for batch in read_batches(harness, zone) for event in batch.events if isinstance(event, kind)]


def read_rationales(harness, zone=ZONE):
    """Return the rationales of the evidence that `zone` accepted, in log order."""
    evidence = [
        event for batch in read_batches(harness, zone) for event in batch.events if type(event).__name__ == "Evidence"
    ]
    with harness.client.connection.replica.open_view(zone) as state:
        return [event.rationale for event in evidence if state.storage.find_position(event.id) is not None]


def get_head(harness, zone=ZONE):
    with harness.client.connection.replica.open_view(zone) as state:
        return state.head


def read_stored_value(harness, event_id, side):
    replica = harness.client.connection.replica
    (event,) = [event for batch in read_batches(harness) for event in batch.events if format_id(event.id) == event_id]
    salted = replica.get_salted_value(replica.get_event(replica.find_event(event.id)), side)
    return ledger.storage.payloads.parse_salted_value(salted)


def sign_record(harness, principal, *unsigned_events, time=None):
    writer = Writer(
        harness.client.home.ledger_id, ZONE, harness.client.home.keyring.load_key(principal), clock.generate_id()
    )
    return writer.sign_batch([encode_event(event) for event in unsigned_events], time or clock.now()).record


def wait_for_checkpoint(harness):
    """Wait until a checkpoint covers the zone, and every discarded record has been reported in the log."""

    def is_sealed():
        get_channel(harness).run_maintenance(ZONE, checkpoint=True)
        zone_head = get_head(harness)
        return (
            zone_head.checkpointed_size >= zone_head.checkpoint_target_size
            and zone_head.noted_discard_count == zone_head.discard_count
        )

    wait_until(is_sealed)


def audit_ledger(harness):
    return verify_ledger(harness.client.home)


def assert_verifies(harness):
    report = audit_ledger(harness)
    assert report.ok, report


def truncate_zone(harness, count):
    """Remove the last `count` records of the zone, as restoring an old backup would."""
    log, remaining_records = get_log(harness), read_records(harness)[:-count]
    if not harness.bootstrap:
        with closing(sqlite3.connect(harness.home / "log.db")) as sql, sql:
            sql.execute("DELETE FROM records WHERE zone = ? AND number >= ?", (ZONE, len(remaining_records)))
        return
    topics = log.topics.get()
    topics.admin.delete_topics([log.get_topic_name(ZONE)])[log.get_topic_name(ZONE)].result()
    wait_until(lambda: log.get_topic_name(ZONE) not in topics.list_topics())
    with closing(harness.client.home.open_log()) as new_log:
        new_log.create_zone(ZONE)
        new_log.append(ZONE, remaining_records)


def reconnect_client(harness):
    """Replace the client and its principals with new ones, as after a restart."""
    harness.client.close()
    harness.client = harness.enter_context(ledger.connect(harness.home))
    harness.admin, harness.reviewer = harness.client.admin(), harness.client.approver("reviewer")
    harness.first_agent, harness.second_agent = (
        harness.client.agent(harness.first_agent.name),
        harness.client.agent(harness.second_agent.name),
    )
