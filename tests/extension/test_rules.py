"""What the gate refuses of an agent that does not go through the toolbox."""

import json

import pytest

import ledger
from ledger.client.principal_client import build_event
from ledger.client.wait_strategy import run_sync
from ledger.core.explain import require_allowed
from ledger.core.format import values
from ledger.core.format.events import Reference
from ledger.core.format.events.tool_events import (
    IMPORT,
    SYNTHESIZE,
    Dossier,
    Exposure,
    ToolCall,
    ToolImport,
    ToolRegistration,
)
from ledger.core.format.ids import parse_id
from ledger.core.tool_state import build_synthesis_input, compute_tool_risk
from ledger.extension import Registry, Toolbox, deprecate_tool, get_provenance, roll_back_tool
from tests.extension.scripts import MEAN, WRONG_MEAN_CODE, ZERO_EXPOSURE
from tests.support.harness import A1, A2, ZONE

DOSSIER = Dossier(
    name="one",
    domain="maths",
    gap="",
    spec="{}",
    code="1",
    report="{}",
    exposure=ZERO_EXPOSURE,
    hosts=[],
    requires=[],
    built_on=[],
)
RISKY = DOSSIER.model_copy(update={"hosts": ["example.org"], "exposure": Exposure(scope=0)})


def send_request(agent, kind, cites=(), **fields):
    request = build_event(kind, **fields)
    run_sync(agent.inner.sync_dependencies(agent.zone, cites))
    require_allowed(run_sync(agent.inner.request_verdict(agent.zone, request)))
    return Reference(id=request.event.id, zone=agent.zone)


def propose_tool(agent, dossier=DOSSIER, action=SYNTHESIZE, **options):
    return agent.propose(
        action,
        rationale="A tool",
        input=build_synthesis_input(dossier),
        **{"risk": compute_tool_risk(dossier)} | options,
    )


def send_registration(agent, decision, dossier=DOSSIER):
    replica = agent.inner.connection.replica
    salted = replica.get_salted_value(replica.get_event(replica.find_event(parse_id(decision.id))), "input")
    fields = {"decision": parse_id(decision.id), "salt": salted[: values.SALT_BYTES], "dossier": dossier}
    return send_request(agent, ToolRegistration, dossier.built_on, **fields)


def register_tool(harness, agent, **changes):
    dossier = DOSSIER.model_copy(update=changes)
    decision = propose_tool(agent, dossier)
    if decision.state == "approval_required":
        harness.reviewer.approve(decision.id)
    with decision.execute():
        reference = send_registration(agent, decision, dossier)
    return Registry(harness.client, ZONE).load_tools()[reference]


def import_tool(agent, tool):
    decision = agent.propose(IMPORT, rationale="A tool", attributes={"tool": tool.id})
    with decision.execute():
        send_request(agent, ToolImport, [tool.reference], decision=parse_id(decision.id), tool=tool.reference)


def record_call(agent, tool, ending="returned"):
    hashes = {"input_hash": values.NULL_HASH, "output_hash": values.NULL_HASH}
    send_request(
        agent, ToolCall, [tool.reference], tool=tool.reference, ending=ending, cause="why", microseconds=1, **hashes
    )


def get_statuses(harness):
    return [tool.status for tool in Registry(harness.client, ZONE).list_tools(withdrawn=True)]


def get_anomaly_alert_states(harness):
    return [each.state for each in harness.client.alerts() if each.kind == "tool_anomaly"]


def assert_refused(reason):
    return pytest.raises(ledger.Refused, match=f"^{reason}")


def test_registration_requires_and_consumes_own_running_decision(embedded):
    agent = embedded.first_agent
    decision, other = propose_tool(agent), propose_tool(agent, action="refund")
    with assert_refused("no_tool_decision"):
        send_registration(agent, decision)
    with other.execute(), assert_refused("no_tool_decision"):
        send_registration(agent, other)
    with decision.execute():
        with assert_refused("no_tool_decision"):
            send_registration(embedded.second_agent, decision)
        with assert_refused("input_changed"):
            send_registration(agent, decision, DOSSIER.model_copy(update={"code": "2"}))
        assert get_statuses(embedded) == []
        send_registration(agent, decision)
        with assert_refused("no_tool_decision"):
            send_registration(agent, decision)
    assert get_statuses(embedded) == ["active"]


