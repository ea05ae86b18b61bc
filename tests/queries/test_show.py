import csv
import io
import json
import sqlite3
from contextlib import closing

import pytest

import ledger
from ledger.cli.event_details import print_event_details
from ledger.core.format.events import Erasure
from ledger.core.format.ids import format_id, parse_id
from ledger.queries.dependents import find_dependents
from ledger.queries.event_details import load_event_details
from ledger.storage import clock
from tests.queries.support import (
    REMOTE_ZONE,
    add_cross_zone_agent,
    append_batch,
    freeze_replica,
    get_replica,
    run_refund,
)
from tests.support.harness import A1, ZONE, run_cli

UNSAFE_TEXTS = [
    "=cmd()|'/c calc'!A1",
    " +1",
    "@SUM(A1)",
    "\t-2",
    "<script>\x1b[2J\x9b\u202egnp\r\nforged line",
    "[bold]x",
]


def test_show_includes_decision_history(any_store_ledger):
    check = any_store_ledger.first_agent.record("Seen twice", input={"order": 17}, output=b"\0")
    decision = run_refund(any_store_ledger, depends_on=[check])
    replica = freeze_replica(any_store_ledger)

    evidence = load_event_details(replica, check.id)
    assert (evidence.input.value, evidence.output.value, evidence.decision) == ({"order": 17}, b"\0", None)
    assert evidence.signature.key.endswith(any_store_ledger.client.home.keyring.get_public_key(A1).hex())

    row = json.loads(run_cli(any_store_ledger.home, "show", decision.id, "--json").stdout)
    details = row["story"]
    assert details["transitions"] == ["proposed", "validated", "approval_required", "approved", "executed", "completed"]
    assert (details["approved_by"], details["output"]["value"]) == (["reviewer"], {"paid": 40})
    assert "risk" in details["held_because"][0]
    assert "Nobody else has the task" in details["history"][1]["checks"][1]["words"]
    assert [(each["id"], each["standing"]) for each in row["depends_on"]] == [(check.id, "stands")]
    for step in details["history"]:
        assert "Checked the statement" in run_cli(any_store_ledger.home, "show", step["id"]).stdout


def test_show_explains_refusal(embedded):
    with pytest.raises(ledger.Refused) as refused:
        embedded.first_agent.propose("refund", rationale="Guess", depends_on=[format_id(clock.generate_id())])
    details = load_event_details(get_replica(embedded), refused.value.decision)
    assert "Record it first" in details.decision.ended_because
    assert details.dependencies[0].standing == "missing"


def test_wrong_verdict_is_excluded_from_history(embedded):
    decision = embedded.first_agent.propose("refund", rationale="Risky", risk=0.9)
    verdict = load_event_details(get_replica(embedded), decision.id).decision.history[1].event
    forged = verdict.model_copy(update={"id": clock.generate_id(), "state": "approved", "transitions": ["approved"]})
    append_batch(embedded, "gatekeeper", [forged])
    details = load_event_details(get_replica(embedded), decision.id).decision
    assert details.transitions[-1] == "approval_required"
    assert [each.event for each in details.disputed] == [forged]


def test_erased_missing_and_altered_values_have_distinct_statuses(embedded):
    erased, altered, intact = (embedded.first_agent.record("Seen", input=f"secret {number}").id for number in range(3))
    append_batch(
        embedded, "root", [Erasure(id=clock.generate_id(), events=[parse_id(erased)], before=None, rationale="Asked")]
    )
    replica = get_replica(embedded)
    with closing(sqlite3.connect(embedded.home / "log.db", isolation_level=None)) as sql:
        for key, bundle in sql.execute("SELECT key, bundle FROM payloads").fetchall():
            sql.execute("UPDATE payloads SET bundle = ? WHERE key = ?", (bundle.replace(b"secret 1", b"secret X"), key))
        assert [load_event_details(replica, each).input.status for each in (erased, altered, intact)] == [
            "erased",
            "altered",
            "verified",
        ]
        assert (
            "secret"
            not in run_cli(embedded.home, "show", erased).stdout + run_cli(embedded.home, "show", altered).stdout
        )
        sql.execute("DELETE FROM payloads")
    # The command opens a new replica; `replica` still has the verified value in its cache.
    assert json.loads(run_cli(embedded.home, "show", intact, "--json").stdout)["input"]["status"] == "missing"


def test_large_values_are_truncated_only_on_terminal(embedded, capsys, monkeypatch):
    details = load_event_details(get_replica(embedded), embedded.first_agent.record("Big", output="x" * 5000).id)
    for terminal, full, is_complete in ((False, False, True), (True, False, False), (True, True, True)):
        monkeypatch.setattr("sys.stdout.isatty", lambda terminal=terminal: terminal)
        print_event_details(details, full=full)
        assert ("x" * 5000 in capsys.readouterr().out) == is_complete


def test_dependents_are_transitive_and_cross_zones(any_store_ledger):
    cross_zone_agent = add_cross_zone_agent(any_store_ledger)
    source, unrelated = any_store_ledger.first_agent.record("source"), any_store_ledger.first_agent.record("unrelated")
    remote = cross_zone_agent.record("far", depends_on=[source])
    local = any_store_ledger.second_agent.record("near", depends_on=[remote, unrelated])
    both = any_store_ledger.first_agent.propose("act", rationale="both", depends_on=[local, remote])
    any_store_ledger.second_agent.record("beside", depends_on=[unrelated])
    actual = [
        (format_id(each.entry.event.id), each.entry.zone, each.depth)
        for each in find_dependents(freeze_replica(any_store_ledger), source.id)
    ]
    assert actual == [(remote.id, REMOTE_ZONE, 1), (local.id, ZONE, 2), (both.id, ZONE, 2)]
    assert run_cli(any_store_ledger.home, "dependents", both.id).stdout == "Nothing depends on it.\n"


def test_control_characters_and_formulas_are_escaped_in_terminal_and_csv(any_store_ledger):
    source = any_store_ledger.first_agent.record("source")
    ids = [
        any_store_ledger.first_agent.record(text, input={text: text}, depends_on=[source]).id for text in UNSAFE_TEXTS
    ]
    ids.append(
        any_store_ledger.first_agent.propose(
            UNSAFE_TEXTS[4], rationale=UNSAFE_TEXTS[4], task=UNSAFE_TEXTS[4], depends_on=[source]
        ).id
    )
    freeze_replica(any_store_ledger)
    commands = [["timeline"], ["timeline", "--csv"], ["dependents", source.id], *(["show", each] for each in ids[4:])]
    for command in commands:
        lines = (
            run_cli(any_store_ledger.home, *command, color=True).stdout.replace("\x1b[1m", "").replace("\x1b[4m", "")
        )
        lines = lines.replace("\x1b[0m", "").split("\n")
        assert all(line.isprintable() and not line.startswith("forged") for line in lines), command
    table = run_cli(any_store_ledger.home, "timeline", "--csv", "--kind", "evidence").stdout
    cells = [row["summary"] for row in csv.DictReader(io.StringIO(table))][1:]
    assert cells[:4] == ["'=cmd()|'/c calc'!A1", "' +1", "'@SUM(A1)", "\\t-2"]
    assert cells[4:] == ["<script>\\x1b[2J\\x9b\\u202egnp\\r\\nforged line", "[bold]x"]
