"""Rewords pydantic's validation errors in terms of the YAML file."""

from collections.abc import Container
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from ledger.policy_file.names import FieldPath
from ledger.text import escape_unprintable

_EXPECTED_BY_ERROR_TYPE = {
    "bool_type": "true or false",
    "float_type": "a number, such as 0.5, without quotes",
    "int_type": "a whole number, without quotes",
    "string_type": "text; put quotes around it",
    "list_type": "a list: [a, b], or lines that start with -",
    "dict_type": "a section of `key: value` lines",
    "model_type": "a section of `key: value` lines",
}


def find_error_path(error: ErrorDetails, existing_paths: Container[FieldPath]) -> FieldPath:
    """Return the longest prefix of the error's path that exists, so a missing key is reported at its section."""
    path = error["loc"]
    while path not in existing_paths:
        path = path[:-1]
    return path


def describe_error(error: ErrorDetails, path: FieldPath, model: type[BaseModel]) -> str:
    kind, actual = error["type"], error["input"]
    name = next((escape_unprintable(step[:60]) for step in reversed(path) if isinstance(step, str)), "the file")
    if kind == "extra_forbidden":
        keys = _list_keys_at(model, path[:-1])
        suggestions = get_close_matches(name.lower(), keys, n=1)
        return f"unknown key {name!r} " + (
            f"(did you mean {suggestions[0]!r}?)" if suggestions else f"(known: {', '.join(keys)})"
        )
    if kind == "missing":
        return f"this entry of {name} needs the key {error['loc'][-1]!r}"
    if actual is None:
        return f"{name} has no value; give it one, or remove the line"
    if kind == "value_error":
        return f"{name}: {error['ctx']['error']}"
    if kind in _EXPECTED_BY_ERROR_TYPE:
        subject = f"this entry of {name}" if path and isinstance(path[-1], int) else name
        return f"{subject} is {_describe_value(actual)}, but must be {_EXPECTED_BY_ERROR_TYPE[kind]}"
    return f"{name}: {error['msg'].replace('Input should', 'it must', 1)}"


def _describe_value(value: object) -> str:
    if isinstance(value, dict | list):
        return "a section" if isinstance(value, dict) else "a list"
    return f"the text {value[:60]!r}" if isinstance(value, str) else str(value).lower()


def _list_keys_at(model: type[BaseModel], path: FieldPath) -> list[str]:
    root = model.model_json_schema()

    def resolve_variants(schema: Any) -> list[dict[str, Any]]:
        if not isinstance(schema, dict):
            return []
        if "$ref" in schema:
            return resolve_variants(root["$defs"][schema["$ref"].rpartition("/")[2]])
        return (
            [variant for choice in schema["anyOf"] for variant in resolve_variants(choice)]
            if "anyOf" in schema
            else [schema]
        )

    variants = resolve_variants(root)
    for step in path:
        children = (
            each.get("properties", {}).get(step) or each.get("items") or each.get("additionalProperties")
            for each in variants
        )
        variants = [variant for schema in children for variant in resolve_variants(schema)]
    return [key for each in variants for key in each.get("properties", {})]
