"""A worker's only network access: a Unix socket that relays TCP to the allowed hosts."""

import errno
import socket
import threading
from contextlib import suppress
from pathlib import Path

_MAX_CONNECTIONS = 16


class Proxy:
    """A client sends `HOST PORT` and a newline, reads one byte (0, or an errno), and then speaks to that host.

    Names are compared before they are resolved, so an unlisted one does not even reach DNS.
    """

    def __init__(self, path: Path, allowed: frozenset[tuple[str, int]], timeout: float) -> None:
        self.denied_address: str | None = None  # the last unlisted address that was asked for
        self._allowed = {f"{host} {port}": (host, port) for host, port in allowed}
        self._timeout = timeout
        self._connection_slots = threading.Semaphore(_MAX_CONNECTIONS)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen(_MAX_CONNECTIONS)
        threading.Thread(target=self._accept_connections, name="sandbox-proxy", daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # wakes accept

    def _accept_connections(self) -> None:
        with self._listener, suppress(OSError):
            while self._connection_slots.acquire():
                threading.Thread(target=self._serve_client, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve_client(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            with client.makefile("rb", buffering=0) as lines:
                requested_address = lines.readline(300).decode(errors="replace").strip().lower()
            if address := self._allowed.get(requested_address):
                self._relay_connection(client, address)
            else:
                self.denied_address = requested_address.replace(" ", ":")
                client.sendall(bytes([errno.EACCES]))
        self._connection_slots.release()

    def _relay_connection(self, client: socket.socket, address: tuple[str, int]) -> None:
        try:
            server = socket.create_connection(address, self._timeout)
        except (OSError, UnicodeError) as error:
            client.sendall(bytes([errno.ECONNREFUSED if isinstance(error, ConnectionError) else errno.EHOSTUNREACH]))
            return
        with server:
            client.sendall(b"\0")
            upload = threading.Thread(target=_copy_stream, args=(client, server), daemon=True)
            upload.start()
            _copy_stream(server, client)  # ends if the server sends nothing for `timeout` seconds
            upload.join()


def _copy_stream(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
