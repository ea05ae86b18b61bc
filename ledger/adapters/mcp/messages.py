"""JSON-RPC messages. A client's line is parsed strictly, so that no server can read an ungated tool call from it."""

import json
import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from ledger.core.format.values import MAX_VALUE_BYTES

MAX_LINE_BYTES = MAX_VALUE_BYTES
PARSE_ERROR, INTERNAL_ERROR, UNSUPPORTED_VERSION, URL_ELICITATION_REQUIRED = -32700, -32603, -32022, -32042

Id = str | int | float


@dataclass(frozen=True)
class Message:
    line: bytes
    fields: dict[str, Any]

    @property
    def id(self) -> Id | None:
        value = self.fields.get("id")
        return value if type(value) in (str, int) or (type(value) is float and math.isfinite(value)) else None

    @property
    def params(self) -> dict[str, Any]:
        value = self.fields.get("params")
        return value if isinstance(value, dict) else {}

    @property
    def meta(self) -> dict[str, Any]:
        value = self.params.get("_meta")
        return value if isinstance(value, dict) else {}

    @property
    def arguments(self) -> Any:
        value = self.params.get("arguments")
        return {} if value is None else value

    @property
    def error(self) -> dict[str, Any]:
        value = self.fields.get("error")
        return value if isinstance(value, dict) else {}

    @property
    def result(self) -> dict[str, Any]:
        value = self.fields.get("result")
        return value if isinstance(value, dict) else {}

    @property
    def method(self) -> str | None:
        return self.fields.get("method")

    @property
    def is_tool_call(self) -> bool:
        return self.method == "tools/call"


def parse_client_line(line: bytes) -> Message | list[Message]:
    """Parse a message or a batch. Raises ValueError if `line` is invalid, or servers could parse it differently."""
    if len(line) > MAX_LINE_BYTES:
        raise ValueError(f"the line exceeds the limit of {MAX_LINE_BYTES:,} bytes")
    text = line.decode().strip(" \t\r\n")
    if "\r" in text:
        raise ValueError("the line contains a carriage return, at which some servers split lines")
    try:
        parsed = _STRICT_DECODER.decode(text)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None
    if not isinstance(parsed, list):
        return _validate_message(line, parsed)
    batch, end = [], 0
    for item in parsed:  # each keeps its own bytes, so that numbers reach the server as they were written
        if not isinstance(item, dict):
            raise ValueError(f"expected each item of a batch to be an object, got {type(item).__name__}")
        start = text.index("{", end)
        end = _STRICT_DECODER.raw_decode(text, start)[1]
        batch.append(_validate_message(text[start:end].encode() + b"\n", item))
    return batch


def parse_server_line(line: bytes) -> Message:
    """Parse a server's `line`. The result has no fields unless `line` is one JSON object."""
    try:
        fields = json.loads(line.decode(errors="replace"))
    except ValueError, RecursionError:
        fields = None
    return Message(line, fields if isinstance(fields, dict) else {})


def encode_error(id: Id | None, code: int, text: str) -> bytes:
    return encode_message(id, error={"code": code, "message": text})


def encode_refusal(call: Message, text: str) -> bytes:
    """Encode `text` as a tool error, which clients show to the model, unlike a protocol error."""
    if call.params.get("task") is not None:  # the client accepts only a task as the result
        return encode_error(call.id, INTERNAL_ERROR, text)
    content = [{"type": "text", "text": text}]
    return encode_message(call.id, result={"content": content, "isError": True, "resultType": "complete"})


def encode_rejection(line: bytes, reason: str) -> bytes:
    """Return the error for a client's `line` that is not passed on, with the id of each request that can be read."""
    text, message = line.decode(errors="replace").lstrip("\ufeff \t\r\n"), f"Line not passed on: {reason}"
    if text.startswith("["):
        with suppress(ValueError, RecursionError):
            ids = [_get_request_id(item) for item in _LENIENT_DECODER.decode(text) if isinstance(item, dict)]
            if errors := [encode_error(id, PARSE_ERROR, message) for id in ids if id is not None]:
                return encode_batch(errors)
    return encode_error(_get_request_id(_read_leading_members(text)), PARSE_ERROR, message)


def encode_batch(lines: list[bytes]) -> bytes:
    return b"[%b]\n" % b",".join(map(bytes.strip, lines))


def encode_message(id: Id | None, **fields: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": id, **fields}).encode() + b"\n"


def _read_leading_members(text: str) -> dict[str, Any]:
    """Return the members of a JSON object up to its first syntax error. The value that has the error is None."""
    members: dict[str, Any] = {}
    index = 0
    with suppress(ValueError, RecursionError):
        while match := _MEMBER_NAME.match(text, index):
            name = _LENIENT_DECODER.decode(match[1])
            members[name] = None
            members[name], index = _LENIENT_DECODER.raw_decode(text, match.end())
    return members


def _get_request_id(fields: dict[str, Any]) -> Id | None:
    """The id of a response belongs to the server's requests, so an error with it could end an unrelated request."""
    is_response = "method" not in fields and ("result" in fields or "error" in fields)
    return None if is_response else Message(b"", fields).id


def _validate_message(line: bytes, fields: object) -> Message:
    if not isinstance(fields, dict) or not isinstance(fields.get("method", ""), str):
        raise ValueError("expected a JSON-RPC object whose 'method' is a string")
    message = Message(line, fields)
    _check_key_case(fields, ("id", "method", "params"))
    if message.is_tool_call:
        _check_key_case(message.params, ("name", "arguments"))
        if message.id is None or not isinstance(message.params.get("name"), str):
            raise ValueError("expected tools/call to have an 'id' and a string 'params.name'")
    return message


def _check_key_case(fields: Collection[str], names: Collection[str]) -> None:
    """Some JSON decoders, such as Go's, ignore case and read `Method` as `method`."""
    for key in fields:
        if key.casefold() in names and key not in names:
            raise ValueError(f"the key {key!r} could be read as {key.casefold()!r}")


def _build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("an object has a duplicate key")
    return fields


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not valid JSON")


_STRICT_DECODER = json.JSONDecoder(object_pairs_hook=_build_unique_dict, parse_constant=_reject_constant)
_LENIENT_DECODER = json.JSONDecoder(strict=False)
_MEMBER_NAME = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*+")\s*:\s*')
