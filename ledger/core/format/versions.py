"""The record format of each version, and how it maps to the one set of event classes.

A version may add event kinds, fields with a default, and enum symbols to the one before. Reading an older event fills
in the defaults. An event can be written in an older format if it uses none of the additions, which are found by
comparing the two schema files.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from io import BytesIO
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

from ledger.core.format import avro
from ledger.core.format.events import SIGNERS, Event, Verdict
from ledger.core.format.events.gatekeeper_events import ALL_PASSED
from ledger.core.format.fields import Model
from ledger.core.rules import RULES_VERSION

_KINDS_BY_WIRE_NAME = {kind.wire_name: kind for kind in SIGNERS}
# A released schema never changes, so its fingerprint need not be computed in every process.
_RELEASED_MARKERS = {1: bytes.fromhex("c301016f142459df74d5")}


@dataclass(frozen=True, slots=True)
class Addition:
    """A field or the enum symbols that an older format lacks.

    Attributes:
        parents: The fields that lead from the event to the models that have `field`.
        field: The new field, or the field whose enum has grown.
        old_symbols: The enum's symbols in the older format. None if the whole field is new.
    """

    parents: tuple[str, ...]
    field: str
    old_symbols: frozenset[str] | None = None

    def is_used_by(self, event: Event) -> bool:
        models: list[Any] = [event]
        for name in self.parents:
            models = [each for model in models for each in _list_values(getattr(model, name))]
        for model in models:
            value, model_class = getattr(model, self.field), model.__class__
            if self.old_symbols is None:
                if value != _get_default(model_class, self.field):
                    return True
            elif not self.old_symbols.issuperset(_list_values(value)):
                return True
        return False


@dataclass(frozen=True, slots=True)
class EventLayout:
    """How one format stores one kind of event.

    Attributes:
        version: The format's version.
        branch: The kind's encoded index in the union.
        schema: The parsed schema of its fields.
        get_extended_fields: Returns the event's top-level fields that contain additions. None if there are none.
        defaults: The default values of those fields. An event that has them fits this format.
    """

    version: int
    branch: bytes
    schema: Any
    get_extended_fields: Callable[[Any], Any] | None
    defaults: Any


class RecordFormat:
    """The schema `record.v<version>`. Everything is loaded on first use."""

    def __init__(self, version: int) -> None:
        self.version = version
        self.schema = avro.Schema(f"record.v{version}")
        self.get_record_schema = cache(self.schema.extract_record)
        self.list_additions = cache(self._list_additions)

    @cached_property
    def marker(self) -> bytes:
        return _RELEASED_MARKERS.get(self.version) or self.schema.marker

    @cached_property
    def branches(self) -> dict[type[Event], bytes]:
        """The encoded union index of each kind that this format has."""
        union = self.schema.definition["fields"][-1]["type"]["items"]
        return {_KINDS_BY_WIRE_NAME[each["name"]]: avro.encode_datum("long", index) for index, each in enumerate(union)}

    @cached_property
    def kinds(self) -> dict[bytes, type[Event]]:
        return {branch: kind for kind, branch in self.branches.items()}

    def find_unsupported(self, event: Event) -> str | None:
        """Return the name of a kind or field in `event` that this format lacks, or None if it fits."""
        if type(event) not in self.branches:
            return event.wire_name
        for addition in self.list_additions(event.wire_name):
            if addition.is_used_by(event):
                return ".".join([event.wire_name, *addition.parents, addition.field])
        return None

    def write_verdict(self, verdict: Verdict) -> bytes:
        prefix_schema, checks_schema, suffix_schema, encoded_checks = self._verdict_parts
        if verdict.checks != ALL_PASSED:
            encoded_checks = avro.encode_datum(checks_schema, {"checks": list(map(vars, verdict.checks))})
        fields = vars(verdict)
        return avro.encode_datum(prefix_schema, fields) + encoded_checks + avro.encode_datum(suffix_schema, fields)

    def read_verdict(self, stream: BytesIO) -> Any:
        prefix_schema, checks_schema, suffix_schema, encoded_checks = self._verdict_parts
        fields, start = avro.read_datum(prefix_schema, stream), stream.tell()
        if stream.read(len(encoded_checks)) == encoded_checks:
            fields["checks"] = ALL_PASSED
        else:
            stream.seek(start)
            fields |= avro.read_datum(checks_schema, stream)
        return fields | avro.read_datum(suffix_schema, stream)

    @cached_property
    def _verdict_parts(self) -> tuple[Any, Any, Any, bytes]:
        """The schemas of a verdict's fields before `checks`, of `checks` and of the rest; and ALL_PASSED encoded.

        Most verdicts have exactly those checks, and reusing their encoding halves the cost of a write or a read.
        """
        fields = list(Verdict.model_fields)
        index = fields.index("checks")
        groups = fields[:index], ["checks"], fields[index + 1 :]
        prefix, checks, suffix = (self.schema.extract_record(Verdict.wire_name, each) for each in groups)
        return prefix, checks, suffix, avro.encode_datum(checks, {"checks": list(map(vars, ALL_PASSED))})

    def _list_additions(self, wire_name: str) -> tuple[Addition, ...]:
        """Return what the newest format adds to this format's record `wire_name`."""
        newest = FORMATS[RULES_VERSION]
        return () if self is newest else tuple(_compare_types(self.schema, wire_name, newest.schema, wire_name, ()))


