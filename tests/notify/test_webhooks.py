import json
import os
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

import ledger
from ledger.core.format.fields import SECOND
from ledger.notify import messages, runner
from ledger.notify.delivery import deliver_next_message
from ledger.notify.queue import WebhookQueue
from ledger.storage import clock
from tests.monitor.workloads import record_ungated_writes
from tests.support.harness import A1, A2, ZONE, run_cli, wait_until

OUTAGE_SECONDS = float(os.environ.get("LEDGER_TEST_OUTAGE", 0))  # set to 60 to test a long receiver outage
MARKUP_TEXT = "<!channel> <https://example.invalid|click> \u202e"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["content-length"])), self.server
        server.attempts.append(self.path)
        if server.status == 200:
            server.received[self.headers["webhook-id"]] = Webhook(server.secret).verify(body, dict(self.headers))
        self.send_response(server.status)
        self.send_header("Location", "/elsewhere")
        if server.retry_after:
            self.send_header("Retry-After", server.retry_after)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.status, server.received, server.attempts, server.retry_after = 200, {}, [], None
        server.url = f"http://127.0.0.1:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def add_webhook(harness, receiver, *options):
    added = run_cli(harness.home, "webhook", "add", "team", receiver.url, "--json", *options)
    receiver.secret = json.loads(added.stdout)["secret"]


@contextmanager
def run_sender_process(harness):
    arguments = ["serve", "--processors"] if harness.bootstrap else ["webhook", "run"]
    with subprocess.Popen([sys.executable, "-m", "ledger", "--home", harness.home, *arguments]) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.mark.timeout(300)
def test_all_messages_arrive_after_receiver_outage_and_sender_kill(any_store_ledger, receiver):
    add_webhook(any_store_ledger, receiver)
    receiver.status = 503
    early = any_store_ledger.first_agent.propose("refund", rationale=MARKUP_TEXT, input="card 4242", risk=0.9)
    with run_sender_process(any_store_ledger):
        wait_until(lambda: receiver.attempts, 90)
        late = any_store_ledger.first_agent.propose("refund", rationale="Also", risk=0.9)
        for number in range(8):
            any_store_ledger.second_agent.record("Wrote without asking", writes=[f"doc/{number}"])
        wait_until(
            lambda: json.loads(run_cli(any_store_ledger.home, "webhook", "list", "--json").stdout)["waiting"] >= 3, 90
        )
        time.sleep(OUTAGE_SECONDS)
    receiver.status = 200
    alerts = any_store_ledger.client.alerts()
    assert "defection" in {alert.kind for alert in alerts}
    expected = {f"approval_requested_{each.id}" for each in (early, late)} | {f"alert_opened_{a.id}" for a in alerts}
    with run_sender_process(any_store_ledger):
        wait_until(lambda: receiver.received.keys() >= expected, 150)

    body = receiver.received[f"approval_requested_{early.id}"]
    assert (body["type"], body["data"]["rationale"]) == ("approval.requested", MARKUP_TEXT)
    assert "channel" not in body["text"]
    assert {block["text"]["type"] for block in body["blocks"]} == {"plain_text"}
    assert "\\u202e" in body["blocks"][1]["text"]["text"]
    assert "4242" not in json.dumps(body["blocks"]) + json.dumps({**body["data"], "id": ""})


def test_restart_resumes_from_cursor_and_new_webhook_rereads_alerts(embedded, receiver, monkeypatch):
    def deliver_until(count):
        stop = threading.Event()
        thread = threading.Thread(target=runner.run_webhooks, args=(embedded.client.home, stop))
        thread.start()
        try:
            wait_until(lambda: len(receiver.attempts) >= count)
        finally:
            stop.set()
            thread.join()

    converted_agents, build_alert_message = [], messages.build_alert_message
    monkeypatch.setattr(
        messages,
        "build_alert_message",
        lambda alert: converted_agents.append(alert.agent) or build_alert_message(alert),
    )
    add_webhook(embedded, receiver)
    for count, agent in enumerate((embedded.first_agent, embedded.second_agent), 1):
        record_ungated_writes(agent)
        deliver_until(count)
    assert converted_agents == [A1, A2]
    run_cli(embedded.home, "webhook", "remove", "team")
    add_webhook(embedded, receiver)
    deliver_until(4)
    assert converted_agents == [A1, A2, A1, A2]


def test_webhook_added_to_idle_zone_receives_only_new_alerts(embedded, receiver, monkeypatch):
    record_ungated_writes(embedded.first_agent)
    embedded.first_agent.propose("work", rationale="A gatekeeper signs the time with its verdict")
    real_now = clock.now
    monkeypatch.setattr(clock, "now", lambda: real_now() + 3600 * SECOND)
    add_webhook(embedded, receiver)
    embedded.client.connection.replica.log.append(ZONE, [b"not a record"])
    stop = threading.Event()
    thread = threading.Thread(target=runner.run_webhooks, args=(embedded.client.home, stop))
    thread.start()
    try:
        wait_until(lambda: receiver.received, 15)
    finally:
        stop.set()
        thread.join()
    assert [body["data"]["kind"] for body in receiver.received.values()] == ["rejected_records"]


