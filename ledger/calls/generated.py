"""Defaults that differ on each call, such as `default_factory=uuid4`.

They are no part of a call's identity. The first request fixes them, and the call that runs receives those values.
"""

from collections.abc import Mapping
from copy import copy
from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import BaseModel, RootModel, TypeAdapter

from ledger.calls.arguments import DIGEST_KEY, encode_comparable, format_key, get_members, to_recordable

_MIN_GENERATED_LENGTH = 8
_SCALARS = (str, bytes, int, float, UUID)


def remove_generated(value: Any, raw: Any = None) -> Any:
    """Return `value` without its generated defaults. A value that has none is returned as is.

    Args:
        value: Validated arguments, or a part of them.
        raw: The same part before validation, if known.
    """
    if isinstance(value, list | tuple):
        raw_items = raw if isinstance(raw, list) and len(raw) == len(value) else [None] * len(value)
        items = list(map(remove_generated, value, raw_items, strict=True))
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if (members := get_members(value)) is None:
        return value
    has_raw = isinstance(raw, Mapping) and raw.keys() <= members.keys()  # with an alias, absence proves nothing
    retained = {
        name: remove_generated(item, raw.get(name) if has_raw else None)
        for name, item in members.items()
        if not (name not in raw and _looks_unique(item) if has_raw else _is_generated(value, name))
    }
    is_unchanged = len(retained) == len(members) and all(retained[name] is members[name] for name in members)
    return value if is_unchanged else retained


def restore_generated(value: Any, approved: Any, secret: bytes) -> Any:
    """Return a copy of `value` in which each part that differs from the recorded input `approved` has that value."""
    recordable = to_recordable(value, secret)
    if encode_comparable(recordable) == encode_comparable(approved):
        return value
    if type(value) in (list, tuple) and isinstance(approved, list) and len(value) == len(approved):
        return type(value)(restore_generated(*pair, secret) for pair in zip(value, approved, strict=True))
    if isinstance(value, RootModel):
        return value.model_copy(update={"root": restore_generated(value.root, approved, secret)})
    if (members := get_members(value)) is None or not isinstance(approved, dict):
        is_hidden = isinstance(recordable, dict) and DIGEST_KEY in recordable
        return value if is_hidden else TypeAdapter(type(value)).validate_python(approved)
    restored = {
        name: restore_generated(item, approved[key], secret)
        for name, item in members.items()
        if (key := format_key(to_recordable(name, secret))) in approved
    }
    if isinstance(value, Mapping):
        return {**value, **restored}
    duplicate = copy(value)
    for name, item in restored.items():
        object.__setattr__(duplicate, name, item)  # it may be frozen
    return duplicate


def remove_digests(recordable: Any) -> Any:
    """Return a recordable value without its digests. A generated secret cannot be restored, so it is not compared."""
    if isinstance(recordable, dict):
        return {key: remove_digests(item) for key, item in recordable.items() if key != DIGEST_KEY}
    return [remove_digests(item) for item in recordable] if isinstance(recordable, list) else recordable


def _looks_unique(default: object) -> bool:
    """A constant default that passes this test is dropped too. It then only matches other calls that omit it."""
    if isinstance(default, str):
        return len(default) >= _MIN_GENERATED_LENGTH and any(map(str.isdigit, default))
    return isinstance(default, UUID | datetime) or hasattr(default, "get_secret_value")


def _is_generated(model: object, name: str) -> bool:
    """A factory that returns the same value again, such as the current customer, does not generate it.

    A model with no supplied field has nothing but its generated ones to identify it, so it keeps them.
    """
    if not isinstance(model, BaseModel) or name in model.model_fields_set or not model.model_fields_set:
        return False
    field, value = type(model).model_fields.get(name), getattr(model, name)
    if field is None or field.default_factory is None:
        return False
    if isinstance(value, _SCALARS):
        return bool(field.get_default(call_default_factory=True, validated_data=dict(model)) != value)
    return isinstance(value, datetime)
