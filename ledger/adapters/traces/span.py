"""The format-independent span, and parsers for its ids and times."""

import re
from base64 import b64decode
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

TRACE_ID_BYTES = 16
SPAN_ID_BYTES = 8

_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_TIME_NS = 2**64  # OTLP's times are unsigned 64-bit integers


@dataclass(frozen=True, slots=True)
class Span:
    """A span from any supported format. `start` and `end` are nanoseconds since the Unix epoch."""

    trace_id: bytes
    span_id: bytes
    parent_id: bytes | None
    name: str
    start: int
    end: int | None
    attributes: dict[str, Any]
    resource: dict[str, Any]
    status: Any
    events: list[Any]
    links: Any = None
    scope: Any = None
    kind: Any = None


def parse_required_id(value: object, size: int, field_name: str) -> bytes:
    if (parsed_id := parse_optional_id(value, size, field_name)) is None:
        raise ValueError(f"the {field_name} is missing")
    return parsed_id


def parse_optional_id(value: object, size: int, field_name: str) -> bytes | None:
    """Parse an id of `size` bytes from hex, base64 or an integer. Zero gives None, as in OpenTelemetry."""
    if value is None or value == "":
        return None
    number = value if type(value) is int else _parse_id_text(value, size) if isinstance(value, str) else None
    if not isinstance(number, int) or not 0 <= number < 256**size:
        raise ValueError(
            f"expected the {field_name} to be {size} bytes as hex, base64 or an integer, got {value!r:.60}"
        )
    return number.to_bytes(size) if number else None


def _parse_id_text(text: str, size: int) -> int | None:
    digits = text.strip().lower().removeprefix("0x").replace("-", "")
    if re.fullmatch("[0-9a-f]+", digits) and len(digits) <= 2 * size:  # Jaeger leaves out leading zeros
        return int(digits, 16)
    if re.fullmatch("[0-9]{1,39}", text):  # too long for hex
        return int(text)
    try:
        decoded = b64decode(text.strip(), altchars=b"-_", validate=True)
    except ValueError:
        return None
    return int.from_bytes(decoded) if len(decoded) == size else None


def parse_time_ns(value: object, field_name: str, unit_ns: int | None) -> int:
    """Parse ISO 8601, or a count of units of `unit_ns`. With no unit, use the smallest that gives 1973 or later."""
    if value is None:
        raise ValueError(f"the {field_name} is missing")
    text = str(value).strip()
    if re.fullmatch(r"[0-9]{1,20}(\.[0-9]+)?([eE]\+?[0-9]{1,2})?", text):
        count = Decimal(text)
        unit_ns = unit_ns or next((each for each in (1, 10**3, 10**6) if count * each >= 10**17), 10**9)
        time_ns = int(count * unit_ns)
    else:
        try:
            timestamp = datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(
                f"expected the {field_name} to be a number or an ISO 8601 time, got {value!r:.60}"
            ) from None
        time_ns = (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
    if not 0 <= time_ns < _MAX_TIME_NS:
        raise ValueError(f"expected the {field_name} to be between 1970 and 2554, got {value!r:.60}")
    return time_ns
