"""Each module shares one ledger for each store. A test has its own agent and its own order numbers."""

import itertools

import pytest

from ledger.core.format.ids import format_id
from tests.contract.bank import POLICY, Bank
from tests.contract.driver import Customer
from tests.support.harness import ZONE, Harness

_agent_numbers, _order_numbers = itertools.count(100), itertools.count(100)


class Reviewer:
    """Answers the requests of one agent."""

    def __init__(self, harness, agent_name):
        self._harness, self._agent_name = harness, agent_name

    def list_pending(self):
        return [request for request in self._harness.client.approvals() if request.agent == self._agent_name]

    def list_unsettled(self):
        return [request for request in self._harness.client.unsettled() if request.agent == self._agent_name]

    def approve(self, request):
        self._harness.reviewer.approve(request.id)

    def reject(self, request, rationale):
        self._harness.reviewer.reject(request.id, rationale=rationale)

    def settle(self, request, *, happened):
        self._harness.reviewer.settle(request.id, happened=happened)

    def list_proposals(self):
        entries = self._harness.client.timeline(agent=self._agent_name, kinds=["proposal"])
        return [self._harness.client.show(format_id(entry.event.id)).decision for entry in entries]


@pytest.fixture(scope="module", params=["embedded", "kafka"])
def shared_ledger(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("contract")
    bootstrap = request.getfixturevalue("bootstrap") if request.param == "kafka" else None
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("LEDGER_STATE_DIR", str(directory / "state"))
        with Harness(directory / "home", bootstrap) as harness:
            harness.set_policy(**POLICY)
            yield harness
            assert harness.client.verify().ok


@pytest.fixture
def bank(tmp_path):
    return Bank(tmp_path / "effects")


@pytest.fixture
def driver(request, shared_ledger, bank):
    agent = shared_ledger.add_agent(f"{ZONE}.A{next(_agent_numbers)}")
    with request.cls.driver_class(shared_ledger.home, agent.name, bank) as driver:
        yield driver


@pytest.fixture
def reviewer(shared_ledger, driver):
    return Reviewer(shared_ledger, driver.agent_name)


@pytest.fixture
def rotate_key(shared_ledger, driver):
    def rotate():
        shared_ledger.admin.rotate_key(driver.agent_name)
        driver.restart()

    return rotate


@pytest.fixture
def alice(driver):
    return Customer(driver, "alice")


@pytest.fixture
def bob(driver):
    return Customer(driver, "bob")


@pytest.fixture
def order_numbers():
    return _order_numbers


@pytest.fixture
def order():
    return next(_order_numbers)
