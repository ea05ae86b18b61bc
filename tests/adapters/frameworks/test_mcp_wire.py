"""`ledger mcp` at the level of raw JSON-RPC lines."""

import json
import subprocess

import pytest

from ledger.adapters.mcp.messages import MAX_LINE_BYTES
from tests.adapters.frameworks.wire_client import LEDGER, PING, ProxyProcess, encode_call, encode_cancellation
from tests.support.harness import A1, wait_until


@pytest.fixture
def proxy(embedded, tmp_path):
    embedded.set_policy(tools=[{"name": "risky", "risk": 0.9}, {"name": "ask", "risk": 0.9}, {"name": "*"}])
    with ProxyProcess(embedded.home, tmp_path / "received") as proxy:
        yield proxy
        proxy.terminate()


def list_notes(store):
    return [row for byte in range(256) for row in store.list_by_prefix(bytes([byte]))]


def test_lines_are_forwarded_unchanged_and_calls_complete_after_client_eof(proxy):
    lines = [
        '{ "method" : "notifications/é", "params": {"n": 1.10}}\r\n'.encode(),
        b"\n",
        b'{"id":7,"result":{}}\n',
        b'[{"id":1,"method":"ping"} ]\n',
        b'{"params":{"name":"echo"},  "method":"tools\\/call","id":"a"}\n',
    ]
    output, _ = proxy.communicate(b"".join(lines))
    response = b'{ "result" :{"content": [], "echo": null},"id":%b, "odd": 1.10 }'
    assert output == b"[%b]\n%b\n" % (response % b"1", response % b'"a"')
    assert (proxy.read_received_lines(), proxy.returncode) == (b"".join(lines), 0)


def test_ambiguous_line_is_not_forwarded(proxy):
    ambiguous_lines = [
        b'{"id":1,"method":"tools/call","method":"ping","params":{"name":"risky"}}',
        b'{"id":1,"method":"tools/call","params":{"name":"echo","arguments":{"a":{"b":1,"b":2}}}}',
        b'{"id":1,"method":"tools/call","params":{"name":"echo","Name":"risky"}}',
        b'{"id":1,"Method":"tools/call","params":{"name":"risky"}}',
        b'{"id":1,"method":["tools/call"],"params":{"name":"risky"}}',
        b'{"method":"tools/call","params":{"name":"risky"}}',
        b'{"id":1,"method":"tools/call","params":["risky"]}',
        b'{"id":1,"method":"ping","params":{"n":NaN}}',
        b'{"a":\r' + encode_call(1, "risky").strip() + b"\r}",
        PING.strip() + encode_call(1, "risky").strip(),
        b"[[" + encode_call(1, "risky").strip() + b"]]",
        b"\xef\xbb\xbf" + encode_call(1, "risky").strip(),
        b'{"method":"\xff"}',
        b"[" * 100_000,
        b" " * (MAX_LINE_BYTES + 1) + encode_call(1, "risky").strip(),
    ]
    for line in ambiguous_lines:
        assert proxy.send_and_receive(line + b"\n")["error"]["code"] == -32700, line[:100]
    assert proxy.send_and_receive(PING)["id"] == "ping"
    assert proxy.read_received_lines() == PING


def test_error_has_the_id_of_the_request_if_it_can_be_read(proxy):
    expected_ids = {
        b'{"method":"ping","params":{"a":1,"a":2},"id":"last"}': "last",
        b'{"id":0,"method":"tools/call","params":{}}': 0,
        b'{"params":{"id":9,"n":NaN},"id":2,"Method":"ping"}': 2,
        b'{"id":3,"method":"ping","params":{"cut off': 3,
        b'\xef\xbb\xbf{"method":"\xff","id":4}': 4,
        b'{"id":5,"method":"ping","params":' + b"[" * 100_000: 5,
        b'{"id":6,"result":{"a":1,"a":2}}': None,
        b'{"id":1e999,"method":"tools/call"}': None,
        b"not JSON": None,
    }
    for line, expected_id in expected_ids.items():
        assert proxy.send_and_receive(line + b"\n")["id"] == expected_id, line[:100]
    errors = proxy.send_and_receive(b'[{"id":7,"method":"ping"},{"method":"x"},{"id":8,"Method":"ping"}]\n')
    assert [(each["id"], each["error"]["code"]) for each in errors] == [(7, -32700), (8, -32700)]


def test_held_call_does_not_block_other_calls(proxy, embedded):
    proxy.send_lines(
        encode_call("held", "risky"), *(encode_call(number, "echo", {"n": number}) for number in range(30))
    )
    responses = [proxy.send_and_receive() for _ in range(30)]
    assert {each["id"]: each["result"]["echo"]["n"] for each in responses} == {n: n for n in range(30)}
    assert "still open" in proxy.send_and_receive(encode_call("held", "echo"))["error"]["message"]
    assert b"risky" not in proxy.read_received_lines()
    embedded.reviewer.approve(wait_until(embedded.client.approvals)[0].id)
    assert proxy.send_and_receive()["id"] == "held"


