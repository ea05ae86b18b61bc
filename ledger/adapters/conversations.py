"""Resolves the conversation that a program names for its tools."""

from collections.abc import Callable
from uuid import UUID

from ledger.errors import InvalidInput

type Conversation[Context] = str | Callable[[Context], str | int | UUID | None]


def resolve_conversation[Context](conversation: Conversation[Context], context: Context) -> str:
    """Return the conversation's name in `context`, which is empty if the program names none.

    Raises:
        InvalidInput: The name is not a string, an integer, a UUID or None.
    """
    name = conversation(context) if callable(conversation) else conversation
    if not isinstance(name, str | int | UUID | None):
        raise InvalidInput(f"expected conversation to be a str, int, UUID or None, got {type(name).__qualname__}")
    return "" if name is None else str(name)