def test_understated_risk_and_observe_mode_do_not_bypass_approval(embedded):
    agent = embedded.first_agent
    with (decision := propose_tool(agent, RISKY, risk=0.6)).execute(), assert_refused("risk_understated"):
        send_registration(agent, decision, RISKY)
    embedded.admin.set_zone(ZONE, policy=ledger.Policy(observe=True))
    with (decision := propose_tool(agent, RISKY)).execute(), assert_refused("tool_not_approved"):
        send_registration(agent, decision, RISKY)
    assert get_statuses(embedded) == []


def test_import_with_understated_risk_does_not_add_holder(embedded):
    tool = register_tool(embedded, embedded.first_agent, exposure=Exposure())
    with assert_refused("risk_understated"):
        import_tool(embedded.second_agent, tool)
    embedded.admin.add_zone("G1.U1.P1.Z2")
    import_tool(embedded.add_agent("G1.U1.P1.Z2.A1"), tool)
    assert Registry(embedded.client, ZONE).get_tool("one").holders == (A1,)


def test_only_author_or_approver_can_withdraw_tool(embedded):
    tool = register_tool(embedded, embedded.first_agent)
    with assert_refused("tool_not_held"):
        record_call(embedded.second_agent, tool, "anomaly")
    import_tool(embedded.second_agent, tool)
    assert Registry(embedded.client, ZONE).get_tool("one").holders == (A1, A2)
    for withdraw in (roll_back_tool, deprecate_tool):
        with assert_refused("not_own_tool"):
            withdraw(embedded.second_agent, tool, "Not mine")
    record_call(embedded.second_agent, tool, "anomaly")
    with assert_refused("tool_withdrawn"):
        record_call(embedded.second_agent, tool)
    record_call(embedded.first_agent, tool)
    assert get_anomaly_alert_states(embedded) == ["open"]
    roll_back_tool(embedded.reviewer, tool, "It is wrong")
    with assert_refused("tool_withdrawn"):
        record_call(embedded.first_agent, tool)
    assert get_anomaly_alert_states(embedded)[-1] == "closed"


def test_rollback_disables_dependents_across_zones_and_deprecation_does_not(embedded):
    embedded.admin.add_zone("G1.U1.P2.Z1")
    remote_agent = embedded.add_agent("G1.U1.P2.Z1.A1")
    base = register_tool(embedded, embedded.first_agent)
    middle = register_tool(embedded, remote_agent, name="middle", built_on=[base.reference])
    top = register_tool(embedded, remote_agent, name="top", built_on=[middle.reference])
    register_tool(embedded, embedded.first_agent, name="later")
    import_tool(remote_agent, base)
    deprecate_tool(remote_agent, middle, "Too slow")
    assert get_statuses(embedded) == ["active", "deprecated", "active", "active"]
    record_call(remote_agent, top)
    with assert_refused("tool_withdrawn"):
        record_call(remote_agent, middle)
    roll_back_tool(embedded.first_agent, base, "It is wrong")
    assert get_statuses(embedded) == ["rolled_back", "disabled", "disabled", "active"]
    for tool in (base, top):
        with assert_refused("tool_withdrawn"):
            record_call(remote_agent, tool)
    assert embedded.client.verify().ok


def test_tool_survives_erasure_and_is_disabled_by_invalid_finding(embedded):
    tool = register_tool(embedded, embedded.first_agent)
    embedded.admin.erase_event(tool.decision)
    assert embedded.client.show(tool.decision).input.status == "erased"
    assert get_provenance(embedded.client, tool.decision)["code"] == "1"
    embedded.reviewer.judge(tool.decision, "invalid", "The report was made up")
    assert get_statuses(embedded) == ["disabled"]
    with assert_refused("tool_withdrawn"):
        record_call(embedded.first_agent, tool)


def test_importer_revalidates_tool(embedded):
    spec = json.dumps({**MEAN.interface, "name": "mean", "description": ""})
    register_tool(embedded, embedded.first_agent)
    register_tool(
        embedded, embedded.first_agent, name="mean", spec=spec, code=WRONG_MEAN_CODE, report='{"passed":true}'
    )
    register_tool(embedded, embedded.first_agent, name="other", spec=spec)
    for name, message in (("one", "not valid"), ("mean", "fails validation"), ("other", "name and hosts")):
        with Toolbox(embedded.client, A2) as toolbox, assert_refused(f"import_refused.*{message}"):
            toolbox.import_tool(name)
