"""The console's HTTP server."""

import socket
from contextlib import ExitStack
from dataclasses import replace

import uvicorn

from ledger.console.access import LoginLinkStore
from ledger.console.api.request_context import Authentication
from ledger.console.app import create_app
from ledger.console.cache_refresher import CacheRefresher
from ledger.console.security_middleware import Address
from ledger.errors import InvalidInput
from ledger.storage.home import Home


class Server(ExitStack):
    """The constructor binds the port and reads the ledger. Port 0 selects a free port."""

    def __init__(self, home: Home, address: Address) -> None:
        super().__init__()
        with ExitStack() as resources:
            self._socket = resources.enter_context(_open_listener(address))
            self.refresher = CacheRefresher(home)
            resources.callback(self.refresher.close)
            self.refresher.start()
            self.authentication = Authentication(
                replace(address, port=self._socket.getsockname()[1]), LoginLinkStore(home)
            )
            config = uvicorn.Config(
                create_app(self.authentication, self.refresher),
                log_level="warning",
                lifespan="off",
                ws="none",
                server_header=False,
                proxy_headers=False,
                timeout_graceful_shutdown=5,
            )
            self._server = uvicorn.Server(config)
            self.push(resources.pop_all())

    def run(self) -> None:
        """Serve until `stop` is called or, on the main thread, until SIGINT or SIGTERM."""
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def _open_listener(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise InvalidInput(f"cannot listen on {address.host}, port {address.port}: {error.strerror}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener
