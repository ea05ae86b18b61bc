"""Decides whether a gated method is called on the object for which a held call was approved.

That is the same instance, if its names and ids are unchanged, or another instance whose whole state is equal.
Counters may change and collections may grow meanwhile, since other calls go on using the instance.
"""

import os
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any
from uuid import UUID

from ledger.calls.bindings import is_id_name

type AttributePath = tuple[Hashable, ...]

MAX_DEPTH = 4  # deeper objects, and larger collections, are compared by identity
MAX_MEMBERS = 32
_IMMUTABLE_TYPE_FLAG = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE

_LABEL_TYPES = (str, bytes, UUID, Enum, PurePath, bool, type(None))
_VALUE_TYPES = (*_LABEL_TYPES, int, float, Decimal, date, time, timedelta)


@dataclass(eq=False)
class _HeldObject:
    run: str
    instance: object
    state: dict[AttributePath, Any]  # keeps what is compared by identity alive, so that its id is not reused
    decision_ids: set[str] = field(default_factory=set)


class HeldObjects:
    """The objects on which one gated method has held or rejected calls."""

    def __init__(self) -> None:
        self._by_instance: dict[int, list[_HeldObject]] = {}
        self._by_state: dict[Hashable, _HeldObject] = {}
        self._by_run: dict[str, _HeldObject] = {}

    def get_run(self, instance: object) -> str:
        """Return the id that owns the approvals of `instance`, which is new unless it has a held call."""
        if self._by_run:
            state = dict(_walk_state(instance))
            same = (each for each in self._by_instance.get(id(instance), ()) if _has_same_labels(each.state, state))
            if held := next(same, None) or self._by_state.get(_freeze_state(state)):
                return held.run
        return os.urandom(16).hex()

    def add_decision(self, run: str, instance: object, decision_id: str) -> None:
        if (held := self._by_run.get(run)) is None:
            held = self._by_run[run] = _HeldObject(run, instance, dict(_walk_state(instance)))
            self._by_instance.setdefault(id(instance), []).append(held)
            self._by_state[_freeze_state(held.state)] = held
        held.decision_ids.add(decision_id)

    def remove_decision(self, run: str, decision_id: str) -> None:
        if (held := self._by_run.get(run)) is None:
            return
        held.decision_ids.discard(decision_id)
        if not held.decision_ids and self._by_run.pop(run, None) is not None:
            self._by_state.pop(_freeze_state(held.state), None)
            if others := [each for each in self._by_instance.pop(id(held.instance), ()) if each is not held]:
                self._by_instance[id(held.instance)] = others


def _walk_state(value: object, path: AttributePath = ()) -> Iterator[tuple[AttributePath, Any]]:
    """Yield the leaves of `value` by path. Each container also yields its type."""
    members = _get_members(value) if len(path) < MAX_DEPTH else None
    if members is None or (path and len(members) > MAX_MEMBERS):
        yield path, value
        return
    yield path, type(value)
    for name, member in members.items():
        yield from _walk_state(member, (*path, name))


def _get_members(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, (*_VALUE_TYPES, type, ModuleType, FunctionType)):
        return None
    if isinstance(value, dict):
        return dict(value) if len(value) <= MAX_MEMBERS else None
    if isinstance(value, set | frozenset):
        return {repr(item): item for item in value} if len(value) <= MAX_MEMBERS else None
    if isinstance(value, list | tuple):
        return dict(enumerate(value)) if len(value) <= MAX_MEMBERS else None
    # An object with no attributes of its own, or with a base class written in C, has state that cannot be seen.
    if any(base.__flags__ & _IMMUTABLE_TYPE_FLAG for base in type(value).__mro__[:-1] if base.__module__ != "typing"):
        return None
    state = object.__getstate__(value)
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    return {**(attributes or {}), **(slots or {})} or None


def _freeze_state(state: Mapping[AttributePath, Any]) -> Hashable:
    return frozenset((path, _freeze_leaf(leaf)) for path, leaf in state.items())


def _freeze_leaf(leaf: object) -> str | int:
    return repr(leaf) if isinstance(leaf, _VALUE_TYPES) else id(leaf)


def _has_same_labels(approved: Mapping[AttributePath, Any], current: Mapping[AttributePath, Any]) -> bool:
    """Compare the leaves that can name what a method acts on: all but quantities. New items are ignored."""
    for path, leaf in approved.items():
        is_id = bool(path) and is_id_name(path[-1])
        is_quantity = isinstance(leaf, _VALUE_TYPES) and not isinstance(leaf, _LABEL_TYPES) and not is_id
        if not is_quantity and _freeze_leaf(current.get(path)) != _freeze_leaf(leaf):
            return False
    return True
