"""Validates users' arguments and converts them to the fields of events, before anything is written."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

from ledger.core.format import values
from ledger.core.format.fields import MAX_NAME_LENGTH, Attribute
from ledger.errors import InvalidInput
from ledger.storage import payloads
from ledger.storage.payloads import Payload

Versions = Mapping[str, str | int]

_EPOCH = datetime.fromtimestamp(0, UTC)


def parse_versions(provided: Mapping[str, Any] | None, argument: str) -> dict[str, Any]:
    if provided is None:
        return {}
    if not isinstance(provided, Mapping):
        raise InvalidInput(
            f"{argument} must map resources to versions, like {{'order/17': 'v3'}}, not be a {type(provided).__name__}"
        )
    return {name: str(version) if type(version) is int else version for name, version in provided.items()}


def parse_names(provided: str | Iterable[str] | None, argument: str) -> list[str]:
    try:
        return [provided] if isinstance(provided, str) else list(dict.fromkeys(provided or ()))
    except TypeError:
        raise InvalidInput(f"{argument} must be a list of resource names, like ['order/17']") from None


def parse_name(provided: str, argument: str) -> str:
    if not isinstance(provided, str) or not 0 < len(provided) <= MAX_NAME_LENGTH:
        raise InvalidInput(f"{argument} must be a string of 1 to {MAX_NAME_LENGTH} characters")
    values.encode_canonical(provided)  # refuses a lone surrogate
    return provided


def parse_timeout(provided: float | None) -> float:
    if provided is not None and not (isinstance(provided, int | float) and provided >= 0):
        raise InvalidInput(f"timeout must be a non-negative number of seconds or None, not {provided!r}")
    return math.inf if provided is None else provided


def parse_reported_writes(provided: Mapping[str, Any] | Iterable[str] | None) -> dict[str, Any]:
    return (
        parse_versions(provided, "writes")
        if isinstance(provided, Mapping)
        else dict.fromkeys(parse_names(provided, "writes"))
    )


def encode_metadata(provided: Mapping[str, Any] | None) -> str | None:
    if not isinstance(provided, Mapping | None):
        raise InvalidInput("metadata must map names to JSON values, like {'model': 'small'}")
    return None if provided is None else values.encode_canonical(provided).decode()


def parse_attributes(provided: Mapping[str, Any] | None, input: object) -> dict[str, Any]:
    """Validate declared attributes. One may not contradict the field of `input` that has its name."""
    if not isinstance(provided, Mapping | None):
        raise InvalidInput("attributes must map names to numbers, strings or booleans, like {'amount': 40}")
    declared = {name: float(value) if isinstance(value, Decimal) else value for name, value in (provided or {}).items()}
    for name, value in declared.items():
        if isinstance(input, Mapping) and name in input and value not in (input[name], to_attribute(input[name])):
            raise InvalidInput(f"the attribute {name!r} differs from the input's field of that name")
    return declared


def to_attribute(value: object) -> Attribute | None:
    """Return `value` in the form that a policy's condition compares, or None if it has no such form."""
    match value:
        case bool():
            return value
        case int() | float() | Decimal():
            number = math.inf if isinstance(value, Decimal) and value.is_nan() else float(Decimal(value))
            return number if math.isfinite(number) else None
        case str() | UUID() | PurePath():
            text = str.__str__(value) if isinstance(value, str) else str(value)
            return text if len(text) <= MAX_NAME_LENGTH else None
        case date():
            return value.isoformat()
    return None


def to_microseconds(time: datetime) -> int:
    """Convert `time` to microseconds since the epoch. A naive time is local time."""
    if not isinstance(time, datetime):
        raise InvalidInput(f"time must be a datetime, not a {type(time).__name__}")
    try:
        return (time.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1)
    except (OverflowError, ValueError) as error:
        raise InvalidInput(f"time is out of range: {error}") from None


def salt_argument(value: object, argument: str) -> tuple[bytes, bytes]:
    try:
        return payloads.salt_value(value)
    except InvalidInput as error:
        raise InvalidInput(f"{argument}: {error}") from None
    except Exception as error:  # the value's own code ran, such as a model's serializer
        raise InvalidInput(f"{argument} cannot be recorded: {error!r}") from error


def make_payload(event_id: bytes, subject: str | None, input: bytes, output: bytes) -> Payload | None:
    if subject is not None:
        parse_name(subject, "subject")
    return {"event": event_id, "subject": subject or "", "input": input, "output": output} if input or output else None
