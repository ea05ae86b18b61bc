"""Python values as RFC 8785 canonical JSON, and back.

A value with no JSON type becomes a one-key object such as `{"$ledger:bytes": "AAE="}`. A user's key that starts
with `$ledger:` gets that prefix once more, so no two different values share an encoding.
"""

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from hashlib import sha256
from pathlib import PurePath
from typing import Any
from uuid import UUID

import orjson
import rfc8785
from pydantic import BaseModel

from ledger.errors import InvalidInput

MAX_DEPTH = 100
MAX_VALUE_BYTES = 64 * 2**20
MAX_INTEGER_BITS = 65_536  # conversion to decimal takes quadratic time
SALT_BYTES = 16

_TAG = "$ledger:"
_MAX_SAFE_INTEGER = 2**53 - 1
_SCIENTIFIC_EXPONENT = 40  # a decimal whose exponent has at least this magnitude uses scientific notation
_SIZE_CHECK_ITEMS = 100_000
_PASSTHROUGH_TYPES = frozenset((str, bool, type(None)))
_FLAT_TYPES = _PASSTHROUGH_TYPES | {int}
_FLAT_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_STRICT_INTEGER
_MAX_FLAT_ITEMS = 100


def encode_canonical(value: object) -> bytes:
    """Encode `value` as canonical JSON. Raises InvalidInput for an unsupported type or a value over a limit."""
    try:
        encoded = _encode_flat_object(value) or orjson.dumps(_convert_to_json(value, MAX_DEPTH, _SizeBudget(value)))
    except (orjson.JSONEncodeError, UnicodeEncodeError) as error:
        raise InvalidInput("the value contains text that is not valid Unicode (a lone surrogate)") from error
    except OverflowError as error:
        raise InvalidInput("the value contains a datetime that is outside the calendar's range in UTC") from error
    if len(encoded) > MAX_VALUE_BYTES:
        raise InvalidInput(f"the value is {len(encoded):,} bytes as JSON; the limit is {MAX_VALUE_BYTES:,}")
    return encoded


def decode_canonical(encoded: bytes) -> Any:
    """Decode the result of `encode_canonical`. Tuples are returned as lists, and models as dicts."""
    try:
        return json.loads(encoded, object_hook=_convert_from_json, parse_int=_parse_number)
    except (ValueError, TypeError, KeyError, ArithmeticError, RecursionError) as error:
        raise InvalidInput(f"the stored value is not canonical JSON: {error}") from error


def hash_salted_value(salted: bytes) -> bytes:
    """Return the hash that the log stores. `salted` is SALT_BYTES of salt followed by canonical JSON."""
    return sha256(salted).digest()


SALTED_NULL = bytes(SALT_BYTES) + b"null"  # an omitted value is not secret, so it needs no salt or storage
NULL_HASH = hash_salted_value(SALTED_NULL)


class _SizeBudget:
    """Limits the expansion of shared references, which can give a small object a huge encoding.

    The size is computed only after the traversal has visited _SIZE_CHECK_ITEMS items.
    """

    __slots__ = ("_value", "items_left")

    def __init__(self, value: object) -> None:
        self._value = value
        self.items_left: float = _SIZE_CHECK_ITEMS

    def check_size(self) -> None:
        self.items_left = math.inf
        if _compute_min_size(self._value, MAX_DEPTH, {}) > MAX_VALUE_BYTES:
            raise InvalidInput(f"the value is over the limit of {MAX_VALUE_BYTES:,} bytes as JSON")


def _compute_min_size(value: object, depth_left: int, size_cache: dict[int, int]) -> int:
    if not depth_left or not isinstance(value, dict | list | tuple):
        return len(value) if isinstance(value, str) else 1
    if id(value) not in size_cache:
        size_cache[id(value)] = 0  # terminates a cycle
        items = value.values() if isinstance(value, dict) else value
        size_cache[id(value)] = 1 + sum(1 + _compute_min_size(item, depth_left - 1, size_cache) for item in items)
    return size_cache[id(value)]


def _encode_flat_object(value: object) -> bytes | None:
    """Encode a flat ASCII dict, such as typical tool arguments, without traversal. Return None for other values.

    For ASCII keys, orjson's order equals that of RFC 8785.
    """
    if type(value) is not dict or len(value) > _MAX_FLAT_ITEMS or not _FLAT_TYPES.issuperset(map(type, value.values())):
        return None
    try:
        encoded = orjson.dumps(value, option=_FLAT_OPTIONS)
    except orjson.JSONEncodeError:  # a large integer, or an error that the traversal will report
        return None
    return encoded if encoded.isascii() and b"$ledger:" not in encoded else None


