"""Identifies what a function or tool is bound to, in a form that is equal in another process."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from pathlib import PurePath
from types import FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

_MAX_DEPTH = 3  # a function, the object that it is bound to, and that object's attributes


def is_id_name(name: object) -> bool:
    """Return whether a number under this attribute name identifies something, instead of counting it."""
    return str(name).lower().endswith(("id", "number", "port"))


def compute_binding_digest(bound: object) -> str:
    """Return a digest of the names and ids that `bound` holds. It separates tools that share a name.

    The digest must be equal in the process that resumes a call, so it omits addresses, counters and collections.
    It is a call's `environment`, not its `target`: a name may change, and an unsettled call must still block a retry.

    Args:
        bound: A function, method, partial or other object, or a mapping of its attributes.
    """
    members = bound if isinstance(bound, Mapping) else _get_members(bound)
    labels = [getattr(bound, "__qualname__", ""), *sorted(_list_labels(members, ""))]
    return hashlib.sha256(ascii(labels).encode()).hexdigest()


def _list_labels(members: Mapping[str, object], prefix: str, depth: int = _MAX_DEPTH) -> Iterator[tuple[str, str]]:
    for name, value in members.items():
        is_numeric_id = type(value) is int and is_id_name(name)
        if is_numeric_id or isinstance(value, str | UUID | Enum | PurePath):
            yield prefix + name, str(value)
        elif depth > 1:
            yield from _list_labels(_get_members(value), f"{prefix}{name}.", depth - 1)


def _get_members(value: object) -> Mapping[str, object]:
    match value:
        case MethodType():
            return {"self": value.__self__}
        case partial():
            return {"func": value.func, **{str(index): item for index, item in enumerate(value.args)}, **value.keywords}
        case FunctionType():
            variables = {}
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):  # the variable is not assigned yet
                    variables[name] = cell.cell_contents
            return variables
        case type() | ModuleType():
            return {}
    kind: Any = type(value)
    slots = {name: getattr(value, name, None) for name in _list_slot_names(kind)}
    return {**getattr(value, "__dict__", {}), **slots}


@cache
def _list_slot_names(kind: object) -> list[str]:
    return [
        name for name, _ in inspect.getmembers_static(kind, inspect.ismemberdescriptor) if not name.startswith("__")
    ]
