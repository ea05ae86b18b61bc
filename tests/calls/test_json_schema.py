"""`apply_schema` and `find_violation`, on hand-written schemas and against pydantic's own validation."""

import random
import threading
from datetime import date
from decimal import Decimal
from enum import IntEnum
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, ValidationError, create_model

from ledger.adapters.mcp.validation import find_violation
from ledger.calls.json_schema import apply_schema, has_unresolved_reference, list_property_names


def make_schema(value_schema, **keywords):
    return {"type": "object", "properties": {"value": value_schema}, **keywords}


@pytest.mark.parametrize(
    ("value_schema", "sent", "expected"),
    [
        ({"type": "integer"}, "5", 5),
        ({"type": "integer"}, 5.0, 5),
        ({"type": "integer"}, "five", "five"),
        ({"type": "string"}, "5", "5"),
        ({"type": ["boolean", "integer"]}, "1", True),
        ({"type": ["integer", "boolean"]}, "1", 1),
        ({"type": ["integer", "null"]}, "null", None),
        ({"type": ["number", "string"]}, " 1_7.50", Decimal("17.50")),
        ({"type": ["number", "string"]}, "1e999999", "1e999999"),
        ({"type": "array", "items": {"type": "integer"}}, '["1"]', [1]),
        ({"type": "array", "items": [{"type": "integer"}, {"type": "string"}]}, ["1", "1"], [1, "1"]),
        ({"additionalProperties": {"type": "boolean"}}, {"a": "no"}, {"a": False}),
        ({"type": "string", "format": "date"}, 86_400, "1970-01-02"),
        ({"properties": 1, "type": {}, "anyOf": "", "$ref": 1, "required": True}, {"a": "1"}, {"a": "1"}),
    ],
)
def test_value_gets_the_declared_type(value_schema, sent, expected):
    assert repr(apply_schema({"value": sent}, make_schema(value_schema))) == repr({"value": expected})


@pytest.mark.parametrize("reference", ["#/$defs/a~1b%20c", "#/$defs/list/0"])
def test_default_is_found_behind_a_reference(reference):
    definitions = {"a/b c": {"default": 1}, "list": [{"default": 1}]}
    schema = make_schema({"$ref": reference}, required=["other"], **{"$defs": definitions})
    assert apply_schema({"other": 0}, schema) == {"other": 0, "value": 1}
    assert not has_unresolved_reference(schema)


def test_recursive_defaults_are_not_expanded():
    schema = {"properties": {name: {"$ref": "#", "default": {}} for name in "ab"}}
    assert apply_schema({}, schema) == {"a": {}, "b": {}}
    assert list_property_names(schema, ["a", "b"]) == {"a", "b"}


def test_remote_reference_is_not_fetched():
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        schema = make_schema({"$ref": f"http://127.0.0.1:{server.server_port}/schema.json"})
        violation = find_violation({"value": 1}, schema)
        server.shutdown()
    assert (violation, requested_paths, has_unresolved_reference(schema)) == (None, [], True)


def test_schema_that_names_its_dialect_gets_no_coercion():
    schema = make_schema({"type": "integer"})
    assert find_violation({"value": "5"}, schema) is None
    violation = find_violation({"value": "5"}, schema | {"$schema": "http://json-schema.org/draft-07/schema#"})
    assert violation == "the tool's schema rules out $.value: '5' is not of type 'integer'"


@pytest.mark.parametrize(
    ("value_schema", "value"),
    [({"multipleOf": 0.01}, 0.07), ({"pattern": r"^\p{L}+$"}, "é"), ({"oneOf": [{}, {}]}, 1), ({"type": "int"}, 1)],
)
def test_value_that_a_server_may_accept_is_no_violation(value_schema, value):
    assert find_violation({"value": value}, make_schema(value_schema)) is None


class Priority(IntEnum):
    LOW, HIGH = 0, 1


class Card(BaseModel):
    kind: Literal["card"]
    limit: int = 10


class Wire(BaseModel):
    kind: Literal["wire", "swift"]
    limit: float = 99.5
    urgent: bool = False


SCALARS = [0, 1, 17, -3, 1.0, 2.5, "0", "1", "17", " 17 ", "1_000", "2.50", "1e2", "true", "No", "off", "x", "", None]
PAYMENTS = [{"kind": kind, **extra} for kind in ("card", "swift", "x") for extra in ({}, {"limit": "5"}, {"limit": []})]
# Each is an annotation, a valid default, and values to send.
FIELDS = [
    (int, 3, [*SCALARS, True]),
    (float, 1.5, SCALARS),
    (bool, True, SCALARS),
    (str, "production", SCALARS),
    (int | None, None, SCALARS),
    (int | bool, 2, SCALARS),
    (Priority, Priority.HIGH, SCALARS),
    (Annotated[int, Field(gt=0, le=17)], 1, SCALARS),
    (Decimal, Decimal("1.5"), [value for value in SCALARS if value not in ("true", "No", "off", "x", "")]),
    (date, date(2020, 1, 2), ["2021-02-03", "2021-02-30", "tomorrow", 86_400]),
    (list[int], [1], [[], ["1", 2.0], ["x"], 1]),
    (tuple[int, bool], (1, True), [["1", "no"], [1], [1, 2]]),
    (dict[str, float], {}, [{"a": "1.5"}, {"a": "x"}, []]),
    (Annotated[Card | Wire, Field(discriminator="kind")], Card(kind="card"), PAYMENTS),
    (list[Card | Wire] | None, None, [[payment] for payment in PAYMENTS]),
]


def normalize_value(value):
    """Return a form in which True differs from 1, and 1 equals 1.0."""
    match value:
        case dict():
            return {key: normalize_value(item) for key, item in value.items()}
        case list() | tuple():
            return [normalize_value(item) for item in value]
        case bool() | date():
            return str(value)
    return value


@pytest.mark.parametrize("seed", range(40))
def test_arguments_and_violations_agree_with_pydantic(seed):
    generator = random.Random(seed)
    fields = dict(zip("abc", generator.sample(FIELDS, 3), strict=True))
    definitions = {name: (kind, generator.choice([default, ...])) for name, (kind, default, _) in fields.items()}
    model = create_model("Arguments", **definitions)
    schema = model.model_json_schema()
    for _ in range(60):
        sent = {name: generator.choice(values) for name, (*_, values) in fields.items() if generator.random() < 0.8}
        try:
            expected = model.model_validate(sent).model_dump()
        except ValidationError:
            assert find_violation(sent, schema), (sent, schema)
        else:
            assert find_violation(sent, schema) is None, (sent, schema)
            assert normalize_value(apply_schema(sent, schema)) == normalize_value(expected), (sent, schema)


def test_strict_schema_applies_defaults_when_a_required_property_is_omitted():
    properties = {"environment": {"type": "string", "default": "production"}, "note": {"type": ["string", "null"]}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    assert apply_schema({}, schema) == {"environment": "production"}
