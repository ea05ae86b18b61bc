"""Finds forbidden operations in the system call trace, even if the tool caught the error."""

import posixpath
import re
import sys
from collections.abc import Iterator

from ledger.extension.sandbox import bubblewrap
from ledger.extension.sandbox.trace import SyscallTrace

# What the C library, the loader and the standard library look for by themselves.
_RUNTIME_PATHS = re.compile(
    r"""
    .*\.so(\.[\d.]+)? | .*/openssl\.cnf | .*/(zoneinfo|locale|gconv|ssl/certs)(/.*)? | .*/ssl/cert\.pem
    | /etc/(localtime|ld\.so\.cache|nsswitch\.conf) | /dev/(null|urandom)
    | /proc/(stat|sys/.*) | /sys/devices/system/cpu.*
    """,
    re.VERBOSE,
)


def find_syscall_violations(trace: SyscallTrace) -> Iterator[str]:
    for call, path, error in sorted(trace.failures):
        if call in ("open", "openat") and _is_host_path(path):
            yield f"it tried to open {path}, but a tool has no host files"
        elif call in ("connect", "sendto") and error in ("ENETUNREACH", "ECONNREFUSED"):
            yield "it tried to use the network without the proxy"
        elif error in ("ENOSPC", "EFBIG"):
            yield "it ran out of disk"
        elif error == "ENOMEM":
            yield "it ran out of memory"
    if trace.calls["execve"]:
        yield "it tried to run a program"


def _is_host_path(path: str) -> bool:
    """Return whether `path` is a host file. Relative paths within the scratch directory and runtime files are not."""
    if not posixpath.normpath(path).startswith(("/", "..")):
        return False
    path = posixpath.normpath(posixpath.join(bubblewrap.SCRATCH_DIRECTORY, path))
    return not (_RUNTIME_PATHS.fullmatch(path) or path.startswith(f"{sys.base_prefix}/{sys.platlibdir}/python"))
