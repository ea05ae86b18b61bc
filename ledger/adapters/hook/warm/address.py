"""The server's socket path. Processes share a path only if they run the same code with the same privileges."""
# pathlib is slow to import.
# ruff: noqa: PTH103, PTH115, PTH116, PTH117, PTH123

import os
import socket
import stat
import sys
from hashlib import sha256

import ledger

_MAX_PATH_BYTES = 103  # of a socket on macOS; Linux allows 107
_STARTUP_VARIABLE_PREFIXES = ("PYTHON", "PYDANTIC", "OPENSSL", "CRYPTOGRAPHY", "LD_", "DYLD_", "LC_", "LANG", "HOME")


def get_socket_path() -> str:
    """Return the socket's path, creating its directory. Raises OSError unless that is private to this user."""
    user_id = os.geteuid()
    name = f"ledger-hook-{user_id}/{sha256(ascii(_get_process_identity()).encode()).hexdigest()[:24]}"
    base_directories = [os.environ.get("XDG_RUNTIME_DIR", ""), os.environ.get("TMPDIR", ""), "/tmp"]
    paths = (f"{base}/{name}" for base in base_directories if os.path.isabs(base) and os.access(base, os.W_OK))
    if not (path := next((path for path in paths if len(os.fsencode(path)) <= _MAX_PATH_BYTES), None)):
        raise FileNotFoundError(
            f"none of {base_directories} is writable and allows a path of at most {_MAX_PATH_BYTES} bytes"
        )
    directory = path.rpartition("/")[0]
    os.makedirs(directory, 0o700, exist_ok=True)
    status = os.lstat(directory)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != user_id or status.st_mode & 0o077:
        raise PermissionError(f"expected {directory} to be a directory with owner {user_id} and mode 0700")
    return path


def get_server_environment() -> dict[str, str]:
    """Return the variables read at interpreter start-up. The others, including secrets, are sent with each call."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(_STARTUP_VARIABLE_PREFIXES)}
    directories = filter(os.path.exists, map(os.path.abspath, sys.path))  # an editable install adds a non-path
    return variables | {"PYTHONPATH": os.pathsep.join(directories)}


def is_peer_same_user(connection: socket.socket) -> bool:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    else:
        credentials = connection.getsockopt(0, socket.LOCAL_PEERCRED, 128)
    return int.from_bytes(credentials[4:8], sys.byteorder) == os.geteuid()  # second in both ucred and xucred


def _get_process_identity() -> list[object]:
    root = os.stat("/")
    identity: list[object] = [
        (sys.executable, sys.version, os.path.realpath(ledger.__file__), sorted(get_server_environment().items())),
        (os.getegid(), sorted(os.getgroups()), os.uname().nodename, root.st_dev, root.st_ino),
        os.environ.get("LEDGER_HOME"),
    ]
    if sys.platform == "linux":  # a container or a sandbox gets a server of its own
        identity += [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "net", "pid", "user")]
        with open("/proc/self/status", "rb") as status:
            identity += [line for line in status if line.startswith((b"CapEff", b"NoNewPrivs", b"Seccomp"))]
    return identity
