"""Applies a JSON Schema's defaults and types to arguments, for tools whose validation happens out of reach."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from ipaddress import IPv6Address
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from pydantic import AnyUrl, SecretStr, TypeAdapter

from ledger.calls.arguments import FormattedText
from ledger.core.format.values import MAX_DEPTH

type Schema = Mapping[str, Any]

TIME_FORMATS: dict[str, type] = {"date": date, "date-time": datetime, "time": time, "duration": timedelta}
_PYTHON_TYPES: dict[str, type] = {"integer": int, "number": float, "boolean": bool, "array": list, "object": dict}
_TEXT_FORMATS: dict[str, type] = {
    **TIME_FORMATS,
    **dict.fromkeys(("uuid", "uuid1", "uuid3", "uuid4", "uuid5", "uuid7"), UUID),
    "uri": AnyUrl,
    "ipv6": IPv6Address,
    "password": SecretStr,
}
_MAX_DECIMAL_EXPONENT = 40


def apply_schema(arguments: Mapping[str, Any], schema: Schema, *, add_defaults: bool = True) -> Mapping[str, Any]:
    """Return `arguments` as a lenient validator would pass them to the tool.

    `"True"` or `"5"` gets the declared type. A value that does not fit is left unchanged, for a validator to refuse.

    Args:
        arguments: The JSON values that the model sent.
        schema: The JSON Schema of the tool's parameters. Malformed parts are ignored.
        add_defaults: Whether omitted properties get their defaults.
    """
    coerced: Mapping[str, Any] = _coerce_value(arguments, [schema], schema, MAX_DEPTH, add_defaults)
    return coerced


def apply_schema_as_json(arguments: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    """Return the result of `apply_schema` in JSON's own types, for passing on to the tool."""
    converted: dict[str, Any] = _convert_decimals(apply_schema(arguments, schema))
    return converted


def has_generated_default(schema: Schema, path: Sequence[str]) -> bool:
    """Return whether the tool computes a value for the property at `path` when a call omits it.

    pydantic gives an object a title, and each optional property its default, unless a factory makes that.
    """
    *parents, name = path
    for branch in _list_branches_at(schema, parents):
        declared, required = _get_properties(branch).get(name), branch.get("required")
        is_optional = not (isinstance(required, list) and name in required)
        if "title" in branch and "$schema" not in schema and is_optional and declared is not None:
            return not any("default" in each for each in _expand_branches([declared], schema))
    return False


def list_property_names(schema: Schema, path: Sequence[str]) -> set[str]:
    """Return the properties that `schema` declares for the object at `path`."""
    return {name for branch in _list_branches_at(schema, path) for name in _get_properties(branch)}


def has_unresolved_reference(schema: Schema) -> bool:
    """Return whether a `$ref` points outside `schema`, so that some defaults are unknown."""
    pending: list[Any] = [schema]
    while pending:
        if isinstance(item := pending.pop(), Mapping):
            if isinstance(item.get("$ref"), str) and _resolve_reference(item["$ref"], schema) is None:
                return True
            pending += item.values()
        elif isinstance(item, list):
            pending += item
    return False


def _list_branches_at(schema: Schema, path: Sequence[str]) -> Iterator[Schema]:
    schemas: list[Any] = [schema]
    for name in path:
        schemas = [_get_properties(branch).get(name) for branch in _expand_branches(schemas, schema)]
    return _expand_branches(schemas, schema)


def _coerce_value(value: Any, schemas: list[Any], root: Schema, depth: int, add_defaults: bool) -> Any:
    branches = list(_expand_branches(schemas, root))
    if not depth or not branches:
        return value
    value = _coerce_type(value, branches)
    if isinstance(value, list):
        return [
            _coerce_value(item, [_get_item_schema(each, index) for each in branches], root, depth - 1, add_defaults)
            for index, item in enumerate(value)
        ]
    if not isinstance(value, Mapping):
        return value
    # A sole candidate is never ruled out: a strict schema requires even the properties that the tool lets one omit.
    if sum(bool(_get_properties(each)) for each in branches) > 1:
        branches = [each for each in branches if _may_describe(each, value)]
    properties: dict[str, list[Any]] = {}
    for branch in branches:
        for name, schema in _get_properties(branch).items():
            properties.setdefault(name, []).append(schema)
    additional = [each.get("additionalProperties") for each in branches]
    coerced = {
        name: _coerce_value(item, properties.get(name, additional), root, depth - 1, add_defaults)
        for name, item in value.items()
    }
    for name, declared in properties.items():
        if add_defaults and name not in coerced:
            defaults = [each["default"] for each in _expand_branches(declared, root) if "default" in each]
            if defaults:  # a default gets no further defaults, or a recursive schema would expand exponentially
                coerced[name] = _coerce_value(defaults[0], declared, root, depth - 1, add_defaults=False)
    return coerced


