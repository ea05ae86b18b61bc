"""Signed delivery, by the Standard Webhooks convention, with retries."""

import hmac
import logging
import random
import time
from base64 import b64decode, b64encode
from http import HTTPStatus
from typing import NamedTuple

import urllib3

from ledger.notify.messages import Message
from ledger.notify.queue import SECRET_PREFIX, Throttle, Webhook, WebhookQueue

TIMEOUT_SECONDS = 15.0
MAX_BACKOFF_SECONDS = 300.0
MAX_RETRY_AFTER_SECONDS = 86_400

_OVERLOAD_STATUSES = (429, 502, 503, 504)

logger = logging.getLogger("ledger.webhooks")


class Failure(NamedTuple):
    description: str  # never contains the URL, which is a credential
    status: int | None = None
    retry_after: float = 0.0  # seconds


def post_message(webhook: Webhook, message: Message) -> Failure | None:
    """Make one attempt. Returns None if the receiver answered 2xx."""
    timestamp = str(int(time.time()))
    key = b64decode(webhook.secret.removeprefix(SECRET_PREFIX))
    signature = hmac.digest(key, f"{message.id}.{timestamp}.".encode() + message.body, "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }
    try:
        with urllib3.PoolManager(timeout=TIMEOUT_SECONDS, retries=False) as pool:
            response = pool.request(
                "POST", webhook.url, message.body, headers=headers, redirect=False, preload_content=False
            )
            response.close()
    except urllib3.exceptions.HTTPError as error:
        return Failure(type(error).__name__)
    if 200 <= response.status < 300:
        return None
    return Failure(f"HTTP {response.status}", response.status, _parse_retry_after(response))


def deliver_next_message(queue: WebhookQueue, webhook: Webhook, now: float) -> bool:
    """Attempt the message that has been due for longest, and return whether it was delivered.

    No message is ever dropped. One that fails delays the others only if the response asks for that.
    """
    throttle = queue.get_throttle(webhook)
    if throttle.disabled or now < throttle.until or (due := queue.find_next_due(webhook, now)) is None:
        return False
    (message, attempt_count), start = due, time.monotonic()
    failure, next_throttle = post_message(webhook, message), Throttle()
    if failure is None:
        queue.mark_delivered(webhook, message)
    else:
        logger.warning("webhook %s: %s was not delivered: %s", webhook.name, message.id, failure.description)
        if failure.status == HTTPStatus.GONE:
            logger.error("webhook %s is disabled until `ledger webhook enable %s`", webhook.name, webhook.name)
            next_throttle = Throttle(disabled=True)
        elif failure.retry_after or failure.status in _OVERLOAD_STATUSES:
            delay = max(failure.retry_after, _compute_backoff(throttle.response_count))
            next_throttle = Throttle(now + (time.monotonic() - start) + delay, throttle.response_count + 1)
        queue.schedule_retry(webhook, message, now + _compute_backoff(attempt_count), failure.description)
    if next_throttle != throttle:
        queue.set_throttle(webhook, next_throttle)
    return failure is None


def _compute_backoff(failure_count: int) -> float:
    """Exponential, and then constant with jitter, so that retries during a long outage do not stay synchronized."""
    delay = 2.0 ** min(failure_count, 20)
    return delay if delay < MAX_BACKOFF_SECONDS else MAX_BACKOFF_SECONDS * random.uniform(0.8, 1.0)


def _parse_retry_after(response: urllib3.BaseHTTPResponse) -> float:
    """Return the header's delay in seconds, from a number or a date; 0 if it is absent or malformed."""
    try:
        return urllib3.Retry(retry_after_max=MAX_RETRY_AFTER_SECONDS).get_retry_after(response) or 0.0
    except urllib3.exceptions.InvalidHeader, ValueError:
        return 0.0
