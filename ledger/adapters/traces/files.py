"""Reads trace files. The format is detected from the content, not the file name."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ledger.adapters.traces.formats import parse_spans
from ledger.adapters.traces.span import Span
from ledger.errors import InvalidInput
from ledger.extras import require_extra

_NON_WHITESPACE = re.compile(r"[^\s\ufeff]")
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_CSV_HEADER = re.compile(rb'(\xef\xbb\xbf)?"?[A-Za-z][\w. ]*"?[,;\t]')


def read_spans(path: str | os.PathLike[str]) -> list[Span]:
    """Read the spans of a trace file.

    Args:
        path: A file in one of the formats that docs/traces.md lists.

    Returns:
        Every span, in the file's order.

    Raises:
        InvalidInput: The format is not supported, or a span is malformed.
        MissingExtra: The file is protobuf, and the `traces` extra is not installed.
        OSError: The file cannot be read.
    """
    data = Path(path).read_bytes()
    # A protobuf file begins with the tag of `resource_spans`, which is also a newline; JSON has no control characters.
    is_protobuf = data.startswith(b"\n") and json.detect_encoding(data) == "utf-8" and _CONTROL_CHARACTER.search(data)
    if data.startswith(b"PAR1") or _CSV_HEADER.match(data):
        format_name = "Parquet" if data.startswith(b"PAR1") else "CSV"
        raise InvalidInput(
            f"{path}: it is in the {format_name} format, which is not supported; export the traces as JSON"
        )
    spans: list[Span] = []
    try:
        for document in _decode_protobuf_documents(data) if is_protobuf else _decode_json_documents(data):
            try:
                for span in parse_spans(document):
                    spans.append(span)  # singly, so that an error can give the span's number
            except ValueError as error:
                raise ValueError(f"span {len(spans) + 1}: {error}") from None
    except RecursionError:
        raise InvalidInput(f"{path}: the JSON is nested too deeply") from None
    except ValueError as error:
        raise InvalidInput(f"{path}: {error}") from None
    return spans


def _decode_json_documents(data: bytes) -> Iterator[Any]:
    """Yield each of the concatenated JSON documents in `data`, as in JSON Lines."""
    try:
        text, decoder, position = data.decode(json.detect_encoding(data)), json.JSONDecoder(), 0
        if not _NON_WHITESPACE.search(text):
            raise ValueError("the file is empty")
        while start := _NON_WHITESPACE.search(text, position):
            document, position = decoder.raw_decode(text, start.start())
            yield document
    except UnicodeDecodeError as error:
        raise ValueError(f"neither OTLP protobuf nor JSON in Unicode ({error}); if compressed, unpack it") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error}") from None


def _decode_protobuf_documents(data: bytes) -> Iterator[Any]:
    with require_extra("traces"):
        from google.protobuf.json_format import MessageToDict
        from google.protobuf.message import DecodeError
        from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    try:
        traces = TracesData.FromString(data)  # an ExportTraceServiceRequest has the same encoding
    except DecodeError:
        raise ValueError("not JSON, and as OTLP protobuf it is corrupt or truncated") from None
    return ({"resourceSpans": [MessageToDict(batch)]} for batch in traces.resource_spans)