def _convert_to_json(value: Any, depth_left: int, budget: _SizeBudget) -> Any:
    """Order the keys and format the floats as RFC 8785 does; orjson's strings and integers already agree with it."""
    kind = type(value)
    if kind in _PASSTHROUGH_TYPES:
        return value
    if kind is int:
        return value if -_MAX_SAFE_INTEGER <= value <= _MAX_SAFE_INTEGER else _tag_large_integer(value)
    if kind is float:
        if 1e-4 <= abs(value) < 1e15:  # no exponent in this range, so orjson's output is canonical
            return int(value) if value.is_integer() else value
        return orjson.Fragment(rfc8785.dumps(value)) if math.isfinite(value) else {_TAG + "float": repr(value)}
    if not depth_left:
        raise InvalidInput(f"the value is nested more than {MAX_DEPTH} deep, or contains itself")
    if kind is not dict and kind is not list and kind is not tuple:
        return _tag_value(value, depth_left - 1, budget) or _convert_to_json(
            _convert_to_builtin(value), depth_left - 1, budget
        )
    budget.items_left -= len(value)
    if budget.items_left < 0:
        budget.check_size()
    if kind is dict:
        return {
            key: item if type(item) in _PASSTHROUGH_TYPES else _convert_to_json(item, depth_left - 1, budget)
            for key, item in _sort_items(value)
        }
    return [
        item if type(item) in _PASSTHROUGH_TYPES else _convert_to_json(item, depth_left - 1, budget) for item in value
    ]


def _tag_large_integer(value: int) -> dict[str, str]:
    if value.bit_length() > MAX_INTEGER_BITS:
        raise InvalidInput(
            f"the value contains an integer of {value.bit_length():,} bits; the limit is {MAX_INTEGER_BITS:,}"
        )
    return {_TAG + "integer": f"{Decimal(value):f}"}


def _sort_items(mapping: dict[Any, Any]) -> list[tuple[str, Any]]:
    try:
        keys = "".join(mapping)
    except TypeError:
        invalid_key = next(key for key in mapping if not isinstance(key, str))
        raise InvalidInput(
            f"JSON keys are strings, but the value has a key of type {type(invalid_key).__name__}"
        ) from None
    if keys.isascii() and _TAG not in keys and set(map(type, mapping)) == {str}:
        return sorted(mapping.items())
    escaped = [(_TAG * key.startswith(_TAG) + str.__str__(key), item) for key, item in mapping.items()]
    return sorted(escaped, key=lambda pair: pair[0].encode("utf-16-be"))  # RFC 8785, 3.2.3


def _tag_value(value: object, depth_left: int, budget: _SizeBudget) -> dict[str, Any] | None:
    match value:
        case bytes() | bytearray() | memoryview():
            return {_TAG + "bytes": b64encode(value).decode()}
        case datetime():
            return {_TAG + "datetime": (value if value.utcoffset() is None else value.astimezone(UTC)).isoformat()}
        case date():
            return {_TAG + "date": value.isoformat()}
        case time():
            return {_TAG + "time": value.isoformat()}
        case timedelta():
            return {_TAG + "timedelta": [value.days, value.seconds, value.microseconds]}
        case Decimal():
            return {_TAG + "decimal": format_decimal(value)}
        case UUID():
            return {_TAG + "uuid": str(value)}
        case set() | frozenset():
            return {
                _TAG + "set": sorted((_convert_to_json(item, depth_left, budget) for item in value), key=orjson.dumps)
            }
    return None


def format_decimal(value: Decimal) -> str:
    """Format equal decimals (1.10 and 1.1) identically. `normalize` would also round to the context's precision."""
    sign, digits, exponent = value.as_tuple()
    if not isinstance(exponent, int):
        return str(value)
    significant = tuple(bytes(digits).rstrip(b"\0"))
    shortest = Decimal((sign, significant, exponent + len(digits) - len(significant))) if significant else Decimal(0)
    return f"{shortest:f}" if abs(shortest.adjusted()) < _SCIENTIFIC_EXPONENT else str(shortest)


def _convert_to_builtin(value: Any) -> object:
    match value:
        case Enum():
            return value.value
        case BaseModel():
            return value.model_dump()
        case Mapping():
            return dict(value)
        case list() | tuple():
            return list(value)
        case str():
            return str.__str__(value)
        case PurePath():
            return str(value)
        case int():
            return int(value)
        case float():
            return float(value)
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    raise InvalidInput(f"a value of type {type(value).__name__} cannot be recorded; convert it to JSON types first")


def _make_hashable(item: Any) -> Any:
    if isinstance(item, list):
        return tuple(map(_make_hashable, item))
    return frozenset(item) if isinstance(item, set) else item


_TAG_DECODERS: dict[str, Callable[[Any], object]] = {
    _TAG + "integer": lambda text: int(Decimal(text)),
    _TAG + "float": float,
    _TAG + "bytes": b64decode,
    _TAG + "datetime": datetime.fromisoformat,
    _TAG + "date": date.fromisoformat,
    _TAG + "time": time.fromisoformat,
    _TAG + "timedelta": lambda parts: timedelta(*parts),
    _TAG + "decimal": Decimal,
    _TAG + "uuid": UUID,
    _TAG + "set": lambda items: set(map(_make_hashable, items)),
}


def _convert_from_json(mapping: dict[str, Any]) -> object:
    if len(mapping) == 1 and (key := next(iter(mapping))) in _TAG_DECODERS:
        return _TAG_DECODERS[key](mapping[key])
    return {key.removeprefix(_TAG): item for key, item in mapping.items()}


def _parse_number(text: str) -> int | float:
    """Parse an integer literal. Large integers are tagged, so a large untagged number was a float."""
    number = int(text)
    return number if abs(number) <= _MAX_SAFE_INTEGER else float(text)
