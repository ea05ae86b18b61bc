"""Finds the spans in a decoded document: OTLP, the exports of Tempo, Jaeger and Langfuse, or a flat list."""

from collections.abc import Iterator
from typing import Any

from ledger.adapters.traces.langfuse import convert_langfuse, is_langfuse
from ledger.adapters.traces.span import (
    SPAN_ID_BYTES,
    TRACE_ID_BYTES,
    Span,
    parse_optional_id,
    parse_required_id,
    parse_time_ns,
)

JsonObject = dict[str, Any]

_WRAPPER_KEYS = ("data", "result", "trace", "traces", "spans")
_RESOURCE_LIST_KEYS = ("resourceSpans", "resource_spans", "batches")
_SCOPE_LIST_KEYS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "instrumentation_library_spans")
_TRACE_ID_KEYS = ("traceId", "trace_id", "traceID", "context.trace_id")
_SPAN_ID_KEYS = ("spanId", "span_id", "spanID", "context.span_id")
_PARENT_ID_KEYS = ("parentSpanId", "parent_span_id", "parentSpanID", "parent_id", "parentId")
_UNSUPPORTED_FORMATS = {  # each with the keys that identify it
    "LangSmith": ("run_type", "dotted_order", "runs"),
    "Zipkin": ("localEndpoint", "remoteEndpoint", "binaryAnnotations"),
    "OpenAI Agents SDK": ("span_data", "workflow_name"),
    "Braintrust": ("root_span_id", "span_parents"),
    "Weave": ("op_name",),
    "AWS X-Ray": ("Traces", "Segments", "subsegments"),
    "Chrome trace event": ("traceEvents",),
}


def parse_spans(document: Any) -> Iterator[Span]:
    """Yield the spans in `document`. Raises ValueError at the first item that is not a span, instead of skipping it."""
    if isinstance(document, list):
        for item in document:
            yield from parse_spans(item)
    elif not isinstance(document, dict):
        raise ValueError(f"expected an object, got {document!r:.40}")
    elif any(key in document for key in _RESOURCE_LIST_KEYS):
        for batch in _get_objects(document, *_RESOURCE_LIST_KEYS):
            resource = _parse_resource(batch)
            for scope in _get_objects(
                batch, *_SCOPE_LIST_KEYS, required=bool(batch.keys() - {"resource", "schemaUrl"})
            ):
                library = _get_first_value(scope, "scope", "instrumentationLibrary", "instrumentation_library")
                yield from (_parse_span(span, resource, library) for span in _get_objects(scope, "spans"))
    elif "processes" in document:
        processes = _get_object(document, "processes")
        yield from (_parse_jaeger_span(span, processes) for span in _get_objects(document, "spans"))
    elif "operationName" in document:
        yield _parse_jaeger_span(document, {})
    elif _get_first_value(document, *_SPAN_ID_KEYS, "context") is None and is_langfuse(document):
        yield from convert_langfuse(document)
    elif (
        _get_first_value(document, *_SPAN_ID_KEYS, "context") is None
        and (inner := _get_first_value(document, *_WRAPPER_KEYS)) is not None
    ):
        yield from parse_spans(inner)
    elif document:  # OTLP writes a request that has no spans as {}
        try:
            yield _parse_span(
                document, _parse_resource(document), _get_first_value(document, "scope", "instrumentation_scope")
            )
        except ValueError:
            _reject_unsupported_format(document)
            raise


def _reject_unsupported_format(document: JsonObject) -> None:
    for name, keys in _UNSUPPORTED_FORMATS.items():
        if any(key in document for key in keys):
            raise ValueError(f"it is in the {name} format, which is not supported; export the traces as OTLP")


def _parse_span(span: JsonObject, resource: JsonObject, scope: Any) -> Span:
    ids = _get_object(span, "context") | span
    parent = _get_first_value(span, *_PARENT_ID_KEYS, "parent")
    return Span(
        trace_id=parse_required_id(_get_first_value(ids, *_TRACE_ID_KEYS), TRACE_ID_BYTES, "trace id"),
        span_id=parse_required_id(_get_first_value(ids, *_SPAN_ID_KEYS), SPAN_ID_BYTES, "span id"),
        parent_id=parse_optional_id(
            _get_first_value(parent, *_SPAN_ID_KEYS) if isinstance(parent, dict) else parent, SPAN_ID_BYTES, "parent id"
        ),
        name=str(span.get("name") or ""),
        start=_parse_span_time(span, "start") or 0,
        end=_parse_span_time(span, "end"),
        attributes=_parse_attributes(span, "attributes"),
        resource=resource,
        status=_get_first_value(span, "status", "status_code"),
        events=[
            event | {"attributes": _parse_attributes(event, "attributes")}
            for event in _get_objects(span, "events", "span_events")
        ],
        links=span.get("links"),
        scope=scope,
        kind=_get_first_value(span, "kind", "span_kind"),
    )


