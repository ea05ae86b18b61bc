"""The only code that knows whether the log is in SQLite or on Kafka. Everything else calls `get_backend(home)`."""

from typing import cast

from ledger.backends.interface import Backend
from ledger.storage.home import Home


def get_backend(home: Home) -> Backend:
    """Return the backend of the ledger in `home`, importing its libraries on first use."""
    return cast(Backend, home.load_backend())
