"""Probes for the console's API, over HTTP, as a signed-in user."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import httpx

import ledger
from benchmarks.environment import ZONE, build_command
from benchmarks.wide.context import BuiltLedger, ProbeContext
from benchmarks.wide.probe import Action, Interface, Probe
from benchmarks.wide.shapes import HOT_RESOURCE
from ledger.console.access import LoginLinkStore, resolve_viewer

_GET_PATHS = f"""
session
pulse
overview
timeline
timeline?before={{early}}
timeline?kind=proposal
timeline?kind=loss
timeline?agent=tuner
timeline?resource={HOT_RESOURCE}
events/{{first}}
events/{{early}}
events/{{late}}
events/{{first}}/proof
approvals
approvals/{{late}}
zones
zones/{{zone}}
zones/{{zone}}/series
zones/{{zone}}/frontier
tools
verifiers
alerts
"""


@contextmanager
def _run_console(built_ledger: BuiltLedger) -> Iterator[str]:
    """Run the console, and yield its origin."""
    with ledger.connect(built_ledger.home) as client:
        arguments = build_command(client, "console", "--port", "0")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1].partition("/#")[0]
        finally:
            server.kill()


def _prepare_sign_in(context: ProbeContext, name: str = "reviewer") -> tuple[Callable[..., httpx.Response], Action]:
    """Return a function that sends requests, and the action that signs its session in."""
    origin = context.service
    http_client = httpx.Client(base_url=f"{origin}/api", headers={"origin": origin}, timeout=None, trust_env=False)
    context.enter_context(closing(http_client))

    def send_request(method: str, path: str, **body: Any) -> httpx.Response:
        if (response := http_client.request(method, path, json=body if method in ("POST", "PATCH") else None)).is_error:
            raise RuntimeError(f"{response.status_code}: {response.text}")
        return response

    token = LoginLinkStore(context.client.home).issue_token(resolve_viewer(context.client.connection.replica, name, ()))
    return send_request, partial(send_request, "POST", "session", token=token)


def _sign_in(context: ProbeContext, name: str = "reviewer") -> Callable[..., httpx.Response]:
    send_request, sign_in_action = _prepare_sign_in(context, name)
    sign_in_action()
    return send_request


def _poll_until_found(send_request: Callable[..., httpx.Response], path: str) -> Any:
    """GET `path` until it is not a 404. The console indexes new events after a delay."""
    while True:
        try:
            return send_request("GET", path).json()
        except RuntimeError as error:
            if not str(error).startswith("404"):
                raise
            time.sleep(0.05)


def _make_get_probe(path: str) -> Probe:
    return Probe(f"GET {path}", lambda context: partial(_sign_in(context), "GET", path.format_map(context)))


def _prepare_tool_request(context: ProbeContext) -> Action:
    return partial(_sign_in(context), "GET", f"tools/{context.toolbox.registry.get_tool(context['tool']).id}")


def _prepare_alert_request(context: ProbeContext, method: str = "GET", path_suffix: str = "") -> Action:
    _poll_until_found(send_request := _sign_in(context), path := f"alerts/{context.create_alert()}")
    return partial(send_request, method, path + path_suffix)


def _prepare_approval(context: ProbeContext) -> Action:
    details = _poll_until_found(
        send_request := _sign_in(context), path := f"approvals/{context.create_held_decision()}"
    )
    return partial(send_request, "POST", path, answer="approve", binding=details["binding"])


def _choose_new_strength(context: ProbeContext) -> float:
    return 0.55 if context.admin.get_policy(ZONE).strength == 0.5 else 0.5


def _prepare_what_if(context: ProbeContext) -> Action:
    return partial(_sign_in(context), "POST", f"zones/{ZONE}/what-if", strength=_choose_new_strength(context))


def _prepare_zone_change(context: ProbeContext) -> Action:
    send_request, strength = _sign_in(context, "root"), _choose_new_strength(context)
    seen = send_request("POST", f"zones/{ZONE}/what-if", strength=strength).json()["seen"]
    return partial(send_request, "PATCH", f"zones/{ZONE}", strength=strength, seen=seen)


INTERFACE = Interface(
    "console",
    [
        Probe("POST session", lambda context: _prepare_sign_in(context)[1]),
        Probe("DELETE session", lambda context: partial(_sign_in(context), "DELETE", "session")),
        *map(_make_get_probe, _GET_PATHS.split()),
        Probe("GET tools/{id}", _prepare_tool_request),
        Probe("GET alerts/{id}", _prepare_alert_request),
        Probe(
            "POST alerts/{id}/acknowledgement",
            partial(_prepare_alert_request, method="POST", path_suffix="/acknowledgement"),
        ),
        Probe("POST approvals/{id}", _prepare_approval),
        Probe("POST zones/{zone}/what-if", _prepare_what_if, is_replay=True),
        Probe("PATCH zones/{zone}", _prepare_zone_change),
    ],
    start_service=_run_console,
)
