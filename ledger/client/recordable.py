"""A fallback for the output of work that is already done, which must be recorded even if it cannot be encoded."""

from ledger.core.format.values import encode_canonical
from ledger.errors import InvalidInput


def replace_if_unrecordable(value: object) -> object:
    """Return `value` if it can be encoded, and else a placeholder that names its type."""
    try:
        encode_canonical(value)
    except InvalidInput:
        return {"unrecordable": type(value).__name__}
    return value