def test_retries_back_off_do_not_block_others_and_follow_no_redirect(embedded, receiver, caplog):
    add_webhook(embedded, receiver)
    with closing(WebhookQueue(embedded.client.home)) as queue:
        webhook, first, second = (
            queue.get_webhook("team"),
            messages.build_test_message("a"),
            messages.build_test_message("b"),
        )
        queue.enqueue_message(webhook, first)
        receiver.status = 307
        for now in range(61):
            deliver_next_message(queue, webhook, now)
        assert receiver.attempts == ["/secret-path"] * 6  # at 0, 1, 3, 7, 15 and 31 s
        assert queue.get_backlog(webhook) == (1, "HTTP 307")

        receiver.status = 200
        queue.enqueue_message(webhook, second)
        assert [deliver_next_message(queue, webhook, now) for now in (61, 62, 63)] == [True, False, True]
        queue.enqueue_message(webhook, first)
        assert (list(receiver.received), queue.get_backlog(webhook)) == ([second.id, first.id], (0, None))
    assert "secret-path" not in caplog.text + run_cli(embedded.home, "webhook", "list").output
    assert (embedded.home / "webhooks.db").stat().st_mode & 0o077 == 0


@pytest.fixture
def queue(embedded, receiver):
    """Holds two messages for the webhook `team`."""
    add_webhook(embedded, receiver)
    with closing(WebhookQueue(embedded.client.home)) as queue:
        for name in "ab":
            queue.enqueue_message(queue.get_webhook("team"), messages.build_test_message(name))
        yield queue


def get_state(harness):
    return json.loads(run_cli(harness.home, "webhook", "list", "--json").stdout)["state"]


@pytest.mark.parametrize("status", [429, 503, 500])
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_pauses_every_message(embedded, receiver, queue, status, as_date):
    webhook, start = queue.get_webhook("team"), time.time()
    receiver.status, receiver.retry_after = status, formatdate(start + 900, usegmt=True) if as_date else "900"
    deliver_next_message(queue, webhook, start)
    receiver.status = 200
    with closing(WebhookQueue(embedded.client.home)) as restarted:
        assert not any(deliver_next_message(restarted, webhook, start + seconds) for seconds in (0, 2, 400, 880))
    assert get_state(embedded).startswith("paused until")
    assert [deliver_next_message(queue, webhook, start + 920) for _ in range(2)] == [True, True]
    assert (len(receiver.attempts), get_state(embedded)) == (3, "active")


@pytest.mark.parametrize(
    ("status", "retry_after"),
    [(429, None), (502, None), (504, "soon"), (429, "9" * 5000)],
    ids=lambda value: str(value)[:5],
)
def test_overload_status_applies_one_backoff_to_all_messages(receiver, queue, status, retry_after):
    receiver.status, receiver.retry_after = status, retry_after
    for now in range(50):
        deliver_next_message(queue, queue.get_webhook("team"), now)
    assert len(receiver.attempts) == 6


def test_410_disables_webhook_and_keeps_its_messages(embedded, receiver, queue):
    webhook, receiver.status = queue.get_webhook("team"), 410
    for now in (0, 1, 10**10):
        deliver_next_message(queue, webhook, now)
    assert (len(receiver.attempts), queue.get_backlog(webhook), get_state(embedded)) == (1, (2, "HTTP 410"), "disabled")
    receiver.status = 200
    assert run_cli(embedded.home, "webhook", "enable", "team").exit_code == 0
    assert [deliver_next_message(queue, webhook, 0) for _ in range(2)] == [True, True]


def test_webhook_test_command_reports_delivery_result(embedded, receiver):
    add_webhook(embedded, receiver)
    assert run_cli(embedded.home, "webhook", "test", "team").exit_code == 0
    receiver.status = 404
    assert "HTTP 404" in run_cli(embedded.home, "webhook", "test", "team").output
    assert [run_cli(embedded.home, "webhook", "remove", "team").exit_code for _ in range(2)] == [0, 2]


@pytest.mark.parametrize(
    "url", ["http://example.invalid/", "file:///x", "https://", "https://a:b@example.invalid", "https://["]
)
def test_insecure_or_malformed_url_is_rejected(embedded, url):
    with closing(WebhookQueue(embedded.client.home)) as queue, pytest.raises(ledger.InvalidInput, match="https://"):
        queue.add_webhook("team", url)
