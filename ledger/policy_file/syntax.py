"""YAML parsing without YAML 1.1's implicit types: `no` and `1:30` are text, and `1e3` is a number, as in JSON."""

import re
import unicodedata
from typing import Any

import yaml

from ledger.policy_file.names import JOINERS, describe_character

MAX_DEPTH = 32

_KEYWORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,17})(_[0-9]{3}){0,5}")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")

# A fragment of PyYAML's error message, and the hint that replaces the message.
_HINT_BY_ERROR_TEXT = {
    "'\\t'": "there is a tab here; YAML takes only spaces",
    "'`'": "remove the ``` line, or put quotes around the value",
    "alias": 'a value that starts with * needs quotes, like "*"',
    "single document": "a second document starts here; remove the --- line",
    "mapping values are not allowed": "check the indentation and the space after each colon, here and above",
    "<block end>": "check the indentation: the keys of one section start in the same column",
    "could not find expected ':'": "write it as `key: value`, with a space after the colon",
}


class PolicySyntaxError(Exception):
    """`line` starts at 1."""

    def __init__(self, line: int, problem: str) -> None:
        self.line, self.problem = line, problem


def parse_scalar(text: str) -> object:
    """Convert an unquoted value to a boolean, None, a number or a string."""
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    return int(text) if _INTEGER.fullmatch(text) else float(text) if _FLOAT.fullmatch(text) else text


def parse_node_tree(data: bytes) -> yaml.Node | None:
    """Return the root node. No objects are constructed from the nodes, so no tag can run code."""
    try:
        return _Composer(data).get_single_node()
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise PolicySyntaxError(
            line, "this is not UTF-8 text, or it holds a control character; save it as UTF-8"
        ) from None
    except yaml.MarkedYAMLError as error:
        message = ", ".join(filter(None, (error.context, error.problem)))
        is_unclosed = "could not find" in message or "end of stream" in message or "<stream end>" in message
        mark = (is_unclosed and error.context_mark) or error.problem_mark
        hint = next((hint for fragment, hint in _HINT_BY_ERROR_TEXT.items() if fragment in message), message[:200])
        raise PolicySyntaxError(mark.line + 1 if mark else 1, f"not valid YAML: {hint}") from None


def _reject_invisible_characters(start: Any, end: Any) -> None:
    """Text copied from a web page can hold such a character, and a rule with one would silently never match."""
    for character in start.buffer[start.pointer : end.pointer]:
        if unicodedata.category(character) in ("Cf", "Zs") and character not in f" {JOINERS}":
            raise PolicySyntaxError(
                start.line + 1, f"there is an invisible {describe_character(character)} here; retype the line"
            )


class _Composer(yaml.BaseLoader):
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if getattr(event, "tag", None):
            raise PolicySyntaxError(
                event.start_mark.line + 1, "tags are not read; put quotes around a value that starts with !"
            )
        if isinstance(event, yaml.ScalarEvent):
            _reject_invisible_characters(event.start_mark, event.end_mark)
        if self.depth >= MAX_DEPTH:
            raise PolicySyntaxError(event.start_mark.line + 1, f"this is nested more than {MAX_DEPTH} deep")
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def scan_to_next_token(self) -> None:
        """JSON may be indented with tabs. YAML 1.2 allows that, and PyYAML does not."""
        super().scan_to_next_token()
        while self.flow_level and self.peek() == "\t":
            self.forward()
            super().scan_to_next_token()
