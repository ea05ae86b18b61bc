"""Derives the newest record schema from the event classes. `python -m tests.derive_schema` writes its file."""

import inspect
import json
import types
import typing

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from ledger.core.decision_states import DecisionState
from ledger.core.format.events import SIGNERS, CheckName, EvidenceType, Hold, Role, Standing
from ledger.core.rules import RULES_VERSION
from tests.support.paths import PROJECT_DIRECTORY

PRIMITIVES = {type(None): "null", bool: "boolean", int: "long", float: "double", str: "string"}
FIXED_TYPE_NAMES = {16: "Bytes16", 32: "Bytes32", 64: "Bytes64"}
ENUM_NAMES = {
    DecisionState: "State",
    Role: "Role",
    CheckName: "CheckName",
    Hold: "Hold",
    Standing: "Standing",
    EvidenceType: "EvidenceType",
}


class SchemaDeriver:
    def __init__(self):
        self.defined_names = set()

    def define_once(self, name, define):
        if name in self.defined_names:
            return name
        self.defined_names.add(name)
        return {"name": name, **define()}

    def derive_fixed(self, size):
        return self.define_once(FIXED_TYPE_NAMES[size], lambda: {"type": "fixed", "size": size})

    def derive_record(self, model):
        fields = [
            {"name": name, "type": self.derive_type(field.annotation, field.metadata, name)}
            for name, field in model.model_fields.items()
        ]
        doc = {"doc": inspect.cleandoc(model.__doc__)} if model.__doc__ else {}
        return {"type": "record", **doc, "fields": fields}

    def derive_type(self, annotation, constraints=(), field=""):
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is typing.Annotated:
            constraints = [
                constraint for each in arguments[1:] if isinstance(each, FieldInfo) for constraint in each.metadata
            ]
            return self.derive_type(arguments[0], constraints, field)
        if origin in (typing.Union, types.UnionType):
            return [
                self.derive_type(each, field=field)
                for each in sorted(arguments, key=lambda each: each is not type(None))
            ]
        if origin is typing.Literal:
            name = ENUM_NAMES.get(annotation, field.title())
            return self.define_once(name, lambda: {"type": "enum", "symbols": list(arguments)})
        if origin is list:
            return {"type": "array", "items": self.derive_type(arguments[0], field=field)}
        if origin is dict:
            return {"type": "map", "values": self.derive_type(arguments[1], field=field)}
        if annotation is bytes:
            return self.derive_fixed(
                next(constraint.max_length for constraint in constraints if hasattr(constraint, "max_length"))
            )
        if issubclass(annotation, BaseModel):
            return self.define_once(vars(annotation)["wire_name"], lambda: self.derive_record(annotation))
        return PRIMITIVES[annotation]


def derive_record_schema():
    deriver = SchemaDeriver()
    header = [
        {"name": "ledger", "type": deriver.derive_fixed(16)},
        {"name": "zone", "type": "string"},
        {"name": "key", "type": deriver.derive_fixed(32)},
        {"name": "writer", "type": deriver.derive_fixed(16)},
        {"name": "sequence", "type": "long"},
        {"name": "previous", "type": deriver.derive_fixed(32)},
        {"name": "time", "type": "long"},
        {"name": "events", "type": "long"},
        {"name": "events_root", "type": deriver.derive_fixed(32)},
    ]
    return {
        "name": "Record",
        "namespace": "evidence_ledger",
        "type": "record",
        "doc": "A batch of events from one writer, under one Ed25519 signature. Times are microseconds since 1970.",
        "fields": [
            {"name": "header", "type": {"name": "Header", "type": "record", "fields": header}},
            {"name": "signature", "type": deriver.derive_fixed(64)},
            {"name": "events", "type": {"type": "array", "items": [deriver.derive_type(kind) for kind in SIGNERS]}},
        ],
    }


def format_json(value, indent=0):
    """Format `value` as JSON, with each small object on one line."""
    single_line = json.dumps(value, ensure_ascii=False)
    if len(single_line) + indent <= 110 or not isinstance(value, dict | list):
        return single_line
    padding = " " * (indent + 2)
    if isinstance(value, list):
        lines, (left, right) = [padding + format_json(each, indent + 2) for each in value], "[]"
    else:
        lines, (left, right) = (
            [f'{padding}"{key}": {format_json(each, indent + 2)}' for key, each in value.items()],
            "{}",
        )
    return left + "\n" + ",\n".join(lines) + "\n" + " " * indent + right


if __name__ == "__main__":
    path = PROJECT_DIRECTORY / "schemas" / f"record.v{RULES_VERSION}.avsc"
    path.write_text(format_json(derive_record_schema()) + "\n", encoding="utf-8")
