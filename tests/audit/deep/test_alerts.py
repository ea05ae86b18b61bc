"""Value scanning, hot spots and acknowledgements."""

import shutil

import pytest

import ledger
from tests.audit.deep.workloads import execute_decision
from tests.monitor.workloads import record_ungated_writes
from tests.support.harness import A1, ZONE, run_cli


def get_alerts_of_kind(harness, kind):
    return [alert for alert in harness.client.alerts() if alert.kind == kind]


def is_replay_identical(harness):
    live = harness.client.alerts()
    shutil.rmtree(harness.home / "index")
    return harness.client.alerts() == live


def write_undeclared_resource(agent):
    with agent.propose("work", rationale="It is due").execute() as run:
        run.versions["payroll"] = 2


@pytest.mark.parametrize(
    ("run_action", "expected_text"),
    [
        (lambda agent: agent.propose("delete", rationale="Tidy"), "proposed 'delete'"),
        (lambda agent: agent.propose("work", rationale="Tidy", writes=["payroll"]), "worked on 'payroll'"),
        (lambda agent: agent.record("Did it", task="payroll"), "worked on 'payroll'"),
        (write_undeclared_resource, "worked on 'payroll'"),
    ],
)
def test_action_outside_declaration_opens_value_drift_alert(embedded, run_action, expected_text):
    declared = embedded.first_agent.declare("I handle orders", goals=["work"], domains=["order/*"])
    execute_decision(embedded.first_agent, "order/1", "It is due", writes=["order/1"], reads={"prices": "1"})
    execute_decision(embedded.second_agent, "anything", "It declared nothing")
    assert get_alerts_of_kind(embedded, "value_drift") == []
    run_action(embedded.first_agent)
    embedded.first_agent.declare("Now I handle everything")
    [alert] = get_alerts_of_kind(embedded, "value_drift")
    assert (alert.agent, alert.state, alert.events[0], expected_text in alert.summary) == (
        A1,
        "open",
        declared.id,
        True,
    )

    assert embedded.reviewer.acknowledge(alert, "Its job has changed").state == "closed"
    execute_decision(embedded.first_agent, "other", "It is due")
    assert [each.state for each in get_alerts_of_kind(embedded, "value_drift")] == ["closed"]
    assert is_replay_identical(embedded)


def test_acknowledged_alert_stays_open_and_keeps_first_acknowledger(any_store_ledger):
    record_ungated_writes(any_store_ledger.second_agent, 5)
    [alert] = any_store_ledger.client.alerts()
    any_store_ledger.admin.add_approver("elsewhere", "G1.U2")
    with pytest.raises(ledger.Refused):
        any_store_ledger.client.approver("elsewhere").acknowledge(alert.id)
    result = run_cli(
        any_store_ledger.home, "alerts", "--acknowledge", alert.id, "--as", "reviewer", "--rationale", "Looking"
    )
    assert "Acknowledged by reviewer. Looking" in result.output
    repeated = any_store_ledger.reviewer.acknowledge(alert, "Still looking")
    assert (repeated.state, repeated.acknowledged_by, repeated.acknowledgement) == ("open", "reviewer", "Looking")
    assert any_store_ledger.client.alerts() == [repeated]
    with pytest.raises(ledger.NotFound):
        any_store_ledger.reviewer.acknowledge(any_store_ledger.first_agent.record("No alert").id)
    assert run_cli(any_store_ledger.home, "alerts", "--acknowledge", alert.id).exit_code == 2
    assert any_store_ledger.client.verify().ok


def test_hot_spot_opens_above_twice_the_peer_load_and_closes(embedded, skip_ahead):
    embedded.admin.add_zone("G1.U1.P1.Z2")
    agents = [embedded.first_agent, embedded.add_agent("G1.U1.P1.Z2.A1")]

    def run_period(*loads):
        for agent, load in zip(agents, loads, strict=True):
            for _ in range(load):
                agent.record("Seen", wait=False)
            agent.flush()
        for seconds in (100, 201):
            skip_ahead(seconds)
            for agent in agents:
                agent.record("Seen")
        return [(alert.state, alert.summary.split()[0]) for alert in get_alerts_of_kind(embedded, "hot_spot")]

    assert run_period(0, 0) == run_period(200, 0) == run_period(900, 500) == []
    assert run_period(1100, 500) == run_period(1100, 0) == [("open", ZONE)]
    assert run_period(500, 500) == [("closed", ZONE)]
    assert is_replay_identical(embedded)
