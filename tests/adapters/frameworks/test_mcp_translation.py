"""How `ledger mcp` derives a call's arguments, conversation and outcome."""

import os
from contextlib import suppress

import pytest

import ledger
from ledger.adapters.gate import ToolCall, ToolGate
from tests.adapters.frameworks.wire_client import ProxyProcess, encode_call, encode_request

HELD = "awaiting_approval"
POLICY = {
    "tools": [
        {"name": "deploy", "when": {"environment": "production"}, "risk": 0.9},
        {"name": "deploy", "when": {"options.force": "true"}, "risk": 0.9},
        {"name": "refund", "task": "refund/{order}"},
        {"name": "edit", "writes": ["document"]},
        {"name": "risky", "risk": 0.9},
        {"name": "*"},
    ],
    "rules": [{"action": "pay", "when": [{"attribute": "amount", "operator": ">", "value": 100.0}], "approvals": 1}],
}
FAILURE = {"error": {"code": -32603, "message": "Failed"}}


def make_tool(name, annotations=None, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}, "annotations": annotations}


def make_deploy_page(default, **fields):
    return {"tools": [make_tool("deploy", environment={"type": "string", "default": default})], **fields}


@pytest.fixture
def start_proxy(embedded, tmp_path):
    embedded.set_policy(**POLICY)
    return lambda *options, **popen_options: ProxyProcess(
        embedded.home, tmp_path / "received", options, **popen_options
    )


@pytest.fixture
def proxy(start_proxy):
    with start_proxy() as proxy:
        yield proxy


def test_proxy_lists_every_page_with_the_protocol_envelope_and_forwards_the_call_unchanged(proxy, embedded):
    proxy.set_pages({"tools": [make_tool("pay", amount={"type": "number"})]}, make_deploy_page("production"))
    envelope = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    assert proxy.call_tool("deploy", _meta=envelope | {"progressToken": 1}) == HELD
    assert embedded.client.approvals()[0].input == {"environment": "production"}
    assert proxy.call_tool("pay", {"amount": "40"}) == "ran"
    assert proxy.read_received_lines() == encode_call(1, "pay", {"amount": "40"})
    assert proxy.get_list_requests() == [{"_meta": envelope}, {"_meta": envelope, "cursor": "1"}]


def test_list_of_the_client_is_used_until_it_changes_or_expires(proxy):
    proxy.set_pages(make_deploy_page("staging"))
    proxy.send_and_receive(encode_request(1, "tools/list"))
    assert (proxy.call_tool("deploy"), len(proxy.get_list_requests())) == ("ran", 1)
    proxy.set_pages(make_deploy_page("production", ttlMs=0))
    proxy.notify_client("notifications/tools/list_changed")
    assert proxy.call_tool("deploy") == HELD
    proxy.set_pages(make_deploy_page("staging"))
    assert proxy.call_tool("deploy", {"version": 2}) == "ran"


def test_approval_does_not_cover_a_default_that_has_changed(proxy, embedded):
    proxy.set_pages({"tools": [make_tool("risky", amount={"default": 1})], "ttlMs": 0})
    assert proxy.call_tool("risky") == HELD
    embedded.reviewer.approve(embedded.client.approvals()[0].id)
    proxy.set_pages({"tools": [make_tool("risky", amount={"default": 1000})]})
    assert [proxy.call_tool("risky") for _ in range(2)] == ["input_changed", HELD]
    assert (embedded.client.approvals()[0].input, proxy.read_received_lines()) == ({"amount": 1000}, b"")


def test_unknown_tool_and_invalid_arguments_are_not_forwarded_and_leave_the_task_free(proxy):
    proxy.set_pages({"tools": []})
    assert proxy.call_tool("refund", {"order": 1}) == "invalid_call"
    proxy.set_pages({"tools": [make_tool("refund", amount={"type": "number", "minimum": 1})]})  # with no notification
    assert proxy.call_tool("refund", {"order": 1, "amount": "0"}) == "invalid_call"
    assert proxy.call_tool("refund", {"order": 1, "amount": 1}) == "ran"
    assert proxy.read_received_lines() == encode_call(1, "refund", {"order": 1, "amount": 1})


def test_unsupported_protocol_version_is_reported_before_the_call_is_proposed(proxy, embedded):
    error = {"code": -32022, "message": "Unsupported", "data": {"supported": ["2026-07-28"]}}
    proxy.set_pages({"error": error})
    assert proxy.send_and_receive(encode_call(5, "refund", {"order": 1})) == {"jsonrpc": "2.0", "id": 5, "error": error}
    assert (proxy.read_received_lines(), list(embedded.client.timeline(kinds=["proposal"]))) == (b"", [])


def test_omitted_argument_fails_closed_without_a_complete_schema(proxy):
    assert proxy.call_tool("deploy") == "invalid_call"
    assert proxy.call_tool("pay") == HELD
    assert proxy.call_tool("deploy", {"environment": "staging", "options": {"force": False}}) == "ran"
    proxy.set_pages({"tools": [{"name": "deploy", "inputSchema": {"$ref": "other.json"}}]})
    assert proxy.call_tool("deploy") == "invalid_call"


