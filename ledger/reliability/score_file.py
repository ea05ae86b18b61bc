"""Trials from a CSV or JSON Lines file with `score`, `correct` and, if attempts are to be paired, `item`."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ledger.errors import InvalidInput
from ledger.reliability.detection import Trial

_BOOLEAN_VALUES = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0"), False),
}
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d+,(\d{1,2}|\d{4,}))([eE][+-]?\d+)?")  # 1,234 could be either
_MAX_HEADER_LINE = 20  # lines; a title may stand above it
_COLUMNS = ("score", "correct")


def read_trials(path: Path) -> list[Trial]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} is not UTF-8; save it as UTF-8") from None
    rows = _parse_json_rows(text) if text.lstrip().startswith(("{", "[")) else _parse_csv_rows(text)
    try:
        return [_parse_trial(line, row) for line, row in rows]
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None


def _parse_json_rows(text: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    for line, content in enumerate(text.split("\n"), 1):
        if content.strip():
            try:
                row = json.loads(content)
            except ValueError, RecursionError:
                row = None
            if not isinstance(row, dict):
                raise InvalidInput(f"line {line} is not one JSON object; JSON Lines has one on each line")
            yield line, {name.strip().casefold(): value for name, value in row.items()}


def _parse_csv_rows(text: str) -> Iterator[tuple[int, Mapping[str, object]]]:
    header_line, delimiter, names = _find_header(text.split("\n", _MAX_HEADER_LINE)[:_MAX_HEADER_LINE])
    body = "".join(text.split("\n", header_line)[header_line:])
    reader = csv.reader(io.StringIO(body), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise InvalidInput(
                    f"line {header_line + reader.line_num} has more cells than the header; quote any comma"
                )
            if any(cell.strip() for cell in cells):
                yield header_line + reader.line_num, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise InvalidInput(f"line {header_line + reader.line_num}: {error}") from None


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line number, delimiter and names."""
    for number, line in enumerate(lines, 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip().casefold() for cell in cells]
            if all(column in names for column in _COLUMNS):
                if any(names.count(column) > 1 for column in _COLUMNS):
                    raise InvalidInput(f"line {number} names a column twice")
                return number, delimiter, names
    raise InvalidInput("no header names the columns score and correct, and it does not start with a JSON object")


def _parse_trial(line: int, row: Mapping[str, object]) -> Trial:
    cells = {column: "" if row.get(column) is None else str(row[column]).strip() for column in (*_COLUMNS, "item")}
    text = cells["score"].replace("−", "-")
    try:
        score = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise InvalidInput(f"line {line}: the score {cells['score']!r:.40} is not a plain number, such as 0.75")
    if (correct := _BOOLEAN_VALUES.get(cells["correct"].casefold())) is None:
        raise InvalidInput(f"line {line}: correct is {cells['correct']!r:.40}; write true or false, or 1 or 0")
    return Trial(score, correct, cells["item"] or None)