def test_large_call_and_response_are_forwarded(proxy):
    text = "x" * 5_000_000
    assert proxy.send_and_receive(encode_call(1, "echo", {"text": text}))["result"]["echo"] == {"text": text}


def test_each_call_of_a_batch_is_gated(proxy, embedded):
    embedded.set_policy(profiles={"default": {"actions": ["echo"]}})
    batch = [encode_call(1, "echo", {"n": 1}), encode_call(2, "risky"), PING, b'{"method":"notifications/x"}']
    first, second, third = proxy.send_and_receive(b"[%b]\n" % b" , ".join(map(bytes.strip, batch)))
    assert (first["result"]["echo"], third["id"]) == ({"n": 1}, "ping")
    assert second["result"]["content"][0]["text"].startswith("not_authorized")
    assert b"risky" not in proxy.read_received_lines()


def test_call_cancelled_while_held_runs_only_if_it_is_made_again(proxy, embedded):
    proxy.send_lines(encode_call(1, "risky"))
    (request,) = wait_until(embedded.client.approvals)
    store = (
        embedded.client.connection.call_store
    )  # until the proxy has noted the verdict, cancelling withdraws the call
    wait_until(lambda: any(request.id in note for _, note in list_notes(store)))
    proxy.send_and_receive(encode_cancellation(1), PING)
    embedded.reviewer.approve(request.id)
    assert proxy.send_and_receive(encode_call(2, "risky"))["id"] == 2
    assert proxy.read_received_lines() == encode_cancellation(1) + PING + encode_call(2, "risky")


def test_call_cancelled_while_it_runs_is_left_unsettled(proxy, embedded):
    assert proxy.send_and_receive(encode_call(1, "hang"))["method"] == "started"
    assert proxy.send_and_receive(encode_cancellation(1), PING)["id"] == "ping"
    assert encode_cancellation(1) in proxy.read_received_lines()
    assert wait_until(embedded.client.unsettled)[0].proposal.action == "hang"


def test_client_that_times_out_and_retries_at_once_does_not_run_the_call_twice(proxy):
    assert proxy.send_and_receive(encode_call(1, "hang"))["method"] == "started"
    assert proxy.send_and_receive(encode_cancellation(1), encode_call(2, "hang"))["result"]["content"][0][
        "text"
    ].startswith("unknown_outcome")


OLD_TASK, TASK = {"task": {"taskId": "t", "status": "working"}}, {"resultType": "task", "taskId": "t"}


@pytest.mark.parametrize(
    ("handle", "method", "response", "state"),
    [
        (OLD_TASK, "tasks/result", {"content": []}, "completed"),
        (OLD_TASK, "tasks/cancel", {"status": "cancelled"}, "failed"),
        (TASK, "tasks/get", {"status": "completed", "result": {"content": []}}, "completed"),
        (TASK, "tasks/get", {"status": "completed", "result": {"isError": True}}, "failed"),
    ],
)
def test_call_that_the_server_runs_as_a_task_ends_when_the_task_does(proxy, embedded, handle, method, response, state):
    def poll_task_state(method, response):
        params = {"taskId": "t", "name": "return_meta", "_meta": response}
        assert (
            proxy.send_and_receive(json.dumps({"id": 2, "method": method, "params": params}).encode() + b"\n")["result"]
            == response
        )
        return embedded.client.request(proposal.row()["id"]).state

    assert proxy.send_and_receive(encode_call(1, "return_meta", _meta=handle))["result"] == handle
    (proposal,) = embedded.client.timeline(kinds=["proposal"])
    assert poll_task_state("tasks/get", {"status": "working"}) == "executed"
    assert poll_task_state(method, response) == state


def test_task_without_final_status_is_left_unsettled(proxy, embedded):
    proxy.communicate(encode_call(1, "return_meta", _meta=TASK))
    assert len(embedded.client.unsettled()) == 1


def test_server_exit_fails_open_calls_and_propagates_exit_code(proxy, embedded):
    assert proxy.send_and_receive(encode_call(1, "die"))["error"]["message"] == "The server ended"
    assert proxy.wait() == 3
    assert [each.proposal.action for each in embedded.client.unsettled()] == ["die"]


def test_call_continues_after_input_required_under_one_approval(proxy, embedded):
    proxy.send_lines(encode_call(1, "ask"))
    (request,) = wait_until(embedded.client.approvals)
    embedded.reviewer.approve(request.id)
    assert proxy.send_and_receive()["result"]["resultType"] == "input_required"
    assert proxy.send_and_receive(encode_call(2, "ask", requestState="1"))["id"] == 2
    assert embedded.client.request(request.id).state == "completed"


def test_missing_server_program_is_reported(embedded):
    command = [*LEDGER, "--home", embedded.home, "mcp", "--agent", A1, "--", "no-such-server"]
    process = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert (process.returncode, process.stdout) == (2, "")
    assert process.stderr == "Error: there is no program 'no-such-server' to run as the MCP server\n"
