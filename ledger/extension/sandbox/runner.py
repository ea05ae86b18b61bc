"""The program inside the sandbox. It shares a process with the tool, so its replies are untrusted.

It is passed to the interpreter as text, and may import the standard library only.
"""

import errno
import json
import os
import socket
import sys
import types


def route_sockets_through_proxy(proxy: str) -> None:
    """Make TCP sockets connect by way of the proxy. Code that undoes this has no network at all."""
    set_option = socket.socket.setsockopt

    def getaddrinfo(host: str, port: int, *_: object, **__: object) -> list[object]:
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", (host, port))]

    def connect(self: socket.socket, address: tuple[str, int]) -> None:
        with socket.socket(socket.AF_UNIX) as tunnel:
            super(socket.socket, tunnel).connect(proxy)
            tunnel.sendall(f"{address[0]} {address[1]}\n".encode())
            if failure := tunnel.recv(1)[0]:
                raise OSError(failure, os.strerror(failure))
            os.dup2(tunnel.fileno(), self.fileno())
        self.settimeout(self.gettimeout())

    def connect_ex(self: socket.socket, address: tuple[str, int]) -> int | None:
        try:
            connect(self, address)
        except OSError as error:
            return error.errno
        return 0

    def setsockopt(self: socket.socket, level: int, option: int, value: int | bytes) -> None:
        if level != socket.IPPROTO_TCP:  # a tunnel has no TCP options
            set_option(self, level, option, value)

    vars(socket)["getaddrinfo"] = getaddrinfo
    for method in (connect, connect_ex, setsockopt):
        setattr(socket.socket, method.__name__, method)


def handle_request(request: dict[str, object], module: types.ModuleType) -> object:
    match request:
        case {"code": str(code)}:
            exec(compile(code.encode(), "tool.py", "exec", dont_inherit=True), vars(module))
        case {"function": str(name), "arguments": dict(arguments)}:
            return getattr(module, name)(**arguments)
    return None


def describe_error(error: Exception) -> dict[str, str]:
    if isinstance(error, MemoryError):
        return {"exhausted": "memory"}
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EFBIG):
        return {"exhausted": "disk"}
    location, frame = "", error.__traceback__
    while frame:
        if frame.tb_frame.f_code.co_filename == "tool.py":
            location = f" (line {frame.tb_lineno})"
        frame = frame.tb_next
    return {"raised": type(error).__name__, "message": str(error)[:300] + location}


def serve_requests(descriptor: str, proxy: str, marker: str) -> None:
    channel = socket.socket(fileno=int(descriptor))
    os.environ.clear()
    os.environ["HOME"] = os.getcwd()  # noqa: PTH109 (without it, the standard library asks /etc/passwd)
    route_sockets_through_proxy(proxy)
    module = sys.modules["tool"] = types.ModuleType("tool")
    os.access(marker, os.F_OK)  # the record of system calls starts here
    for line in channel.makefile("rb"):
        request = json.loads(line)
        try:
            reply = json.dumps({"id": request["id"], "result": handle_request(request, module)}, allow_nan=False)
        except Exception as error:
            reply = json.dumps({"id": request["id"], **describe_error(error)})
        sys.stdout.flush()
        channel.sendall(reply.encode() + b"\n")


if __name__ == "__main__":
    serve_requests(*sys.argv[1:])
