"""The JSON API, on both stores."""

import shutil
import sqlite3
from contextlib import closing

from ledger.audit.proofs import check_proof
from tests.console.support import propose_for_approval, propose_tool, run_console, wait_for_json
from tests.monitor.workloads import complete_decision, propose_duplicate_task, record_ungated_writes
from tests.support.harness import A1, ZONE, wait_until

OTHER_ZONE = "G1.U2.P1.Z1"


def get_summaries(client, **query):
    return [row["summary"] for row in client.get("timeline", params=query).json()["events"]]


def post_answer(client, decision, answer="approve"):
    binding = wait_for_json(client, f"approvals/{decision.id}")["binding"]
    return client.post(f"approvals/{decision.id}", json={"answer": answer, "binding": binding, "rationale": "Read it"})


def test_approvals_proofs_metrics_alerts_and_zone_changes_end_to_end(any_store_ledger):
    with run_console(any_store_ledger.client.home) as console:
        client = console.create_client("reviewer")
        complete_decision(any_store_ledger.first_agent, "task/1", batch="nightly")
        propose_duplicate_task(any_store_ledger.second_agent, "task/1")
        approved, rejected = (
            propose_for_approval(any_store_ledger.first_agent, reads={"order/17": "v1"}),
            propose_for_approval(any_store_ledger.second_agent),
        )
        wait_until(lambda: client.get("pulse").json()["awaiting_approval"] == 2)
        first = client.get("approvals", params={"limit": 1}).json()
        rest = client.get("approvals", params={"after": approved.id}).json()
        assert [(page["waiting"][0]["id"], page["more"]) for page in (first, rest)] == [
            (approved.id, True),
            (rejected.id, False),
        ]

        assert post_answer(client, approved).json() == {"state": "approved"}
        assert post_answer(client, rejected, "reject").json() == {"state": "rejected"}
        assert (approved.state, rejected.state) == ("approved", "rejected")
        detail = client.get(f"events/{approved.id}").json()
        assert detail["event"]["story"]["approved_by"] == ["reviewer"]
        assert {each["role"] for each in detail["signatures"]} == {"agent", "gatekeeper", "approver"}
        check_proof(client.get(f"events/{approved.id}/proof").content, any_store_ledger.client.home.founder)

        wait_until(lambda: client.get("overview").json()["attempts"] == 4)
        overview = client.get("overview").json()
        assert overview["zones"][0]["measured"]["conflict_rate"] == 0.25
        assert overview["batches"][0][1]["batch"] == "nightly"
        assert sum(each["attempts"] for each in client.get(f"zones/{ZONE}/series").json()) == 4

        record_ungated_writes(any_store_ledger.second_agent)
        (alert,) = wait_until(lambda: client.get("alerts").json()["alerts"])
        assert client.post(f"alerts/{alert['id']}/acknowledgement", json={}).json()["acknowledged_by"] == "reviewer"
        assert client.get("pulse").json()["alerts"] == 0

        root = console.create_client("root")
        digest = root.post(f"zones/{ZONE}/what-if", json={"strength": 0.7}).json()["seen"]
        assert root.patch(f"zones/{ZONE}", json={"strength": 0.7, "seen": digest}).status_code == 204
        assert root.get(f"zones/{ZONE}").json()["strength"] == 0.7
        assert root.get(f"zones/{ZONE}/frontier").json()["position"]["zones"] == 1


