"""Webhooks and their deliveries, in a SQLite file that only its owner can read: both URL and secret are credentials."""

import os
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

from ledger.core import coordinates
from ledger.errors import InvalidInput, Misconfigured, NotFound
from ledger.notify.messages import Message
from ledger.signing.keyring import validate_key_name
from ledger.storage import clock
from ledger.storage.database import Database
from ledger.storage.home import Home
from ledger.storage.log import Cursor

DATABASE_FILE = "webhooks.db"
FORMAT_VERSION = 1
SECRET_PREFIX = "whsec_"

# A delivered message keeps its row, without its body, because the same alert or request can be queued again.
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA secure_delete = ON;
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS webhooks (name TEXT PRIMARY KEY, url, secret, pattern, since);
CREATE TABLE IF NOT EXISTS deliveries (
    webhook REFERENCES webhooks ON DELETE CASCADE, id, body, tries DEFAULT 0, due, fault, PRIMARY KEY (webhook, id)
);
CREATE INDEX IF NOT EXISTS waiting ON deliveries (webhook, due) WHERE body IS NOT NULL;
CREATE TABLE IF NOT EXISTS throttles (
    webhook PRIMARY KEY REFERENCES webhooks ON DELETE CASCADE, until, response_count, disabled
);
CREATE TABLE IF NOT EXISTS cursors (source PRIMARY KEY, offset, fingerprint, webhooks);
"""


@dataclass(frozen=True)
class Webhook:
    name: str
    url: str = field(repr=False)
    secret: str = field(repr=False)
    pattern: str
    since: int  # creation time; earlier alerts are not sent

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""


class Throttle(NamedTuple):
    """A pause that the receiver's responses requested. It applies to all of the webhook's messages."""

    until: float = 0.0  # seconds since the epoch
    response_count: int = 0  # consecutive throttling responses
    disabled: bool = False


class WebhookQueue:
    def __init__(self, home: Home) -> None:
        self.path = home.path / DATABASE_FILE
        if not self.path.exists():
            self.path.touch(mode=0o600)
        self._database = Database(self.path, _SCHEMA, rank=1)
        with self._database as sql:
            if (version := sql.execute("PRAGMA user_version").fetchone()[0]) == 0:
                sql.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            elif version != FORMAT_VERSION:
                raise Misconfigured(f"{self.path} has format version {version}; expected {FORMAT_VERSION}")

    def add_webhook(self, name: str, url: str, pattern: str = "*") -> Webhook:
        secret = SECRET_PREFIX + b64encode(os.urandom(32)).decode()
        webhook = Webhook(
            validate_key_name(name), _validate_url(url), secret, coordinates.parse_pattern(pattern), clock.now()
        )
        with self._database as sql:
            if not sql.execute(
                "INSERT OR IGNORE INTO webhooks VALUES (?, ?, ?, ?, ?)", [*vars(webhook).values()]
            ).rowcount:
                raise InvalidInput(f"a webhook named {name!r} already exists")
        return webhook

    def remove_webhook(self, name: str) -> None:
        with self._database as sql:
            sql.execute("DELETE FROM webhooks WHERE name = ?", (self.get_webhook(name).name,))

    def list_webhooks(self) -> list[Webhook]:
        with self._database as sql:
            return [Webhook(*row) for row in sql.execute("SELECT * FROM webhooks ORDER BY name")]

    def get_webhook(self, name: str) -> Webhook:
        if matches := [webhook for webhook in self.list_webhooks() if webhook.name == name]:
            return matches[0]
        raise NotFound(f"there is no webhook named {name!r}")

    def enqueue_message(self, webhook: Webhook, message: Message) -> None:
        """Does nothing if the message was queued before, or the webhook was removed."""
        insert = "INSERT OR IGNORE INTO deliveries (webhook, id, body, due) SELECT name, ?, ?, 0 FROM webhooks"
        with self._database as sql:
            sql.execute(f"{insert} WHERE name = ?", (*message, webhook.name))

    def load_cursors(self, webhooks: Sequence[Webhook]) -> dict[str, Cursor]:
        """Return the position of the last queued alert in each source, if it was saved for exactly `webhooks`."""
        with self._database as sql:
            rows = sql.execute(
                "SELECT source, offset, fingerprint FROM cursors WHERE webhooks = ?", [_build_cursor_key(webhooks)]
            )
            return {source: Cursor(offset, fingerprint) for source, offset, fingerprint in rows}

    def save_cursors(self, webhooks: Sequence[Webhook], cursors: Mapping[str, Cursor]) -> None:
        rows = [(source, *cursor, _build_cursor_key(webhooks)) for source, cursor in cursors.items()]
        with self._database as sql:
            sql.executemany("INSERT OR REPLACE INTO cursors VALUES (?, ?, ?, ?)", rows)

    def find_next_due(self, webhook: Webhook, now: float) -> tuple[Message, int] | None:
        """Return the message that has been due for longest, and its number of attempts."""
        query = "SELECT id, body, tries FROM deliveries WHERE webhook = ? AND body IS NOT NULL AND due <= ?"
        with self._database as sql:
            row = sql.execute(f"{query} ORDER BY due, rowid LIMIT 1", (webhook.name, now)).fetchone()
        return (Message(row[0], row[1]), row[2]) if row else None

    def mark_delivered(self, webhook: Webhook, message: Message) -> None:
        with self._database as sql:
            update = "UPDATE deliveries SET body = NULL, fault = NULL WHERE webhook = ? AND id = ?"
            sql.execute(update, (webhook.name, message.id))

    def schedule_retry(self, webhook: Webhook, message: Message, due: float, last_error: str) -> None:
        with self._database as sql:
            update = "UPDATE deliveries SET tries = tries + 1, due = ?, fault = ? WHERE webhook = ? AND id = ?"
            sql.execute(update, (due, last_error, webhook.name, message.id))

    def get_throttle(self, webhook: Webhook) -> Throttle:
        with self._database as sql:
            query = "SELECT until, response_count, disabled FROM throttles WHERE webhook = ?"
            return Throttle(*sql.execute(query, (webhook.name,)).fetchone() or ())

    def set_throttle(self, webhook: Webhook, throttle: Throttle) -> None:
        with self._database as sql:
            insert = "INSERT OR REPLACE INTO throttles SELECT name, ?, ?, ? FROM webhooks WHERE name = ?"
            sql.execute(insert, (*throttle, webhook.name))

    def enable_webhook(self, webhook: Webhook) -> None:
        """Clear the webhook's throttle, and make all of its pending messages due."""
        with self._database as sql:
            sql.execute("DELETE FROM throttles WHERE webhook = ?", (webhook.name,))
            sql.execute("UPDATE deliveries SET due = 0 WHERE webhook = ? AND body IS NOT NULL", (webhook.name,))

    def get_backlog(self, webhook: Webhook) -> tuple[int, str | None]:
        """Return the number of pending messages, and the last error of one of them."""
        query = "SELECT count(*), max(fault) FROM deliveries WHERE webhook = ? AND body IS NOT NULL"
        with self._database as sql:
            pending_count, last_error = sql.execute(query, (webhook.name,)).fetchone()
        return pending_count, last_error

    def close(self) -> None:
        self._database.close()


def _build_cursor_key(webhooks: Sequence[Webhook]) -> str:
    return " ".join(f"{each.name}:{each.since}" for each in webhooks)


def _validate_url(url: str) -> str:
    try:
        parts = urlsplit(url := url.strip())
        is_secure = parts.scheme == "https" or (
            parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
        )
        if is_secure and parts.hostname and parts.port != 0 and not parts.username:
            return url
    except ValueError:
        pass
    raise InvalidInput("invalid webhook URL: expected https://, or http:// on loopback, without a user name")
