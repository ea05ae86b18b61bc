import pytest

import ledger


@pytest.mark.parametrize(("enclosing", "unsettled"), [(False, ["outer"]), (True, [])])
def test_not_done_frees_only_innermost_task_unless_enclosing(embedded, enclosing, unsettled):
    outer, inner = (embedded.first_agent.propose("pay", rationale="Due", task=task) for task in ("outer", "inner"))
    with pytest.raises(ledger.NotDone), outer.execute(), inner.execute():
        raise ledger.NotDone("The bank said no", enclosing=enclosing)
    assert [each.proposal.task for each in embedded.client.unsettled()] == unsettled


def test_gated_function_that_was_held_runs_once_when_called_again_after_approval(embedded):
    @embedded.first_agent.gated(risk=0.9, task="refund/{order}")
    def refund(order):
        return order

    for _ in range(2):
        with pytest.raises(ledger.Refused, match="awaiting_approval"):
            refund(17)
    (request,) = embedded.client.approvals()
    embedded.reviewer.approve(request)
    assert refund(17) == 17
    with pytest.raises(ledger.Refused, match="duplicate_task"):
        refund(17)


def test_keyed_call_that_has_run_does_not_run_again_after_its_resource_moves(embedded):
    agent = embedded.add_agent("G1.U1.P1.Z1.A3", zones="G1.U1.P1")
    call = {"rationale": "Due", "input": 40, "writes": ["order/17"], "key": "call_1"}
    with agent.propose("refund", **call).execute():
        pass
    for zone, owns in (("G1.U1.P1.Z2", "order/*"), ("G1.U1.P1.Z3", "order/1*")):
        embedded.admin.add_zone(zone, owns=owns)
        with pytest.raises(ledger.Refused, match="already_executed"):
            agent.propose("refund", **call, zone=zone)
    assert agent.propose("refund", **call | {"key": "call_2"}).zone == "G1.U1.P1.Z3"
