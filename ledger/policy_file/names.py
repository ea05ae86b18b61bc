"""Finds names and patterns in a policy that look right, but can never match what their author means."""

import re
import unicodedata
from collections.abc import Iterator

from ledger.core.policy import Policy

type FieldPath = tuple[str | int, ...]

JOINERS = "\u200c\u200d"  # part of the spelling of Persian and Indic words, and of emoji

_INVISIBLE_CATEGORIES = ("Cc", "Cf", "Zl", "Zp", "Zs")
_OTHER_INVISIBLE = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0]")
_SCRIPT_MODIFIER = re.compile(f"[{JOINERS}\u180b-\u180d\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_TYPOGRAPHIC_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"


def find_unmatchable_names(policy: Policy) -> Iterator[tuple[FieldPath, str]]:
    """Yield the path of each such name in `policy`, and a description of its problem."""
    for path, name in _iterate_names(policy):
        if problem := _find_name_problem(name):
            yield path, f"{name[:60]!r} {problem}"
    for path, value in _iterate_values(policy):
        if problem := _find_value_problem(value):
            yield path, f"{value[:60]!r} {problem}"


def describe_character(character: str) -> str:
    return f"{unicodedata.name(character, 'control character')} (U+{ord(character):04X})"


def _iterate_names(policy: Policy) -> Iterator[tuple[FieldPath, str]]:
    for name, profile in policy.profiles.items():
        yield ("profiles", name), name
        for index, action in enumerate(profile.actions):
            yield ("profiles", name, "actions", index), action
    for number, rule in enumerate(policy.rules):
        yield ("rules", number, "action"), rule.action
        for index, condition in enumerate(rule.when):
            yield from ((("rules", number, "when", index), part) for part in condition.attribute.split("."))
    for number, tool in enumerate(policy.tools):
        for argument in tool.when:
            yield from ((("tools", number, "when", argument), part) for part in argument.split("."))
        for key, text in (("name", tool.name), ("task", tool.task), ("subject", tool.subject)):
            yield ("tools", number, key), text or ""
        for key, templates in (("reads", tool.reads), ("writes", tool.writes)):
            yield from ((("tools", number, key, index), template) for index, template in enumerate(templates))


def _iterate_values(policy: Policy) -> Iterator[tuple[FieldPath, str]]:
    for number, rule in enumerate(policy.rules):
        for index, condition in enumerate(rule.when):
            if isinstance(condition.value, str):
                yield ("rules", number, "when", index), condition.value
    for number, tool in enumerate(policy.tools):
        yield from ((("tools", number, "when", argument), pattern) for argument, pattern in tool.when.items())


def _find_name_problem(name: str) -> str | None:
    if not unicodedata.is_normalized("NFC", name):
        return "has a letter in decomposed form, which does not match the usual one; retype it in Unicode NFC"
    return _find_text_problem(name, allowed_characters=" ")


def _find_value_problem(value: str) -> str | None:
    """An argument can span lines. A pattern of one character between stars searches for it on purpose."""
    return None if re.fullmatch(r"\*.\*", value) else _find_text_problem(value, allowed_characters=" \t\n")


def _find_text_problem(text: str, allowed_characters: str) -> str | None:
    for index, character in enumerate(text):
        if character not in allowed_characters and _is_invisible(character, text[index - 1] if index else ""):
            return f"contains the invisible {describe_character(character)}; remove it"
    if text != text.strip():
        return f"{'starts' if text[0].isspace() else 'ends'} with whitespace, which a match would need too; remove it"
    if len(text) > 1 and text[0] in _TYPOGRAPHIC_QUOTES and text[-1] in _TYPOGRAPHIC_QUOTES:
        return 'is in typographic quotes, which a match would need too; use straight ones (")'
    return None


def _is_invisible(character: str, previous_character: str) -> bool:
    if _SCRIPT_MODIFIER.match(character):
        return previous_character.isascii()
    return unicodedata.category(character) in _INVISIBLE_CATEGORIES or bool(_OTHER_INVISIBLE.match(character))
