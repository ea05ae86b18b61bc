"""Authentication, and authorization to sign."""

import os
import re
import signal
import subprocess
import sys

import httpx
import pytest

from ledger.console import access
from ledger.console.security_middleware import MAX_BODY_BYTES, Address
from tests.console.support import PASSPHRASE, propose_for_approval, set_passphrase, wait_for_json
from tests.support.harness import ZONE, run_cli, wait_until


def build_approval_body(client, decision, **fields):
    return {"answer": "approve", "binding": wait_for_json(client, f"approvals/{decision.id}")["binding"]} | fields


def test_every_endpoint_except_login_requires_session(console):
    paths, anonymous = console.create_client("root").get("openapi.json").json()["paths"], console.create_client()
    operations = [(method, path) for path in paths for method in paths[path]]
    assert len(operations) > 15
    for method, path in {*operations, ("get", "/api/openapi.json")} - {("post", "/api/session")}:
        assert anonymous.request(method, console.origin + path.format(id="1", zone=ZONE)).status_code == 401, path


def test_login_link_is_single_use_and_expires(console, monkeypatch):
    client, token = console.create_client(), console.issue_token()
    cookie = client.post("session", json={"token": token}).headers["set-cookie"]
    assert {"HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
    assert client.post("session", json={"token": token}).status_code == 401
    monkeypatch.setattr(access, "LINK_SECONDS", -1)
    assert client.post("session", json={"token": console.issue_token()}).status_code == 401


def test_foreign_host_or_origin_is_rejected_despite_session(console):
    client = console.create_client("root")
    assert client.get("pulse", headers={"host": "rebound.example"}).status_code == 421
    assert client.get("pulse", headers={"origin": "http://localhost:1"}).status_code == 403
    assert client.delete("session", headers={"origin": "null"}).status_code == 403
    assert client.post("session", content=b" " * (MAX_BODY_BYTES + 1)).status_code == 413
    del client.headers["origin"]
    assert client.delete("session").status_code == 403
    policy = client.get(console.origin).raise_for_status().headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_each_approval_requires_passphrase(embedded, console, monkeypatch):
    set_passphrase(embedded, "reviewer")
    monkeypatch.setenv("LEDGER_PASSPHRASE", PASSPHRASE)
    client, first, second = (
        console.create_client("reviewer"),
        propose_for_approval(embedded.first_agent),
        propose_for_approval(embedded.first_agent),
    )
    assert client.post(
        f"approvals/{first.id}", json=build_approval_body(client, first, passphrase=PASSPHRASE)
    ).is_success

    path = f"approvals/{second.id}"
    assert client.post(path, json=build_approval_body(client, second)).status_code == 400  # the key was not kept
    assert (
        client.post(path, json=build_approval_body(client, first, passphrase=PASSPHRASE)).json()["reason"]
        == "not_as_shown"
    )
    assert PASSPHRASE not in client.post(path, json={"passphrase": PASSPHRASE}).text
    assert (
        console.create_client("root")
        .post(path, json=build_approval_body(client, second, passphrase=PASSPHRASE))
        .status_code
        == 403
    )
    body = build_approval_body(client, second)
    assert [client.post(path, json=body).status_code for _ in range(5)] == [400, 400, 400, 400, 401]
    assert (first.state, second.state) == ("approved", "approval_required")


def test_zone_change_requires_root_key_and_matching_preview(embedded, console):
    root, path = console.create_client("root"), f"zones/{ZONE}"
    change = {"strength": 0.8, "seen": root.post(f"{path}/what-if", json={"strength": 0.8}).json()["seen"]}
    assert console.create_client("reviewer").patch(path, json=change).status_code == 403
    assert root.patch(path, json=change | {"strength": 0.1}).status_code == 409
    assert console.create_client("root", ZONE).post(f"{path}/what-if", json={"owns": ["*"]}).status_code == 403
    embedded.set_policy(max_attempts=2)
    assert root.patch(path, json=change).status_code == 409
    assert embedded.admin.get_policy(ZONE).strength == 0.5


def test_approver_revocation_ends_session(embedded, console):
    client = console.create_client("reviewer")
    assert client.get("session").json()["scope"] == ["G1"]
    embedded.admin.revoke_keys("reviewer")
    wait_until(lambda: client.get("session").status_code == 401)


@pytest.mark.parametrize("url", ["https://Ledger.example.com/", "https://ledger.example.com:443"])
def test_proxy_url_is_normalized_to_browser_origin(url):
    assert Address("127.0.0.1", 8470, url).origins["ledger.example.com"] == "https://ledger.example.com"


def test_command_rejects_unsafe_or_incomplete_options(embedded, console):
    for arguments, cause in {
        ("--link", "--host", "0.0.0.0"): "TLS",
        ("--link", "--url", "http://ledger.example.com"): "https://",
        ("--link", "--as", "visitor"): "--scope",
        ("--port", console.authentication.address.port): "cannot listen",
    }.items():
        result = run_cli(embedded.home, "console", *arguments)
        assert (result.exit_code, cause in result.output) == (2, True), result.output


def test_command_prints_links_serves_and_exits_on_sigint(embedded):
    command, environment = [sys.executable, "-m", "ledger", "console", "--port", "0"], {"LEDGER_HOME": embedded.home}
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = re.fullmatch(r"reviewer \(G1\): http://127.0.0.1:(\d+)/#/login/.+\n", server.stdout.readline())[1]
            printed = run_cli(embedded.home, "console", "--link", "--port", port, "--as", "auditor", "--scope", "G1.U1")
            origin, token = re.search(r"(http\S+)/#/login/(\S+)", printed.stdout).groups()
            with httpx.Client(base_url=origin, headers={"origin": origin}, timeout=60, trust_env=False) as client:
                client.post("/api/session", json={"token": token})
                assert client.get("/api/session").json()["scope"] == ["G1.U1"]
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