def _coerce_type(value: Any, branches: list[Schema]) -> Any:
    declared = [each.get("type") for each in branches]
    types = [name for each in declared for name in (each if isinstance(each, list) else [each]) if type(name) is str]
    if isinstance(value, str) and "string" in types:
        # pydantic declares a Decimal as a number or a string.
        return _parse_decimal(value) if "number" in types else _parse_formatted_text(value, branches)
    expected = [_PYTHON_TYPES[name] for name in types if name in _PYTHON_TYPES]
    if type(value) in expected or (type(value) is int and float in expected):
        return value
    if isinstance(value, str) and value.strip() == "null" and "null" in types:
        return None
    for python_type in expected:
        with suppress(ValueError, RecursionError):
            is_encoded = python_type in (list, dict) and isinstance(value, str)
            return get_adapter(python_type).validate_python(json.loads(value) if is_encoded else value)
    for name, python_type in TIME_FORMATS.items():  # a number of seconds
        if any(each.get("format") == name for each in branches):
            with suppress(ValueError):
                adapter = get_adapter(python_type)
                return adapter.dump_python(adapter.validate_python(value), mode="json")
    return value


def _parse_formatted_text(text: str, branches: list[Schema]) -> str:
    for name, python_type in _TEXT_FORMATS.items():
        if any(each.get("format") == name for each in branches):
            with suppress(ValueError):
                return FormattedText.create(text, get_adapter(python_type).validate_python(text))
    return text


def _convert_decimals(value: Any) -> Any:
    match value:
        case Decimal():
            return FormattedText.create(str(value), value)
        case Mapping():
            return {name: _convert_decimals(item) for name, item in value.items()}
        case list():
            return [_convert_decimals(item) for item in value]
    return value


def _parse_decimal(text: str) -> Decimal | str:
    with suppress(ValueError):
        number: Decimal = get_adapter(Decimal).validate_python(text)
        if abs(number.adjusted()) < _MAX_DECIMAL_EXPONENT:
            return number
    return text


def _expand_branches(schemas: list[Any], root: Schema) -> Iterator[Schema]:
    """Yield each schema, and those that it includes by `$ref`, `allOf`, `anyOf` or `oneOf`, once."""
    pending, visited = schemas[::-1], set()
    while pending:
        if isinstance(schema := pending.pop(), Mapping) and id(schema) not in visited:
            visited.add(id(schema))
            yield schema
            pending.append(_resolve_reference(schema.get("$ref"), root))
            for keyword in ("allOf", "anyOf", "oneOf"):
                if isinstance(included := schema.get(keyword), list):
                    pending += reversed(included)


def _resolve_reference(reference: object, root: Schema) -> object:
    """Only JSON Pointers within `root` are followed."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    target: Any = root
    for name in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        target = target.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(target, Mapping) else None
    return target


def _may_describe(schema: Schema, value: Mapping[str, Any]) -> bool:
    """Rule out the members of a union whose required properties or discriminator do not fit `value`."""
    required = schema.get("required")
    properties = {name: each for name, each in _get_properties(schema).items() if isinstance(each, Mapping)}
    for name in required if isinstance(required, list) else []:
        if isinstance(name, str) and name not in value and "default" not in properties.get(name, {}):
            return False
    for name in properties.keys() & value.keys():
        allowed = [properties[name]["const"]] if "const" in properties[name] else properties[name].get("enum")
        if isinstance(allowed, list) and _coerce_type(value[name], [properties[name]]) not in allowed:
            return False
    return True


def _get_properties(schema: Schema) -> Schema:
    properties = schema.get("properties")
    return properties if isinstance(properties, Mapping) else {}


def _get_item_schema(schema: Schema, index: int) -> object:
    prefix = schema.get("prefixItems", schema.get("items"))  # before draft 2020-12, `items` could be a list
    return prefix[index] if isinstance(prefix, list) and index < len(prefix) else schema.get("items")


get_adapter = cache(TypeAdapter[Any])
