"""Reads are closed by default: a new method is either limited to the viewer's scope or unreachable."""

import inspect
from contextlib import closing
from types import SimpleNamespace

import pytest

from ledger.client.client import Book
from ledger.console.access import Viewer
from ledger.console.api import alerts, approvals, events, overview, session, timeline, tools, zones
from ledger.console.api.request_context import AuthenticationDependency, RequestContext
from ledger.console.cache_refresher import CacheRefresher
from ledger.console.scoped_replica import ScopedReplica
from ledger.core.format.ids import parse_id
from ledger.errors import NotFound
from ledger.storage import payloads
from ledger.storage.home import Home
from ledger.storage.index import Index, IndexedZone
from ledger.storage.replica import Replica
from tests.console.support import run_console
from tests.support.harness import ZONE

HIDDEN_ZONE = "G1.U2.P1.Z1"


@pytest.fixture
def replica(any_store_ledger):
    with closing(Replica(any_store_ledger.client.home)) as replica:
        yield replica


@pytest.fixture
def located_events(any_store_ledger, replica):
    """An event in ZONE, and one in HIDDEN_ZONE that depends on it."""
    any_store_ledger.admin.add_zone(HIDDEN_ZONE)
    visible = any_store_ledger.first_agent.record("Visible", output="public")
    hidden = any_store_ledger.add_agent(f"{HIDDEN_ZONE}.A1", zones=[ZONE]).record(
        "Hidden", output="secret", depends_on=[visible]
    )
    return [replica.get_event(replica.find_event(parse_id(event.id))) for event in (visible, hidden)]


def read_record(replica, located):
    return next(replica.log.read(located.zone))


def read_payloads(replica, located):
    return payloads.read_payloads(replica.log, located.batch)


def read_zone_size(replica, located):
    with replica.index.open_transaction():
        return replica.index.get_zone(located.zone).size


@pytest.mark.parametrize("method", [read_record, read_payloads, read_zone_size])
def test_new_replica_method_cannot_read_another_zone(replica, located_events, method, monkeypatch):
    monkeypatch.setattr(Replica, "new_method", method, raising=False)
    scoped, (visible, hidden) = ScopedReplica(replica, [ZONE]), located_events
    assert replica.new_method(hidden)
    assert scoped.new_method(visible)
    with pytest.raises(NotFound, match=HIDDEN_ZONE):
        scoped.new_method(hidden)


def test_index_lookups_omit_other_zones(replica, located_events):
    scoped, (visible, hidden) = ScopedReplica(replica, [ZONE]), located_events
    with replica.index.open_transaction():
        for index, expected in ((replica.index, [HIDDEN_ZONE]), (scoped.index, [])):
            assert [zone for zone, _ in index.locate_event(hidden.event.id)] == expected
            assert [zone for zone, _ in index.find_key_suffixes("dependents", visible.event.id)] == expected


def test_new_log_and_index_methods_are_unreachable(replica, monkeypatch):
    scoped = ScopedReplica(replica, [ZONE])
    for original, restricted in ((replica.log, scoped.log), (replica.index, scoped.index)):
        monkeypatch.setattr(type(original), "new_method", lambda _: "secret", raising=False)
        assert get_public_names(restricted) < get_public_names(original) - {"new_method"}
    assert not hasattr(scoped.index, "sql")
    assert not hasattr(scoped, "home")


def test_handlers_receive_no_client_replica_log_or_index(embedded):
    dependencies = {
        parameter.annotation
        for module in (alerts, approvals, events, overview, session, timeline, tools, zones)
        for route in module.router.routes
        for name, parameter in inspect.signature(route.endpoint).parameters.items()
        if name in {each.name for each in route.dependant.dependencies} | {route.dependant.request_param_name}
    }
    assert dependencies == {RequestContext, AuthenticationDependency}

    with run_console(embedded.client.home) as console:
        authentication, refresher = console.authentication, console.refresher
        token = authentication.sessions.create_session(Viewer("auditor", (ZONE,)))
        app = SimpleNamespace(state=SimpleNamespace(refresher=refresher))
        request = SimpleNamespace(app=app, cookies={authentication.address.cookie_name: token})
        context = RequestContext.__origin__(request, authentication)
        reachable = list(walk_public_attributes([context, context.reader, authentication]))
    assert ZONE in context.reader.heads
    forbidden = Book | Replica | Index | IndexedZone | Home | CacheRefresher | type(refresher.replica.log)
    assert [value for value in reachable if isinstance(value, forbidden)] == []


def get_public_names(value):
    return {name for name in dir(value) if not name.startswith("_")}


def walk_public_attributes(values):
    for value in values:
        yield value
        attributes = [each for name, each in getattr(value, "__dict__", {}).items() if not name.startswith("_")]
        yield from walk_public_attributes(value.values() if isinstance(value, dict) else attributes)
