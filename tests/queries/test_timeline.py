import json
import shutil
import threading
import tracemalloc
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import combinations, islice
from random import Random

import pytest

from ledger.audit import timeline as timeline_module
from ledger.audit.query import Query
from ledger.audit.summaries import SUMMARIES, summary
from ledger.audit.timeline import follow_timeline, timeline
from ledger.core.format import events
from ledger.core.format.ids import format_id, parse_id
from ledger.core.format.values import NULL_HASH
from ledger.errors import InvalidInput
from ledger.storage import clock, search
from tests.queries.support import (
    REMOTE_ZONE,
    add_cross_zone_agent,
    append_batch,
    freeze_replica,
    get_replica,
    run_refund,
    run_sample_workload,
    scan_timeline,
)
from tests.support.harness import A1, A2, ZONE, run_cli

YEAR = 365 * 86_400 * 10**6


def make_evidence(rationale):
    hashes = {"input_hash": NULL_HASH, "output_hash": NULL_HASH}
    return events.Evidence(
        id=clock.generate_id(), time=0, rationale=rationale, type="observation", confidence=None, context=None, **hashes
    )


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(timeline_module, "_BATCHES_PER_SEARCH", 3)
    monkeypatch.setattr(timeline_module, "_WINDOW_EVENTS", (40, 160))
    monkeypatch.setattr(search, "_MAX_SCANNED_POSITIONS", 70)


def test_order_matches_replay_in_both_directions_and_after_index_deletion(any_store_ledger, small_pages):
    run_sample_workload(any_store_ledger)
    replica = freeze_replica(any_store_ledger)
    expected = scan_timeline(replica)
    assert list(timeline(replica)) == expected
    assert list(timeline(replica, newest_first=True)) == expected[::-1]
    for count in (0, 7, 100, 10_000):
        assert list(timeline(replica, last=count)) == expected[max(len(expected) - count, 0) :]
    for index in (0, 30, 170, len(expected) - 1):
        assert list(islice(timeline(replica, after=expected[index].sort_key), 9)) == expected[index + 1 : index + 10]
        assert (
            list(timeline(replica, before=format_id(expected[index].event.id), last=9))
            == expected[max(index - 9, 0) : index]
        )

    iterator = timeline(replica)
    first = next(iterator)
    shutil.rmtree(any_store_ledger.home / "index")
    assert [first, *iterator] == list(timeline(replica)) == expected


def test_search_skips_blocks_without_matches_and_finds_all_matches(embedded, small_pages, monkeypatch):
    monkeypatch.setattr(search, "MAX_BATCH_EVENTS", 8)
    monkeypatch.setattr(search, "BLOCK_SIZE", 16)
    shutil.rmtree(embedded.home / "index")
    random = Random(0)
    for number in range(400):
        is_rare = number % 97 in (11, 12)
        append_batch(embedded, A2 if is_rare else A1, [make_evidence("Seen") for _ in range(random.randint(1, 8))])
    replica = freeze_replica(embedded)
    expected = [entry for entry in scan_timeline(replica) if entry.agent == A2]
    searches = []
    monkeypatch.setattr(
        timeline_module,
        "search_batches",
        lambda *args, **kwargs: searches.append(1) or search.search_batches(*args, **kwargs),
    )
    query = Query(zone=ZONE, agent=A2)
    assert list(timeline(replica, query)) == expected
    assert list(timeline(replica, query, newest_first=True)) == expected[::-1]
    assert len(searches) < 16  # 52 without skipping, at a stride of 70 positions
    for index, entry in enumerate(expected):
        assert list(timeline(replica, query, after=entry.sort_key)) == expected[index + 1 :]
        assert list(timeline(replica, query, before=entry.sort_key, newest_first=True)) == expected[:index][::-1]


def test_order_is_causal_despite_clock_skew(any_store_ledger):
    cross_zone_agent, chain = add_cross_zone_agent(any_store_ledger), []
    for time in (clock.now() + YEAR, clock.now() - YEAR, 2**63 - 1, -(2**63), clock.now() + 50 * 10**6):
        cause = make_evidence("cause")
        append_batch(any_store_ledger, A1, [cause], time=time)
        cited = cross_zone_agent.record("cites the other zone", depends_on=[format_id(cause.id)])
        moved = cross_zone_agent.record("same writer, other zone", zone=ZONE)
        back = cross_zone_agent.record("and back")
        late = make_evidence("written later, by a slow clock")
        append_batch(
            any_store_ledger, f"{REMOTE_ZONE}.A1", [late], time=time - YEAR if time > 0 else time, zone=REMOTE_ZONE
        )
        chain.append([cause.id, *(parse_id(each.id) for each in (cited, moved, back)), late.id])
    entries = list(timeline(freeze_replica(any_store_ledger)))
    for ids in chain:
        assert [entry.event.id for entry in entries if entry.event.id in ids] == ids
    assert entries[-1].lamport < clock.now() + 3600 * 10**6


