"""Tool specs: a tool's required behaviour and its resource limits."""

import ast
import json
import keyword
import re
from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Annotated, Any, Self

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator
from referencing import Registry
from referencing.exceptions import Unresolvable

from ledger.errors import InvalidInput

_HOST = re.compile(r"(?:(?P<name>[a-z0-9_.-]+)|\[(?P<ipv6>[0-9a-f:]+)\])(?::(?P<port>[0-9]{1,5}))?")


def hash_code(code: str) -> str:
    """SHA-256 of the code's UTF-8 bytes, in hex."""
    return sha256(code.encode(errors="surrogatepass")).hexdigest()


def parse_endpoints(hosts: Iterable[str]) -> frozenset[tuple[str, int]]:
    """`name:port` is that port, and a bare name is ports 80 and 443."""
    addresses: set[tuple[str, int]] = set()
    for host in hosts:
        match = _HOST.fullmatch(host.lower())
        if not match or not 0 < int(match["port"] or 80) < 65536:
            raise InvalidInput(f"{host!r} is not a host: write NAME or NAME:PORT, with no scheme, path or wildcard")
        ports = [int(match["port"])] if match["port"] else [80, 443]
        addresses.update((match["name"] or match["ipv6"], port) for port in ports)
    return frozenset(addresses)


class SchemaValidator:
    """A compiled JSON Schema. It never fetches a remote reference."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self._validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())

    def find_mismatch(self, value: Any) -> str | None:
        try:
            error = best_match(self._validator.iter_errors(value))
        except Unresolvable as unknown:
            return f"the schema's reference {unknown.ref} leads nowhere"
        except RecursionError:
            return "the value is nested too deeply, or the schema refers to itself without end"
        return f"{error.json_path}: {error.message[:300]}" if error else None


def _find_references(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if isinstance(node.get("$ref"), str):
            yield node["$ref"]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _find_references(child)


def _validate_schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        if not isinstance(schema.get("$schema", ""), str):
            raise SchemaError("$schema must be a string")
        validator_for(schema, Draft202012Validator).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: {error.message}") from None
    for reference in _find_references(schema):
        if not reference.startswith("#"):
            raise ValueError(f"the reference {reference} leaves the schema; put its target under $defs")
    return schema


def _validate_expression(text: str) -> str:
    try:
        ast.parse(text.strip(), mode="eval")
    except SyntaxError, RecursionError, MemoryError:
        raise ValueError(f"{text!r} is not a Python expression") from None
    return text.strip()


def _validate_function_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"{name!r} cannot be the name of a Python function")
    return name


Schema = Annotated[dict[str, Any], AfterValidator(_validate_schema)]
Condition = Annotated[str, AfterValidator(_validate_expression)]


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Limits(_Model):
    seconds: float = Field(default=5, gt=0, le=600)  # for each call
    memory_mb: int = Field(default=256, ge=64, le=16_384)  # address space, with the interpreter's
    disk_mb: int = Field(default=16, ge=1, le=1024)
    output_kb: int = Field(default=1024, ge=1, le=65_536)  # for each call: its result and what it prints


class Example(_Model):
    input: dict[str, JsonValue]
    output: JsonValue


class ToolSpec(_Model):
    """Conditions are Python expressions. They see each argument by name, all of them as `input`, and `output`."""

    name: Annotated[str, AfterValidator(_validate_function_name)]
    description: str
    input_schema: Schema
    output_schema: Schema
    examples: tuple[Example, ...] = Field(min_length=1)
    hidden_examples: tuple[Example, ...] = Field(default=(), repr=False)
    preconditions: tuple[Condition, ...] = ()
    postconditions: tuple[Condition, ...] = ()
    errors: tuple[str, ...] = ()  # names of the exceptions that the tool may raise
    idempotent: bool = False  # a second call with the same input gives the same output
    hosts: tuple[str, ...] = ()
    limits: Limits = Limits()

    @classmethod
    def parse(cls, fields: object) -> Self:
        """Validate a spec.

        Args:
            fields: The decoded JSON of the spec.

        Returns:
            The spec.

        Raises:
            InvalidInput: The spec is invalid. The message names each invalid field.
        """
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            messages = (
                f"{'.'.join(map(str, each['loc'])) or 'spec'}: {each['msg'].removeprefix('Value error, ')}"
                for each in error.errors()
            )
            raise InvalidInput("; ".join(messages)) from None

    @property
    def hash(self) -> str:
        return hash_code(json.dumps(self.model_dump(), sort_keys=True, separators=(",", ":")))

    def visible(self) -> dict[str, Any]:
        """Return the fields that a model may see, as JSON. Hidden examples are excluded."""
        return self.model_dump(mode="json", exclude={"hidden_examples"}, exclude_defaults=True)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.input_schema.get("type", "object") != "object":
            raise ValueError("input_schema must describe an object: the function's keyword arguments")
        try:
            json.dumps(self.model_dump(), allow_nan=False)
        except ValueError, TypeError:
            raise ValueError("it holds a value that JSON cannot express, such as NaN") from None
        parse_endpoints(self.hosts)
        inputs, outputs = SchemaValidator(self.input_schema), SchemaValidator(self.output_schema)
        for kind, examples in (("example", self.examples), ("hidden example", self.hidden_examples)):
            for number, example in enumerate(examples, 1):
                if mismatch := inputs.find_mismatch(example.input):
                    raise ValueError(f"the input of {kind} {number} does not fit input_schema: {mismatch}")
                if mismatch := outputs.find_mismatch(example.output):
                    raise ValueError(f"the output of {kind} {number} does not fit output_schema: {mismatch}")
        return self
