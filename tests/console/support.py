"""A console on a free loopback port, clients for it, and test data."""

import threading
from contextlib import contextmanager

import httpx

from ledger.console.access import resolve_viewer
from ledger.console.security_middleware import Address
from ledger.console.server import Server
from ledger.core.format.events.tool_events import SYNTHESIZE, Dossier, Exposure
from ledger.core.tool_state import build_synthesis_input
from ledger.extension import Registry, Role
from ledger.extension.gate import ToolApprovalWorkflow
from ledger.extension.synthesis_history import SynthesisHistoryStore
from tests.support.harness import wait_until

PASSPHRASE = "four words of mine"
TOOL_CODE = "def count_words(text):\n    return len(text.split())"

CHROMIUM_FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


def propose_for_approval(agent, **options):
    """Propose a decision that requires approval."""
    options = {"rationale": "It was paid twice", "input": {"order": 17}} | options
    decision = agent.propose(options.pop("action", "refund"), risk=0.9, **options)
    assert decision.state == "approval_required"
    return decision


def set_passphrase(harness, name):
    keyring = harness.client.home.keyring
    keyring.save_key(name, keyring.load_key(name), PASSPHRASE, replace=True)


def propose_tool(agent, code=TOOL_CODE, report='{"checks":[{"failed":0,"name":"examples","run":3}],"passed":true}'):
    dossier = Dossier(
        name="count_words", domain="text", gap="Nothing counts words", spec='{"description":"Counts words"}', code=code,
        report=report, exposure=Exposure(scope=0, irreversibility=0, sensitivity=0), hosts=[], requires=[], built_on=[],
    )  # fmt: skip
    return propose_for_approval(
        agent, action=SYNTHESIZE, input=build_synthesis_input(dossier), rationale="Add a tool", confidence=1.0
    )


def register_tool(client, agent, decision):
    return ToolApprovalWorkflow(
        agent, Role(), Registry(client, agent.zone), SynthesisHistoryStore(agent)
    ).register_tool("count_words", decision, 30)


def wait_for_json(client, path, **query):
    """Poll `path` until it succeeds, and return its JSON."""
    return wait_until(lambda: (response := client.get(path, params=query)).is_success and response.json())


class RunningConsole:
    def __init__(self, server):
        self.authentication, self.refresher = server.authentication, server.refresher
        self.origin = self.authentication.address.origin

    def issue_token(self, name="reviewer", *scope):
        return self.authentication.links.issue_token(resolve_viewer(self.refresher.replica, name, scope))

    def issue_login_url(self, name="reviewer", *scope):
        return self.authentication.address.build_login_url(self.issue_token(name, *scope))

    def create_client(self, name=None, *scope):
        """Return an HTTP client that is signed in as `name`, or anonymous if `name` is None."""
        options = {
            "headers": {"origin": self.origin},
            "timeout": 60,
            "trust_env": False,
            "verify": False,  # the server is plain HTTP, so skip loading certificates
        }
        client = httpx.Client(
            base_url=f"{self.origin}/api/", limits=httpx.Limits(max_keepalive_connections=0), **options
        )
        if name:
            client.post("session", json={"token": self.issue_token(name, *scope)}).raise_for_status()
        return client


@contextmanager
def run_console(home):
    with Server(home, Address("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=server.run)
        thread.start()
        try:
            yield RunningConsole(server)
        finally:
            server.stop()
            thread.join()
