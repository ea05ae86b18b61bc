import pytest

from tests.support.harness import Harness

pytest_plugins = ["tests.support.brokers"]
pytest.register_assert_rewrite("tests.contract.suite", "tests.contract.interleaving")


# Tests that start many processes, or need a browser, a framework, a sandbox or a download.
SLOW_PATHS = [
    "adapters/frameworks",
    "adapters/hook",
    "backends",
    "broker",
    "chaos",
    "console/test_browser",
    "contract",
    "demo",
    "extension",
    "core/test_simulation",
    "monitor/test_streams",
    "planning",
    "test_",
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test as `kafka`, `slow` or `quick`."""
    for item in items:
        parameters = getattr(item, "callspec", None) and item.callspec.params.values()
        if "bootstrap" in item.fixturenames or any(value == "kafka" for value in parameters or ()):
            item.add_marker("kafka")
        elif item.nodeid.removeprefix("tests/").startswith(tuple(SLOW_PATHS)):
            item.add_marker("slow")
        else:
            item.add_marker("quick")


@pytest.fixture(autouse=True)
def clean_environment(tmp_path, monkeypatch):
    for name in ("LEDGER_HOME", "LEDGER_PASSPHRASE", "LEDGER_NEW_PASSPHRASE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LEDGER_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("LEDGER_HOOK_COLD", "1")  # only tests that stop it again may start the hook's server


@pytest.fixture
def embedded(tmp_path):
    with Harness(tmp_path / "home") as harness:
        yield harness


@pytest.fixture
def kafka(tmp_path, bootstrap):
    with Harness(tmp_path / "home", bootstrap) as harness:
        yield harness


@pytest.fixture(params=["embedded", "kafka"])
def any_store_ledger(request):
    """A ledger on each store in turn."""
    return request.getfixturevalue(request.param)
