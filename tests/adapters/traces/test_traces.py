import json
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link

import ledger
from ledger.adapters.traces import import_spans, importer, importing, read_spans
from ledger.adapters.traces.exporter import LedgerSpanExporter, LedgerSpanProcessor
from ledger.adapters.traces.formats import parse_spans
from tests.support.harness import ZONE, run_cli
from tests.support.paths import PROJECT_DIRECTORY

DATA = PROJECT_DIRECTORY.parent / "shared/data"
TRACE, ROOT, CHILD = 0xAB << 100 | 7, 0x0C << 56 | 1, 0xFD << 56 | 2
START = 1_700_000_000_123_456_000
ARGUMENTS = '{"key": "sk-live-4711"}'
SPAN_TREE = [(CHILD, ROOT, "execute_tool é"), (ROOT, 0, "invoke_agent")]  # the parent comes last


def make_otlp_batches(format_id, tree=SPAN_TREE, scopes="scopeSpans"):
    attributes = [
        {"key": "gen_ai.tool.call.arguments", "value": {"stringValue": ARGUMENTS}},
        {"key": "tokens", "value": {"intValue": "12"}},
    ]
    spans = [
        {
            "traceId": format_id(TRACE, 16),
            "spanId": format_id(id, 8),
            "parentSpanId": format_id(parent, 8) if parent else "",
        }
        | {"name": name, "startTimeUnixNano": str(START), "attributes": attributes}
        for id, parent, name in tree
    ]
    return [{scopes: [{"spans": spans}]}]


def make_flat_spans(format_id, start=START, tree=SPAN_TREE):
    return [
        {
            "trace_id": format_id(TRACE, 16),
            "span_id": format_id(id, 8),
            "parent_span_id": format_id(parent, 8) if parent else None,
        }
        | {"name": name, "start_time": start, "attributes": {"gen_ai.tool.call.arguments": ARGUMENTS, "tokens": 12}}
        for id, parent, name in tree
    ]


