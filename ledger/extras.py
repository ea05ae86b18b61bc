"""The error for a feature whose optional dependencies are not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtra(ModuleNotFoundError):
    """A module of an optional extra is not installed. The message gives the command that installs it."""


def format_missing_extra(module_name: str | None, extra: str) -> str:
    """Return the message that names the missing module, its extra, and the install command."""
    # CrewAI declares Requires-Python <3.14, although it runs on 3.14. pip enforces that upper bound; uv does not.
    installer = "pip install uv && uv pip" if extra == "crewai" else "pip"
    return (
        f"the {extra} extra is not installed (no module named {module_name!r}). "
        f'In your clone of Evidence Ledger, run: {installer} install ".[{extra}]"'
    )


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Enclose the imports of an extra's libraries.

    Args:
        extra: The extra's name in pyproject.toml.

    Raises:
        MissingExtra: An import in the block did not find its module.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(format_missing_extra(error.name, extra), name=error.name) from None
