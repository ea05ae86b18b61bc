"""Converts Langfuse traces and observations to spans. Its API uses camel case, and its bulk export snake case."""

import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from ledger.adapters.traces.span import SPAN_ID_BYTES, TRACE_ID_BYTES, Span, parse_time_ns

JsonObject = dict[str, Any]

_TRACE_FIELDS = {"observations", "htmlPath", "html_path", "sessionId", "session_id"}
_CONVERTED_FIELDS = ("name", "start_time", "end_time", "timestamp", "type", "level", "status_message", "observations")


def is_langfuse(document: JsonObject) -> bool:
    """Whether `document` is a download (`trace` and `observations`), one trace, or one observation."""
    if "id" not in document:
        return "observations" in document or (isinstance(trace := document.get("trace"), dict) and _is_trace(trace))
    return _is_trace(document) or ("type" in document and not {"startTime", "start_time"}.isdisjoint(document))


def convert_langfuse(document: JsonObject) -> Iterator[Span]:
    """Yield a span for the trace, if `document` has one, and for each observation.

    Raises:
        ValueError: An id or a start time is missing or malformed.
    """
    if "id" in document and not _is_trace(document):
        yield _convert_observation(_normalize_keys(document), None)
        return
    trace = _normalize_keys(document if "id" in document else document.get("trace") or {})
    trace_span = _convert_trace(trace) if trace else None
    if trace_span:
        yield trace_span
    # A download lists observations twice. Those inside `trace` can lack their input and output.
    observations = document.get("observations") or trace.get("observations") or []
    if not isinstance(observations, list):
        raise ValueError(f"expected 'observations' to be a list, got {observations!r:.40}")
    for observation in observations:
        if not isinstance(observation, str):  # a list of traces gives only the ids of their observations
            yield _convert_observation({"trace_id": trace.get("id")} | _normalize_keys(observation), trace_span)


def _is_trace(document: JsonObject) -> bool:
    has_trace_fields = {"id", "timestamp"} <= document.keys() and not _TRACE_FIELDS.isdisjoint(document)
    return has_trace_fields and {"traceId", "trace_id"}.isdisjoint(document)


def _convert_trace(trace: JsonObject) -> Span:
    trace_id = _convert_id(trace.get("id"), TRACE_ID_BYTES, "trace id")
    start = parse_time_ns(trace.get("timestamp"), "timestamp", None)
    return _build_span(trace | {"type": "TRACE"}, trace_id, sha256(trace_id).digest()[:SPAN_ID_BYTES], None, start)


def _convert_observation(observation: JsonObject, trace_span: Span | None) -> Span:
    trace_id = _convert_id(observation.get("trace_id"), TRACE_ID_BYTES, "trace id")
    span_id = _convert_id(observation.get("id"), SPAN_ID_BYTES, "observation id")
    parent_id = trace_span.span_id if trace_span and trace_span.trace_id == trace_id else None
    if parent := observation.get("parent_observation_id"):
        parent_id = _convert_id(parent, SPAN_ID_BYTES, "parent id")
    start = parse_time_ns(observation.get("start_time"), "start time", None)
    return _build_span(observation, trace_id, span_id, parent_id, start)


def _build_span(fields: JsonObject, trace_id: bytes, span_id: bytes, parent_id: bytes | None, start: int) -> Span:
    attributes = {
        f"{name}.value" if name in ("input", "output") else f"langfuse.{name}": value
        for name, value in fields.items()
        if name not in _CONVERTED_FIELDS
    }
    return Span(
        trace_id=trace_id,
        span_id=span_id,
        parent_id=parent_id,
        name=str(fields.get("name") or ""),
        start=start,
        end=parse_time_ns(fields["end_time"], "end time", None) if fields.get("end_time") else None,
        attributes=attributes,
        resource={},
        status={name: fields[name] for name in ("level", "status_message") if name in fields} or None,
        events=[],
        kind=fields.get("type"),
    )


def _convert_id(value: object, size: int, description: str) -> bytes:
    """A Langfuse id is any string. One that is not `size` bytes of hex, as OpenTelemetry's are, is hashed."""
    if not value or not isinstance(value, str):
        raise ValueError(f"expected the Langfuse {description} to be a non-empty string, got {value!r:.40}")
    digits = value.replace("-", "")
    if re.fullmatch(f"[0-9a-fA-F]{{{2 * size}}}", digits):
        return bytes.fromhex(digits)
    return sha256(value.encode()).digest()[:size]


def _normalize_keys(fields: object) -> JsonObject:
    """Return the non-null fields, with their keys in snake case."""
    if not isinstance(fields, dict):
        raise ValueError(f"expected a Langfuse trace or observation to be an object, got {fields!r:.40}")
    return {
        re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower(): value for key, value in fields.items() if value is not None
    }