def test_keys_that_differ_in_case_pass_but_do_not_evade_policy(proxy):
    declared_twice = make_tool("refund", order={}, ORDER={})
    proxy.set_pages(make_deploy_page("staging"), {"tools": [make_tool("pay"), declared_twice]})
    assert proxy.call_tool("deploy", {"n": 1, "N": 2}) == "ran"
    assert proxy.call_tool("refund", {"order": 1, "ORDER": 2}) == "ran"
    assert proxy.call_tool("refund", {"order": 2, "Order": 1}) == "invalid_call"
    assert proxy.call_tool("pay", {"amount": 1, "Amount": 900}) == HELD
    for arguments in ({"Environment": "production"}, {"options": {"FORCE": True}}, {"option\u017f": {"force": True}}):
        assert proxy.call_tool("deploy", arguments) == "invalid_call"


def test_no_error_code_frees_a_task(proxy):
    for code in (-32600, -32601, -32602, -32021, -32022, -32042):
        assert proxy.call_tool("refund", {"order": code}, _meta={"error": {"code": code}}) == "failed"
        assert proxy.call_tool("refund", {"order": code}) == "duplicate_task"


@pytest.mark.parametrize("hint", ["readOnlyHint", "idempotentHint"])
def test_hint_allows_a_retry_but_frees_no_task(proxy, hint):
    proxy.set_pages({"tools": [make_tool(name, {hint: True}) for name in ("find", "refund", "edit")]})
    assert [proxy.call_tool("find", _meta=FAILURE) for _ in range(2)] == ["failed", "failed"]
    assert [proxy.call_tool("refund", {"order": 1}, _meta=FAILURE) for _ in range(2)] == ["failed", "duplicate_task"]
    proxy.call_tool("edit", _meta=FAILURE)
    assert (proxy.call_tool("edit") == "ran") == (hint == "idempotentHint")


@pytest.mark.parametrize(("tool", "reason"), [("refund", "duplicate_task"), ("send", "unknown_outcome")])
def test_url_elicitation_resumes_only_after_the_server_announces_completion(proxy, embedded, tool, reason):
    error = {"code": -32042, "data": {"elicitations": [{"elicitationId": "a"}, {"elicitationId": "b"}]}}
    assert proxy.call_tool(tool, {"order": 1}, _meta={"error": error}) == "failed"
    for elicitation_id in "ab":
        assert proxy.call_tool(tool, {"order": 1}) == reason
        proxy.notify_client("notifications/elicitation/complete", elicitationId=elicitation_id)
    assert proxy.call_tool(tool, {"order": 1}) == "ran"
    assert embedded.client.unsettled() == []


def test_conversation_that_the_client_names_owns_its_approval(proxy, embedded):
    for key in ("evidence-ledger/conversation", "threadId", "vscode.conversationId", "openai/session"):
        assert proxy.call_tool("risky", {"key": key}, _meta={key: "alice"}) == HELD
        embedded.reviewer.approve(embedded.client.approvals()[-1].id)
        assert proxy.call_tool("risky", {"key": key}, _meta={key: "bob"}) == HELD
        assert proxy.call_tool("risky", {"key": key}) == HELD
        assert proxy.call_tool("risky", {"key": key}, _meta={key: "alice"}) == "ran"


def test_approval_survives_reconnecting_only_in_its_own_environment(start_proxy, embedded, tmp_path):
    staging = os.environ | {"BANK_TOKEN": "staging"}
    with start_proxy(env=staging) as proxy:
        assert (proxy.call_tool("risky"), proxy.call_tool("send", _meta=FAILURE)) == (HELD, "failed")
    embedded.reviewer.approve(embedded.client.approvals()[0].id)
    with start_proxy(env=staging | {"BANK_TOKEN": "production"}) as proxy:
        assert (proxy.call_tool("risky"), proxy.call_tool("send")) == (HELD, "unknown_outcome")
    with start_proxy(env=staging, cwd=tmp_path) as proxy:
        assert proxy.call_tool("risky") == HELD
    with start_proxy("--conversation", "bob", env=staging) as proxy:
        assert proxy.call_tool("risky") == HELD
    with start_proxy(env=staging | {"SHLVL": "9", "TERM_SESSION_ID": "2"}) as proxy:
        assert proxy.call_tool("risky") == "ran"


def test_calls_stored_without_an_environment_or_defaults_are_found(proxy, embedded):
    proxy.set_pages({"tools": [make_tool(name, note={"default": ""}) for name in ("risky", "send")]})
    for name in ("risky", "send"):
        stored_call = ToolCall(name, {}, conversation=proxy.server_command)
        with suppress(ledger.Refused, TimeoutError), ToolGate(embedded.first_agent).permit(stored_call):
            raise TimeoutError
    embedded.reviewer.approve(embedded.client.approvals()[0].id)
    assert (proxy.call_tool("risky"), proxy.call_tool("send")) == ("ran", "unknown_outcome")
