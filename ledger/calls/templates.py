"""Spells argument values in task keys and resource names, so that equal values give equal names."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice, product
from typing import Any

from pydantic_core import to_jsonable_python

from ledger.calls.arguments import encode_comparable, has_digest
from ledger.core.format import values
from ledger.errors import InvalidInput
from ledger.gatekeeper.lookups import UNORDERED_MARKER

MAX_SPELLINGS = 64
_MAX_DECIMAL_PLACES = 8


def format_value(value: Any) -> str:
    """Return the text for a recordable value. 17, 17.0, `Decimal("17.00")` and "17" all give `17`."""
    if isinstance(value, str):
        return str.__str__(value)
    if (number := to_decimal(value)) is not None:
        return values.format_decimal(number)
    if isinstance(value, set | frozenset):
        return f"set({','.join(sorted(encode_comparable(item).decode() for item in value))})"
    if isinstance(value, bool | list | dict | None):
        return encode_comparable(value).decode()
    normalized = values.decode_canonical(values.encode_canonical(value))  # moves an aware time to UTC
    return str(to_jsonable_python(normalized, bytes_mode="base64"))


def format_name(value: Any, template: str) -> str:
    """Return the text for a recordable value in a task or resource name. Raises InvalidInput for a secret."""
    if not isinstance(value, str | int) and has_digest(value):  # each agent has its own digest of it
        raise InvalidInput(f"{template!r} names a task or resource by a secret or hidden value; use a public id")
    return format_value(value)


def to_decimal(value: object) -> Decimal | None:
    """Return a finite number as a Decimal, and None for any other value. A float counts as its shortest spelling."""
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    number = Decimal(repr(float(value))) if isinstance(value, float) else Decimal(value)
    return number if number.is_finite() else None


def format_as_stored(value: Any) -> str:
    """Return the text that tool rules of format version 1 stored for `value`."""
    if type(value) not in (str, int, float, dict):
        value = to_jsonable_python(value, by_alias=False, bytes_mode="base64", serialize_unknown=True)
    return value if isinstance(value, str) else values.encode_canonical(value).decode()


def list_stored_spellings(value: Any) -> list[str]:
    """Return the texts under which a log may already hold a task for `value`, such as `17.0` for 17."""
    if isinstance(value, str) and type(value) is str:
        return [value]
    spellings = [format(value)]
    with suppress(InvalidInput):
        spellings.append(format_as_stored(value))
    if isinstance(value, set | frozenset):
        return [UNORDERED_MARKER + spelling for spelling in spellings]
    if (number := to_decimal(value)) is not None and abs(number.adjusted()) < 40:
        padded = (f"{number:.{places}f}" for places in range(_MAX_DECIMAL_PLACES + 1))
        spellings += [text for text in padded if Decimal(text) == number]
    return spellings


def combine_spellings(parts: Sequence[Iterable[str]]) -> list[str]:
    """Return up to MAX_SPELLINGS names that join one spelling of each part, the likeliest spellings first."""
    choices = [list(dict.fromkeys(part)) for part in parts]
    first = [spellings[0] for spellings in choices]
    one_changed = [[*first[:index], text, *first[index + 1 :]] for index, each in enumerate(choices) for text in each]
    names = map("".join, [first, *one_changed, *islice(product(*choices), MAX_SPELLINGS)])
    return list(dict.fromkeys(names))[:MAX_SPELLINGS]
