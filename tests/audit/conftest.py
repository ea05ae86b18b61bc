import pytest

from tests.audit.logs import create_populated_home


@pytest.fixture
def home(tmp_path):
    """A closed embedded ledger with a completed decision."""
    return create_populated_home(tmp_path / "original")


@pytest.fixture(params=["embedded", "kafka"])
def store(request):
    """A broker's address, or None for SQLite."""
    return request.getfixturevalue("bootstrap") if request.param == "kafka" else None
