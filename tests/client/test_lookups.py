"""On Kafka an agent queries the gatekeeper, so its cost does not grow with the log. It verifies each response."""

import os
import sqlite3
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import ledger
from ledger.adapters.auto_registration import get_or_enrol_agent
from ledger.backends.kafka import query_protocol, remote_queries
from ledger.backends.kafka.payloads import ChunkIndex
from ledger.backends.kafka.query_protocol import Query
from ledger.backends.kafka.reader import TopicReader
from ledger.backends.kafka.server import query_service
from ledger.core.format.events import Reference
from ledger.core.format.ids import parse_id
from ledger.core.policy import Rule
from ledger.gatekeeper import lookups
from ledger.gatekeeper.local_queries import LocalStateReader
from ledger.signing.keyring import PrivateKey
from ledger.storage.high_water_marks import HighWaterMark
from tests.backends.kafka.support import append_filler_records, connect_from_new_home, count_folded_records
from tests.support.harness import A1, A2, ZONE, wait_until
from tests.support.sdk import (
    OTHER_ZONE,
    assert_execution_refused,
    execute_decision,
    get_log,
    read_batches,
    truncate_zone,
    wait_for_checkpoint,
)


def read_messages(harness, name):
    log = get_log(harness)
    return [message.value() for message in log.reader.get().read(log.get_topic_name("G1", name))]


def publish_message(harness, name, value, key=None):
    return get_log(harness).get_producer().send(get_log(harness).get_topic_name("G1", name), value, key)


@pytest.fixture
def served_ledger(kafka, monkeypatch):
    """A zone with one known version, long enough that clients query it. Long timeouts allow for a loaded machine."""
    monkeypatch.setattr(remote_queries, "MIN_TIMEOUT_SECONDS", 30)
    monkeypatch.setattr(remote_queries, "MAX_TIMEOUT_SECONDS", 30)
    execute_decision(kafka.first_agent.propose("edit", rationale="Due", writes=["doc"]), doc="v1")
    append_filler_records(kafka)
    return kafka


def test_new_home_folds_nothing_and_reads_few_records_of_long_log(served_ledger, monkeypatch):
    served_ledger.admin.add_zone(OTHER_ZONE)
    other_agent = served_ledger.add_agent(f"{OTHER_ZONE}.A1")
    remote_evidence, *_ = [other_agent.record(str(number)) for number in range(20)]
    served_ledger.set_policy(unlisted_tool_risk=0.25)
    append_filler_records(served_ledger, 300)
    large = os.urandom(500_000).hex()  # two chunks
    packing = served_ledger.first_agent.propose("pack", rationale="Paid", input=large, writes=["parcel"])
    append_filler_records(served_ledger, 300)

    client, read_counts, read_topic = connect_from_new_home(served_ledger), Counter(), TopicReader.read

    def read_and_count(reader, topic, *arguments, **options):
        for message in read_topic(reader, topic, *arguments, **options):
            read_counts[topic.split(".", 2)[2]] += reader is client.connection.replica.log.reader.get()
            yield message

    monkeypatch.setattr(TopicReader, "read", read_and_count)
    monkeypatch.setattr(ChunkIndex, "catch_up", lambda *_: pytest.fail("it indexed the payloads"))
    agent = get_or_enrol_agent(client, A1, "first", by="nobody")
    policy, grant = agent.inner.get_policy_and_grant(ZONE)
    assert (policy.unlisted_tool_risk, grant.principal) == (0.25, A1)
    assert (agent.version("doc"), agent.version("unwritten")) == ("v1", None)
    decision = agent.decision(packing.id)
    decision.start(input=large)
    assert decision.state == "executed"
    agent.decision(packing.id).finish("packed", versions={"parcel": "v7"})
    assert (decision.state, agent.version("parcel")) == ("completed", "v7")
    assert client.connection.state_reader.read_output(Reference(id=parse_id(packing.id), zone=ZONE)).endswith(
        b'"packed"'
    )
    with pytest.raises(ledger.InvalidInput, match="finished already"):
        decision.finish()
    execute_decision(agent.propose("work", rationale="Due", depends_on=[remote_evidence.id, packing.id]))
    with pytest.raises(ledger.NotFound, match="not a decision"):
        agent.decision(remote_evidence.id)

    assert (count_folded_records(client), count_folded_records(client, OTHER_ZONE)) == (0, 0)
    assert 0 < read_counts[ZONE] < 20, read_counts
    assert 0 < read_counts[f"{ZONE}.payloads"] < 100, read_counts


