import pytest

from ledger.core.format.fields import SECOND
from ledger.storage import clock


@pytest.fixture
def skip_ahead(monkeypatch):
    def advance(seconds):
        previous_now = clock.now
        monkeypatch.setattr(clock, "now", lambda: previous_now() + seconds * SECOND)

    return advance
