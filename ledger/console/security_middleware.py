"""Security checks on every request, and security headers on every response."""

from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

from ledger.errors import InvalidInput
from ledger.extras import require_extra

with require_extra("console"):
    from starlette.datastructures import Headers, MutableHeaders
    from starlette.responses import JSONResponse
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
MAX_BODY_BYTES = 2**18

# Plotly adds its rules to an empty style element through the object model. The hash is of the empty string.
# Its stylesheet for maps, which no page uses, is refused.
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=';"
    " img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = {
    "content-security-policy": _CONTENT_SECURITY_POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Address:
    """The listening address, and the public `url` if the console is behind a proxy."""

    host: str
    port: int
    url: str | None = None

    def __post_init__(self) -> None:
        if self.url is None and self.host not in LOOPBACK_HOSTS:
            raise InvalidInput(
                f"--host {self.host} is not loopback, so it requires a TLS proxy; give its URL with --url"
            )
        _ = self.origin

    @cached_property
    def origin(self) -> str:
        if self.url is None:
            return self._build_local_origin(self.host)
        try:
            parts = urlsplit(self.url.lower())
            if parts.path.strip("/") or parts.query or parts.fragment or parts.username or not parts.hostname:
                raise ValueError("more than an origin")
            if parts.scheme != "https" and not (parts.scheme == "http" and parts.hostname in LOOPBACK_HOSTS):
                raise ValueError("no TLS")
            is_default_port = parts.port == {"https": 443, "http": 80}[parts.scheme]
        except ValueError:
            raise InvalidInput(f"--url: expected an origin like https://ledger.example.com, got {self.url!r}") from None
        return f"{parts.scheme}://{parts.netloc.rpartition(':')[0] if is_default_port else parts.netloc}"

    @cached_property
    def origins(self) -> dict[str, str]:
        """The permitted origins, by Host header."""
        return {urlsplit(each).netloc: each for each in (*map(self._build_local_origin, LOOPBACK_HOSTS), self.origin)}

    @property
    def cookie_name(self) -> str:
        """It includes the port, because browsers share cookies among a host's ports."""
        return f"ledger_session_{self.port}"

    def build_login_url(self, token: str) -> str:
        """The token is in the fragment, so no server logs it and no link preview redeems it."""
        return f"{self.origin}/#/login/{token}"

    def _build_local_origin(self, host: str) -> str:
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}".removesuffix(":80")


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, address: Address) -> None:
        self._app, self._address = app, address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        rejection = self._find_rejection(scope["method"], Headers(scope=scope))
        handler = JSONResponse({"detail": rejection[1]}, rejection[0]) if rejection else self._app
        await handler(scope, receive, send_with_headers)

    def _find_rejection(self, method: str, headers: Headers) -> tuple[int, str] | None:
        origin = self._address.origins.get(headers.get("host", "").lower())
        if origin is None:  # prevents DNS rebinding
            return 421, "the Host header matches neither a loopback name nor the console's --url"
        if headers.get("origin", origin if method in ("GET", "HEAD") else None) != origin:
            return 403, f"the Origin header must be {origin}"
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, f"a request body needs a Content-Length of at most {MAX_BODY_BYTES:,} bytes"
        return None
