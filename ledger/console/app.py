"""The ASGI application: API routes, static files and error responses."""

from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.types import ASGIApp

from ledger.console.api import alerts, approvals, events, overview, session, timeline, tools, zones
from ledger.console.api.request_context import Authentication, RequestContext
from ledger.console.cache_refresher import CacheRefresher
from ledger.console.security_middleware import SecurityMiddleware
from ledger.errors import InvalidInput, LedgerError, NotFound, Refused, Unavailable
from ledger.extras import require_extra

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# The first matching class applies.
_STATUS_BY_ERROR = {NotFound: 404, InvalidInput: 400, Unavailable: 503, Refused: 409, LedgerError: 500}
_API_DESCRIPTION = """The API of the console's pages. Every result is limited to the scope of the signed-in user.

`POST /api/session` turns a one-time link into a session cookie, which every other endpoint needs. A request that is
not a GET must have the console's own `Origin`. Users' text is returned unescaped, so escape it for display."""


class ErrorResponse(BaseModel):
    detail: str
    reason: str | None = None


def create_app(authentication: Authentication, refresher: CacheRefresher) -> ASGIApp:
    app = FastAPI(
        title="Evidence Ledger console",
        description=_API_DESCRIPTION,
        version=version("evidence-ledger"),
        openapi_url=None,
        responses={"4XX": {"model": ErrorResponse}, "5XX": {"model": ErrorResponse}},
    )
    app.state.authentication, app.state.refresher = authentication, refresher
    for page in (session, overview, timeline, events, approvals, zones, tools, alerts):
        app.include_router(page.router, prefix="/api")
    with require_extra("console"):
        chart_library = str(files("plotly") / "package_data" / "plotly.min.js")

    @app.get("/api/openapi.json", include_in_schema=False)
    def get_openapi_schema(_: RequestContext) -> dict[str, Any]:
        return app.openapi()

    @app.get("/plotly.js", include_in_schema=False)
    def get_chart_library() -> FileResponse:
        return FileResponse(chart_library, media_type="text/javascript", headers={"cache-control": "max-age=86400"})

    @app.exception_handler(LedgerError)
    async def handle_ledger_error(_: Request, error: LedgerError) -> JSONResponse:
        status = next(status for kind, status in _STATUS_BY_ERROR.items() if isinstance(error, kind))
        reason = getattr(error, "reason", None)
        return _build_error_response(403 if reason == "not_authorized" else status, str(error), reason)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        """FastAPI's default response would echo the request body, including the passphrase."""
        return _build_error_response(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))

    app.mount("/", StaticFiles(directory=_STATIC_DIRECTORY, html=True))
    return SecurityMiddleware(app, authentication.address)


def _build_error_response(status: int, detail: str, reason: str | None = None) -> JSONResponse:
    printable = detail.encode(errors="backslashreplace").decode()
    return JSONResponse(ErrorResponse(detail=printable, reason=reason).model_dump(), status)
