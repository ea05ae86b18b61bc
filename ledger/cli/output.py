"""How commands print: tables for people, JSON Lines for programs."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import click

from ledger.text import escape_unprintable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON; lists are one object a line.")


def print_json(row: Mapping[str, object], *, flush: bool = False) -> None:
    """Print `row` as one line of ASCII, which is also safe in a terminal."""
    print(json.dumps(row, allow_nan=False), flush=flush)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "Nothing to show.") -> None:
    """Print a short list, or `empty` if it has no rows. Cells are not parsed as markup, and are never truncated."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_unprintable("" if cell is None else str(cell))) for cell in row))
    if table.row_count:
        Console(width=None if sys.stdout.isatty() else 10_000).print(table)
    else:
        click.echo(empty)


def print_fields(fields: Mapping[str, object]) -> None:
    """Print each non-empty value of `fields` on a line with its label."""
    non_empty = {label: value for label, value in fields.items() if value not in (None, "", [], {})}
    width = max(map(len, non_empty), default=0)
    for label, value in non_empty.items():
        click.echo(
            f"{click.style(escape_unprintable(label).ljust(width), bold=True)}  {escape_unprintable(str(value))}"
        )


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[int], None]]:
    """Show a count of events if stderr is a terminal. Yields a function that adds to the count."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), "{task.description} {task.completed:,.0f} events", TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task(description, total=None)
        yield lambda count: display.advance(task, count)
