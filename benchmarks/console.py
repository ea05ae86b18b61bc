"""Console latency on a large ledger: each endpoint, each page in Chromium, and the delay until a new event shows."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache

import ledger
from benchmarks.environment import AGENT, ZONE, Environment, Result, build_command, run_server
from benchmarks.workload import RATIONALE, make_payload, measure_seconds

EVENT_COUNT, ZONE_COUNT = 1_000_000, 200
_PASS_COUNT = 5  # over the zones, so that their events interleave
_CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_LOADED_SELECTOR = "main[aria-busy=false]"


def measure_embedded(environment: Environment) -> Iterator[Result]:
    return _measure_console(*_build_large_ledger(environment, False), "")


def measure_kafka(environment: Environment) -> Iterator[Result]:
    return _measure_console(*_build_large_ledger(environment, True), ", Kafka")


def _measure_console(client: ledger.Book, held_decision_id: str, label_suffix: str) -> Iterator[Result]:
    from playwright.sync_api import sync_playwright

    def make_result(label: str, duration: float, max_ratio: float | None = 1) -> Result:
        return Result(f"Console{label_suffix}: {label}", "ms", duration * 1000, 1000, "one second", max_ratio=max_ratio)

    with _run_gatekeeper(client), _run_console(client) as link, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_CHROMIUM_FLAGS)
        page, origin = browser.new_page(), link.partition("/#")[0]

        def time_page_load(url: str) -> float:
            """Return the seconds from a full navigation to `url` until its data is rendered."""
            page.goto("about:blank")
            duration = measure_seconds(
                lambda: (page.goto(url, wait_until="commit"), page.wait_for_selector(_LOADED_SELECTOR))
            )
            assert not page.get_by_role("alert").count(), page.get_by_role("alert").all_inner_texts()
            return duration

        def time_request(path: str) -> float:
            def send_request() -> None:
                assert page.request.get(f"{origin}/api/{path}").ok, path

            return measure_seconds(send_request)

        sign_in_seconds = time_page_load(link)
        yield make_result("first sign-in", sign_in_seconds)
        chart_seconds = measure_seconds(lambda: page.wait_for_selector(".main-svg"))
        yield make_result("first sign-in, with charts", sign_in_seconds + chart_seconds, None)
        for name in ("overview", "timeline", "decisions", "approvals", "zones", "tools", "alerts"):
            yield make_result(f"{name} page", time_page_load(f"{origin}/#/{name}"))
        yield make_result("a decision's page", time_page_load(f"{origin}/#/events/{held_decision_id}"))
        list_paths = ("pulse", "overview", "timeline", f"timeline?agent={AGENT}", "timeline?kind=finding", "approvals")
        other_paths = (f"events/{held_decision_id}", "zones", f"zones/{ZONE}/series", "tools", "verifiers", "alerts")
        for path in list_paths + other_paths:
            yield make_result(f"GET {path.replace(held_decision_id, 'ID')}", time_request(path))

        time_page_load(f"{origin}/#/timeline")
        agent, delays = client.agent(AGENT), []
        for _ in range(10):
            event_link = page.locator(f'td a[href$="{agent.record("Just happened").id}"]')
            delays.append(measure_seconds(event_link.wait_for))
        yield make_result("a new event shows, slowest of 10", max(delays))
        browser.close()


@cache
def _build_large_ledger(environment: Environment, on_kafka: bool) -> tuple[ledger.Book, str]:
    """Return the client and the id of a held decision. Cached, so that all rounds share one ledger.

    Each zone has evidence, decisions, conflicts, a pending approval and an alert.
    """
    client = environment.enter_context(environment.create_ledger(on_kafka=on_kafka))
    admin, agents = client.admin(), [client.agent(AGENT)]
    for number in range(1, ZONE_COUNT):
        admin.add_zone(zone := f"G1.U1.P{1 + number // 10}.Z{1 + number % 10}", owns=[f"{number}/*"])
        admin.add_agent(f"{zone}.A1")
        agents.append(client.agent(f"{zone}.A1"))
    with _run_gatekeeper(client):
        for pass_index in range(_PASS_COUNT):
            for number, agent in enumerate(agents):
                for order in range(EVENT_COUNT // ZONE_COUNT // _PASS_COUNT):
                    agent.record(RATIONALE, input=make_payload(order)[0], wait=False)
                for _ in range(2):
                    fields = {"rationale": RATIONALE, "task": f"{number}/{pass_index}", "batch": "refunds"}
                    with suppress(ledger.Refused), agent.propose("refund", **fields).execute():
                        pass
        for number, agent in enumerate(agents):
            held_decision = agent.propose("refund", rationale=RATIONALE, input=make_payload(number)[0], risk=0.9)
            for order in range(12):
                agent.record("Wrote it directly", writes=[f"{number}/file/{order}"], wait=False)
            agent.flush()
    return client, held_decision.id


@contextmanager
def _run_gatekeeper(client: ledger.Book) -> Iterator[None]:
    with ExitStack() as stack:
        if client.home.kafka:
            stack.enter_context(run_server(client, "--gatekeeper"))
        yield


@contextmanager
def _run_console(client: ledger.Book) -> Iterator[str]:
    with subprocess.Popen(build_command(client, "console", "--port", "0"), stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1]  # the sign-in link, printed after the ledger is indexed
        finally:
            server.terminate()
