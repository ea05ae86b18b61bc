"""The schemas in `schemas/`, and Avro's single-object encoding."""

import json
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from io import BytesIO
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from ledger.errors import BadEvidence

# What fastavro raises for bytes that do not match the schema. pydantic's ValidationError is a ValueError too.
DECODE_ERRORS = (EOFError, ValueError, IndexError, OverflowError, MemoryError)


def encode_datum(schema: Any, datum: Any) -> bytes:
    buffer = BytesIO()
    fastavro.schemaless_writer(buffer, schema, datum)
    return buffer.getvalue()


def read_datum(schema: Any, stream: BytesIO) -> Any:
    return fastavro.schemaless_reader(stream, schema, None)


@dataclass(frozen=True)
class Schema:
    """A packaged schema, such as `record.v1`. Its file is immutable, and is loaded on first use."""

    name: str

    @cached_property
    def definition(self) -> Any:
        return json.loads(files("ledger.schemas").joinpath(f"{self.name}.avsc").read_bytes())

    @cached_property
    def parsed(self) -> Any:
        return fastavro.parse_schema(self.definition)

    @cached_property
    def marker(self) -> bytes:
        """The first ten bytes of an object: C3 01, then the schema's fingerprint."""
        return b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(self.definition), "CRC-64-AVRO"))

    def extract_record(self, name: str, fields: Container[str] | None = None) -> Any:
        """Return the record type `name` as a standalone parsed schema, limited to `fields` if they are given.

        Decoding with it is a third faster than decoding through the union.
        """
        record = self._named_types[name]
        selected_fields = [each for each in record["fields"] if fields is None or each["name"] in fields]
        return fastavro.parse_schema(self._inline_named_types(record | {"fields": selected_fields}, set()))

    def resolve_type(self, schema: Any) -> Any:
        """Return the definition of `schema` if it is the name of a type, and otherwise `schema` itself."""
        return self._named_types.get(schema, schema) if isinstance(schema, str) else schema

    def dumps(self, datum: Any) -> bytes:
        return self.marker + encode_datum(self.parsed, datum)

    def loads(self, data: bytes) -> Any:
        stream = BytesIO(data)
        if stream.read(len(self.marker)) != self.marker:
            raise BadEvidence(f"the data is not in the format {self.name}: expected the marker {self.marker.hex()}")
        try:
            datum = read_datum(self.parsed, stream)
        except DECODE_ERRORS as error:
            raise BadEvidence(f"the data does not decode as {self.name}") from error
        if stream.tell() != len(data):
            raise BadEvidence(f"{len(data) - stream.tell():,} trailing bytes follow the {self.name} object")
        return datum

    @cached_property
    def _named_types(self) -> dict[str, Any]:
        named_types: dict[str, Any] = {}
        pending = [self.definition]
        for schema in pending:
            if isinstance(schema, list):
                pending += schema
            elif isinstance(schema, dict):
                if "name" in schema:
                    named_types[schema["name"]] = schema
                pending += [each["type"] for each in schema.get("fields", ())]
                pending += [schema[key] for key in ("items", "values") if key in schema]
        return named_types

    def _inline_named_types(self, schema: Any, defined_names: set[str]) -> Any:
        if isinstance(schema, list):
            return [self._inline_named_types(each, defined_names) for each in schema]
        if isinstance(schema, str):
            definition = self._named_types.get(schema)
            return self._inline_named_types(definition, defined_names) if definition else schema
        if schema["type"] in ("record", "enum", "fixed"):
            if schema["name"] in defined_names:
                return schema["name"]
            defined_names.add(schema["name"])
        if schema["type"] == "record":
            fields = [
                each | {"type": self._inline_named_types(each["type"], defined_names)} for each in schema["fields"]
            ]
            return schema | {"fields": fields}
        return schema | {
            key: self._inline_named_types(schema[key], defined_names) for key in ("items", "values") if key in schema
        }
