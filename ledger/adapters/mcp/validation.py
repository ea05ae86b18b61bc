"""Finds the arguments that a tool's `inputSchema` rules out, so that the call can be refused before it is sent.

A schema that names its dialect in `$schema`, as the TypeScript SDK's do, is applied to the arguments as they were sent.
Any other is applied after coercion, because the Python SDK accepts `"5"` for an integer.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from textwrap import shorten
from typing import Any
from uuid import UUID

from jsonschema import Draft202012Validator, FormatChecker, ValidationError, validators
from referencing import Registry

from ledger.calls.json_schema import TIME_FORMATS, Schema, apply_schema, get_adapter

_MAX_MESSAGE_LENGTH = 500


def find_violation(arguments: Any, schema: Schema) -> str | None:
    """Return why `schema` rules out `arguments`, or None if it allows them or cannot be evaluated."""
    # jsonschema has no common exception for a malformed schema, a foreign regex syntax or an unresolvable `$ref`.
    with suppress(Exception):
        dialect = validators.validator_for(dict(schema), default=Draft202012Validator)
        instance = arguments if "$schema" in schema else apply_schema(arguments, schema, add_defaults=False)
        keywords = {name: value for name, value in schema.items() if name != "$schema"}
        # The empty registry keeps jsonschema from fetching a remote `$ref`.
        validator = _extend_dialect(dialect)(keywords, registry=Registry(), format_checker=_FORMAT_CHECKER)
        for error in validator.iter_errors(instance):
            return shorten(f"the tool's schema rules out {error.json_path}: {error.message}", _MAX_MESSAGE_LENGTH)
    return None


@cache
def _extend_dialect(dialect: Any) -> Any:
    """Relax the keywords on which real servers accept more than the standard does."""
    keywords = {
        "anyOf": _check_union,
        "oneOf": _check_union,  # a discriminator can select one of several matches
        "required": _check_required,
        "multipleOf": _check_multiple,
        "uniqueItems": lambda *_: None,  # a set drops duplicates
    }
    return validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]


def _check_union(validator: Any, members: list[Any], instance: Any, schema: Schema) -> Iterator[ValidationError]:
    reasons = []
    for member in members:
        if (error := next(validator.descend(instance, member), None)) is None:
            return
        reasons.append(error.message)
    yield ValidationError(", and ".join(reasons))


def _check_required(validator: Any, names: list[str], instance: Any, schema: Schema) -> Iterator[ValidationError]:
    for name in names if isinstance(instance, dict) and isinstance(names, list) else []:
        declared = schema.get("properties", {}).get(name)
        if name not in instance and not (isinstance(declared, dict) and "default" in declared):
            yield ValidationError(f"{name!r} is a required property")


def _check_multiple(validator: Any, divisor: float, instance: Any, schema: Schema) -> Iterator[ValidationError]:
    """In binary floating point, 0.07 is not an exact multiple of 0.01."""
    if validator.is_type(instance, "number"):
        quotient = float(instance) / divisor
        if not math.isclose(quotient, round(quotient), abs_tol=1e-9):
            yield ValidationError(f"{instance!r} is not a multiple of {divisor}")


def _check_format(python_type: type, instance: object) -> bool:
    if isinstance(instance, str):
        get_adapter(python_type).validate_python(instance)
    return True


_FORMAT_CHECKER = FormatChecker(formats=())
for _name, _python_type in (TIME_FORMATS | {"uuid": UUID}).items():
    _FORMAT_CHECKER.checks(_name, raises=ValueError)(partial(_check_format, _python_type))
