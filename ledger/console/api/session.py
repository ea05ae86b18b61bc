"""Signing in and out, and the change counters that pages poll."""

from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Response
from pydantic import BaseModel, Field

from ledger.console.access import SESSION_SECONDS
from ledger.console.api.alerts import is_pending
from ledger.console.api.request_context import AuthenticationDependency, RequestBody, RequestContext, SigningMode
from ledger.core.format.events import KINDS

router = APIRouter(tags=["Session"])


class LoginBody(RequestBody):
    token: Annotated[str, Field(max_length=100, description="What follows `#/login/` in a one-time link.")]


class SessionInfo(BaseModel):
    name: str
    scope: list[str]
    ledger: str
    store: Literal["embedded", "kafka"]
    signs_as_approver: SigningMode
    signs_as_root: SigningMode
    kinds: list[str]


class ChangeCounters(BaseModel):
    events: int = Field(description="Increases when a zone in your scope has a new record.")
    figures: int = Field(description="Increases when the metrics of such a zone are recomputed.")
    awaiting_approval: int
    alerts: int = Field(description="The number of open, unacknowledged alerts.")
    faults: dict[str, str] = Field(description='Read errors by zone. The key "" is for the whole store.')


@router.post("/session", status_code=204)
def sign_in(body: LoginBody, authentication: AuthenticationDependency, response: Response) -> None:
    """Exchange the token of a one-time link for a session cookie."""
    if (viewer := authentication.links.redeem_token(body.token)) is None:
        raise HTTPException(401, "that link has been used, or has expired")
    address, token = authentication.address, authentication.sessions.create_session(viewer)
    secure = address.origin.startswith("https:")
    response.set_cookie(address.cookie_name, token, SESSION_SECONDS, secure=secure, httponly=True, samesite="strict")


@router.get("/session")
def get_session(context: RequestContext) -> SessionInfo:
    viewer = context.viewer
    return SessionInfo(
        name=viewer.name,
        scope=list(viewer.scope),
        ledger=context.ledger_id.hex(),
        store=context.store_kind,
        signs_as_approver=context.get_signing_mode(viewer.name) if viewer.key else "no",
        signs_as_root=context.get_signing_mode("root"),
        kinds=sorted(KINDS.values()),
    )


@router.delete("/session", status_code=204)
def sign_out(context: RequestContext, authentication: AuthenticationDependency, response: Response) -> None:
    context.end_session()
    response.delete_cookie(authentication.address.cookie_name)


@router.get("/pulse")
def get_change_counters(context: RequestContext) -> ChangeCounters:
    """Return cached values only, so a client can poll this several times a second."""
    reader = context.reader
    heads = reader.heads.values()
    return ChangeCounters(
        events=max((head.revision for head in heads), default=0),
        figures=max((snapshot.revision for snapshot in reader.snapshots.values()), default=0),
        awaiting_approval=sum(head.pending_count for head in heads),
        alerts=sum(is_pending(alert) for head in heads for alert in head.alerts),
        faults=reader.get_read_errors(),
    )
