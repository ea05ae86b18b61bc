"""Authentication: one-time sign-in links, and sessions."""

import json
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from ledger.admin.grants import read_grant_history
from ledger.core import coordinates
from ledger.core.crypto.keys import format_key, parse_key
from ledger.errors import InvalidInput, Refused
from ledger.signing.keyring import Keyring, PrivateKey, validate_key_name
from ledger.storage.files import write_private_file
from ledger.storage.home import Home
from ledger.storage.replica import Replica

LINK_SECONDS = 15 * 60
SESSION_SECONDS = 12 * 3600
MAX_FAILED_UNLOCKS = 5

_unlock_lock = threading.Lock()  # an attempt takes 128 MB, and concurrent failures must all be counted


@dataclass(frozen=True)
class Viewer:
    name: str
    scope: tuple[str, ...]
    key: bytes | None = None  # an approver's public key; its revocation ends their sessions

    def can_view(self, zone: str) -> bool:
        return coordinates.covers_zone(self.scope, zone)


@dataclass
class Session:
    viewer: Viewer
    expires_at: float = field(default_factory=lambda: time.time() + SESSION_SECONDS)
    failed_unlock_count: int = 0

    @property
    def is_active(self) -> bool:
        return time.time() < self.expires_at and self.failed_unlock_count < MAX_FAILED_UNLOCKS

    def can_unlock(self, keyring: Keyring, name: str) -> bool:
        """A key without a passphrase is available only to the viewer of the same name."""
        return keyring.has_key(name) and (name == self.viewer.name or keyring.is_protected(name))

    def unlock_key(self, keyring: Keyring, name: str, passphrase: str) -> PrivateKey:
        """`passphrase` is never None, so the keyring does not fall back to the console's environment or terminal."""
        with _unlock_lock:
            if not (self.is_active and self.can_unlock(keyring, name)):
                raise Refused("not_authorized", f"{self.viewer.name} is not permitted to sign with the key of {name}")
            try:
                return keyring.load_key(name, passphrase)
            except InvalidInput:
                self.failed_unlock_count += 1
                raise


def resolve_viewer(replica: Replica, name: str, scope: tuple[str, ...] = ()) -> Viewer:
    """`scope` defaults to every zone for the root, and to the scope of the grant for an approver."""
    patterns = tuple(map(coordinates.parse_pattern, scope))
    if any(pattern.count(".") > 3 for pattern in patterns):
        raise InvalidInput(f"--scope: expected zone patterns such as G1.U2, got an agent in {', '.join(patterns)}")
    if validate_key_name(name) == "root":
        return Viewer(name, patterns or (coordinates.GLOBAL_SCOPE,))
    grants = [
        each.grant for each in read_grant_history(replica, name) if each.is_active and each.grant.role == "approver"
    ]
    if grants:
        return Viewer(name, patterns or tuple(grants[-1].scope), grants[-1].key)
    if not patterns:
        raise InvalidInput(f"{name} is not an approver, so --scope is required, such as --scope G1.U1")
    return Viewer(name, patterns)


def list_default_viewers(replica: Replica) -> list[Viewer]:
    """Return the approvers whose keys are in this home, and the root."""
    grants = (each.grant for each in read_grant_history(replica) if each.is_active and each.grant.role == "approver")
    names = dict.fromkeys(grant.principal for grant in grants if replica.home.keyring.has_key(grant.principal))
    return [resolve_viewer(replica, name) for name in (*names, "root")]


class LoginLinkStore:
    """Stores each link in a file named by its token's hash, so another process can add one while the console runs."""

    def __init__(self, home: Home) -> None:
        self._directory = home.path / "console"

    def issue_token(self, viewer: Viewer) -> str:
        self._directory.mkdir(mode=0o700, exist_ok=True)
        for path in self._directory.glob("*.link.1"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime + LINK_SECONDS < time.time():
                    path.unlink()
        token, key = secrets.token_urlsafe(32), viewer.key and format_key(viewer.key)
        write_private_file(self._get_link_path(token), json.dumps([viewer.name, viewer.scope, key]).encode())
        return token

    def redeem_token(self, token: str) -> Viewer | None:
        path = self._get_link_path(token)
        try:
            issued_at, (name, scope, key) = path.stat().st_mtime, json.loads(path.read_bytes())
            path.unlink()  # only one of several concurrent requests succeeds here
        except FileNotFoundError:
            return None
        return Viewer(name, tuple(scope), key and parse_key(key)) if time.time() < issued_at + LINK_SECONDS else None

    def _get_link_path(self, token: str) -> Path:
        return self._directory / f"{_hash_token(token)}.link.1"


class SessionStore:
    """Sessions are in memory, so all of them end when the console stops."""

    def __init__(self) -> None:
        self._sessions: dict[str, Session] = {}

    def create_session(self, viewer: Viewer) -> str:
        for digest, session in list(self._sessions.items()):
            if not session.is_active:
                self._sessions.pop(digest, None)
        token = secrets.token_urlsafe(32)
        self._sessions[_hash_token(token)] = Session(viewer)
        return token

    def find_session(self, token: str) -> Session | None:
        session = self._sessions.get(_hash_token(token))
        return session if session and session.is_active else None


def _hash_token(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()
