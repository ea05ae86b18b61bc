"""The dependencies of the request handlers, and the base classes of request bodies."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Literal

from fastapi import Depends, HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field

from ledger.analytics.alerts import Alert
from ledger.backends import get_backend
from ledger.client.approver import Request as DecisionRequest
from ledger.client.blocking import Approver
from ledger.client.client import Book
from ledger.console.access import LoginLinkStore, Session, SessionStore
from ledger.console.cache_refresher import CacheRefresher
from ledger.console.reader import ScopedReader
from ledger.console.scoped_replica import require_zone
from ledger.console.security_middleware import Address
from ledger.core.decision_states import DecisionState
from ledger.core.format.fields import MAX_TEXT_LENGTH
from ledger.errors import NoVerdict, Refused, Unconfirmed
from ledger.extension.review import request_changes
from ledger.signing.keyring import PrivateKey

Rationale = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
ApprovalAnswer = Literal["approve", "reject", "request_changes"]
SigningMode = Literal["passphrase", "unprotected", "no"]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class SignedActionBody(RequestBody):
    """`passphrase` unlocks the signing key for this request only."""

    passphrase: Annotated[str, Field(max_length=1024, repr=False)] = ""


@dataclass(frozen=True)
class Authentication:
    """The sign-in state of one console. It gives no access to the ledger."""

    address: Address
    links: LoginLinkStore
    sessions: SessionStore = field(default_factory=SessionStore)


async def _get_authentication(request: Request) -> Authentication:
    authentication: Authentication = request.app.state.authentication
    return authentication


AuthenticationDependency = Annotated[Authentication, Depends(_get_authentication)]


class _RequestContext:
    """The signed-in viewer, their reader, and the three actions that they can sign."""

    def __init__(self, request: Request, authentication: AuthenticationDependency) -> None:
        self._refresher: CacheRefresher = request.app.state.refresher
        self._home, self._heads = self._refresher.home, self._refresher.heads.copy()
        session = authentication.sessions.find_session(request.cookies.get(authentication.address.cookie_name, ""))
        if session is None or any(session.viewer.key in head.revoked_keys for head in self._heads.values()):
            raise HTTPException(401, "sign in with a link from `ledger console --link`")
        self._session: Session = session
        self.viewer = session.viewer
        self.ledger_id = self._home.ledger_id
        self.store_kind: Literal["embedded", "kafka"] = get_backend(self._home).name

    @cached_property
    def reader(self) -> ScopedReader:
        return ScopedReader(self._refresher, self._heads, self.viewer)

    def end_session(self) -> None:
        self._session.expires_at = 0

    def get_signing_mode(self, key_name: str) -> SigningMode:
        if not self._session.can_unlock(self._home.keyring, key_name):
            return "no"
        return "passphrase" if self._home.keyring.is_protected(key_name) else "unprotected"

    def answer_request(
        self, request: DecisionRequest, answer: ApprovalAnswer, rationale: str, passphrase: str
    ) -> DecisionState:
        with self._open_approver(passphrase, request.zone) as approver:
            if answer == "request_changes":
                request_changes(approver, request, rationale)
                return "rejected"
            return (approver.approve if answer == "approve" else approver.reject)(request, rationale)

    def acknowledge_alert(self, alert: Alert, rationale: str, passphrase: str) -> Alert:
        with self._open_approver(passphrase, alert.zone) as approver:
            return approver.acknowledge(alert, rationale)

    def change_zone(self, zone: str, owns: list[str] | None, strength: float | None, passphrase: str) -> None:
        with self._open_signing_client("root", passphrase, zone) as (client, key):
            client.admin(signer=key).set_zone(zone, owns=owns, strength=strength)

    @contextmanager
    def _open_signing_client(self, key_name: str, passphrase: str, zone: str) -> Iterator[tuple[Book, PrivateKey]]:
        """Each action gets its own client, because a client retains its signing keys until it is closed."""
        require_zone(zone, self.reader.heads)
        key = self._session.unlock_key(self._home.keyring, key_name, passphrase)
        try:
            with Book(self._home) as client:
                yield client, key
        finally:
            self._refresher.refresh_zones([zone])

    @contextmanager
    def _open_approver(self, passphrase: str, zone: str) -> Iterator[Approver]:
        if self.viewer.key is None:
            raise Refused("not_authorized", f"{self.viewer.name} is not an approver")
        with self._open_signing_client(self.viewer.name, passphrase, zone) as (client, key):
            try:
                yield client.approver(self.viewer.name, signer=key)
            except NoVerdict as error:
                raise Unconfirmed("no gatekeeper confirmed the action; if it reached the log, it is valid") from error


RequestContext = Annotated[_RequestContext, Depends()]
