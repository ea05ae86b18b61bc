"""Parses and formats conditions (`amount > 500`) and durations (`5m`)."""

import json
import re
from fractions import Fraction

from ledger.core.policy import Condition
from ledger.policy_file.syntax import parse_scalar

_SECONDS_BY_UNIT = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_DURATION = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?(?:e-[0-9]{1,3})?) ?([dhms])")

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_WORD = r"[^\W\d][\w./@-]*"
_CONDITION = re.compile(rf"({_WORD}|{_QUOTED})\s*(>=|<=|==|!=|>|<)\s*(\S.*)")
_AMBIGUOUS_WORDS = ("yes", "no", "on", "off")


def parse_duration(text: object, unit: str) -> float:
    """Return the duration as a number of `unit`."""
    match = _DURATION.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        raise ValueError(f"expected a number and one unit, like 90s, 5m, 12h or 30d, got {text!r:.60}")
    return float(Fraction(match[1]) * _SECONDS_BY_UNIT[match[2]] / _SECONDS_BY_UNIT[unit])


def format_duration(amount: float, unit: str) -> str:
    integer_forms = (
        f"{round(amount * _SECONDS_BY_UNIT[unit] / seconds)}{each}" for each, seconds in _SECONDS_BY_UNIT.items()
    )
    return next((text for text in integer_forms if parse_duration(text, unit) == amount), f"{amount!r}{unit}")


def parse_condition(text: object) -> dict[str, object]:
    """Return the fields of the Condition that `text` expresses."""
    match = _CONDITION.fullmatch(text.strip()) if isinstance(text, str) else None
    if match is None:
        raise ValueError(f"expected a condition like `amount > 500`, with >, >=, <, <=, == or !=, got {text!r:.60}")
    name, operator, value = match.groups()
    return {
        "attribute": _parse_quoted_text(name) if name[0] == '"' else name,
        "operator": operator,
        "value": _parse_operand(value),
    }


def format_condition(condition: Condition) -> str:
    name, value = condition.attribute, condition.value
    operand = repr(value).removesuffix(".0") if isinstance(value, float) else json.dumps(value)
    return f"{name if re.fullmatch(_WORD, name) else json.dumps(name)} {condition.operator} {operand}"


def _parse_operand(text: str) -> object:
    if re.fullmatch(_QUOTED, text):
        return _parse_quoted_text(text)
    if re.fullmatch("'[^']*'", text):
        return text[1:-1]
    value = parse_scalar(text)
    if isinstance(value, int | float):
        return value if isinstance(value, bool) else float(value)
    if value is None or text.lower() in _AMBIGUOUS_WORDS:
        raise ValueError(f'{text} is ambiguous; write true or false, or "{text}" for the text')
    if re.search(r"\s(and|or|&&|\|\|)\s", text, re.IGNORECASE):
        raise ValueError("a condition has one comparison; use a list for `and`, and separate rules for `or`")
    if not re.fullmatch(_WORD, text):
        raise ValueError(f"{text[:60]!r} is not a plain number such as 1500.5; if it is text, put it in double quotes")
    return text


def _parse_quoted_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        raise ValueError("inside double quotes, write a backslash as \\\\") from None
