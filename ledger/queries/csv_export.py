"""Writes timeline entries as CSV, with cells escaped against formula injection."""

import csv
from collections.abc import Callable, Iterable
from typing import TextIO

from ledger.audit.summaries import summary
from ledger.core.entries import Entry, format_timestamp
from ledger.core.format.ids import format_id
from ledger.storage.search import get_decision_id

COLUMNS = ("id", "lamport", "time", "zone", "position", "agent", "kind", "decision", "summary")

_FORMULA_PREFIXES = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # the last four are their full-width forms


def write_csv(entries: Iterable[Entry], file: TextIO, escape: Callable[[str], str]) -> None:
    """Write `entries` to `file`. `escape` must replace line breaks and other unprintable characters."""
    writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")  # some locales split unquoted cells at `;`
    writer.writerow(COLUMNS)
    for entry in entries:
        decision = get_decision_id(entry.event)
        fixed_cells = (
            format_id(entry.event.id),
            entry.lamport,
            format_timestamp(entry.time),
            entry.zone,
            entry.position,
        )
        text_cells = (entry.agent, entry.kind, format_id(decision) if decision else "", summary(entry.event))
        writer.writerow([*fixed_cells, *(_escape_formula(escape(cell)) for cell in text_cells)])


def _escape_formula(cell: str) -> str:
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_PREFIXES) else cell
