"""Tails a ledger, queues the messages for its webhooks, and runs one delivery thread for each webhook."""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial

from filelock import FileLock, Timeout

from ledger.client.approver import Request
from ledger.client.client import Book
from ledger.core import coordinates
from ledger.core.fold import CLOCK_HORIZON
from ledger.core.format.events import Verdict
from ledger.core.format.ids import format_id
from ledger.errors import LedgerError
from ledger.monitor import Alert
from ledger.monitor.queries import follow_alert_changes
from ledger.notify import messages
from ledger.notify.delivery import deliver_next_message
from ledger.notify.queue import Webhook, WebhookQueue
from ledger.storage.home import Home
from ledger.storage.replica import Replica

CONFIG_POLL_SECONDS = 1.0  # how often the list of webhooks is checked for changes
RETRY_SECONDS = 5.0
IDLE_SECONDS = 0.2

logger = logging.getLogger("ledger.webhooks")


def run_webhooks(home: Home, stop: threading.Event) -> None:
    """Deliver until `stop` is set. One process in a home holds the lock and delivers; the others are standbys."""
    with closing(WebhookQueue(home)) as queue:
        while not stop.is_set():
            try:
                if webhooks := queue.list_webhooks():
                    with FileLock(f"{queue.path}.lock", timeout=0):
                        _DeliverySession(home, queue, webhooks).run_until_changed(stop)
                    continue
            except Timeout:
                pass
            except LedgerError as error:
                logger.error("webhook delivery cannot read the ledger, and will retry: %s", error)
            stop.wait(CONFIG_POLL_SECONDS)


class _DeliverySession:
    """Delivery for one set of webhooks. It resumes after the last queued alert, and rereads all pending approvals."""

    def __init__(self, home: Home, queue: WebhookQueue, webhooks: list[Webhook]) -> None:
        self._home = home
        self._queue = queue
        self._webhooks = webhooks
        self._finished = threading.Event()

    def run_until_changed(self, stop: threading.Event) -> None:
        jobs = [
            self._tail_alerts,
            self._tail_requests,
            *(partial(self._deliver_or_wait, each) for each in self._webhooks),
        ]
        threads = [threading.Thread(target=self._run_with_retries, args=[job], name="ledger-webhooks") for job in jobs]
        for thread in threads:
            thread.start()
        try:
            while not stop.wait(CONFIG_POLL_SECONDS) and self._queue.list_webhooks() == self._webhooks:
                pass
        finally:
            self._finished.set()
            for thread in threads:
                thread.join()

    def _run_with_retries(self, job: Callable[[], None]) -> None:
        while not self._finished.is_set():
            try:
                job()
            except Exception as error:
                logger.error(
                    "a webhook job failed, and will be retried: %s", error, exc_info=not isinstance(error, LedgerError)
                )
                self._finished.wait(RETRY_SECONDS)

    def _tail_alerts(self) -> None:
        cursors = self._queue.load_cursors(self._webhooks)
        saved = dict(cursors)
        with (
            closing(Replica(self._home)) as replica,
            closing(follow_alert_changes(self._home, "*", cursors)) as batches,
        ):
            while not self._finished.is_set():
                for alert in next(batches):
                    self._enqueue_alert(replica, alert)
                if advanced := dict(cursors.items() - saved.items()):
                    self._queue.save_cursors(self._webhooks, advanced)
                    saved |= advanced

    def _tail_requests(self) -> None:
        with Book(self._home) as client, client.live_timeline(past=False) as feed:
            for request in client.approvals():  # after the feed has opened, so that no request is missed
                self._enqueue_request(request)
            while not self._finished.is_set():
                event = live.entry.event if (live := feed.poll(IDLE_SECONDS)) else None
                if isinstance(event, Verdict) and event.decision and "approval_required" in event.transitions:
                    self._enqueue_request(client.request(format_id(event.decision)))

    def _enqueue_alert(self, replica: Replica, alert: Alert) -> None:
        """An alert's time comes from its zone's clock, which lags in an idle zone until a gatekeeper next signs."""
        for webhook in (each for each in self._webhooks if alert.matches_pattern(each.pattern)):
            cutoff = webhook.since - CLOCK_HORIZON
            if (alert.closed_time or alert.time) >= cutoff or _find_next_signed_time(replica, alert) >= cutoff:
                self._queue.enqueue_message(webhook, messages.build_alert_message(alert))

    def _enqueue_request(self, request: Request) -> None:
        for webhook in self._webhooks:
            coordinate = request.agent if webhook.pattern.count(".") == 4 else request.zone
            if request.state == "approval_required" and coordinates.matches_coordinate(webhook.pattern, coordinate):
                self._queue.enqueue_message(webhook, messages.build_approval_message(request))

    def _deliver_or_wait(self, webhook: Webhook) -> None:
        if not deliver_next_message(self._queue, webhook, time.time()):
            self._finished.wait(IDLE_SECONDS)


def _find_next_signed_time(replica: Replica, alert: Alert) -> float:
    """Return the first time that a gatekeeper signed once `alert` had opened, or infinity if there is none."""
    with replica.open_view(alert.zone) as zone:
        # Start at the batch that opened the alert. A rejected record has none.
        position = alert.position if alert.kind == "rejected_records" else alert.position - 1
        while span := zone.storage.find_span(position):
            grant = zone.grants.get(zone.principals.get(span.principal) or b"")
            if grant and grant.role == "gatekeeper":
                return span.time
            position = span.size
    return math.inf
