import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ledger.adapters.traces.formats import parse_spans
from tests.support.harness import ZONE, run_cli

TRACE_ID = "5f1c0a7e-93b2-4d61-8a0c-2e7d4b9f6c13"
TRACE = {"id": TRACE_ID, "name": "support", "timestamp": "2026-03-01T09:00:00.000Z", "sessionId": None, "input": "Hi"}
AGENT = {
    "id": "agent-step",
    "traceId": TRACE_ID,
    "type": "SPAN",
    "name": "agent",
    "startTime": "2026-03-01T09:00:01.000Z",
    "endTime": None,
    "parentObservationId": None,
}
TOOL = AGENT | {
    "id": "00a1b2c3d4e5f607",
    "type": "TOOL",
    "name": "refund",
    "endTime": "2026-03-01T09:00:03.500Z",
    "parentObservationId": "agent-step",
    "input": {"order": 17},
    "output": "done",
    "level": "ERROR",
    "statusMessage": "Declined",
}
BULK_TOOL = {
    "id": TOOL["id"],
    "trace_id": TRACE_ID,
    "type": "TOOL",
    "name": "refund",
    "start_time": "2026-03-01 09:00:01.000000",
    "parent_observation_id": "agent-step",
}
DOWNLOAD = {"trace": TRACE | {"observations": [AGENT, TOOL | {"input": None}]}, "observations": [TOOL, AGENT]}


def run_ingest(harness, path, content):
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return run_cli(harness.home, "ingest", path, "--zone", ZONE, "--json")


def test_download_is_imported_with_its_tree_and_values(any_store_ledger, tmp_path):
    assert json.loads(run_ingest(any_store_ledger, tmp_path / "trace.json", DOWNLOAD).stdout)["added"] == 3
    trace, agent, tool = (
        any_store_ledger.client.show(entry.row()["id"])
        for entry in any_store_ledger.client.timeline(kinds=["evidence"])
    )
    assert [each.dependencies[0].entry for each in (agent, tool)] == [trace.entry, agent.entry]
    assert (trace.input.value["arguments"], tool.input.value["arguments"]) == ("Hi", {"order": 17})
    status = {"level": "ERROR", "status_message": "Declined"}
    assert tool.output.value == {"result": "done", "status": status, "events": [], "seconds": 2.5}


@pytest.mark.parametrize(
    ("document", "expected_names"),
    [
        (TRACE | {"observations": [AGENT, TOOL]}, {"support", "agent", "refund"}),
        ({"trace": TRACE | {"observations": [AGENT, TOOL]}}, {"support", "agent", "refund"}),
        ({"data": [AGENT, TOOL], "meta": {"page": 1}}, {"agent", "refund"}),
        ({"data": [TRACE | {"observations": ["agent-step"]}]}, {"support"}),
        ([BULK_TOOL], {"refund"}),
    ],
)
def test_every_export_gives_a_span_the_same_identity(document, expected_names):
    def get_identities(document):
        return {span.name: (span.trace_id, span.span_id, span.start) for span in parse_spans(document)}

    expected = get_identities(DOWNLOAD)
    assert get_identities(document) == {name: expected[name] for name in expected_names}
    assert expected["refund"][:2] == (bytes.fromhex(TRACE_ID.replace("-", "")), bytes.fromhex(TOOL["id"]))


def test_unsupported_export_is_named(embedded, tmp_path):
    ids = {"id": TRACE_ID, "trace_id": TRACE_ID}
    exports = {
        "LangSmith": [ids | {"run_type": "chain", "start_time": "2026-03-01T09:00:00"}],
        "Zipkin": [[{"traceId": "ab", "id": "cd", "timestamp": 1, "localEndpoint": {"serviceName": "shop"}}]],
        "OpenAI Agents SDK": {"data": [{"object": "trace.span", "trace_id": "trace_1", "span_data": {}}]},
        "Braintrust": [{"id": "a", "span_id": "b", "root_span_id": "b", "span_parents": []}],
        "CSV": b'"id","timestamp"\n"a","2026-03-01"\n',
        "Parquet": b"PAR1\x15\x04",
    }
    for name, content in exports.items():
        result = run_ingest(embedded, tmp_path / "export", content)
        assert (result.exit_code, f"in the {name} format" in result.stderr) == (2, True)


field_names = st.sampled_from([*TRACE, *TOOL, *DOWNLOAD])
json_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=4) | st.sampled_from([TRACE, TOOL]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(field_names, inner, max_size=3),
    max_leaves=5,
)


@given(st.sampled_from([DOWNLOAD, TRACE, TOOL]), st.dictionaries(field_names, json_values, max_size=3))
@settings(deadline=None, max_examples=300, database=None, derandomize=True)
def test_malformed_export_gives_valid_spans_or_a_value_error(document, replaced_fields):
    with suppress(ValueError):
        for span in parse_spans(document | replaced_fields):
            assert (len(span.trace_id), len(span.span_id)) == (16, 8)