def test_new_zone_is_visible_only_within_scope(any_store_ledger):
    with run_console(any_store_ledger.client.home) as console:
        scoped_client, root_client = console.create_client("auditor", "G1.U1"), console.create_client("root")
        any_store_ledger.admin.add_zone(OTHER_ZONE)
        other_agent = any_store_ledger.add_agent(f"{OTHER_ZONE}.A1", zones=[ZONE])
        visible = any_store_ledger.first_agent.record("Ours")
        secret = other_agent.record("Secret", depends_on=[visible])
        held = propose_for_approval(other_agent, rationale="Secret")
        record_ungated_writes(other_agent)
        citing = any_store_ledger.first_agent.record("Cites theirs", depends_on=[secret])
        (alert,) = wait_until(lambda: root_client.get("alerts").json()["alerts"])
        wait_for_json(scoped_client, f"events/{citing.id}")
        wait_for_json(root_client, f"zones/{OTHER_ZONE}")

        hidden = [f"events/{secret.id}", f"events/{secret.id}/proof", f"approvals/{held.id}", f"alerts/{alert['id']}"]
        for path in [*hidden, *(f"zones/{OTHER_ZONE}{suffix}" for suffix in ("", "/series", "/frontier"))]:
            assert (root_client.get(path).status_code, scoped_client.get(path).status_code) == (200, 404), path
        for path in ("overview", "zones", "approvals", "alerts"):
            assert OTHER_ZONE in root_client.get(path).text
            assert OTHER_ZONE not in scoped_client.get(path).text, path
        for path in ("timeline", f"timeline?zone={OTHER_ZONE}", f"events/{visible.id}", f"events/{citing.id}"):
            assert "Secret" in root_client.get(path).text
            assert "Secret" not in scoped_client.get(path).raise_for_status().text, path
        assert scoped_client.get("pulse").json()["awaiting_approval"] == 0
        assert scoped_client.post(f"zones/{OTHER_ZONE}/what-if", json={"strength": 1}).status_code == 404


def test_timeline_paginates_without_gaps_and_skips_unchanged_zones(embedded, console):
    client = console.create_client("root")
    last = [embedded.first_agent.record(f"Note {number}") for number in range(5)][-1]
    wait_for_json(client, f"events/{last.id}")
    page = client.get("timeline", params={"agent": A1, "limit": 2}).json()
    older = get_summaries(client, agent=A1, before=page["events"][-1]["id"])
    assert [row["summary"] for row in page["events"]] + older == [f"Note {number}" for number in (4, 3, 2, 1, 0)]
    embedded.admin.add_zone(OTHER_ZONE)
    wait_until(lambda: get_summaries(client, zone=OTHER_ZONE))
    assert get_summaries(client, agent=A1, changed_since=client.get("pulse").json()["events"]) == []


def test_invalid_parameter_returns_400_with_cause(console):
    client = console.create_client("root")
    for path, cause in {
        "timeline?zone=north": "not a coordinate pattern",
        "timeline?since=soon": "not a time",
        "timeline?kind=gossip": "not a kind",
        "timeline?limit=100000": "limit",
        "events/17": "17",
    }.items():
        response = client.get(path)
        assert (response.status_code, cause in response.json()["detail"]) == (400, True), path


def test_approver_sees_stale_reads_and_can_request_tool_changes(embedded, console):
    client = console.create_client("reviewer")
    stale, tool = (
        propose_for_approval(embedded.first_agent, reads={"order/17": "v1"}),
        propose_tool(embedded.first_agent),
    )
    embedded.second_agent.record("Edited it", writes={"order/17": "v2"})
    assert "v2" in wait_until(lambda: wait_for_json(client, f"approvals/{stale.id}")["objections"])[0]
    assert post_answer(client, tool, "request_changes").is_success
    assert tool.state == "rejected"
    assert any("Changes requested: Read it" in each for each in get_summaries(client))


def test_deleted_index_is_rebuilt_and_truncated_log_is_reported(embedded, console):
    client = console.create_client("root")
    wait_for_json(client, f"events/{embedded.first_agent.record('Before').id}")
    with embedded.client.connection.replica.index.open_transaction():
        (embedded.home / "index").rename(embedded.home / "old")
    shutil.rmtree(embedded.home / "old")
    wait_for_json(client, f"events/{embedded.first_agent.record('After').id}")
    assert get_summaries(client, agent=A1) == ["After", "Before"]

    with closing(sqlite3.connect(embedded.home / "log.db")) as log, log:
        log.execute("DELETE FROM records WHERE zone = ? AND number > 2", (ZONE,))
    assert "record-loss" in wait_until(lambda: client.get("pulse").json()["faults"])[ZONE]
    assert get_summaries(client)