def make_jaeger_export():
    tags = [
        {"key": "gen_ai.tool.call.arguments", "type": "string", "value": ARGUMENTS},
        {"key": "tokens", "type": "int64", "value": 12},
    ]
    spans = [
        {"traceID": f"{TRACE:x}", "spanID": f"{id:x}", "operationName": name, "startTime": START // 1000, "tags": tags}
        | {"references": [{"refType": "CHILD_OF", "traceID": f"{TRACE:x}", "spanID": f"{parent:x}"}] * bool(parent)}
        | {"duration": 5, "processID": "p1", "logs": None}
        for id, parent, name in SPAN_TREE
    ]
    return {"data": [{"traceID": f"{TRACE:x}", "spans": spans, "processes": {"p1": {"serviceName": "s"}}}]}


def format_hex(number, size):
    return number.to_bytes(size).hex().upper()


def format_base64(number, size):
    return b64encode(number.to_bytes(size)).decode()


def encode_json_lines(*documents, encoding="utf-8"):
    return "".join(f"{json.dumps(each, ensure_ascii=False)}\r\n\r\n" for each in documents).encode(encoding)


TRACE_FILES = {
    "otlp": encode_json_lines({"resourceSpans": make_otlp_batches(format_hex)}),
    "otlp lines": encode_json_lines(
        {}, *({"resourceSpans": make_otlp_batches(format_hex, [each])} for each in SPAN_TREE), encoding="utf-8-sig"
    ),
    "protobuf": ParseDict(
        {"resourceSpans": make_otlp_batches(format_base64)}, ExportTraceServiceRequest()
    ).SerializeToString(),
    "tempo": encode_json_lines({"batches": make_otlp_batches(format_base64, scopes="instrumentationLibrarySpans")}),
    "tempo v2": b"\n" + encode_json_lines({"trace": {"resourceSpans": make_otlp_batches(format_base64)}}),
    "jaeger": encode_json_lines(make_jaeger_export()),
    "integers": encode_json_lines(make_flat_spans(lambda number, _: number), encoding="utf-16"),
    "microseconds": encode_json_lines({"spans": make_flat_spans(format_hex, START // 1000)}),
    "iso lines": encode_json_lines(*make_flat_spans(lambda number, _: hex(number), "2023-11-14T23:13:20.123456+01:00")),
}


@pytest.fixture
def write_trace(tmp_path):
    def write_file(data):
        (tmp_path / "trace").write_bytes(data)
        return tmp_path / "trace"

    return write_file


def run_ingest(harness, path):
    result = run_cli(harness.home, "ingest", path, "--zone", ZONE, "--json")
    assert result.exit_code == 0, result.stderr
    report = json.loads(result.stdout)
    return report["spans"], report["added"]


def list_evidence(harness):
    return list(harness.client.timeline(kinds=["evidence"]))


def list_parents(harness):
    names = {entry.event.id: entry.event.rationale.split()[-1] for entry in list_evidence(harness)}
    return [
        (names[entry.event.id], [names.get(each.id, "missing") for each in entry.event.context.dependencies])
        for entry in list_evidence(harness)
    ]


@pytest.mark.parametrize("format_name", TRACE_FILES)
def test_every_format_gives_the_same_spans(format_name, write_trace):
    attributes = {"gen_ai.tool.call.arguments": ARGUMENTS, "tokens": 12}
    assert [
        (span.trace_id, span.span_id, span.parent_id, span.name, span.start, span.attributes)
        for span in read_spans(write_trace(TRACE_FILES[format_name]))
    ] == [
        (TRACE.to_bytes(16), id.to_bytes(8), parent.to_bytes(8) if parent else None, name, START, attributes)
        for id, parent, name in SPAN_TREE
    ]


def test_trace_is_imported_once_by_importer_with_values_outside_log(any_store_ledger, write_trace):
    assert [
        run_ingest(any_store_ledger, write_trace(TRACE_FILES[format_name]))
        for format_name in ("otlp", "jaeger", "protobuf")
    ] == [(2, 2), (2, 0), (2, 0)]
    assert list_parents(any_store_ledger) == [("invoke_agent", []), ("é", ["invoke_agent"])]
    child = list_evidence(any_store_ledger)[1]
    assert (child.agent, child.event.context.imported_from, child.event.time) == (f"{ZONE}.A0", "trace", START // 1000)
    assert any_store_ledger.client.show(child.row()["id"]).input.value["arguments"] == ARGUMENTS
    assert not any(b"sk-live" in record for _, record in any_store_ledger.client.connection.replica.log.read(ZONE))
    assert any_store_ledger.client.verify().ok


def test_parents_may_be_missing_or_cyclic(embedded, write_trace):
    tree = [(1, 2, "a"), (2, 1, "b"), (3, 3, "itself"), (4, 9, "orphan"), (4, 9, "orphan")]
    assert run_ingest(embedded, write_trace(encode_json_lines(make_flat_spans(format_hex, tree=tree)))) == (5, 4)
    assert list_parents(embedded) == [("b", []), ("a", ["b"]), ("itself", []), ("orphan", ["missing"])]
    assert run_ingest(embedded, write_trace(encode_json_lines(make_flat_spans(format_hex, tree=[(9, 4, "late")])))) == (
        1,
        1,
    )
    assert list_parents(embedded)[3:] == [("orphan", ["late"]), ("late", ["orphan"])]
    assert len(list(embedded.client.dependents(list_evidence(embedded)[3].row()["id"]))) in (1, 2)
    assert embedded.client.verify().ok
    assert embedded.client.alerts() == []


def test_concurrent_importers_add_each_span_once(embedded, monkeypatch):
    monkeypatch.setattr("ledger.adapters.traces.importing.BATCH_SIZE", 200)
    spans = list(parse_spans(make_flat_spans(format_hex, tree=[(id, id + 1, "step") for id in range(1, 1101)])))

    def run_import(_):
        with ledger.connect(embedded.home) as client:
            return import_spans(importer(client, ZONE), spans, "race")

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(run_import, range(3))) == len(list_evidence(embedded)) == 1100


def test_invalid_file_imports_nothing_and_error_names_cause(embedded, write_trace):
    valid_span, other_span = make_flat_spans(format_hex)
    cases = {
        b"": "empty",
        TRACE_FILES["otlp"][:-20]: "not valid JSON",
        TRACE_FILES["protobuf"][:-5]: "truncated",
        b"\x1f\x8b\x08\xff": "compressed",
        b"[" * 100_000: "nested too deeply",
        encode_json_lines({"hello": 1}): "span 1: the trace id is missing",
        encode_json_lines({"resourceSpans": [{"spans": [valid_span]}]}): "'scopeSpans' is missing",
        encode_json_lines([valid_span, other_span | {"span_id": 1.5e18}]): "span 2: expected the span id",
        encode_json_lines([valid_span, other_span | {"start_time": "yesterday"}]): "span 2: expected the start time",
        json.dumps([valid_span, other_span | {"attributes": {"a": "\ud800"}}]).encode(): "lone surrogate",
    }
    for data, cause in cases.items():
        result = run_cli(embedded.home, "ingest", write_trace(data), "--zone", ZONE)
        assert result.exit_code == 2
        assert cause in result.stderr
    assert run_cli(embedded.home, "ingest", write_trace(TRACE_FILES["otlp"]), "--zone", "G1.U1.P1.Z9").exit_code == 2
    assert list_evidence(embedded) == []


def test_live_spans_match_sdk_json_export(embedded, write_trace):
    provider, memory_exporter, exporter = (
        TracerProvider(),
        InMemorySpanExporter(),
        LedgerSpanExporter(embedded.first_agent),
    )
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.add_span_processor(SimpleSpanProcessor(memory_exporter))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("parent"):
        tracer.start_span("child", attributes={"input.value": "in", "output.value": "out", "list": [1, 2]}).end()
    provider.shutdown()

    assert list_parents(embedded) == [("child", ["parent"]), ("parent", [])]
    details = embedded.client.show(list_evidence(embedded)[0].row()["id"])
    assert (details.input.value["arguments"], details.input.value["attributes"]) == ("in", {"list": [1, 2]})
    assert details.output.value["result"] == "out"
    assert run_ingest(
        embedded, write_trace("\n".join(span.to_json() for span in memory_exporter.get_finished_spans()).encode())
    ) == (2, 0)

    embedded.admin.revoke_keys(embedded.first_agent.name)
    unrecorded = TracerProvider().get_tracer("test").start_span("late")
    unrecorded.end()
    assert exporter.export([unrecorded]) == SpanExportResult.FAILURE


def test_burst_of_live_spans_is_fully_recorded_with_links_and_scope(any_store_ledger):
    provider = TracerProvider()
    provider.add_span_processor(LedgerSpanProcessor(any_store_ledger.first_agent))
    tracer = provider.get_tracer("shop")
    for _ in range(2100):  # more than the SDK's queue or our buffer holds
        (last := tracer.start_span("step")).end()
    tracer.start_span("linked", links=[Link(last.get_span_context())]).end()
    provider.shutdown()
    entries = list_evidence(any_store_ledger)
    stored_input = any_store_ledger.client.show(entries[-1].row()["id"]).input.value
    assert (len(entries), len(stored_input["links"]), stored_input["scope"]["name"]) == (2101, 1, "shop")


def test_invalid_live_span_does_not_discard_its_batch(embedded):
    spans = [TracerProvider().get_tracer("test").start_span(name) for name in ("a", "\ud800", "b")]
    for span in spans:
        span.end()
    assert LedgerSpanExporter(embedded.first_agent).export(spans) == SpanExportResult.FAILURE
    assert list_parents(embedded) == [("a", []), ("b", [])]


@pytest.mark.skipif(not DATA.exists(), reason="the public traces are not beside the checkout")
def test_public_traces_import_with_the_right_count(embedded):
    counts = {
        "otlp-proto/trace.json": 1,
        "agent-prism/rag_earnings_agent.json": 18,
        "strands-evals/openai_agents_genai_live_spans.json": 17,
        "strands-evals/adk_live_spans.json": 7,
    }
    for name, count in counts.items():
        assert [run_ingest(embedded, DATA / name) for _ in range(2)] == [(count, count), (count, 0)]


def test_example_runs():
    command = [sys.executable, PROJECT_DIRECTORY / "examples/traces.py"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert 'execute_tool refund {"order": 17}' in output
    assert "verifies: True" in output


def test_span_that_two_hosts_write_at_once_is_listed_once(any_store_ledger):
    (span, _) = parse_spans(json.loads(TRACE_FILES["jaeger"]))
    for agent in (any_store_ledger.first_agent, any_store_ledger.second_agent):
        importing.buffer_span(agent, span, "trace")
        agent.flush()
    assert [entry.agent for entry in any_store_ledger.client.timeline(kinds=["evidence"])] == [
        any_store_ledger.first_agent.name
    ]
    assert any_store_ledger.client.verify().ok
