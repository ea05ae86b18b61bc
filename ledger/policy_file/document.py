"""Validates a YAML file against a pydantic model, and reports the line of each error."""

import os
from pathlib import Path
from typing import Self

import yaml
from pydantic import BaseModel, ValidationError

from ledger.errors import InvalidInput
from ledger.policy_file.errors import describe_error, find_error_path
from ledger.policy_file.names import FieldPath
from ledger.policy_file.syntax import MAX_DEPTH, PolicySyntaxError, parse_node_tree, parse_scalar

MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000  # counted with aliases expanded
_MAX_REPORTED_ERRORS = 5


class YamlDocument:
    """A parsed YAML or JSON file that knows the line of each value.

    Args:
        data: The file's content, in UTF-8 or UTF-16.
        name: The file's name, for error messages.

    Raises:
        InvalidInput: `data` has a syntax error, or exceeds MAX_BYTES, MAX_VALUES or MAX_DEPTH.
    """

    def __init__(self, data: bytes, name: str) -> None:
        self.name = name
        self._lines: dict[FieldPath, int] = {}
        if len(data) > MAX_BYTES:
            raise InvalidInput(f"{name} is larger than the limit of {MAX_BYTES // 1024} KiB")
        try:
            if (root := parse_node_tree(data)) is None:
                raise PolicySyntaxError(1, "the file has no settings; to ask for the defaults, write {}")
            self.value = self._convert_node(root, (), root.start_mark.line + 1)
        except PolicySyntaxError as error:
            raise InvalidInput(f"{name}, line {error.line}: {error.problem}") from None

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Parse the file at `path`. Raises InvalidInput as the constructor does, or if the file is unreadable."""
        try:
            with Path(path).open("rb") as file:
                return cls(file.read(MAX_BYTES + 1), str(path))
        except OSError as error:
            raise InvalidInput(f"cannot read {path}: {error.strerror}") from None

    def validate_as[M: BaseModel](self, model: type[M]) -> M:
        """Validate the document.

        Args:
            model: The expected structure. A ValueError from its validators is reported after the line and the key.

        Returns:
            The validated instance of `model`.

        Raises:
            InvalidInput: The document does not match `model`. The message gives the line of each error.
        """
        try:
            return model.model_validate(self.value)
        except ValidationError as error:
            messages: dict[FieldPath, str] = {}
            for details in error.errors():
                field_path = find_error_path(details, self._lines)
                if field_path not in messages and len(messages) < _MAX_REPORTED_ERRORS:
                    messages[field_path] = describe_error(details, field_path, model)
            lines = sorted((self._lines[field_path], problem) for field_path, problem in messages.items())
            raise InvalidInput(
                f"{self.name}, " + "; ".join(f"line {line}: {problem}" for line, problem in lines)
            ) from None

    def _convert_node(self, node: yaml.Node, field_path: FieldPath, line: int) -> object:
        self._lines[field_path] = line
        if len(self._lines) > MAX_VALUES or len(field_path) > MAX_DEPTH:
            limit = f"{MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise PolicySyntaxError(
                self._lines[field_path[:1]], f"with its aliases expanded, the file has more than {limit}"
            )
        if isinstance(node, yaml.ScalarNode):
            return _decode_text(node) if node.style else parse_scalar(node.value)
        if isinstance(node, yaml.SequenceNode):
            items = enumerate(node.value)
            return [self._convert_node(item, (*field_path, index), item.start_mark.line + 1) for index, item in items]
        mapping = {}
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise PolicySyntaxError(line, "a key must be a name; put quotes around a value that starts with { or [")
            if (name := _decode_text(key)) in mapping:
                raise PolicySyntaxError(
                    line, f"{name[:60]!r} is already set on line {self._lines[*field_path, name]}; keep one of them"
                )
            mapping[name] = self._convert_node(item, (*field_path, name), line)
        return mapping


def _decode_text(node: yaml.ScalarNode) -> str:
    """Join UTF-16 surrogate pairs, which JSON escapes use and PyYAML does not combine."""
    try:
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        raise PolicySyntaxError(node.start_mark.line + 1, "a \\u escape is an unpaired surrogate") from None
