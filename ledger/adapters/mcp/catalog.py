"""The server's tools, from the client's `tools/list` or else from the proxy's own."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from ledger.adapters.mcp.messages import UNSUPPORTED_VERSION, Message, encode_message
from ledger.adapters.mcp.pipes import LineWriter
from ledger.adapters.mcp.validation import find_violation
from ledger.calls.json_schema import Schema
from ledger.errors import Refused

LIST_TIMEOUT_SECONDS = 10
MAX_PAGE_COUNT = 1000

# From protocol 2026-07-28 there is no handshake, and every request carries these in its `_meta`.
_ENVELOPE_KEYS = [f"io.modelcontextprotocol/{name}" for name in ("protocolVersion", "clientInfo", "clientCapabilities")]


class UnsupportedVersion(Exception):
    """The server does not support the protocol version of a call. The argument is the server's JSON-RPC error."""


@dataclass(frozen=True)
class Tool:
    schema: Schema | None = None  # None if the server did not provide it
    annotations: dict[str, Any] = field(default_factory=dict)


@dataclass
class _Listing:
    tools: dict[str, Tool] = field(default_factory=dict)
    is_complete: bool = False
    expires_at: float = math.inf

    def add_page(self, page: dict[str, Any]) -> None:
        for tool in page["tools"]:
            if isinstance(tool, dict) and isinstance(tool.get("name"), str):
                schema, annotations = tool.get("inputSchema"), tool.get("annotations")
                self.tools[tool["name"]] = Tool(
                    schema if isinstance(schema, dict) else None, annotations if isinstance(annotations, dict) else {}
                )
        self.is_complete = page.get("nextCursor") in (None, "")
        if isinstance(ttl := page.get("ttlMs"), int | float):
            self.expires_at = min(self.expires_at, time.monotonic() + min(max(ttl, 0), 2**53) / 1000)

    def find_tool(self, call: Message) -> Tool:
        name = call.params["name"]
        if self.is_complete and name not in self.tools:
            raise Refused("invalid_call", f"invalid_call: the server lists no tool {name!r}. Correct the call.")
        tool = self.tools.get(name, Tool())
        if tool.schema and (violation := find_violation(call.arguments, tool.schema)):
            raise Refused("invalid_call", f"invalid_call: {violation}. Correct the call.")
        return tool


class ToolCatalog:
    """Caches the list of tools until it expires or the server announces a change."""

    def __init__(self, server: LineWriter) -> None:
        self._server = server
        self._listing: _Listing | None = None
        self._change_count = 0
        self._refresh: asyncio.Task[_Listing] | None = None
        self._id_prefix = f"ledger-{uuid4().hex}-"
        self._responses: dict[str, asyncio.Future[Message]] = {}

    async def find_tool(self, call: Message) -> Tool:
        """Return the tool that `call` names.

        Raises:
            Refused: The server lists no such tool, or the tool's schema rules out the arguments.
            UnsupportedVersion: The server would reject `call` for its protocol version.
        """
        if self._listing and time.monotonic() < self._listing.expires_at:
            with suppress(Refused):  # a server may change its tools unannounced, so only a new list refuses a call
                return self._listing.find_tool(call)
        if not self._refresh or self._refresh.done():
            self._refresh = asyncio.create_task(self._refresh_listing(call))
        return (await asyncio.shield(self._refresh)).find_tool(call)

    def consume_message(self, message: Message, request: Message | None) -> bool:
        """Update the cache from a server's `message`, which may answer the client's `request`.

        Returns:
            Whether `message` answers one of the proxy's own requests, so that the client must not receive it.
        """
        if message.method == "notifications/tools/list_changed":
            self._listing, self._change_count = None, self._change_count + 1
        elif request and request.method == "tools/list" and isinstance(message.result.get("tools"), list):
            listing = _Listing()
            listing.add_page(message.result)
            self._listing = listing if listing.is_complete and not request.params.get("cursor") else None
        elif isinstance(message.id, str) and message.id.startswith(self._id_prefix):
            if (response := self._responses.get(message.id)) and not response.done():
                response.set_result(message)
            return True
        return False

    async def _refresh_listing(self, call: Message) -> _Listing:
        envelope = {key: call.meta[key] for key in _ENVELOPE_KEYS if key in call.meta}
        self._listing = None
        with suppress(TimeoutError):
            async with asyncio.timeout(LIST_TIMEOUT_SECONDS):
                while True:
                    change_count = self._change_count
                    listing = await self._fetch_listing({"_meta": envelope} if envelope else {})
                    if change_count == self._change_count:
                        self._listing = listing if listing.is_complete else None
                        return listing
        return _Listing()

    async def _fetch_listing(self, params: dict[str, Any]) -> _Listing:
        listing = _Listing()
        for _ in range(MAX_PAGE_COUNT):
            response = await self._request_page(params)
            if response.error.get("code") == UNSUPPORTED_VERSION:
                raise UnsupportedVersion(response.error)
            if not isinstance(response.result.get("tools"), list):
                break
            listing.add_page(response.result)
            if listing.is_complete:
                break
            params = params | {"cursor": response.result["nextCursor"]}
        return listing

    async def _request_page(self, params: dict[str, Any]) -> Message:
        id = self._id_prefix + uuid4().hex
        self._responses[id] = asyncio.Future()
        try:
            await self._server.write(encode_message(id, method="tools/list", params=params))
            return await self._responses[id]
        finally:
            del self._responses[id]