def _parse_jaeger_span(span: JsonObject, processes: JsonObject) -> Span:
    trace_id = parse_required_id(span.get("traceID"), TRACE_ID_BYTES, "trace id")
    references = sorted(_get_objects(span, "references"), key=lambda each: each.get("refType") != "CHILD_OF")
    same_trace_references = (
        each for each in references if parse_optional_id(each.get("traceID"), TRACE_ID_BYTES, "reference") == trace_id
    )
    process = _get_object(span, "process") or _get_object(processes, str(span.get("processID")))
    start, tags = parse_time_ns(span.get("startTime"), "start time", 1000), _parse_attributes(span, "tags")
    return Span(
        trace_id=trace_id,
        span_id=parse_required_id(span.get("spanID"), SPAN_ID_BYTES, "span id"),
        parent_id=parse_optional_id(
            next(same_trace_references, {}).get("spanID", span.get("parentSpanID")), SPAN_ID_BYTES, "parent id"
        ),
        name=str(span.get("operationName") or ""),
        start=start,
        end=start + parse_time_ns(span.get("duration", 0), "duration", 1000),
        attributes=tags,
        resource={"service.name": process.get("serviceName")} | _parse_attributes(process, "tags"),
        status=tags.get("otel.status_code"),
        events=[
            {"timestamp": log.get("timestamp"), "attributes": _parse_attributes(log, "fields")}
            for log in _get_objects(span, "logs")
        ],
        links=references,
    )


def _parse_span_time(span: JsonObject, boundary: str) -> int | None:
    if (value := _get_first_value(span, f"{boundary}TimeUnixNano", f"{boundary}_time_unix_nano")) is not None:
        return parse_time_ns(value, f"{boundary} time", 1)
    value = _get_first_value(span, f"{boundary}_time", f"{boundary}Time")
    return None if value is None and boundary == "end" else parse_time_ns(value, f"{boundary} time", None)


def _parse_resource(fields: JsonObject) -> JsonObject:
    resource = _get_object(fields, "resource")
    return _parse_attributes(resource, "attributes") if "attributes" in resource else resource


def _parse_attributes(fields: JsonObject, key: str) -> JsonObject:
    """Parse `fields[key]`, an object or a list of key-value pairs. Some exports flatten it into `attributes.NAME`."""
    if isinstance(value := fields.get(key), dict):
        return value
    flattened = {name.removeprefix(f"{key}."): fields[name] for name in fields if name.startswith(f"{key}.")}
    return flattened | {
        str(pair.get("key", "")): _unwrap_value(pair.get("value")) for pair in _get_objects(fields, key)
    }


def _unwrap_value(value: Any) -> Any:
    """Unwrap OTLP's AnyValue."""
    if not isinstance(value, dict) or len(value) > 1:
        return value
    kind = next(iter(value), "")
    match kind.removesuffix("Value").removesuffix("_value"):
        case "int":
            return int(str(value[kind]))
        case "array":
            return [_unwrap_value(item) for item in _get_objects(_get_object(value, kind), "values")]
        case "kvlist":
            return _parse_attributes(_get_object(value, kind), "values")
        case "string" | "bool" | "double" | "bytes" | "":
            return value.get(kind)
    return value


def _get_first_value(fields: JsonObject, *keys: str) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None), None)


def _get_object(fields: JsonObject, key: str) -> JsonObject:
    if not isinstance(value := fields.get(key) or {}, dict):
        raise ValueError(f"expected {key!r} to be an object, got {type(value).__name__}")
    return value


def _get_objects(fields: JsonObject, *keys: str, required: bool = False) -> list[JsonObject]:
    if required and not any(key in fields for key in keys):
        raise ValueError(f"{keys[0]!r} is missing")
    value = _get_first_value(fields, *keys) or []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"expected {keys[0]!r} to be a list of objects, got {type(value).__name__}")
    return value