FORMATS = {version: RecordFormat(version) for version in range(1, RULES_VERSION + 1)}


@cache
def get_layout(kind: type[Event], version: int | None) -> EventLayout | None:
    """Return the layout of `kind` in the format `version` (if None, its oldest), or None if that format lacks it."""
    if version is None:
        return next(filter(None, (get_layout(kind, each) for each in FORMATS)), None)
    record_format = FORMATS[version]
    if kind not in record_format.branches:
        return None
    additions = record_format.list_additions(kind.wire_name)
    names = [(*each.parents, each.field)[0] for each in additions]
    get_fields = attrgetter(*names) if names else None
    defaults = get_fields and get_fields(SimpleNamespace({name: _get_default(kind, name) for name in names}))
    schema = record_format.get_record_schema(kind.wire_name)
    return EventLayout(version, record_format.branches[kind], schema, get_fields, defaults)


def _compare_types(
    old_schema: avro.Schema, old: Any, new_schema: avro.Schema, new: Any, path: tuple[str, ...]
) -> Iterator[Addition]:
    """Yield what the type `new` adds to `old`. Raises TypeError for a difference that is not an addition."""
    old, new = old_schema.resolve_type(old), new_schema.resolve_type(new)
    match old, new:
        case {"fields": old_fields}, {"fields": new_fields} if _is_prefix(old_fields, new_fields, key="name"):
            for old_field, new_field in zip(old_fields, new_fields, strict=False):
                field_path = (*path, old_field["name"])
                yield from _compare_types(old_schema, old_field["type"], new_schema, new_field["type"], field_path)
            yield from (Addition(path, each["name"]) for each in new_fields[len(old_fields) :])
        case {"symbols": old_symbols}, {"symbols": new_symbols} if new_symbols[: len(old_symbols)] == old_symbols:
            if new_symbols != old_symbols:
                yield Addition(path[:-1], path[-1], frozenset(old_symbols))
        case ({"items": old_item}, {"items": new_item}) | ({"values": old_item}, {"values": new_item}):
            yield from _compare_types(old_schema, old_item, new_schema, new_item, path)
        case list(), list() if len(old) == len(new):
            for old_branch, new_branch in zip(old, new, strict=True):
                yield from _compare_types(old_schema, old_branch, new_schema, new_branch, path)
        case _ if old != new:
            raise TypeError(
                f"{new_schema.name} may only append fields and enum symbols to {old_schema.name},"
                f" but it changes {'.'.join(path) or old['name']} in another way"
            )


def _is_prefix(old: list[Any], new: list[Any], key: str) -> bool:
    return [each[key] for each in old] == [each[key] for each in new[: len(old)]]


def _list_values(value: Any) -> list[Any]:
    """Return the models or scalars in a field's value, from any depth of lists, maps and optionals."""
    if isinstance(value, list | dict):
        return [leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in _list_values(each)]
    return [] if value is None else [value]


@cache
def _get_default(model: type[Model], field: str) -> Any:
    return model.model_fields[field].get_default(call_default_factory=True)
