"""`ledger mcp` between the official client and server. The contract suite has the cases of every entry point."""

import subprocess
import sys
from pathlib import Path

import pytest
from mcp import MCPError

from tests.adapters.frameworks.mcp_client import connect_client
from tests.contract.bank import POLICY
from tests.contract.suite import write_resource
from tests.support.harness import A1
from tests.support.paths import PROJECT_DIRECTORY


@pytest.fixture
def connect(embedded, tmp_path):
    embedded.set_policy(tools=POLICY["tools"])
    script = Path(__file__).with_name("sdk_server.py")
    return lambda api, mode: connect_client(embedded.home, A1, [sys.executable, script, api, tmp_path / "paid"], mode)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_invalid_params_error_after_the_payment_is_an_unknown_outcome(connect, embedded, tmp_path, mode):
    with connect("low-level", mode) as (portal, client):
        with pytest.raises(MCPError) as raised:
            portal.call(client.call_tool, "refund", {"order": 1})
        assert raised.value.code == -32602
        assert "may have taken effect" in portal.call(client.call_tool, "refund", {"order": 1}).content[0].text
    assert ((tmp_path / "paid").read_text(), len(embedded.client.unsettled())) == ("paid\n", 1)


def test_validation_wording_after_the_payment_is_an_unknown_outcome(connect, tmp_path):
    with connect("high-level", "legacy") as (portal, client):
        assert [tool.name for tool in portal.call(client.list_tools).tools] == ["get_order", "refund"]
        assert portal.call(client.read_resource, "shop://hours").contents[0].text == "nine to five"
        first, second = (portal.call(client.call_tool, "refund", {"order": 1}).content[0].text for _ in range(2))
    assert first.startswith("Error executing tool refund: 1 validation error for refundArguments")
    assert "may have taken effect" in second
    assert (tmp_path / "paid").read_text() == "paid\n"


def test_clients_without_conversation_have_separate_reads(connect, embedded):
    with connect("high-level", "auto") as (portal, client), connect("high-level", "auto") as (other_portal, other):
        portal.call(client.call_tool, "get_order", {"order": 1})
        write_resource(embedded, "order/1")
        other_portal.call(other.call_tool, "get_order", {"order": 1})
        assert "stale_read" in portal.call(client.call_tool, "refund", {"order": 1}).content[0].text


def test_example(tmp_path):
    example = PROJECT_DIRECTORY / "examples" / "mcp_proxy.py"
    output = subprocess.check_output([sys.executable, example], cwd=tmp_path, text=True)
    assert output.splitlines()[-1] == "refunded 900"
