"""HTTP for a supervisor and for Prometheus: /healthz, /readyz, and /metrics, which needs a token."""

import hmac
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ledger.backends.kafka.server.status import ServerStatus
from ledger.errors import Misconfigured
from ledger.storage.files import write_private_file
from ledger.storage.home import Home

TOKEN_FILE = "metrics.token"

_COUNTERS = {
    "events": ("Events folded as they arrived.", None),
    "verdicts": ("Verdicts derived: allowed, or the reason for refusing.", "result"),
    "conflicts": ("Conflicts, prevented or landed.", "outcome"),
    "discards": ("Records that had no effect.", "reason"),
    "problems": ("Wrong verdicts and attestations seen in the log.", "kind"),
}


class _MetricsCollector(Collector):
    def __init__(self, status: ServerStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        yield GaugeMetricFamily("ledger_zones_served", "Zones that this gatekeeper serves.", len(status.served_zones))
        yield GaugeMetricFamily(
            "ledger_zones_halted", "Zones that it should serve and cannot.", len(status.halted_zones)
        )
        yield GaugeMetricFamily("ledger_peers", "Other gatekeepers that share the zones with it.", status.peer_count)
        counts = dict(status.counts)  # an atomic copy, because the gatekeeper's thread updates it
        for name, (description, label) in _COUNTERS.items():
            family = CounterMetricFamily(f"ledger_{name}", description, labels=["zone", label] if label else ["zone"])
            for (counter, zone, kind), count in counts.items():
                if counter == name:
                    family.add_metric([zone, kind] if label else [zone], count)
            yield family


@contextmanager
def serve_probes(
    home: Home, address: tuple[str, int], status: ServerStatus | None, has_started: Callable[[], bool]
) -> Iterator[int]:
    """Serve the probes while the block runs. Yields the port. `status` is None in a process with no gatekeeper."""
    authorization = f"Bearer {_load_or_create_token(home)}".encode()
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    if status:
        registry.register(_MetricsCollector(status))
    probes = {
        "/healthz": lambda: status is None or not has_started() or status.is_alive,
        "/readyz": lambda: has_started() and (status is None or status.is_ready),
    }

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path in probes:
                self._send_reply(HTTPStatus.OK if probes[path]() else HTTPStatus.SERVICE_UNAVAILABLE)
            elif path != "/metrics":
                self._send_reply(HTTPStatus.NOT_FOUND)
            elif hmac.compare_digest(self.headers.get("Authorization", "").encode(), authorization):
                self._send_reply(HTTPStatus.OK, generate_latest(registry), CONTENT_TYPE_LATEST)
            else:
                self._send_reply(HTTPStatus.UNAUTHORIZED)

        def _send_reply(self, code: HTTPStatus, body: bytes = b"", content_type: str = "text/plain") -> None:
            self.send_response(code)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body or f"{code.phrase}\n".encode())

        def log_message(self, format: str, *arguments: object) -> None:
            """Do not log probes, which arrive every few seconds."""

    try:
        server = ThreadingHTTPServer(address, Handler)
    except OSError as error:
        raise Misconfigured(f"cannot listen on {address[0]}:{address[1]}: {error.strerror}") from error
    with server:
        threading.Thread(target=server.serve_forever, name="ledger-probes", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def _load_or_create_token(home: Home) -> str:
    path = home.path / TOKEN_FILE
    with suppress(FileExistsError):
        write_private_file(path, secrets.token_urlsafe(32).encode())
    if not (token := path.read_text().strip()):
        raise Misconfigured(f"{path} is empty; delete it to get a new token")
    return token
