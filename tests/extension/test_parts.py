"""The graph, the model's client and search by meaning, none of which needs a ledger."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import ledger
from ledger.extension import Capability, CapabilityGraph, OpenAIModel, Plan, Role, Subtask
from ledger.extension.embeddings import MeaningFinder
from ledger.extension.search import FullTextSearch
from ledger.extension.statistics import estimate_hours_to_cover


def test_gap_is_dependency_closure_minus_held_capabilities():
    graph = CapabilityGraph()
    needs = {"report": ["chart", "load"], "chart": ["scale"], "scale": [], "load": [], "send": ["sign"], "other": []}
    described = [Capability(name, dependencies=each) for name, each in needs.items()]
    graph.update_capabilities([*described, Capability("sign", risk="critical")], hold=["load"])
    gap = graph.compute_gap(["report"], Role(), mean_attempt_count=1.5)
    assert (gap.course, gap.synthesizable, gap.effort) == ("extend", ["scale", "chart", "report"], 4.5)
    assert graph.compute_gap(["load"], Role()).course == "execute"
    assert list(graph.compute_gap(["send", "scale", "unheard_of"], Role()).needs_a_person) == [
        "sign",
        "send",
        "unheard_of",
    ]
    assert graph.compute_gap(["scale"], Role(domains=["text"])).course == "escalate"
    graph.update_capabilities([Capability("fetch", interface={"hosts": ["example.org"]})])
    assert [graph.compute_gap(["fetch"], Role(hosts=hosts)).course for hosts in ([], ["example.org"])] == [
        "escalate",
        "extend",
    ]


def test_cyclic_update_leaves_graph_unchanged():
    graph = CapabilityGraph()
    graph.update_capabilities(Capability(f"c{n}", dependencies=[f"c{n + 1}"]) for n in range(5000))
    with pytest.raises(ledger.InvalidInput, match="cycle"):
        graph.update_capabilities([Capability("new"), Capability("c5000", dependencies=["c0"])], hold=["new"])
    assert (len(graph.capabilities), graph.held_names) == (5000, set())


@pytest.mark.parametrize("subtasks", [[], [Subtask("a", "f", uses={"x": "a"})], [Subtask("a", "f", uses={"x": "b"})]])
def test_plan_must_be_nonempty_dag(subtasks):
    with pytest.raises(ledger.InvalidInput):
        Plan("goal", subtasks)


def test_hours_to_cover_matches_reference_value():
    assert estimate_hours_to_cover(30, 0.87, 1) == pytest.approx(34.5, abs=0.05)


def test_full_text_and_embedding_search_rank_descriptions():
    texts = ["Reverse a string", "The arithmetic mean of some numbers", "Send an email"]
    assert FullTextSearch().rank_texts("sending emails", texts) == [2]
    assert FullTextSearch().rank_texts("average value", texts) == []
    finder = MeaningFinder()
    assert [finder.rank_texts(query, texts)[0] for query in ("flip text backwards", "average value", "notify")] == [
        0,
        1,
        2,
    ]


def test_openai_model_uses_chat_api_and_withholds_environment_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.append(
                (self.headers["Authorization"], json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            self.send_response(200 if len(requests) == 1 else 404)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(b'{"choices": [{"message": {"content": "hello"}}]}')

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        model = OpenAIModel("small", f"http://127.0.0.1:{server.server_port}/v1", max_tokens=9)
        assert model("hi") == "hello"
        with pytest.raises(ledger.Unavailable, match="small"):
            model("hi")
        server.shutdown()
    assert requests[0] == (
        "Bearer none",
        {"model": "small", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 9},
    )
