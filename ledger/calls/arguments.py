"""Converts the values that a tool receives to values that the ledger can record and compare."""

import hmac
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from enum import Enum
from typing import Any, Self

from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from ledger.calls.bindings import compute_binding_digest
from ledger.core.format import values
from ledger.errors import InvalidInput

MISSING: Any = object()
DIGEST_KEY = "$digest"

_JSON_SCALARS = frozenset((str, int, float, bool, type(None)))


class FormattedText(str):
    """A string that a tool receives unchanged, and that the gate records as the value which the tool parses from it."""

    parsed: object

    @classmethod
    def create(cls, text: str, parsed: object) -> Self:
        instance = cls(text)
        instance.parsed = parsed
        return instance


def to_recordable(value: Any, secret: bytes, depth: int = values.MAX_DEPTH) -> Any:
    """Return `value` in the types that `values.encode_canonical` accepts, without losing what distinguishes it.

    Args:
        value: Any argument of a tool.
        secret: Keys the digest that replaces a secret, or a field that its model does not serialize in full.
        depth: The remaining levels of nesting.

    Raises:
        InvalidInput: `value` has no serialized form, or is nested too deeply.
    """
    if type(value) in _JSON_SCALARS:
        return value
    if not depth:
        raise InvalidInput(f"the value is nested more than {values.MAX_DEPTH} deep, or contains itself")

    def convert(item: Any) -> Any:
        return item if type(item) in _JSON_SCALARS else to_recordable(item, secret, depth - 1)

    def compute_digest(item: Any) -> dict[str, str]:
        return {DIGEST_KEY: hmac.digest(secret, values.encode_canonical(item), "sha256")[:16].hex()}

    match value:
        case FormattedText():
            return convert(value.parsed)
        case Enum():
            return convert(value.value)
        case Mapping():
            by_text = {format_key(convert(key)): convert(item) for key, item in value.items()}
            has_collision = len(by_text) < len(value)
            return [[convert(key), convert(item)] for key, item in value.items()] if has_collision else by_text
        case list() | tuple() | deque():
            return [convert(item) for item in value]
        case set() | frozenset():
            return value if _is_canonical(value) else sorted(map(convert, value), key=values.encode_canonical)
        case BaseModel():
            # The dump is what the model's author allows to be shown. The digest binds an approval to the rest.
            dumped = convert(value.model_dump(exclude_computed_fields=True))
            actual = convert(value.root if isinstance(value, RootModel) else dict(value))
            if dumped == actual:
                return dumped
            if not (isinstance(dumped, dict) and isinstance(actual, dict)):
                return compute_digest(actual) if has_digest(actual) else [dumped, compute_digest(actual)]
            if has_digest(actual):  # a serializer may reveal a secret, under any key
                dumped = {
                    key: actual[key] if has_digest(actual[key]) else dumped[key] for key in actual.keys() & dumped
                }
            return dumped if dumped == actual else dumped | compute_digest(actual)
    if hasattr(type(value), "get_secret_value"):
        return compute_digest(convert(value.get_secret_value()))
    if (members := get_members(value)) is not None:
        return convert(members)
    return value if _is_canonical(value) else _serialize_scalar(value)


def has_digest(recordable: object) -> bool:
    """Return whether any part of a recordable value is hidden behind a digest."""
    return b'"%b"' % DIGEST_KEY.encode() in values.encode_canonical(recordable)


def format_key(key: Any) -> str:
    """Return the JSON object key for a recordable value."""
    return key if isinstance(key, str) else values.encode_canonical(key).decode()


def encode_comparable(value: Any) -> bytes:
    """Return canonical JSON in which equal numbers are equal bytes, such as 17, 17.0 and `Decimal("17.00")`."""
    encoded = values.encode_canonical(value)
    return values.encode_canonical(_replace_decimals(value)) if b'"$ledger:decimal"' in encoded else encoded


def list_argument_bindings(value: Any) -> Iterator[object]:
    """Yield what distinguishes the models and dataclasses in `value` beyond their fields: classes and private ids."""
    members = get_members(value)
    if members is not None and not isinstance(value, Mapping):
        yield type(value).__qualname__, compute_binding_digest(getattr(value, "__pydantic_private__", None) or {})
    if members is not None or isinstance(value, list | tuple):
        for item in value if members is None else (members[name] for name in sorted(members, key=str)):
            yield from list_argument_bindings(item)


def get_argument(arguments: Mapping[str, Any], path: str) -> Any:
    """Return the value at a dotted `path`, such as `order.id`, or MISSING. A model's field answers to its alias too."""
    value: Any = arguments
    for name in [path] if path in arguments else path.split("."):
        members = get_members(value) or {}
        if isinstance(value, BaseModel) and name not in members:
            declared = type(value).model_fields.items()
            name = next((key for key, field in declared if name in (field.alias, field.validation_alias)), name)
        if name not in members:
            return MISSING
        value = members[name]
    return value


def get_members(value: Any) -> Mapping[Any, Any] | None:
    """Return the items of a mapping, or the fields of a pydantic model or a dataclass. Other values have none."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, RootModel):
        return get_members(value.root)
    if isinstance(value, BaseModel):
        return dict(value)
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return None


def _is_canonical(value: object) -> bool:
    try:
        values.encode_canonical(value)
    except InvalidInput:
        return False
    return True


def _serialize_scalar(value: object) -> Any:
    """Use pydantic's JSON form for URLs, addresses and the like. Serializing an iterator would consume it."""
    error = InvalidInput(f"a value of type {type(value).__name__} cannot be recorded; convert it to JSON types first")
    if isinstance(value, Iterator):
        raise error
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        raise error from None


def _replace_decimals(value: Any) -> Any:
    match value:
        case dict():
            return {key: _replace_decimals(item) for key, item in value.items()}
        case list() | tuple():
            return [_replace_decimals(item) for item in value]
        case set() | frozenset():
            return {_replace_decimals(item) if isinstance(item, Decimal) else item for item in value}
        case Decimal() if value.is_finite() and value.adjusted() < 40 and value == value.to_integral_value():
            return int(value)
        case Decimal() if value.is_finite() and Decimal(repr(float(value))) == value:
            return float(value)
    return value