def test_every_remote_lookup_equals_local_lookup(served_ledger):
    served_ledger.set_policy(strength=0.75, rules=[Rule(action="pay", approvals=2)])
    held = parse_id(served_ledger.first_agent.propose("pay", rationale="Due").id)
    header = next(batch.header for batch in read_batches(served_ledger) if held in batch.ids)
    execute_decision(done := served_ledger.first_agent.propose("work", rationale="Due", task="work/1", key="call"))
    retry_key = served_ledger.client.request(done.id).proposal.retry_key
    subjects = {
        "ending": parse_id(done.id),
        "task": lookups.encode_task_names(["work/1.0", "work/1"]),
        "retry_key": A1.encode() + b"\0" + bytes(32) + retry_key,
        "decision": held,
        "outcome": parse_id(done.id),
        "position": held,
        "version": b"doc",
        "standing": header.key,
        "principal": A1.encode(),
        "territory": b"",
        "rules": b"",
        "chain": header.key + header.writer,
    }
    client, local = connect_from_new_home(served_ledger), LocalStateReader(served_ledger.client.connection.replica)
    for kind, lookup in lookups.LOOKUPS_BY_KIND.items():
        assert local.look_up(ZONE, lookup, subjects[kind]) is not None, kind
        for subject in (subjects[kind], b"unknown"):
            assert client.connection.state_reader.look_up(ZONE, lookup, subject) == local.look_up(ZONE, lookup, subject)
    assert count_folded_records(client) == 0


def test_input_outside_search_radius_is_found_through_chunk_index(served_ledger, monkeypatch):
    decision = served_ledger.first_agent.propose("pay", rationale="Due", input=17)
    monkeypatch.setattr("ledger.backends.kafka.payloads._SEARCH_RADII", ())
    with connect_from_new_home(served_ledger).agent(A1).decision(decision.id).execute() as execution:
        assert execution.input == 17


def test_lookup_reflects_latest_write_erasure_and_revocation(served_ledger):
    client = connect_from_new_home(served_ledger)
    agent = client.agent(A1)
    for number in range(10):
        served_ledger.second_agent.record("Edited", writes={"doc": number})
        assert agent.version("doc") == str(number)
    refund = served_ledger.first_agent.propose("refund", rationale="Paid twice", input=17)
    served_ledger.admin.erase_event(refund.id)
    assert_execution_refused(agent.decision(refund.id), "input_unavailable")
    served_ledger.admin.revoke_keys(A1)
    with pytest.raises(ledger.Refused, match="not_authorized"):
        agent.inner.get_policy_and_grant(ZONE)
    assert count_folded_records(client) == 0


def test_forged_stale_revoked_and_mismatched_responses_are_ignored(served_ledger):
    keyring, replica, stale_client = (
        served_ledger.client.home.keyring,
        served_ledger.client.connection.replica,
        connect_from_new_home(served_ledger),
    )
    with stale_client.connection.replica.open_view(ZONE):
        pass
    served_ledger.second_agent.record("Edited", writes={"doc": "v2"})
    served_ledger.gatekeeper.stop()
    revoked = keyring.load_key("gatekeeper")
    served_ledger.admin.rotate_key("gatekeeper")
    valid_signer, client = keyring.load_key("gatekeeper"), connect_from_new_home(served_ledger)

    def sign_response(query, signer, result):
        false_query = query._replace(lookup=lookups.Lookup("version", lambda *_: result))
        with replica.open_view(ZONE) as zone:
            return false_query.sign_response(zone, signer)

    with ThreadPoolExecutor() as pool:
        version = pool.submit(client.agent(A1).version, "doc")
        query = Query.parse(
            wait_until(lambda: [each for each in read_messages(served_ledger, "questions") if b"doc" in each])[0]
        )
        with stale_client.connection.replica.index.open_transaction():
            stale = query.sign_response(stale_client.connection.replica.index.get_zone(ZONE), valid_signer)
        for invalid_response in [
            b"",
            stale,
            *(sign_response(query, signer, "forged") for signer in (revoked, PrivateKey(), keyring.load_key(A2))),
            sign_response(query, valid_signer, "intact").replace(b"intact", b"edited"),
            sign_response(Query.parse(query.data.replace(b"doc", b"dog")), valid_signer, "same nonce"),
        ]:
            publish_message(served_ledger, "answers", invalid_response, query.digest).result()
        publish_message(served_ledger, "answers", sign_response(query, valid_signer, "believed"), query.digest).result()
        assert version.result() == "believed"


def test_client_detects_lost_tail_that_gatekeeper_never_folded(served_ledger):
    client = connect_from_new_home(served_ledger)
    append_filler_records(served_ledger, 5)
    wait_for_checkpoint(served_ledger)
    assert client.agent(A1).version("doc") == "v1"
    client.close()
    served_ledger.gatekeeper.stop()
    truncate_zone(served_ledger, 4)
    served_ledger.client = connect_from_new_home(served_ledger)
    append_filler_records(served_ledger, 10)
    served_ledger.start_gatekeeper()
    response_count = len(read_messages(served_ledger, "answers"))
    with ledger.connect(client.home.path) as reconnected, pytest.raises(ledger.LostTail):
        reconnected.agent(A1).version("doc")
    assert len(read_messages(served_ledger, "answers")) > response_count