def test_single_and_paired_filters_match_full_scan(any_store_ledger, small_pages):
    first, _ = run_sample_workload(any_store_ledger)
    replica = freeze_replica(any_store_ledger)
    all_entries = scan_timeline(replica)
    proposals = {each.event.id: each for each in all_entries if each.kind == "proposal"}
    timestamp = proposals[parse_id(first.id)].time
    boundary = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=timestamp)

    def extract_filter_fields(entry):
        row = entry.row()
        row |= row.get("context") or {}
        decision = row["id"] if entry.kind == "proposal" else row.get("decision")
        rows = [row, *([proposals[parse_id(decision)].row()] if decision else [])]
        names = {name for each in rows for part in ("reads", "writes", "versions") for name in each.get(part, ())}
        return {
            "decision": decision,
            "tasks": {each.get("task") for each in rows},
            "names": names | {row.get("resource")},
        }

    filters = [
        ("zone", "G1.U1.P1", lambda entry: entry.zone == ZONE),
        ("agent", "G1.U*.P1.Z1.A1", lambda entry: entry.agent == A1),
        ("agent", "reviewer", lambda entry: entry.agent == "reviewer"),
        ("agent", "courier", lambda entry: entry.agent == f"{REMOTE_ZONE}.A1"),
        ("decision", first.id, lambda entry: extract_filter_fields(entry)["decision"] == first.id),
        ("resource", "order/17", lambda entry: "order/17" in extract_filter_fields(entry)["names"]),
        ("resource", "order/18", lambda entry: "order/18" in extract_filter_fields(entry)["names"]),
        ("task", "refund/17", lambda entry: "refund/17" in extract_filter_fields(entry)["tasks"]),
        ("kinds", ("verdict", "evidence"), lambda entry: entry.kind in ("verdict", "evidence")),
        ("since", boundary, lambda entry: entry.time >= timestamp),
        ("until", boundary, lambda entry: entry.time < timestamp),
        ("bookkeeping", False, lambda entry: entry.kind not in ("tick", "checkpoint", "anchor")),
    ]
    for name, value, predicate in filters:
        expected, query = list(filter(predicate, all_entries)), Query(**{name: value})
        assert 0 < len(expected) < len(all_entries), name
        assert list(timeline(replica, query)) == expected, name
        assert list(timeline(replica, query, newest_first=True)) == expected[::-1], name
        assert [each for each in all_entries[-30:] if query.matches_entry(replica, each)] == list(
            filter(predicate, all_entries[-30:])
        )
    pairs = [
        (first_filter, second_filter)
        for first_filter, second_filter in combinations(filters, 2)
        if first_filter[0] != second_filter[0]
    ]
    for first_filter, second_filter in pairs[:: 6 if any_store_ledger.bootstrap else 1]:
        actual = list(timeline(replica, Query(**dict([first_filter[:2], second_filter[:2]]))))
        assert actual == [each for each in all_entries if first_filter[2](each) and second_filter[2](each)], (
            first_filter[:2],
            second_filter[:2],
        )


def test_pages_and_filters_decode_few_records(embedded, monkeypatch):
    decision = run_refund(embedded)
    for number in range(1000):
        append_batch(embedded, A1, [make_evidence(str(number))])
    replica, decoded_records = freeze_replica(embedded), []
    middle = list(timeline(replica))[500].sort_key
    monkeypatch.setattr(
        timeline_module,
        "open_record",
        lambda record, real=timeline_module.open_record: decoded_records.append(1) or real(record),
    )
    for options in (
        {"last": 5},
        {"before": middle, "last": 5},
        {"after": middle},
        {"query": Query(task="refund/17")},
        {"query": Query(decision=decision.id)},
        {"query": Query(agent="reviewer")},
        {"query": Query(kinds=["outcome"])},
    ):
        decoded_records.clear()
        assert list(islice(timeline(replica, **options), 5))
        assert len(decoded_records) <= (256 if {"last", "after"} & options.keys() else 10), options


def test_duplicate_verdicts_and_facts_are_omitted(any_store_ledger):
    add_cross_zone_agent(any_store_ledger).record("cites", depends_on=[any_store_ledger.first_agent.record("cause")])
    replica = freeze_replica(any_store_ledger)
    before = list(timeline(replica, Query(zone=REMOTE_ZONE, kinds=["verdict", "fact"])))
    assert {each.kind for each in before} == {"verdict", "fact"}
    append_batch(any_store_ledger, "gatekeeper", [each.event for each in before], zone=REMOTE_ZONE)
    assert list(timeline(replica, Query(zone=REMOTE_ZONE, kinds=["verdict", "fact"]))) == before