def test_client_folds_without_server_and_server_recreates_query_topics(served_ledger):
    served_ledger.gatekeeper.stop()
    client = connect_from_new_home(served_ledger, timeout=2)
    assert client.agent(A1).version("doc") == "v1"
    assert count_folded_records(client) > 40

    log = get_log(served_ledger)
    topics, names = log.topics.get(), {log.get_topic_name("G1", "questions"), log.get_topic_name("G1", "answers")}
    for deletion in topics.admin.delete_topics(list(names)).values():
        deletion.result()
    wait_until(lambda: not names & set(topics.list_topics()))
    client = connect_from_new_home(served_ledger)
    assert client.agent(A1).version("doc") == "v1"
    assert count_folded_records(client) > 40

    gatekeeper = served_ledger.start_gatekeeper()
    wait_until(lambda: gatekeeper.server.query_service.galaxies)
    client = connect_from_new_home(served_ledger)
    assert (client.agent(A1).version("doc"), count_folded_records(client)) == ("v1", 0)


def test_malformed_and_excessive_queries_block_neither_verdicts_nor_responses(served_ledger, caplog):
    served_ledger.admin.add_zone("G2.U1.P1.Z1")
    wait_until(lambda: served_ledger.gatekeeper.server.query_service.galaxies == {"G1", "G2"})
    no_cursor = query_protocol.NO_CURSOR
    malformed_queries = [b"", None, b"junk", bytes(100_000), query_protocol.QUERY_SCHEMA.marker + b"\xff" * 40] + [
        Query.create(zone, offset, seen, lookup, subject).data
        for zone, offset, seen, lookup, subject in [
            ("G2.U1.P1.Z1", 0, [], lookups.TERRITORY, b""),
            ("G1.nowhere", 0, [], lookups.VERSION, b"doc"),
            (ZONE, 2**62, [], lookups.VERSION, b"doc"),
            (ZONE, 0, [], lookups.VERSION, b"\xff"),
            (ZONE, 0, [], lookups.VERSION, bytes(6000)),
            (ZONE, 0, [HighWaterMark(0, -(2**63), bytes(32), no_cursor)], lookups.VERSION, b"doc"),
            (ZONE, 0, [HighWaterMark(0, 1, bytes(32), no_cursor)] * 5, lookups.VERSION, b"doc"),
        ]
    ]
    for each in malformed_queries:
        publish_message(served_ledger, "questions", each).result()
    client, done, log = connect_from_new_home(served_ledger), threading.Event(), get_log(served_ledger)
    assert client.agent(A1).version("doc") == "v1"
    query_digests = {
        Query.parse(each).digest for each in read_messages(served_ledger, "questions")[len(malformed_queries) :]
    }
    assert {
        query_protocol.RESPONSE_SCHEMA.loads(each)["question"] for each in read_messages(served_ledger, "answers")
    } <= query_digests
    assert not list(log.reader.get().read(log.get_topic_name("G2", "answers")))

    def flood_queries():
        while not done.is_set():
            burst = [Query.create(ZONE, 0, [], lookups.AUTHORIZATION, b"").data] * 2 * query_service.MAX_PENDING_QUERIES
            [publish_message(served_ledger, "questions", each) for each in burst][-1].result()

    with ThreadPoolExecutor() as pool:
        flooding = pool.submit(flood_queries)
        try:
            wait_until(lambda: len(served_ledger.gatekeeper.server.query_service._pending_queries) > 100)
            for _ in range(3):
                assert execute_decision(client.agent(A1).propose("work", rationale="Due")).inner.state == "completed"
        finally:
            done.set()
    flooding.result()
    assert (client.agent(A1).version("doc"), count_folded_records(client)) == ("v1", 0)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("arguments", [{"home": 5}, {"kafka": "broker:9092"}, {"timeout": "3"}])
def test_connect_error_names_argument_of_wrong_type(arguments):
    with pytest.raises(ledger.InvalidInput, match=f"^{next(iter(arguments))} "):
        ledger.connect(**arguments)


@pytest.mark.parametrize("erased", ["decision", "outcome"])
def test_output_is_readable_until_erased(any_store_ledger, erased):
    decision = any_store_ledger.first_agent.propose("pay", rationale="Due")
    finder, reference = any_store_ledger.client.connection.state_reader, Reference(id=parse_id(decision.id), zone=ZONE)
    assert finder.read_output(reference) is None
    with decision.execute() as running:
        running.output = "paid"
    assert finder.read_output(reference).endswith(b'"paid"')
    (outcome,) = any_store_ledger.client.timeline(kinds=["outcome"])
    any_store_ledger.admin.erase_event(decision.id if erased == "decision" else outcome.row()["id"])
    assert finder.look_up(ZONE, lookups.OUTCOME, reference.id) is None


def test_server_stops_on_index_error_during_query(served_ledger, monkeypatch):
    def raise_disk_full(*_):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr("ledger.backends.kafka.query_protocol.Query.sign_response", raise_disk_full)
    monkeypatch.setattr(remote_queries, "MAX_TIMEOUT_SECONDS", 3)
    assert connect_from_new_home(served_ledger).agent(A1).version("doc") == "v1"  # by folding
    served_ledger.gatekeeper.join(30)
    with pytest.raises(ledger.Unavailable, match="disk is full"):
        served_ledger.gatekeeper.stop()