def test_paused_reader_does_not_block_writers(embedded):
    iterator = timeline(get_replica(embedded))
    next(iterator)
    writer = threading.Thread(target=embedded.first_agent.record, args=["meanwhile"])
    writer.start()
    writer.join(30)
    assert not writer.is_alive()
    assert "evidence" not in {each.kind for each in iterator}


def test_every_event_kind_has_summary():
    assert SUMMARIES.keys() == events.KINDS.keys()
    common_fields = {"id": bytes(16), "decision": bytes(15) + b"\xab", "rationale": "why"}
    build_event = lambda kind, **fields: kind.model_construct(**common_fields, **fields)  # noqa: E731
    carried = [events.Carried(name="task/1", version=None, agent=A1, event=bytes(16))]
    samples = [events.Sample(position=1, hash=bytes(32), reason="gap")]
    for event, expected_text in [
        (build_event(events.Renewal), "more time for decision …000000ab"),
        (build_event(events.Cancellation), "cancelled decision …000000ab: why"),
        (build_event(events.Settlement, happened=False), "had no effect: why"),
        (build_event(events.Finding, target=bytes(16), judgement="invalid"), "invalid: why"),
        (build_event(events.Tick), "the time"),
        (build_event(events.DiscardNote, count=2, samples=samples), "2 so far: gap"),
        (build_event(events.RootRotation), "new root key"),
        (build_event(events.RulesUpgrade, rules=2), "version 2"),
        (build_event(events.Revocation, key=bytes(32)), "revoked the key 0000"),
        (build_event(events.Handover, source=REMOTE_ZONE, carried=carried), f"{REMOTE_ZONE}: task/1"),
        (build_event(events.Loss, lost_size=9), "9 events: why"),
        (build_event(events.ClockReset), "clock: why"),
        (build_event(events.Erasure, events=[], before=5), "the first 5 events: why"),
    ]:
        assert expected_text in summary(event)


def test_follow_yields_past_then_new_events(embedded):
    for rationale in ("old", "recent"):
        embedded.first_agent.record(rationale)
    with closing(follow_timeline(get_replica(embedded), Query(agent=A1), last=1)) as entries:
        assert next(entries).event.rationale == "recent"
        embedded.second_agent.record("another agent's")
        embedded.first_agent.record("new")
        assert next(entries).event.rationale == "new"
    assert "recent" in run_cli(embedded.home, "timeline", "-f", "--agent", A1, "--first", 2).stdout


def test_memory_use_is_independent_of_batch_count(embedded, monkeypatch):
    monkeypatch.setattr(timeline_module, "_WINDOW_BYTES", 2**18)
    zones = [f"G1.U1.P{number}.Z1" for number in range(2, 42)]
    for zone in zones:
        embedded.admin.add_zone(zone)
    embedded.admin.add_agent(A1, zones="G1")
    timestamp = clock.now()
    for zone in zones:  # at one time, so that all the batches interleave
        append_batch(embedded, A1, [make_evidence("x" * 50_000) for _ in range(6)], time=timestamp, zone=zone)
    entries = timeline(get_replica(embedded), Query(kinds=["evidence"]))
    tracemalloc.start()
    actual_zones = [entry.zone for entry in entries]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert actual_zones == zones * 6
    assert peak < 40 * 6 * 50_000 / 3


def test_bookkeeping_is_hidden_in_table_but_not_in_json(embedded):
    recorded = embedded.first_agent.record("Order 17 was paid twice")
    rows = [json.loads(line) for line in run_cli(embedded.home, "timeline", "--json").stdout.splitlines()]
    (row,) = (each for each in rows if each["kind"] == "evidence")
    assert (row["id"], row["agent"], row["zone"], row["rationale"]) == (
        recorded.id,
        A1,
        ZONE,
        "Order 17 was paid twice",
    )
    assert "checkpoint" in {each["kind"] for each in rows}
    assert "sealed" not in run_cli(embedded.home, "timeline").stdout
    assert "sealed" in run_cli(embedded.home, "timeline", "--all").stdout
    assert "paid twice" in run_cli(embedded.home, "timeline", "--last", 1, "--since", "1h").stdout


@pytest.mark.parametrize(
    "arguments",
    [["--kind", "nope"], ["--zone", "Z"], ["--since", "soon"], ["--until", "9" * 30 + "d"], ["--decision", "7"],
     ["--after", "0" * 32], ["--task", "\udc80"], ["--last", "-1"], ["--csv", "--json"]],
)  # fmt: skip
def test_invalid_arguments_are_refused(embedded, arguments):
    assert run_cli(embedded.home, "timeline", *arguments).exit_code == 2


def test_invalid_query_is_refused_at_construction():
    with pytest.raises(InvalidInput, match="the kinds are"):
        Query(kinds=["evidense"])
